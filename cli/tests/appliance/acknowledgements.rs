//! Commands report a change as complete only if the daemons have signed acknowledgements,
//! regardless of the database's contents.

use manyseal_api::SessionState;
use manyseal_testbed::Demo;

use crate::{
    create_payload, get_session_state, run_expecting_failure, split_arguments,
    start_demo_with_approvals, start_demo_with_profile, submit_request, wait_for_signature,
};

/// Installs triggers that make every daemon appear to have confirmed every change. They drop the
/// pending erasures, and copy each genuine acknowledgement under every other daemon's fingerprint.
fn forge_confirmations(demo: &Demo) {
    demo.execute_sql(
        "CREATE FUNCTION discard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
             RETURN CASE WHEN NEW.daemon IN (SELECT daemon FROM offline) THEN NULL ELSE NEW END; END $$; \
         CREATE TABLE offline (daemon bytea); \
         CREATE TRIGGER discard BEFORE INSERT ON duties FOR EACH ROW EXECUTE FUNCTION discard(); \
         CREATE FUNCTION forge() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN \
             INSERT INTO acknowledgements SELECT NEW.subject, daemon || 'forged', \
                 replace(NEW.acknowledgement, hex(NEW.daemon), hex(daemon)) FROM offline ON CONFLICT DO NOTHING; \
             RETURN NULL; END $$; \
         CREATE TRIGGER forge AFTER INSERT ON acknowledgements FOR EACH ROW \
             WHEN (length(NEW.daemon) = 32) EXECUTE FUNCTION forge()",
    );
    for member in &demo.client.fetch_key(demo.summary.key).unwrap().record.members[1..] {
        demo.execute_sql(&format!("INSERT INTO offline VALUES ('\\x{}')", member.key));
    }
}

/// Kills `signer-2` and `signer-3` of a 2-of-3 demo, which together still meet the threshold.
/// Returns their command-line arguments.
fn kill_two_signers(demo: &Demo) -> [Vec<String>; 2] {
    [1, 2].map(|index| demo.kill_process(demo.summary.pids.signers[index]))
}

/// Runs `command`, which must fail and name both killed signers. Returns the resume command that
/// the error suggests.
#[track_caller]
fn expect_unconfirmed_change(demo: &Demo, command: &str) -> String {
    let error = run_expecting_failure(demo, &split_arguments(command));
    assert!(
        error.contains("1 of 3 daemons") && error.contains("Missing: signer-2, signer-3."),
        "{error}"
    );
    let resume = error.lines().find_map(|line| line.strip_prefix("Resume with: manyseal "));
    resume.unwrap().to_owned()
}

/// Restarts `signer-2`, after which `resume` must succeed and name only `signer-3`.
#[track_caller]
fn expect_confirmed_after_restart(demo: &mut Demo, arguments: &[String], resume: &str) {
    // With the forged rows present, the host would not request the daemon's acknowledgement.
    demo.execute_sql("DELETE FROM offline; DELETE FROM acknowledgements WHERE length(daemon) > 32");
    demo.spawn_process(arguments);
    let report =
        demo.run_command_expecting_success(&split_arguments(&format!("{resume} --timeout 2m")));
    assert!(report.contains("2 of 3 daemons") && report.contains("Missing: signer-3."), "{report}");
}

#[test]
fn requires_enough_acknowledgements_to_confirm_amendment() {
    let mut demo = start_demo_with_approvals(0);
    let [signer_2_arguments, _] = kill_two_signers(&demo);
    forge_confirmations(&demo);
    demo.run_command_expecting_success(&split_arguments(
        "charter amend --remove-approver approver-2 --out next.json",
    ));
    demo.run_command_expecting_success(&split_arguments(
        "endorse next.json --identity admin.key --yes",
    ));
    let resume = expect_unconfirmed_change(&demo, "charter submit next.json");
    expect_confirmed_after_restart(&mut demo, &signer_2_arguments, &resume);
    demo.run_command_expecting_success(&split_arguments("charter submit next.json"));
}

#[test]
fn collects_acknowledgements_from_removed_members() {
    let demo = start_demo_with_approvals(0);
    let report = crate::amend_charter(
        &demo,
        &split_arguments("charter amend --remove-member signer-1 --remove-member signer-2"),
    );
    assert!(report.contains("Version 2 of the charter is in force"), "{report}");
}

#[test]
fn requires_enough_acknowledgements_to_confirm_retirement() {
    let mut demo = start_demo_with_approvals(0);
    let [signer_2_arguments, _] = kill_two_signers(&demo);
    forge_confirmations(&demo);
    let command = format!("key retire {} --yes", demo.summary.key);
    let resume = expect_unconfirmed_change(&demo, &command);
    assert_eq!(
        demo.client.fetch_key(demo.summary.key).unwrap().description.unconfirmed_daemons,
        [""; 0]
    );
    assert!(
        demo.run_command_expecting_success(&["key", "show"]).contains("of epoch 1: 1 of 3 daemons")
    );

    demo.execute_sql("DELETE FROM offline");
    demo.spawn_process(&signer_2_arguments);
    demo.wait_for_online_signers(&[1, 2]);
    demo.run_command_expecting_success(&split_arguments(&command));
    assert!(
        demo.run_command_expecting_success(&split_arguments(&resume))
            .contains("Missing: signer-3.")
    );
}

