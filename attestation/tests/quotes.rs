use jiff::{SignedDuration, Timestamp};
use manyseal_attestation::{
    AttestedEnclave, Binding, CheckOutcome, CheckSubject, Evidence, ExpectedClaims, Policy,
    SignerIdentity, Sigstruct, TcbStatus,
    simulated::{Fault, SimulatedPlatform},
};
use manyseal_identity::{Digest, Fingerprint, base64::Base64};
use manyseal_testdata::read_test_data;
use serde_json::Value;

const BINDING: Binding = Binding { channel_key: Fingerprint([1; 32]), nonce: Digest([2; 32]) };

struct AttestationFixture {
    policy: Policy,
    evidence: Evidence,
    binding: Binding,
    now: Timestamp,
}

impl AttestationFixture {
    fn from_simulated_platform(fault: Option<Fault>) -> Self {
        let mut platform = SimulatedPlatform::new_random().unwrap();
        platform.fault = fault;
        let now = "2030-01-01T00:00:00Z".parse().unwrap();
        let evidence = platform.create_evidence(&BINDING, now).unwrap();
        Self { policy: platform.create_policy(), evidence, binding: BINDING, now }
    }

    fn attest_enclave(&self) -> Result<AttestedEnclave, String> {
        self.policy.attest_enclave(&self.evidence, self.binding, self.now)
    }

    #[track_caller]
    fn assert_refused(&self, reason: &str) {
        let error = self.attest_enclave().unwrap_err();
        assert!(error.contains(reason), "{error}");
    }
}

#[track_caller]
fn assert_refused_after_change(change: impl FnOnce(&mut AttestationFixture), reason: &str) {
    let mut fixture = AttestationFixture::from_simulated_platform(None);
    assert_eq!(fixture.attest_enclave().unwrap().channel_key(), BINDING.channel_key);
    change(&mut fixture);
    fixture.assert_refused(reason);
}

#[test]
fn refuses_simulated_quote_without_matching_test_root() {
    assert_refused_after_change(|fixture| fixture.policy.test_root = None, "does not verify");
    let other = SimulatedPlatform::new_random().unwrap().create_policy();
    assert_refused_after_change(|fixture| fixture.policy = other, "does not verify");
}

#[test]
fn refuses_wrong_measurement() {
    assert_refused_after_change(|fixture| fixture.policy.measurements[0].0[0] ^= 1, "MRENCLAVE: ");
}

#[test]
fn refuses_wrong_channel_key() {
    assert_refused_after_change(
        |fixture| fixture.binding.channel_key.0[0] ^= 1,
        "another channel key",
    );
}

#[test]
fn refuses_a_stale_nonce() {
    assert_refused_after_change(|fixture| fixture.binding.nonce.0[0] ^= 1, "another nonce");
}

#[test]
fn refuses_an_altered_report() {
    assert_refused_after_change(
        |fixture| fixture.evidence.quote.0[400] ^= 1,
        "signature is invalid",
    );
}

#[test]
fn refuses_truncated_and_trailing_bytes() {
    assert_refused_after_change(|fixture| fixture.evidence.quote.0.truncate(1000), "Format: ");
    assert_refused_after_change(|fixture| fixture.evidence.quote.0.push(0), "Format: ");
}

#[test]
fn refuses_expired_collateral() {
    assert_refused_after_change(
        |fixture| fixture.now += SignedDuration::from_hours(31 * 24),
        "the PCK CRL expired at 2030-01-31T00:00:00Z",
    );
}

#[test]
fn refuses_a_debug_enclave() {
    AttestationFixture::from_simulated_platform(Some(Fault::DebugEnclave))
        .assert_refused("Debug flag: a debug enclave");
}

#[test]
fn refuses_a_revoked_platform() {
    AttestationFixture::from_simulated_platform(Some(Fault::RevokedTcb))
        .assert_refused("TCB status: ");
    AttestationFixture::from_simulated_platform(Some(Fault::RevokedCertificate))
        .assert_refused("Revocation: ");
}

#[test]
fn refuses_out_of_date_platform_unless_policy_lists_status() {
    let mut fixture = AttestationFixture::from_simulated_platform(Some(Fault::OutOfDateTcb));
    fixture.assert_refused("TCB status: OutOfDate");
    fixture.policy.statuses.push(TcbStatus::OutOfDate);
    assert_eq!(fixture.attest_enclave().unwrap().report().status, "OutOfDate");
}

#[test]
fn refuses_not_yet_valid_collateral_and_reports_both_times() {
    let reason = "not issued until 2029-12-31T00:00:00Z, and the time is 2029-12-30T00:00:00Z";
    assert_refused_after_change(|fixture| fixture.now -= SignedDuration::from_hours(48), reason);
}

