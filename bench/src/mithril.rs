//! Benchmarks the crate `threshold-ml-dsa`, which implements the Mithril scheme for ML-DSA-44, with
//! all parties in one thread.

use std::time::Duration;

use manyseal_mldsa::Level;
use threshold_ml_dsa::sdk::ThresholdMlDsa44Sdk;

use crate::{
    Target,
    baseline::{Baseline, measure_cpu_time},
    in_process::measure_cpu_per_signature,
    report_amount, report_time,
};

pub fn run_benchmarks() {
    for (threshold, member_count, signature_count) in [(2, 3, 400), (3, 5, 100), (4, 6, 20)] {
        let mut sdk =
            ThresholdMlDsa44Sdk::from_seed(&rand::random(), threshold, member_count, 1000)
                .expect("`threshold-ml-dsa` supports this threshold and member count");
        let signers = Vec::from_iter(0..threshold);
        let mut total = Duration::ZERO;
        let mut baseline = Baseline::default();
        for n in 0..signature_count {
            let message: [u8; 32] = rand::random();
            total += measure_cpu_time(|| {
                _ = sdk
                    .threshold_sign(&signers, &message, &mut mithril_rand::OsRng)
                    .expect("`threshold-ml-dsa` produces a signature")
            });
            if n % (signature_count / 10) == 0 {
                baseline.record_sample();
            }
        }
        let label = format!("ML-DSA-44, {threshold}-of-{member_count}");
        let mithril_time = total / signature_count;
        report_time(
            &format!("CPU for a signature by `threshold-ml-dsa`, {label}"),
            mithril_time,
            baseline.compute_mean(),
            None,
        );
        let (manyseal_time, _) =
            measure_cpu_per_signature(Level::MlDsa44, threshold.into(), member_count.into());
        report_amount(
            &format!("Manyseal is faster than that, {label}"),
            mithril_time.div_duration_f64(manyseal_time),
            "×",
            Some(Target::AtLeast(2.0)),
        );
    }
}
