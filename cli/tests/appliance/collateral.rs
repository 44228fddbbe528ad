//! The host's collateral, fetched from a mock of version 4 of Intel's PCCS API.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    process::{Command, Stdio},
    sync::{Arc, Mutex},
    time::Duration,
};

use jiff::Timestamp;
use manyseal_attestation::{
    TcbStatus,
    simulated::{Fault, SimulatedPlatform},
};
use manyseal_testbed::{Demo, wait_until};
use openssl::{
    asn1::Asn1Time,
    hash::MessageDigest,
    pkey::PKey,
    rsa::Rsa,
    x509::{X509, X509Name},
};
use serde_json::Value;

use crate::{
    LONG_TIMEOUT, MANYSEAL, amend_charter, create_payload, load_platform,
    private_ca::{TlsIdentity, start_tls_proxy},
    reconfigure_host, run_expecting_failure, sign_sample_message, split_arguments, start_demo,
    wait_for_status,
};

const MONTH: Duration = Duration::from_secs(30 * 24 * 3600);

struct MockPccs {
    port: u16,
    platform: SimulatedPlatform,
    next_update: Timestamp,
    /// The platform's fault under the TCB level that Intel has announced but does not yet enforce.
    announced_fault: Option<Fault>,
    is_down: bool,
    tcb_request_count: usize,
}

impl MockPccs {
    /// Returns the response header and body for `target`, or `None` if the response is an error.
    fn build_response(&mut self, target: &str) -> Option<(String, Vec<u8>)> {
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let has_parameter =
            |parameter: &str| query.split('&').any(|given| given.eq_ignore_ascii_case(parameter));
        let mut platform = self.platform.clone();
        if has_parameter("update=early") {
            platform.fault = self.announced_fault.or(platform.fault);
        }
        let collateral = platform.create_collateral(Timestamp::now(), self.next_update).unwrap();
        let collateral: Value = serde_json::from_str(&collateral).unwrap();
        let get_field = |name: &str| collateral[name].as_str().unwrap();
        let format_chain_header = |header: &str, name: &str| {
            let escaped: String = get_field(&format!("{name}_issuer_chain"))
                .bytes()
                .map(|b| format!("%{b:02X}"))
                .collect();
            format!("{header}-Issuer-Chain: {escaped}")
        };
        let format_signed_body = |key: &str, name: &str| {
            format!(
                r#"{{"{key}":{},"signature":"{}"}}"#,
                get_field(name),
                get_field(&format!("{name}_signature"))
            )
            .into()
        };
        match path.strip_prefix("/sgx/certification/v4/").filter(|_| !self.is_down)? {
            "pckcrl" if has_parameter("ca=processor") && has_parameter("encoding=der") => Some((
                format_chain_header("SGX-PCK-CRL", "pck_crl"),
                hex::decode(get_field("pck_crl")).unwrap(),
            )),
            "tcb" if has_parameter("fmspc=53494D534758") => {
                self.tcb_request_count += 1;
                Some((
                    format_chain_header("TCB-Info", "tcb_info"),
                    format_signed_body("tcbInfo", "tcb_info"),
                ))
            }
            "qe/identity" => Some((
                format_chain_header("SGX-Enclave-Identity", "qe_identity"),
                format_signed_body("enclaveIdentity", "qe_identity"),
            )),
            "rootcacrl" => {
                Some(("Content-Type: application/pkix-crl".into(), get_field("root_ca_crl").into()))
            }
            _ => None,
        }
    }
}