#[test]
fn refuses_altered_collateral() {
    let mut fixture = AttestationFixture::from_simulated_platform(Some(Fault::OutOfDateTcb));
    fixture.evidence.collateral = fixture.evidence.collateral.replace("OutOfDate", "UpToDate");
    fixture.assert_refused("Signature is invalid for tcb_info");
    assert_refused_after_change(
        |fixture| fixture.evidence.collateral.truncate(100),
        "Collateral: ",
    );
}

#[test]
fn refuses_wrong_quoting_enclave() {
    AttestationFixture::from_simulated_platform(Some(Fault::OtherQuotingEnclave))
        .assert_refused("Quoting enclave: ");
}

#[test]
fn refuses_quote_under_policy_without_measurements() {
    assert_refused_after_change(|fixture| fixture.policy.measurements.clear(), "no measurement");
}

#[test]
fn refuses_unexpected_mrsigner_or_svn() {
    let fixture = AttestationFixture::from_simulated_platform(None);
    let appraise = |signer| {
        fixture.policy.appraise_evidence(
            &fixture.evidence,
            ExpectedClaims { signer, ..ExpectedClaims::default() },
            fixture.now,
        )
    };
    let get_outcomes = |signer| {
        [CheckSubject::Mrsigner, CheckSubject::Svn]
            .map(|subject| appraise(signer).checks.get_outcome(subject))
    };
    let signer = appraise(None).enclave.unwrap().signer;
    assert_eq!(get_outcomes(None), [CheckOutcome::NotChecked; 2]);
    assert_eq!(get_outcomes(Some(signer)), [CheckOutcome::Passed; 2]);
    assert_eq!(
        get_outcomes(Some(SignerIdentity { mrsigner: Digest([0; 32]), ..signer })),
        [CheckOutcome::Failed, CheckOutcome::Passed]
    );
    assert_eq!(
        get_outcomes(Some(SignerIdentity { svn: 2, ..signer })),
        [CheckOutcome::Passed, CheckOutcome::Failed]
    );
    assert!(Sigstruct::from_bytes(&[0; 1808]).is_err());
}

#[test]
fn labels_refused_quote_as_simulated() {
    let fixture = AttestationFixture::from_simulated_platform(None);
    assert!(
        Policy::new(vec![])
            .appraise_evidence(&fixture.evidence, ExpectedClaims::default(), fixture.now)
            .simulated
    );
}

#[test]
fn refuses_single_byte_change_in_signed_part_of_quote() {
    let mut fixture = AttestationFixture::from_simulated_platform(None);
    // The certificate chain starts after byte 1048, and its PEM line endings may vary.
    for offset in (0..1048).step_by(7) {
        fixture.evidence.quote.0[offset] ^= 0x10;
        assert!(fixture.attest_enclave().is_err(), "byte {offset}");
        fixture.evidence.quote.0[offset] ^= 0x10;
    }
}

fn load_hardware_fixture(
    quote: &str,
    collateral: &str,
    unix_time: i64,
) -> Option<AttestationFixture> {
    let quote = read_test_data(&format!("quotes/{quote}"))?;
    let collateral = String::from_utf8(read_test_data(&format!("quotes/{collateral}"))?).unwrap();
    let policy = Policy::new(vec![Digest(quote[112..144].try_into().unwrap())]);
    let evidence = Evidence { quote: Base64(quote), collateral };
    Some(AttestationFixture {
        policy,
        evidence,
        binding: BINDING,
        now: Timestamp::from_second(unix_time).unwrap(),
    })
}

#[test]
fn appraises_quotes_from_real_hardware() {
    let collateral = "phala/sgx_quote_collateral.json";
    let Some(mut fixture) = load_hardware_fixture("phala/sgx_quote", collateral, 1_751_328_000)
    else {
        return;
    };
    fixture.assert_refused("TCB status: ConfigurationAndSWHardeningNeeded");
    fixture.policy.statuses.push(TcbStatus::ConfigurationAndSWHardeningNeeded);
    let appraisal =
        fixture.policy.appraise_evidence(&fixture.evidence, ExpectedClaims::default(), fixture.now);
    assert_eq!((appraisal.checks.describe_failures(), appraisal.simulated), (None, false));
    let report = appraisal.enclave.unwrap();
    assert_eq!(report.advisories, ["INTEL-SA-00289", "INTEL-SA-00615"]);

    load_hardware_fixture("phala/sgx_quote", collateral, 1_798_898_000)
        .unwrap()
        .assert_refused("CRL expired");
    load_hardware_fixture("debug/quote_sgx.bin", collateral, 1_751_328_000)
        .unwrap()
        .assert_refused("Debug flag: a debug enclave");
    load_hardware_fixture(
        "mobilecoin/hw_quote.dat",
        "mobilecoin/assembled_collateral.json",
        1_689_811_200,
    )
    .unwrap()
    .assert_refused("CRL expired");
}

