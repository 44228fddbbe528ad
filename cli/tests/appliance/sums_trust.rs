//! Private sums use no default from the host, and the commands state what they have verified.

use std::{collections::BTreeSet, fs, sync::Arc, thread};

use jiff::Timestamp;
use manyseal_identity::{Fingerprint, SigningKey};
use manyseal_sums::{Amount, Cohort, Contributor, Error, ProtocolError, RoundId, RoundTransport};
use manyseal_testbed::{Demo, sums::RecordingTransport, wait_until};
use manyseal_threshold::create_system_rng;

use crate::{
    amend_charter, run_expecting_failure, split_arguments, start_demo,
    sums::{create_cohort, format_contribute_command, run_command},
};

fn read_cohort(demo: &Demo) -> Arc<Cohort> {
    Cohort::from_json(&fs::read(demo.resolve_path("cohort.json")).unwrap()).unwrap().into()
}

/// Runs a command that must succeed, and returns its standard output and its standard error.
#[track_caller]
fn capture_output(demo: &Demo, line: &str) -> (String, String) {
    let output = demo.run_command(&split_arguments(line));
    assert!(output.status.success(), "{line}: {output:?}");
    (String::from_utf8(output.stdout).unwrap(), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn refuses_node_list_of_only_tolerated_corrupt_nodes_by_default() {
    let demo = start_demo(2, 3);
    let round = RoundId { cohort: create_cohort(&demo, ""), number: 1 };
    let cohort = read_cohort(&demo);
    run_command(&demo, "sum open cohort.json");
    let node_list = demo.client.create_round_transport(round).fetch_node_list().unwrap();
    let key = SigningKey::from_pem(&fs::read(demo.resolve_path("ash.key")).unwrap()).unwrap();
    // Under a 3-of-3 key in P3+, the host may control the enclave and any two members.
    for honest_member in cohort.as_assisted().unwrap().daemons.values() {
        let mut transport =
            RecordingTransport { node_list: node_list.clone(), messages: Vec::new() };
        transport
            .node_list
            .key_headers
            .retain(|header| Fingerprint::from_der(&header.key) != *honest_member);
        let vector = cohort.encode_vector([Amount::Float(1.0); 3].into_iter()).unwrap();
        let result = Contributor::new(cohort.clone(), key.clone(), 1).unwrap().contribute_vector(
            round.number,
            vector,
            &mut transport,
            &mut BTreeSet::new(),
            &mut create_system_rng(),
            Timestamp::now(),
        );
        assert!(
            matches!(result, Err(Error::Protocol(ProtocolError::TooFewNodes { .. }))),
            "{result:?}"
        );
        assert!(transport.messages.is_empty());
    }

    demo.kill_process(demo.summary.pids.signers[0]);
    wait_until("the host names the offline node", || {
        let error = demo.client.open_round(round.cohort, Default::default()).err()?.to_string();
        error.contains("a round needs 4; unavailable: signer-1").then_some(())
    });
    // A lower `corrupt_nodes` trades that guarantee for availability.
    create_cohort(&demo, "assisted.corrupt_nodes = 2");
    run_command(&demo, "sum open cohort.json");
}

#[test]
fn selects_cohort_nodes_from_clients_charter() {
    let demo = start_demo(2, 3);
    let settings = fs::read_to_string(demo.resolve_path("client.toml")).unwrap();
    let mut settings: toml::Table = settings.parse().unwrap();
    settings.remove("key").unwrap();
    fs::write(demo.resolve_path("client.toml"), settings.to_string()).unwrap();
    amend_charter(&demo, &split_arguments("charter amend --valid-for-days 400"));
    create_cohort(&demo, "");
    assert_eq!(read_cohort(&demo).as_assisted().unwrap().corrupt_node_count, 3);

    amend_charter(&demo, &split_arguments("charter amend --remove-member signer-3"));
    let error = run_expecting_failure(&demo, &split_arguments("sum create cohort.toml"));
    assert!(error.contains("version 1 of the charter, and version 3 has other"), "{error}");
    fs::write(demo.resolve_path("latest.json"), run_command(&demo, "charter export")).unwrap();
    let (_, stderr) = capture_output(&demo, "sum create cohort.toml --charter latest.json");
    assert!(stderr.contains("2 of a round's 3 assisting nodes"), "{stderr}");
}

#[test]
fn distinguishes_verified_values_from_host_reported_values() {
    let demo = start_demo(2, 3);
    for (number, settings, expected) in [
        (1, "", "This client verified that the total opens the commitments"),
        (2, "assisted.proof = false", "the values are as the host reports them"),
    ] {
        create_cohort(&demo, settings);
        run_command(&demo, "sum open cohort.json");
        for contributor in ["ash", "birch", "cedar", "dogwood"] {
            let (_, stderr) = capture_output(&demo, &format_contribute_command(contributor, 1));
            assert!(stderr.starts_with("The host reports"), "{stderr}");
        }
        let wait = format!("sum wait cohort.json --round 1 --proof {number}.proof");
        let (_, stderr) = capture_output(&demo, &wait);
        assert!(stderr.contains(expected), "{stderr}");
    }
    assert!(
        run_expecting_failure(&demo, &split_arguments("sum verify cohort.json 2.proof"))
            .contains("has no proof")
    );
    for line in ["sum list", "sum list cohort.json", "sum close cohort.json --round 1"] {
        assert!(capture_output(&demo, line).1.contains("host reports"), "{line}");
    }
}

#[test]
fn serves_format_1_ramp_round_and_warns_of_limitation() {
    let demo = start_demo(2, 3);
    let snapshots = concat!(env!("CARGO_MANIFEST_DIR"), "/../testbed/tests/sums/format-1");
    fs::copy(format!("{snapshots}/ramp-steered.cohort"), demo.resolve_path("cohort.json")).unwrap();
    let proof = fs::read(format!("{snapshots}/ramp-steered.proof")).unwrap();
    let cohort = read_cohort(&demo);
    let (_, round_result) =
        manyseal_sums::RoundResult::from_proof_file(proof.clone().into()).unwrap();
    demo.client.create_cohort(&cohort).unwrap();
    demo.execute_sql(&format!(
        "INSERT INTO rounds (cohort, number, host, state, step, nodes, total, closes_at) \
         VALUES ('\\x{}', 1, 1, 'summed', 'sum', '{{}}', '\\x{}', now())",
        cohort.hash(),
        hex::encode(&round_result.total)
    ));
    for message in &round_result.messages {
        demo.execute_sql(&format!(
            "INSERT INTO posts (round, step, sender, note, bulk) SELECT id, 'sum', {}, '\\x{}', '\\x{}' FROM rounds",
            cohort.find_contributor_index(Fingerprint::from_der(&message.header.key)).unwrap(),
            hex::encode(message.header.to_bytes()),
            hex::encode(&message.payload)
        ));
    }
    for line in
        ["sum wait cohort.json --round 1 --proof old.proof", "sum verify cohort.json old.proof"]
    {
        let (_, stderr) = capture_output(&demo, line);
        assert!(stderr.contains("could have steered the total"), "{stderr}");
    }
    assert!(fs::read(demo.resolve_path("old.proof")).unwrap() == proof);
}

#[test]
fn computes_homomorphic_total_across_processes_and_skips_pandas_header() {
    let demo = start_demo(2, 3);
    create_cohort(&demo, "");
    let draft = "name = 'small'\nprotocol = 'homomorphic'\nlength = 2\ndecimals = 2\nbound = 100\n\
                 contributors = { ash = 'ash.pub', birch = 'birch.pub' }";
    fs::write(demo.resolve_path("cohort.toml"), draft).unwrap();
    fs::remove_file(demo.resolve_path("cohort.json")).unwrap();
    run_command(&demo, "sum create cohort.toml --out cohort.json");
    run_command(&demo, "sum open cohort.json");
    fs::write(demo.resolve_path("ash.csv"), "0\n12.5\n3.25\n").unwrap();
    fs::write(demo.resolve_path("birch.csv"), "0\n1.5\n").unwrap();
    thread::scope(|scope| {
        for contributor in ["ash", "birch"] {
            let demo = &demo;
            scope.spawn(move || {
                let (total, stderr) =
                    capture_output(demo, &format_contribute_command(contributor, 1));
                assert_eq!(total, "12.50\n4.75\n");
                assert!(
                    stderr.contains("every contributor signed the same masked total"),
                    "{stderr}"
                );
            });
        }
    });

    let error = run_expecting_failure(&demo, &split_arguments("sum local ash.csv ash.csv"));
    assert!(error.contains("ash.csv: the first line, `0`, could be"), "{error}");
    assert_eq!(
        run_command(&demo, "sum local ash.csv ash.csv --first-line header"),
        "25.00\n6.50\n"
    );
    fs::write(demo.resolve_path("euro.csv"), "1.234,56 €\n2.000,00 €\n").unwrap();
    let error = run_expecting_failure(&demo, &split_arguments("sum local euro.csv birch.csv"));
    assert!(error.contains("euro.csv: line 1 has the currency sign or unit `€`"), "{error}");
}

#[test]
fn defaults_to_one_ramp_colluder_and_warns_against_resending() {
    let demo = start_demo(2, 3);
    create_cohort(&demo, "protocol = 'ramp'");
    assert_eq!((read_cohort(&demo).format, read_cohort(&demo).colluder_count), (2, 1));
    run_command(&demo, "sum open cohort.json --window 1s");
    let error = run_expecting_failure(&demo, &split_arguments("sum wait cohort.json --round 1"));
    assert!(error.contains("must not send the same vectors"), "{error}");

    let draft = fs::read_to_string(demo.resolve_path("cohort.toml")).unwrap();
    let draft = draft.replace("minimum = 3", "minimum = 2").replace("dogwood = 'dogwood.pub'", "");
    fs::write(demo.resolve_path("cohort.toml"), &draft).unwrap();
    let error = run_expecting_failure(&demo, &split_arguments("sum create cohort.toml"));
    assert!(error.contains("raise `minimum` to 3, or set `colluders = 0`"), "{error}");
    fs::write(demo.resolve_path("cohort.toml"), format!("colluders = 0\n{draft}")).unwrap();
    run_command(&demo, "sum create cohort.toml");
}
