//! Production features that the demo does not use: a charter draft, a hardware charter, and TLS.

use std::{fs, net::TcpStream};

use manyseal_identity::{Digest, Fingerprint};
use manyseal_testbed::{Demo, wait_until};
use openssl::ssl::{SslConnector, SslMethod, SslVersion};

use crate::{load_platform, reconfigure_host, run_expecting_failure, split_arguments, start_demo};

/// Returns the TOML block in the deployment guide that starts with `first_line`.
fn find_guide_sample(first_line: &str) -> String {
    let guide = include_str!("../../../docs/deployment.md");
    let mut samples = crate::extract_code_blocks(guide, "toml");
    samples.find(|sample| sample.starts_with(first_line)).unwrap().into()
}

/// Writes `tls.crt` and `tls.key`: a self-signed certificate for `localhost`, and its key.
fn write_tls_certificate(demo: &Demo) {
    let pair = rcgen::generate_simple_self_signed(["localhost".into()]).unwrap();
    fs::write(demo.resolve_path("tls.crt"), pair.cert.pem()).unwrap();
    fs::write(demo.resolve_path("tls.key"), pair.signing_key.serialize_pem()).unwrap();
}

/// Reuses the demo's database, ports and simulated enclave.
#[test]
fn starts_documented_installation_and_refuses_simulated_enclave() {
    let mut demo = start_demo(2, 2);
    let run = |line: &str| {
        let mut command = std::process::Command::new(crate::MANYSEAL);
        let output = command
            .args(split_arguments(line))
            .current_dir(demo.resolve_path(""))
            .output()
            .unwrap();
        assert!(output.status.success(), "{line}: {output:?}");
        String::from_utf8(output.stdout).unwrap()
    };
    let format_directory_options = |name: &str| format!("--dir {name} --passphrase-file token");
    for name in ["admin-a", "admin-b", "admin-c", "payments", "alice"] {
        run(&format!("identity {name} --key-passphrase-file token"));
    }
    for name in ["signer-a", "signer-b", "signer-c", "party-a", "party-b"] {
        run(&format!("signer init {}", format_directory_options(name)));
        fs::copy(
            demo.resolve_path(&format!("{name}/identity.pub")),
            demo.resolve_path(&format!("{name}.pub")),
        )
        .unwrap();
    }
    let draft = find_guide_sample("# draft.toml")
        .replace("<MRENCLAVE>", &load_platform(&demo).measurement.to_string());
    fs::write(demo.resolve_path("draft.toml"), &draft).unwrap();
    fs::remove_file(demo.resolve_path("charter.json")).unwrap();
    let hash = run("charter create draft.toml --out charter.json");
    run("endorse charter.json --identity admin-a.key --key-passphrase-file token --yes");
    assert!(
        run("endorse charter.json --identity admin-c.key --key-passphrase-file token --yes")
            .contains("Endorsed by 2 of the 2")
    );
    assert!(
        run(&format!(
            "signer join {} charter.json --expect {}",
            format_directory_options("signer-a"),
            hash.trim()
        ))
        .contains("as signer-a")
    );

    fs::write(
        demo.resolve_path("rooted.toml"),
        draft.replace("[enclave]", "[enclave]\ntest_root = 'AA=='"),
    )
    .unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments("charter create rooted.toml --out x"))
            .contains("unknown field `test_root`")
    );
    assert!(
        run_expecting_failure(&demo, &split_arguments("host host.toml"))
            .contains("set `collateral_url`")
    );

    // The guide's settings, with this machine's addresses and secrets. Nothing listens at
    // `collateral_url`.
    write_tls_certificate(&demo);
    let mut settings: toml::Table = find_guide_sample("# host.toml").parse().unwrap();
    settings.extend(
        fs::read_to_string(demo.resolve_path("host.toml")).unwrap().parse::<toml::Table>().unwrap(),
    );
    let closed_address = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    settings["collateral_url"] = format!("http://{closed_address}").into();
    fs::write(demo.resolve_path("host.toml"), settings.to_string()).unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments("host host.toml"))
            .contains("the database does not hold the charter")
    );
    demo.execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    reconfigure_host(&mut demo, "");

    let url = demo.summary.url.replace("http:", "https:");
    fs::write(
        demo.resolve_path("client.toml"),
        format!("url = '{url}'\ntoken = '{}'", demo.summary.token),
    )
    .unwrap();
    let mut daemon = demo.build_command(&split_arguments(&format!(
        "signer run --host {url} {}",
        format_directory_options("signer-a")
    )));
    demo.spawn_managed_process(
        daemon
            .env("SSL_CERT_FILE", "tls.crt")
            .stderr(fs::File::create(demo.resolve_path("logs/signer-a.log")).unwrap()),
    );
    let get_status = |demo: &Demo| {
        String::from_utf8(
            demo.build_command(&["status"])
                .env("SSL_CERT_FILE", "tls.crt")
                .output()
                .unwrap()
                .stdout,
        )
        .unwrap()
    };
    wait_until("the host reports that it cannot fetch collateral", || {
        get_status(&demo).contains("cannot fetch collateral").then_some(())
    });

    // A malicious host relays the simulated platform's collateral.
    let platform = load_platform(&demo);
    let now = jiff::Timestamp::now();
    let binding =
        manyseal_attestation::Binding { channel_key: Fingerprint([1; 32]), nonce: Digest([2; 32]) };
    let evidence = platform.create_evidence(&binding, now).unwrap();
    let chain_offset =
        evidence.quote.0.windows(10).position(|bytes| bytes == b"-----BEGIN").unwrap();
    let id = Digest::compute_tagged_digest("platform", &[&evidence.quote.0[chain_offset..]]);
    demo.execute_sql(&format!(
        "INSERT INTO collateral VALUES ('\\x{id}', '{}', NULL, now())",
        evidence.collateral
    ));
    let read_log = || fs::read_to_string(demo.resolve_path("logs/signer-a.log")).unwrap();
    wait_until("the signer refuses the quote", || {
        read_log().contains("does not verify under Intel's SGX root").then_some(())
    });
    assert!(get_status(&demo).contains("signer-a: connected, but has not accepted the enclave"));
}