#[test]
fn refuses_each_advisory_that_gramine_does_not_mitigate() {
    use TcbStatus::*;
    let cases: [(TcbStatus, &'static [&'static str], Option<&str>); 11] = [
        (SWHardeningNeeded, &["INTEL-SA-00615", "INTEL-SA-00657"], None),
        (SWHardeningNeeded, &["INTEL-SA-00334", "INTEL-SA-00615"], Some("INTEL-SA-00334")),
        (SWHardeningNeeded, &["INTEL-SA-00615", "INTEL-SA-09999"], Some("INTEL-SA-09999")),
        (SWHardeningNeeded, &["INTEL-SA-00289"], Some("INTEL-SA-00289")),
        (UpToDate, &["INTEL-SA-09999"], Some("INTEL-SA-09999")),
        (ConfigurationAndSWHardeningNeeded, &["INTEL-SA-00289", "INTEL-SA-00615"], None),
        (ConfigurationAndSWHardeningNeeded, &["INTEL-SA-09999"], Some("INTEL-SA-09999")),
        (ConfigurationNeeded, &["INTEL-SA-00161"], None),
        (ConfigurationNeeded, &["INTEL-SA-09999"], Some("INTEL-SA-09999")),
        (OutOfDate, &["INTEL-SA-00828"], None),
        (OutOfDate, &["INTEL-SA-00334", "INTEL-SA-00828"], Some("INTEL-SA-00334")),
    ];
    for (status, advisories, refused) in cases {
        let mut fixture = AttestationFixture::from_simulated_platform(Some(Fault::Advisories(
            status, advisories,
        )));
        fixture.policy.statuses.push(status);
        match refused {
            Some(id) => fixture.assert_refused(&format!("the enclave does not mitigate {id}")),
            None => assert_eq!(fixture.attest_enclave().unwrap().report().advisories, advisories),
        }
        let recorded =
            fixture.policy.verify_recorded_quote(&fixture.evidence, BINDING, fixture.now);
        assert_eq!(recorded.unwrap().refused_advisories, refused.as_slice());
    }
}

#[test]
fn applies_every_check_except_advisories_to_recorded_quote() {
    for fault in [Fault::OutOfDateTcb, Fault::DebugEnclave, Fault::RevokedCertificate] {
        let fixture = AttestationFixture::from_simulated_platform(Some(fault));
        let recorded =
            fixture.policy.verify_recorded_quote(&fixture.evidence, BINDING, fixture.now);
        assert_eq!(recorded.unwrap_err(), fixture.attest_enclave().unwrap_err());
    }
}

#[test]
fn round_trips_stored_policy_and_refuses_lvi_advisory() {
    let measurement = Digest([7; 32]);
    let json = format!(
        r#"{{"measurements":["{measurement}"],"statuses":["UpToDate","SWHardeningNeeded"]}}"#
    );
    let policy: Policy = serde_json::from_str(&json).unwrap();
    assert_eq!(serde_json::to_string(&policy).unwrap(), json);
    for (id, is_accepted) in
        [("INTEL-SA-00828", true), ("INTEL-SA-00334", false), ("SA-828", false)]
    {
        let json = json.replace("]}", &format!(r#"],"advisories":["{id}"]}}"#));
        assert_eq!(serde_json::from_str::<Policy>(&json).is_ok(), is_accepted, "{id}");
    }
}

/// The newest TCB level in each file is `SWHardeningNeeded`. Only MobileCoin's processor has LVI.
#[test]
fn refuses_lvi_in_real_tcb_info_under_default_policy() {
    for (path, expected) in [
        ("phala/sgx_quote_collateral.json", &[][..]),
        ("mobilecoin/assembled_collateral.json", &["INTEL-SA-00334"]),
    ] {
        let Some(json) = read_test_data(&format!("quotes/{path}")) else { return };
        let collateral: Value = serde_json::from_slice(&json).unwrap();
        let tcb_info: Value =
            serde_json::from_str(collateral["tcb_info"].as_str().unwrap()).unwrap();
        let level = &tcb_info["tcbLevels"][0];
        assert_eq!(level["tcbStatus"], "SWHardeningNeeded");
        let advisories: Vec<String> = serde_json::from_value(level["advisoryIDs"].clone()).unwrap();
        let refused =
            Policy::new(vec![]).find_refused_advisories(TcbStatus::SWHardeningNeeded, &advisories);
        assert_eq!(refused, expected);
    }
}