/// Starts a mock PCCS, and restarts the demo's host with the mock as its `collateral_url`.
fn start_mock_pccs(
    demo: &mut Demo,
    lifetime: Duration,
    announced_fault: Option<Fault>,
) -> Arc<Mutex<MockPccs>> {
    let platform = load_platform(demo);
    let next_update = Timestamp::now() + lifetime;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let service = Arc::new(Mutex::new(MockPccs {
        port: listener.local_addr().unwrap().port(),
        platform,
        next_update,
        announced_fault,
        is_down: false,
        tcb_request_count: 0,
    }));
    let shared = service.clone();
    let url = format!("http://{}/sgx/certification/v4/", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut socket in listener.incoming().flatten() {
            let head = BufReader::new(&socket)
                .lines()
                .map_while(Result::ok)
                .take_while(|line| !line.is_empty());
            let Some(request) = Vec::from_iter(head).into_iter().next() else { continue };
            let response =
                shared.lock().unwrap().build_response(request.split(' ').nth(1).unwrap());
            let status = if response.is_some() { "200 OK" } else { "503 Service Unavailable" };
            let (header, body) = response.unwrap_or(("Retry-After: 1".into(), vec![]));
            let head = format!(
                "HTTP/1.1 {status}\r\n{header}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n",
                body.len()
            );
            socket.write_all(&[head.into_bytes(), body].concat()).ok();
        }
    });
    reconfigure_host(demo, &format!("collateral_url = '{url}'"));
    demo.wait_for_online_signers(&[1, 2]);
    service
}

#[track_caller]
fn wait_for_warning(demo: &Demo, text: &str) {
    wait_until(text, || {
        demo.client
            .fetch_status()
            .ok()?
            .warnings
            .iter()
            .any(|warning| warning.contains(text))
            .then_some(())
    });
    assert!(demo.run_command_expecting_success(&["status"]).contains("WARNING"));
}

#[test]
fn caches_collateral_across_pccs_outage_and_host_restart() {
    let mut demo = start_demo(2, 2);
    let service = start_mock_pccs(&mut demo, MONTH, None);
    demo.run_command_expecting_success(&["attest"]);
    assert_eq!(
        service.lock().unwrap().tcb_request_count,
        2,
        "expected one request each for the current and the announced TCB level"
    );
    assert_eq!(demo.client.fetch_status().unwrap().warnings, [""; 0]);

    service.lock().unwrap().is_down = true;
    demo.execute_sql("UPDATE collateral SET fetched_at = now() - interval '2 days'");
    reconfigure_host(&mut demo, "");
    demo.wait_for_online_signers(&[1, 2]);
    assert_eq!(sign_sample_message(&demo).len(), 2);
}

#[test]
fn warns_fails_closed_and_recovers_on_collateral_expiry() {
    let mut demo = start_demo(2, 2);
    let service = start_mock_pccs(&mut demo, Duration::from_secs(12), None);
    wait_for_warning(&demo, "signing stops at");
    assert_eq!(sign_sample_message(&demo).len(), 2);

    service.lock().unwrap().is_down = true;
    demo.wait_for_online_signers(&[]);
    wait_for_warning(&demo, "the TCB info expired at");
    assert!(run_expecting_failure(&demo, &["attest"]).contains("the TCB info expired at"));

    let mut restored = service.lock().unwrap();
    restored.is_down = false;
    restored.next_update = Timestamp::now() + MONTH;
    drop(restored);
    demo.wait_for_online_signers(&[1, 2]);
    assert_eq!(sign_sample_message(&demo).len(), 2);
    assert_eq!(demo.client.fetch_status().unwrap().warnings, [""; 0]);
}

#[test]
fn warns_of_announced_tcb_level_then_refuses_outdated_platform() {
    let mut demo = start_demo(2, 2);
    let service = start_mock_pccs(&mut demo, MONTH, Some(Fault::OutOfDateTcb));
    wait_for_warning(&demo, "the TCB level that it has announced");
    assert_eq!(sign_sample_message(&demo).len(), 2);

    service.lock().unwrap().platform.fault = Some(Fault::OutOfDateTcb);
    demo.execute_sql("UPDATE collateral SET fetched_at = now() - interval '7 hours'");
    reconfigure_host(&mut demo, "");
    wait_for_warning(&demo, "signers refuse the enclave. TCB status: OutOfDate");
    assert!(run_expecting_failure(&demo, &["attest"]).contains("TCB status: OutOfDate"));
    let read_log = || fs::read_to_string(demo.resolve_path("logs/signer-1.log")).unwrap();
    wait_until("the daemon logs the TCB status", || {
        read_log().contains("TCB status: OutOfDate").then_some(())
    });
    demo.wait_for_online_signers(&[]);
}

