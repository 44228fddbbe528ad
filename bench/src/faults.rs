//! Measures the time until signing resumes after `kill -9`.

use std::{collections::BTreeMap, path::Path, time::Duration};

use manyseal_testbed::{Demo, inject_faults};

use crate::{Target, baseline::Baseline, report_amount, report_time};

pub fn run_benchmarks(program: &Path) {
    let mut demo = Demo::start(program, &["--hosts", "2"]);
    let mut baseline = Baseline::default();
    (0..10).for_each(|_| baseline.record_sample());
    let (fault_report, mut slowest) =
        (inject_faults(&mut demo, 200, rand::random()), BTreeMap::<_, Duration>::new());
    report_amount(
        "Sessions acknowledged during 200 kills, all signed once and kept",
        fault_report.session_count as f64,
        "",
        None,
    );
    for (component, time) in fault_report.recoveries {
        slowest.entry(component).and_modify(|worst| *worst = time.max(*worst)).or_insert(time);
    }
    for (component, time) in slowest {
        report_time(
            &format!("Slowest of 50 recoveries from the death of {}", component.description()),
            time,
            baseline.compute_mean(),
            Some(Target::AtMost(2000.0)),
        );
    }
}