#[test]
fn signs_over_post_quantum_tls_and_refuses_non_loopback_plaintext() {
    let mut demo = start_demo(2, 2);
    let settings = fs::read_to_string(demo.resolve_path("host.toml")).unwrap();
    for (setting, expected_hint) in
        [("listen", "behind_proxy"), ("enclave_listen", "enclave_network_is_private")]
    {
        let mut exposed: toml::Table = settings.parse().unwrap();
        exposed[setting] = "0.0.0.0:0".into();
        fs::write(demo.resolve_path("exposed.toml"), exposed.to_string()).unwrap();
        assert!(
            run_expecting_failure(&demo, &split_arguments("host exposed.toml"))
                .contains(expected_hint)
        );
    }

    write_tls_certificate(&demo);
    reconfigure_host(&mut demo, "tls = { certificate = 'tls.crt', key = 'tls.key' }");
    let to_https = |text: &str| text.replace("http:", "https:");
    fs::write(
        demo.resolve_path("client.toml"),
        to_https(&fs::read_to_string(demo.resolve_path("client.toml")).unwrap()),
    )
    .unwrap();
    for pid in demo.summary.pids.signers.clone() {
        let arguments =
            Vec::from_iter(demo.kill_process(pid).iter().map(|argument| to_https(argument)));
        let mut daemon = demo.build_command(&Vec::from_iter(arguments.iter().map(String::as_str)));
        demo.spawn_managed_process(
            daemon.env("SSL_CERT_FILE", "tls.crt").stderr(std::process::Stdio::null()),
        );
    }
    let sign = || {
        demo.build_command(&["sign", "sample.txt"])
            .env("SSL_CERT_FILE", "tls.crt")
            .output()
            .unwrap()
    };
    wait_until("a signature is made over TLS", || sign().status.success().then_some(()));
    assert!(run_expecting_failure(&demo, &["status"]).contains("certificate"));

    let can_connect = |groups: &str, max_version: SslVersion| {
        let mut client = SslConnector::builder(SslMethod::tls_client()).unwrap();
        client.set_ca_file(demo.resolve_path("tls.crt")).unwrap();
        client.set_groups_list(groups).unwrap();
        client.set_max_proto_version(Some(max_version)).unwrap();
        let socket =
            TcpStream::connect(demo.summary.url.replace("http://localhost", "127.0.0.1")).unwrap();
        client.build().connect("localhost", socket).is_ok()
    };
    assert!(can_connect("X25519MLKEM768", SslVersion::TLS1_3));
    assert!(!can_connect("X25519", SslVersion::TLS1_2));
}
