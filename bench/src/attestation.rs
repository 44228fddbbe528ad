//! Benchmarks the quote verifier that daemons and auditors run.

use jiff::Timestamp;
use manyseal_attestation::{
    Binding, Evidence, ExpectedClaims, Policy, simulated::SimulatedPlatform,
};
use manyseal_identity::{Digest, Fingerprint, base64::Base64};

use crate::{
    Target,
    baseline::{Baseline, measure_cpu_time},
    report_time,
};

pub fn run_benchmarks() {
    let platform = SimulatedPlatform::new_random().expect("the simulated platform is generated");
    let binding = Binding { channel_key: Fingerprint([1; 32]), nonce: Digest([2; 32]) };
    let now = Timestamp::now();
    benchmark_quote_verification(
        "simulated",
        &platform.create_policy(),
        &platform.create_evidence(&binding, now).expect("the simulated platform generates a quote"),
        now,
    );

    let read = |name| manyseal_testdata::read_test_data(&format!("quotes/phala/{name}"));
    if let Some((quote, collateral)) = read("sgx_quote").zip(read("sgx_quote_collateral.json")) {
        let evidence = Evidence {
            quote: Base64(quote),
            collateral: String::from_utf8(collateral).expect("the collateral is UTF-8"),
        };
        benchmark_quote_verification(
            "real",
            &Policy::new(Vec::new()),
            &evidence,
            Timestamp::constant(1_751_328_000, 0),
        );
    }
}

fn benchmark_quote_verification(kind: &str, policy: &Policy, evidence: &Evidence, now: Timestamp) {
    const ITERATION_COUNT: u32 = 200;
    let mut baseline = Baseline::default();
    (0..10).for_each(|_| baseline.record_sample());
    let verify = || {
        assert!(
            policy.appraise_evidence(evidence, ExpectedClaims::default(), now).enclave.is_some()
        )
    };
    let time = measure_cpu_time(|| (0..ITERATION_COUNT).for_each(|_| verify())) / ITERATION_COUNT;
    report_time(
        &format!("CPU to verify a {kind} quote"),
        time,
        baseline.compute_mean(),
        Some(Target::AtMost(5.0)),
    );
}
