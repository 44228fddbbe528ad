//! Counts the communication rounds and bytes of P3+ at an in-memory relay.

use std::ops::RangeBounds;

use manyseal_charter::Profile;
use manyseal_identity::RequestId;
use manyseal_mldsa::Level;
use manyseal_testbed::{InProcessAppliance, create_appliance};
use manyseal_threshold::committee::{HostCommand, Progress};

use crate::{Target, generate_random_message, report_amount};

const SIGNATURE_COUNT: usize = 200;
const MEMBER_COUNT: usize = 5;

/// The committee's traffic in one phase, summed over all signatures.
#[derive(Default)]
struct PhaseTraffic {
    round_count: usize,
    byte_count: usize,
}

fn count_sent_bytes(appliance: &InProcessAppliance, senders: impl RangeBounds<usize>) -> usize {
    appliance.monitor.byte_counts.range(senders).map(|(_, byte_count)| byte_count).sum()
}

pub fn run_benchmarks() {
    let mut appliance = create_appliance(MEMBER_COUNT, 2);
    let record = appliance.create_key(appliance.fixture.build_proposal_with_profile(
        Profile::P3,
        Level::MlDsa65,
        3,
    ));
    appliance.monitor.byte_counts.clear();

    let mut signing = PhaseTraffic::default();
    let mut precomputation = PhaseTraffic::default();
    for _ in 0..SIGNATURE_COUNT {
        let job = appliance.create_job(&record, generate_random_message(32));
        appliance.enqueue_for_enrollers(&HostCommand::Sign(job.clone()));
        appliance.run_until_idle();
        for member in 0..2 {
            appliance.enqueue_command(member, HostCommand::SendInputShare(job.clone()));
        }
        appliance.run_until_idle();
        let removal = HostCommand::RemoveJob(RequestId::from_body(&job.request.body).into());
        appliance.enqueue_command(2, HostCommand::SendInputShare(job));
        appliance.deliver_round();
        appliance.events.clear();

        let bytes_at_last_input = count_sent_bytes(&appliance, MEMBER_COUNT..);
        while !appliance
            .iter_progress()
            .any(|(_, progress)| matches!(progress, Progress::Signed { .. }))
            && appliance.deliver_round()
        {
            signing.round_count += 1;
        }
        let bytes_at_signature = count_sent_bytes(&appliance, MEMBER_COUNT..);
        signing.byte_count += bytes_at_signature - bytes_at_last_input;

        appliance.run_until_idle();
        appliance.enqueue_for_enrollers(&removal);
        while appliance.deliver_round() {
            precomputation.round_count += 1;
        }
        precomputation.byte_count +=
            count_sent_bytes(&appliance, MEMBER_COUNT..) - bytes_at_signature;
    }
    for (phase, traffic) in [
        ("From the last answer to the signature", signing),
        ("Precomputation for a signature", precomputation),
    ] {
        let round_count = traffic.round_count as f64 / SIGNATURE_COUNT as f64;
        let byte_count = traffic.byte_count as f64 / SIGNATURE_COUNT as f64;
        report_amount(&format!("{phase}: rounds"), round_count, "", None);
        report_amount(&format!("{phase}: sent by each party"), byte_count / 3e6, " MB", None);
    }
    let kibibytes =
        count_sent_bytes(&appliance, ..MEMBER_COUNT) as f64 / (3 * SIGNATURE_COUNT) as f64 / 1024.0;
    report_amount(
        "A signer's message, to all three parties",
        kibibytes,
        " KiB",
        Some(Target::AtMost(8.0)),
    );
}