/// Makes the host fetch collateral with `SWHardeningNeeded` and the advisory `ids`, and makes the
/// daemons attest again.
fn publish_advisories(demo: &mut Demo, service: &Mutex<MockPccs>, ids: &'static [&'static str]) {
    service.lock().unwrap().platform.fault =
        Some(Fault::Advisories(TcbStatus::SWHardeningNeeded, ids));
    demo.execute_sql("UPDATE collateral SET fetched_at = now() - interval '7 hours'");
    reconfigure_host(demo, "");
}

#[test]
fn applies_advisories_consistently_in_daemons_attest_status_and_receipts() {
    let mut demo = start_demo(2, 2);
    let service = start_mock_pccs(&mut demo, MONTH, None);
    publish_advisories(&mut demo, &service, &["INTEL-SA-00615", "INTEL-SA-00657"]);
    demo.wait_for_online_signers(&[1, 2]);
    assert!(demo.run_command_expecting_success(&["attest"]).contains("SWHardeningNeeded"));
    let receipts = [None, Some(Timestamp::now())].map(|issued_at| {
        let mut params = demo.build_request_params(create_payload("a payment"));
        params.issued_at = issued_at;
        let session = demo
            .client
            .submit_request(&params.sign_request(&demo.requester), LONG_TIMEOUT)
            .unwrap();
        demo.client.fetch_receipt(session.id, LONG_TIMEOUT).unwrap()
    });

    publish_advisories(&mut demo, &service, &["INTEL-SA-00334", "INTEL-SA-00615"]);
    let reason = "the enclave does not mitigate INTEL-SA-00334";
    wait_for_warning(&demo, reason);
    assert!(run_expecting_failure(&demo, &["attest"]).contains(reason));
    wait_for_status(&demo, "signers/signer-1", reason);
    demo.wait_for_online_signers(&[]);

    // Release 0.1.0 signed on such a platform, but never a request with `issued_at`.
    let platform = service.lock().unwrap().platform.clone();
    for (name, mut receipt) in ["old.json", "new.json"].into_iter().zip(receipts) {
        let quoted = receipt.enclave.as_mut().unwrap();
        quoted.attestation.collateral =
            platform.create_collateral(quoted.at, quoted.at + MONTH).unwrap();
        fs::write(demo.resolve_path(name), serde_json::to_vec(&receipt).unwrap()).unwrap();
    }
    let output = demo.run_command_expecting_success(&split_arguments("verify --receipt old.json"));
    assert!(output.contains("REFUSED by signers for INTEL-SA-00334"), "{output}");
    assert!(
        run_expecting_failure(&demo, &split_arguments("verify --receipt new.json"))
            .contains(reason)
    );
}

#[test]
fn accepts_charter_advisories_except_lvi_and_shows_them_in_diff() {
    let mut demo = start_demo(2, 2);
    let service = start_mock_pccs(&mut demo, MONTH, None);
    publish_advisories(&mut demo, &service, &["INTEL-SA-00615", "INTEL-SA-00828"]);
    wait_for_warning(&demo, "does not mitigate INTEL-SA-00828");

    let draft = fs::read_to_string(demo.resolve_path("charter.toml")).unwrap();
    let write_draft = |id: &str| {
        let draft = draft.replace("[enclave]", &format!("[enclave]\nadvisories = ['{id}']"));
        fs::write(demo.resolve_path("next.toml"), draft).unwrap();
    };
    write_draft("INTEL-SA-00334");
    let error =
        run_expecting_failure(&demo, &split_arguments("charter amend next.toml --out next.json"));
    assert!(error.contains("Load Value Injection"), "{error}");
    write_draft("INTEL-SA-00828");
    let diff = amend_charter(&demo, &split_arguments("charter amend next.toml"));
    assert!(diff.contains("UNMITIGATED vulnerability INTEL-SA-00828"), "{diff}");
    demo.wait_for_online_signers(&[1, 2]);
    demo.run_command_expecting_success(&["attest"]);

    // The operator's settings do not lower an auditor's requirements.
    let measurement = load_platform(&demo).measurement;
    let audit = format!("attest --expect {measurement}");
    assert!(
        run_expecting_failure(&demo, &split_arguments(&audit))
            .contains("does not mitigate INTEL-SA-00828")
    );
    demo.run_command_expecting_success(&split_arguments(&format!(
        "{audit} --accept-advisory INTEL-SA-00828"
    )));
}