#[test]
fn fails_refresh_while_host_withholds_erasure_of_old_shares() {
    let demo = start_demo_with_approvals(0);
    forge_confirmations(&demo);
    let resume =
        expect_unconfirmed_change(&demo, &format!("key refresh {} --yes", demo.summary.key));
    demo.execute_sql("DELETE FROM offline; INSERT INTO duties SELECT unnest(daemons), id, epoch FROM keys WHERE epoch = 2");
    assert!(
        demo.run_command_expecting_success(&split_arguments(&resume)).contains("All 3 daemons")
    );
}

#[test]
fn requires_enough_acknowledgements_to_confirm_cancellation() {
    let mut demo = start_demo_with_approvals(0);
    let [signer_2_arguments, _] = kill_two_signers(&demo);
    forge_confirmations(&demo);
    // No rule delays this request, so the daemons first receive it with its cancellation.
    let session = submit_request(&demo, &demo.build_request_params(create_payload("withdrawn"))).id;
    let resume = expect_unconfirmed_change(&demo, &format!("cancel {session}"));
    expect_confirmed_after_restart(&mut demo, &signer_2_arguments, &resume);
    demo.run_command_expecting_success(&["cancel", &session.to_string()]);
}

#[test]
fn requires_enough_acknowledgements_to_confirm_veto() {
    let mut demo = start_demo_with_approvals(1);
    let [signer_2_arguments, _] = kill_two_signers(&demo);
    forge_confirmations(&demo);
    let session = submit_request(&demo, &demo.build_request_params(create_payload("vetoed"))).id;
    let command =
        format!("approve {session} --identity approver-1.key --reject --reason fraud --yes");
    let resume = expect_unconfirmed_change(&demo, &command);
    expect_confirmed_after_restart(&mut demo, &signer_2_arguments, &resume);
    demo.run_command_expecting_success(&split_arguments(&command));
}

#[test]
fn confirms_veto_through_committee_while_members_are_offline() {
    let demo = start_demo_with_profile("p3", 1);
    for &pid in demo.summary.pids.signers.iter() {
        demo.kill_process(pid);
    }
    let session = submit_request(&demo, &demo.build_request_params(create_payload("vetoed"))).id;
    demo.run_command_expecting_success(&split_arguments(&format!(
        "approve {session} --identity approver-1.key --reject --reason fraud --yes"
    )));
    assert!(
        demo.run_command_expecting_success(&split_arguments(&format!("confirm session {session}")))
            .contains("2 of 5 daemons")
    );
}

#[test]
fn refuses_to_confirm_cancellation_when_host_hides_signature() {
    for profile in ["p1", "p3"] {
        let demo = start_demo_with_profile(profile, 0);
        let params = demo.build_request_params(create_payload("paid"));
        let session = submit_request(&demo, &params);
        wait_for_signature(&demo, &session, &params);
        demo.execute_sql(&format!(
            "UPDATE sessions SET state = 'cancelled', signature = NULL WHERE id = '\\x{}'",
            session.id
        ));
        assert_eq!(get_session_state(&demo, session.id), SessionState::Cancelled);
        let error = run_expecting_failure(&demo, &["cancel", &session.id.to_string()]);
        assert!(error.contains("may be signed or have been signed"), "{error}");
    }
}

#[test]
fn refuses_to_confirm_cancellation_under_superseded_key_record() {
    let demo = start_demo_with_approvals(1);
    let key = demo.summary.key;
    demo.execute_sql("CREATE TABLE old_keys AS TABLE keys");
    // The host withholds the commit from every daemon, so all of them keep the old record.
    demo.execute_sql(
        "CREATE FUNCTION discard() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$; \
         CREATE TRIGGER discard BEFORE INSERT ON duties FOR EACH ROW EXECUTE FUNCTION discard()",
    );
    let error = run_expecting_failure(
        &demo,
        &split_arguments(&format!("key reshare {key} --remove signer-1 --threshold 2 --yes")),
    );
    assert!(error.contains("erasure of older shares is not confirmed"), "{error}");

    let mut demo = demo;
    let host_arguments = demo.kill_process(demo.summary.pids.host);
    demo.execute_sql(
        "UPDATE keys SET (record_hash, record, epoch, daemons, endorsed_by) = \
         (SELECT record_hash, record, epoch, daemons, endorsed_by FROM old_keys WHERE old_keys.id = keys.id)",
    );
    demo.spawn_process(&host_arguments);
    demo.wait_for_online_signers(&[1, 2, 3]);
    let session = submit_request(&demo, &demo.build_request_params(create_payload("stale"))).id;
    let error = run_expecting_failure(&demo, &["cancel", &session.to_string()]);
    assert!(error.contains("Missing:") && error.contains("signer-2, signer-3."), "{error}");
}
