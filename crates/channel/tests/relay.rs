use manyseal_channel::{ChannelEvent, Channels, Packet};
use manyseal_identity::{Algorithm, Fingerprint, Party, SigningKey};

struct Endpoint {
    key: Fingerprint,
    channels: Channels,
    received: Vec<String>,
}

impl Endpoint {
    fn new(algorithm: Algorithm) -> Self {
        let key = SigningKey::new_random(algorithm);
        let first_link_id = u64::from_be_bytes(key.fingerprint().0[..8].try_into().unwrap());
        Self {
            key: key.fingerprint(),
            channels: Channels::new(&key, first_link_id).unwrap(),
            received: vec![],
        }
    }

    fn send_text(&mut self, to: Fingerprint, text: &str) {
        self.channels.dial_peer(Party::Daemon(to), to).unwrap();
        self.channels.send_message(Party::Daemon(to), &text);
    }

    fn take_packets(&mut self) -> Vec<Packet> {
        self.channels.take_packets().into_iter().map(|(_, packet)| packet).collect()
    }

    fn receive_packets(&mut self, from: Fingerprint, packets: Vec<Packet>) {
        for packet in packets {
            for event in self.channels.receive_packet(Party::Daemon(from), packet) {
                match event {
                    ChannelEvent::Message(bytes) => {
                        self.received.push(postcard::from_bytes(&bytes).unwrap())
                    }
                    ChannelEvent::Closed => self.received.push("(closed)".into()),
                    ChannelEvent::Connected => {}
                }
            }
        }
    }
}

/// Relays packets in both directions, with `a_address` and `b_address` as the claimed senders.
fn relay_packets(
    a: &mut Endpoint,
    a_address: Fingerprint,
    b: &mut Endpoint,
    b_address: Fingerprint,
) {
    for _ in 0..5 {
        let from_a = a.take_packets();
        let from_b = b.take_packets();
        b.receive_packets(a_address, from_a);
        a.receive_packets(b_address, from_b);
    }
}

fn exchange_packets(a: &mut Endpoint, b: &mut Endpoint) {
    relay_packets(a, a.key, b, b.key);
}

fn create_connected_pair() -> (Endpoint, Endpoint) {
    let mut a = Endpoint::new(Algorithm::MlDsa65);
    let mut b = Endpoint::new(Algorithm::MlDsa65);
    a.send_text(b.key, "hello");
    exchange_packets(&mut a, &mut b);
    assert_eq!(std::mem::take(&mut b.received), ["hello"]);
    (a, b)
}

#[test]
fn delivers_messages_of_any_size_encrypted_and_in_order() {
    let (mut a, mut b) = create_connected_pair();
    let messages = ["".into(), "secret".into(), "secret".repeat(40_000), "end".into()];
    messages.iter().for_each(|message: &String| a.send_text(b.key, message));
    let packets = a.take_packets();
    assert!(!format!("{packets:?}").contains("secret"));
    b.receive_packets(a.key, packets);
    assert!(b.received == messages);
}

#[test]
fn delivers_queued_messages_after_simultaneous_dial() {
    let mut a = Endpoint::new(Algorithm::MlDsa65);
    let mut b = Endpoint::new(Algorithm::MlDsa65);
    a.send_text(b.key, "from a");
    b.send_text(a.key, "from b");
    exchange_packets(&mut a, &mut b);
    assert_eq!((a.received, b.received), (vec!["from b".into()], vec!["from a".into()]));
}

#[test]
fn reconnects_after_peer_loses_state() {
    let (mut a, mut b) = create_connected_pair();
    a.channels.clear();
    a.send_text(b.key, "again");
    exchange_packets(&mut a, &mut b);
    assert_eq!(b.received, ["(closed)", "again"]);
}

#[test]
fn refuses_wrong_key_at_either_end() {
    let [mut honest, victim, mut impostor] = [Algorithm::MlDsa65; 3].map(Endpoint::new);
    let honest_key = honest.key;
    honest.send_text(victim.key, "secret");
    relay_packets(&mut honest, honest_key, &mut impostor, victim.key);
    impostor.send_text(honest.key, "forged");
    relay_packets(&mut honest, honest_key, &mut impostor, victim.key);
    assert!(honest.received.iter().chain(&impostor.received).all(|text| text == "(closed)"));
    assert_eq!(honest.received.len(), 2);
}

#[test]
fn refuses_a_classical_key() {
    let mut classical = Endpoint::new(Algorithm::Ed25519);
    let mut b = Endpoint::new(Algorithm::MlDsa65);
    classical.send_text(b.key, "hello");
    exchange_packets(&mut classical, &mut b);
    assert_eq!(b.received, ["(closed)"]);
}

#[test]
fn closes_channel_on_altered_replayed_or_reordered_packet() {
    type Interceptor = fn(Packet, Packet) -> Vec<Packet>;
    let alter: Interceptor = |first, second| {
        let Packet::Data { link, tls } = first else { unreachable!() };
        let mut tls = tls.to_vec();
        tls[9] ^= 1;
        vec![Packet::Data { link, tls: tls.into() }, second]
    };
    let repeat: Interceptor = |first, second| vec![first.clone(), first, second];
    let reorder: Interceptor = |first, second| vec![second, first];
    for (interceptor, expected) in
        [(alter, &["(closed)"][..]), (repeat, &["1", "(closed)"]), (reorder, &["(closed)"])]
    {
        let (mut a, mut b) = create_connected_pair();
        let [first, second] = ["1", "2"].map(|text| {
            a.send_text(b.key, text);
            a.take_packets().remove(0)
        });
        b.receive_packets(a.key, interceptor(first, second));
        assert_eq!(b.received, expected);
        exchange_packets(&mut a, &mut b);
        assert_eq!(a.received, ["(closed)"]);
    }
}

#[test]
fn refuses_oversized_message_from_length_prefix() {
    let (mut a, mut b) = create_connected_pair();
    a.send_text(b.key, &"x".repeat(1 << 20));
    b.receive_packets(a.key, a.take_packets()[..1].to_vec());
    assert_eq!(b.received, ["(closed)"]);
}

#[test]
fn renews_keys_after_use_and_sends_nothing_when_idle() {
    let (mut a, mut b) = create_connected_pair();
    for _ in 0..40 {
        a.send_text(b.key, "1");
        exchange_packets(&mut a, &mut b);
        a.channels.advance_timers();
        let renewal = a.take_packets();
        assert_eq!(renewal.len(), 1);
        b.receive_packets(a.key, renewal);
        exchange_packets(&mut a, &mut b);
        a.channels.advance_timers();
        assert!(a.take_packets().is_empty());
    }
    b.send_text(a.key, "2");
    exchange_packets(&mut a, &mut b);
    assert_eq!((&a.received[..], b.received.len()), (&["2".to_owned()][..], 40));
}
