//! Tests with three engines that are connected in memory.

use std::task::{Context, Poll, Waker};

use manyseal_circuits::{LANES, Q_BITS, Wires, conjunction, interval};
use manyseal_mldsa::{Level, N, Vector, field::Q};
use manyseal_testdata::taint::{assert_secret, mark_secret};

use crate::*;

/// Matches the messages of `step` between two positions.
#[derive(PartialEq)]
pub(crate) struct MessageFilter {
    pub from: usize,
    pub to: usize,
    pub step: ProtocolStep,
}

pub(crate) struct ThreePartyHarness {
    pub dropped_messages: Option<MessageFilter>,
    /// The PRF key of each additive share.
    keys: [[u8; 32]; 3],
    pub sent: Vec<(usize, ProtocolStep)>,
    /// The number of bytes that each party received in conversions.
    conversion_byte_counts: [usize; 3],
}

impl ThreePartyHarness {
    pub(crate) fn new() -> Self {
        Self {
            dropped_messages: None,
            keys: [0, 1, 2].map(|share_index| [share_index; 32]),
            sent: Vec::new(),
            conversion_byte_counts: [0; 3],
        }
    }

    /// Runs `protocol` at all three parties. The result is `None` for a party that stays blocked.
    pub(crate) fn run_protocol<T>(
        &mut self,
        protocol: impl AsyncFn(&mut Engine) -> T,
    ) -> [Option<T>; 3] {
        let links: [Link; 3] = Default::default();
        let mut results = [None, None, None];
        let keys = self.keys;
        let mut engines = [0, 1, 2].map(|n| {
            Engine::new(n, links[n].clone(), [&keys[n], &keys[Neighbour::Next.get_position(n)]])
        });
        let mut futures = engines.each_mut().map(|engine| Box::pin(protocol(engine)));
        loop {
            let previous_sent_count = self.sent.len();
            for n in 0..3 {
                let context = &mut Context::from_waker(Waker::noop());
                if results[n].is_none()
                    && let Poll::Ready(result) = futures[n].as_mut().poll(context)
                {
                    results[n] = Some(result);
                }
                for (neighbour, message) in links[n].take_outgoing() {
                    self.forward_message(&links, n, neighbour, message);
                }
            }
            if self.sent.len() == previous_sent_count {
                return results;
            }
        }
    }

    fn forward_message(
        &mut self,
        links: &[Link; 3],
        from: usize,
        neighbour: Neighbour,
        message: RoundMessage,
    ) {
        let to = neighbour.get_position(from);
        let step = message.step;
        self.sent.push((from, step));
        self.conversion_byte_counts[to] +=
            if step == ProtocolStep::Conversion { message.bytes.len() } else { 0 };
        if self.dropped_messages != Some(MessageFilter { from, to, step }) {
            links[to].deliver_message(Neighbour::BOTH[1 - neighbour as usize], message).unwrap();
        }
    }
}

#[test]
fn round_trips_conversion_without_sending_share_0_to_third_party() {
    let edges = [0, 1, 8190, 8191, 8192, Q / 2, Q / 2 + 1, Q - 2, Q - 1];
    let values: [i32; N] = std::array::from_fn(|n| edges[n % edges.len()]);
    let mut harness = ThreePartyHarness::new();
    let results = harness.run_protocol(async |engine| {
        let bits = Wires::from_values(&[values; 2].concat(), Q_BITS).map(SharedWord::from);
        let vectors = engine.convert_to_vectors(&bits, &[1, 1]).await.unwrap();
        let bits = engine.convert_to_bits(&[&vectors[1]]).await.unwrap();
        let bits = Wires::new(
            bits.word_count(),
            engine.open_words(ProtocolStep::Z, bits.as_words()).await.unwrap(),
        );
        (engine.open_vectors(ProtocolStep::Z, vectors).await.unwrap(), bits.to_values())
    });
    for (vectors, bits) in results.map(Option::unwrap) {
        assert_eq!(vectors, [(); 2].map(|()| Vector::from_coefficients(&[values]).ntt()));
        assert_eq!(*bits, values);
    }
    assert_eq!(harness.conversion_byte_counts.map(|bytes| bytes > 0), [true, false, true]);
}

#[test]
fn declines_if_any_party_declines_or_views_differ() {
    let run_agreement = |views: fn(usize) -> Option<[u8; 2]>| {
        let digests = |views: [u8; 2]| views.map(|view| manyseal_identity::Digest([view; 32]));
        ThreePartyHarness::new().run_protocol(async |engine| {
            engine.agree_on_views(views(engine.position).map(digests)).await.unwrap()
        })
    };
    assert_eq!(
        run_agreement(|n| Some([n as u8, Neighbour::Next.get_position(n) as u8])),
        [Some(true); 3]
    );
    assert_eq!(run_agreement(|n| (n != 2).then_some([0; 2])), [Some(false); 3]);
    assert_eq!(run_agreement(|n| Some([7, if n == 1 { 8 } else { 7 }])), [Some(false); 3]);
}

#[test]
fn refuses_messages_beyond_queue_limit() {
    let link = Link::default();
    let message = RoundMessage { step: ProtocolStep::And, bytes: Default::default() };
    let delivered = [(); 3].map(|()| link.deliver_message(Neighbour::Next, message.clone()));
    assert_eq!(delivered, [Ok(()), Ok(()), Err(Abort(ProtocolStep::And))]);
}

/// Runs the steps of a committee's signing attempt, for `scripts/constant-time`.
#[test]
#[ignore = "requires valgrind"]
fn computes_on_shares_with_no_secret_branch_or_address() {
    let mut harness = ThreePartyHarness::new();
    mark_secret(&mut harness.keys);
    let results = harness.run_protocol(async |engine| {
        let nonce = engine.sample_random_wires(20, N / LANES);
        let vectors = engine.convert_to_vectors(&nonce, &[1]).await?;
        for level in Level::ALL {
            assert_secret(engine.compute_high_bits(level, &[&vectors[0]]).await?.as_words());
        }
        let bits = engine.convert_to_bits(&[&vectors[0]]).await?;
        let digits = interval::DIGITS_CIRCUIT.evaluate_gates(engine, &[&bits]).await?;
        let [from, until] = interval::compute_endpoints(&[7; N], 1000)
            .map(|ends| Wires::from_values(&ends, interval::ENDPOINT_BITS).map(SharedWord::from));
        let is_small = interval::CIRCUIT.evaluate_gates(engine, &[&digits, &from, &until]).await?;
        assert_secret(is_small.as_words());
        conjunction::evaluate_groups(engine, is_small.as_words(), 1).await?;
        engine.open_vectors(ProtocolStep::Z, vectors).await.map(drop)
    });
    assert_eq!(results, [Some(Ok(())); 3]);
}
