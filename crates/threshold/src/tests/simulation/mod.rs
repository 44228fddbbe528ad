//! A simulation of every party and two hosts. The hosts drop, delay, replay, reorder and fork
//! messages while daemons and enclaves crash.
//!
//! The simulated hosts can manipulate single messages inside the channels, whereas real hosts can
//! only close a channel. `SEEDS=0..100000` selects the runs, each of which depends only on its
//! seed.

mod adversary;
mod invariants;

use std::{collections::BTreeMap, ops::Range, thread};

use adversary::Adversary;
use manyseal_charter::{Profile, fixture::Fixture};

const RULES: &str =
    "permit (principal, action, resource) when { context.approvals.everyone >= 1 };";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Delivery,
    Fault(adversary::Fault),
    CrashDuringWrite,
    KeyGeneration,
    Reshare,
    Erasure,
    P1Signature,
    CommitteeSignature,
}

/// The number of occurrences of each event.
type EventCounts = BTreeMap<Event, usize>;

fn create_fixture() -> Fixture {
    let mut fixture = Fixture::with_fixed_keys(4).with_rules(RULES, |_| ());
    // The third party would be in no committee.
    fixture.parties.truncate(2);
    fixture
}

/// Runs the simulation for `seed`. Most seeds use P1, because a committee's run takes a hundred
/// times as long.
fn run_simulation(fixture: &Fixture, seed: u64) -> EventCounts {
    let profile = match seed % 100 {
        0 => Profile::P3,
        50 => Profile::P2,
        _ => Profile::P1,
    };
    let run = || Adversary::new(fixture.clone(), profile, seed).run_scenario();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(run));
    outcome.unwrap_or_else(|_| panic!("the simulation fails with SEEDS={seed}..{}", seed + 1))
}

fn read_seed_range() -> Range<u64> {
    let seeds = std::env::var("SEEDS").unwrap_or("0..300".into());
    let (start, end) = seeds.split_once("..").expect("SEEDS is a range");
    start.parse().unwrap()..end.parse().unwrap()
}

#[test]
fn checks_nothing_is_signed_unauthorized_no_slot_reused_no_key_lost() {
    let seeds = std::sync::Mutex::new(read_seed_range());
    let mut total = EventCounts::new();
    thread::scope(|scope| {
        let run_worker = || {
            let fixture = create_fixture();
            let next_seed = || seeds.lock().unwrap().next();
            Vec::from_iter(
                std::iter::from_fn(next_seed).flat_map(|seed| run_simulation(&fixture, seed)),
            )
        };
        let threads = Vec::from_iter(
            (0..thread::available_parallelism().unwrap().get()).map(|_| scope.spawn(run_worker)),
        );
        for (event, count) in threads.into_iter().flat_map(|thread| thread.join().unwrap()) {
            *total.entry(event).or_default() += count;
        }
    });
    println!("{total:#?}");
    if read_seed_range().count() >= 300 {
        for event in [
            Event::P1Signature,
            Event::CommitteeSignature,
            Event::Reshare,
            Event::Erasure,
            Event::CrashDuringWrite,
        ] {
            assert!(
                total.contains_key(&event),
                "no run produced the event {event:?}; the fault rate is too high or too low"
            );
        }
    }
}

#[test]
fn reproduces_run_from_seed() {
    assert!(
        (1..6).all(|seed| run_simulation(&create_fixture(), seed)
            == run_simulation(&create_fixture(), seed))
    );
}