/// Creates a certificate as `openssl x509 -req -signkey` does in Intel's setup instructions:
/// self-signed, version 1, with no subjectAltName.
fn create_default_pccs_certificate() -> TlsIdentity {
    let key = PKey::from_rsa(Rsa::generate(2048).unwrap()).unwrap();
    let mut name = X509Name::builder().unwrap();
    name.append_entry_by_text("O", "Internet Widgits Pty Ltd").unwrap();
    let name = name.build();
    let mut certificate = X509::builder().unwrap();
    certificate.set_subject_name(&name).unwrap();
    certificate.set_issuer_name(&name).unwrap();
    certificate.set_not_before(&Asn1Time::days_from_now(0).unwrap()).unwrap();
    certificate.set_not_after(&Asn1Time::days_from_now(365).unwrap()).unwrap();
    certificate.set_pubkey(&key).unwrap();
    certificate.sign(&key, MessageDigest::sha256()).unwrap();
    TlsIdentity { certificate: certificate.build(), key }
}

#[test]
fn accepts_default_pccs_certificate_only_on_loopback() {
    let mut demo = start_demo(2, 2);
    let service = start_mock_pccs(&mut demo, MONTH, None);
    let port = start_tls_proxy(service.lock().unwrap().port, create_default_pccs_certificate());
    demo.execute_sql("DELETE FROM collateral");
    // 0.0.0.0 is not a loopback address, but a connection to it reaches the local proxy.
    let arguments = demo.kill_process(demo.summary.pids.host);
    let settings = fs::read_to_string(demo.resolve_path("host.toml")).unwrap();
    let mut settings: toml::Table = settings.parse().unwrap();
    settings["collateral_url"] = format!("https://0.0.0.0:{port}").into();
    fs::write(demo.resolve_path("host.toml"), settings.to_string()).unwrap();
    let mut host = Command::new(MANYSEAL);
    demo.summary.pids.host =
        demo.spawn_managed_process(host.args(arguments).env("NO_PROXY", "*").stderr(Stdio::null()));
    wait_for_warning(&demo, "invalid peer certificate");

    reconfigure_host(&mut demo, &format!("collateral_url = 'https://localhost:{port}'"));
    demo.wait_for_online_signers(&[1, 2]);
    demo.run_command_expecting_success(&["attest"]);
}

#[test]
fn continues_signing_while_quote_generation_blocks() {
    let mut demo = start_demo(2, 2);
    let outage_file = demo.resolve_path("pccs-is-down");
    let mut platform = load_platform(&demo);
    platform.outage_file = Some(outage_file.clone());
    let arguments = demo.kill_process(demo.summary.pids.enclave);
    demo.wait_for_online_signers(&[]);
    fs::write(demo.resolve_path("platform.json"), serde_json::to_vec(&platform).unwrap()).unwrap();
    demo.spawn_process(&arguments);
    demo.wait_for_online_signers(&[1, 2]);

    fs::write(&outage_file, "").unwrap();
    // The refusal comes after 5 s, which equals the host's timeout for the enclave's heartbeat.
    assert!(run_expecting_failure(&demo, &["attest"]).contains("the enclave gave no quote"));
    assert_eq!(sign_sample_message(&demo).len(), 2);
    fs::remove_file(outage_file).unwrap();
    demo.run_command_expecting_success(&["attest"]);
    assert_eq!(demo.client.fetch_status().unwrap().warnings, [""; 0]);
}
