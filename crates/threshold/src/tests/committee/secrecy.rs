//! Tests that the combined view of the host, T − 1 signers and one party does not reveal the key.

use manyseal_charter::Profile;
use manyseal_engine::ProtocolStep;
use manyseal_mldsa::{Challenge, FullPublicKey, Level, N, NttVector, Vector, field, field::Q};

use crate::{
    KeyRecord,
    committee::{HostCommand, PeerMessage},
    p3::PARALLEL_ATTEMPT_COUNT,
    simulator::Message,
    tests::{
        distribution::{decode_z, is_uniform},
        network::{Network, Packet, create_payload},
    },
};

const LEVEL: Level = Level::MlDsa65;

fn sum_vectors<'a>(vectors: impl IntoIterator<Item = &'a NttVector>) -> NttVector {
    let add = |mut sum: NttVector, term| {
        sum += &term;
        sum
    };
    vectors.into_iter().cloned().reduce(add).unwrap()
}

fn subtract_vectors(vector: &NttVector, other: &NttVector) -> NttVector {
    let mut difference = vector.clone();
    difference -= other;
    difference
}

/// Decodes the NTT coefficients of `vector` from the encoding in `docs/formats.md`.
fn decode_ntt_values(vector: &NttVector) -> Vec<[i32; N]> {
    let poly = |bytes: &[u8]| {
        let byte_offset = |i: usize, byte: usize| {
            if i < 192 { 4 * i + byte } else { 4 * (i - 192 + 64 * byte) + 3 }
        };
        std::array::from_fn(|i| {
            (0..3).map(|byte| i32::from(bytes[byte_offset(i, byte)]) << (8 * byte)).sum()
        })
    };
    vector.to_bytes().chunks(768).map(poly).collect()
}

/// Returns the vector whose NTT is 1 throughout polynomial `n`, and 0 elsewhere.
fn create_unit_vector(n: usize, poly_count: usize) -> NttVector {
    let mut coefficients = vec![[0; N]; poly_count];
    coefficients[n][0] = 1;
    Vector::from_coefficients(&coefficients).ntt()
}

/// Solves A·y = w by elimination, one NTT slot at a time.
fn solve_for_nonce(key: &FullPublicKey, w: &NttVector) -> Vec<[i32; N]> {
    let l = LEVEL.l();
    let columns = (0..l)
        .map(|n| decode_ntt_values(&key.multiply_by_a(&create_unit_vector(n, l))))
        .chain([decode_ntt_values(w)]);
    let columns = Vec::from_iter(columns);
    let mut y = vec![[0; N]; l];
    for slot in 0..N {
        let row = |r: usize| Vec::from_iter(columns.iter().map(|column| column[r][slot]));
        let mut rows = Vec::from_iter((0..LEVEL.k()).map(row));
        for n in 0..l {
            let pivot_row = (n..rows.len()).find(|&r| rows[r][n] != 0).unwrap();
            rows.swap(n, pivot_row);
            let inverse = field::invert(rows[n][n]);
            let pivot = Vec::from_iter(rows[n].iter().map(|&x| field::mul(x, inverse)));
            for row in &mut rows {
                let factor = row[n];
                row.iter_mut()
                    .zip(&pivot)
                    .for_each(|(x, &p)| *x = field::add_q_if_negative(*x - field::mul(factor, p)));
            }
            rows[n] = pivot;
        }
        (0..l).for_each(|n| y[n][slot] = rows[n][l]);
    }
    y
}

/// The combined internal state of all three parties for one signature.
struct SigningTranscript {
    key: FullPublicKey,
    s1: NttVector,
    challenge: Challenge,
    z: NttVector,
    /// The shares of the presignatures that were used, indexed by party position.
    pools: [Vec<[[NttVector; 2]; 3]>; 3],
    ys: Vec<NttVector>,
    /// Each attempt's z, accepted or not.
    zs: Vec<NttVector>,
}

impl SigningTranscript {
    /// Captures a signature that had rejected attempts before the accepted attempt, and needed no
    /// refill.
    fn capture_signing(network: &mut Network, record: &KeyRecord) -> Self {
        let key = FullPublicKey::new(LEVEL, record.rho, record.t.clone()).unwrap();
        let s1 = network.reconstruct_s1(record);
        let mu = create_payload("a message").compute_mu(key.public_key()).unwrap();
        loop {
            // A new session makes the log include the generation of these presignatures.
            network.disconnect_node(network.get_party_indices()[0]);
            network.clear_logs();
            network.send_to_enrollers(&HostCommand::PreparePool(record.to_bytes().into()));
            network.deliver_all();
            let pools = [0, 1, 2].map(|position| {
                network.get_pool(position, record)[..PARALLEL_ATTEMPT_COUNT].to_vec()
            });
            let signature = network.sign_with_committee(record, create_payload("a message"));
            let z = Vector::from_coefficients(decode_z(&signature).as_chunks().0).ntt();

            let ys = Vec::from_iter(
                (0..PARALLEL_ATTEMPT_COUNT)
                    .map(|n| sum_vectors(pools.iter().map(|pool| &pool[n][0][0]))),
            );
            let zs = Vec::from_iter(ys.iter().map(|y| {
                let mut z = y.clone();
                key.commit_to_nonce(y).derive_challenge(&mu).add_product(&mut z, &s1);
                z
            }));
            if zs[1..].contains(&z) {
                let challenge = Challenge::from_seed(LEVEL, signature[..48].into());
                return Self { key, s1, challenge, z, pools, ys, zs };
            }
        }
    }

    /// Treats `guess` as the accepted attempt's y or w, and returns true if (z − y) / c matches any
    /// polynomial of s1.
    fn reveals_key(&self, guess: &NttVector) -> bool {
        let y = if guess.poly_count() == LEVEL.k() {
            solve_for_nonce(&self.key, guess)
        } else {
            decode_ntt_values(guess)
        };
        let z = decode_ntt_values(&self.z);
        let s1 = decode_ntt_values(&self.s1);
        let c_inverse =
            decode_ntt_values(&self.challenge.divide_vector(&create_unit_vector(0, 1)))[0];
        (0..LEVEL.l())
            .any(|n| (0..N).all(|i| field::mul(z[n][i] - y[n][i], c_inverse[i]) == s1[n][i]))
    }

    /// Returns s1, each y and w, and each z except the z of the signature.
    fn list_secrets(&self) -> Vec<NttVector> {
        let ws = self.ys.iter().map(|y| self.key.multiply_by_a(y));
        let zs = self.zs.iter().filter(|z| **z != self.z).cloned();
        self.ys.iter().cloned().chain(ws).chain(zs).chain([self.s1.clone()]).collect()
    }

    /// Returns the vectors that the party at `position` holds, receives or learns from an opening,
    /// and each opened vector minus that party's shares of its mask.
    fn list_observed_vectors(
        &self,
        position: usize,
        observed: &[&Packet],
        party: usize,
    ) -> Vec<NttVector> {
        let mut vectors = Vec::new();
        let is_masked_share = |packet: &&&Packet| {
            packet.to == party && packet.get_step() == Some(ProtocolStep::Masked)
        };
        let mut shares = observed
            .iter()
            .filter(is_masked_share)
            .map(|packet| encode_payload(packet))
            .filter(|bytes| bytes.len() > 32);
        let missing_shares = shares.next().unwrap();
        for (n, missing_shares) in missing_shares.chunks(11 * 768).enumerate() {
            let own = &self.pools[position][n];
            let a_z = self.key.multiply_by_a(&self.zs[n]);
            let [y, z_mask, a_z_mask] = own.each_ref().map(sum_vectors);
            let reconstruct_mask =
                |mask: usize| sum_vectors(self.pools.iter().map(|pool| &pool[n][mask][0]));
            let masked_z = sum_vectors([&self.zs[n], &reconstruct_mask(1)]);
            let masked_a_z = sum_vectors([&a_z, &reconstruct_mask(2)]);
            vectors.extend([
                subtract_vectors(&masked_z, &z_mask),
                subtract_vectors(&masked_a_z, &a_z_mask),
                masked_z,
                masked_a_z,
            ]);
            vectors.extend([
                self.key.multiply_by_a(&y),
                subtract_vectors(&self.z, &y),
                y,
                z_mask,
                a_z_mask,
            ]);
            vectors.extend(own.as_flattened().iter().cloned());
            let (z, a_z) = missing_shares.split_at(5 * 768);
            vectors.extend([z, a_z].map(|bytes| NttVector::from_bytes(bytes).unwrap()));
        }
        vectors
    }
}

fn encode_payload(packet: &Packet) -> Vec<u8> {
    match &packet.message {
        Message::Peer(PeerMessage::Session {
            message: crate::committee::message::SessionMessage::Round { message, .. },
            ..
        }) => message.bytes.to_vec(),
        Message::Peer(message) => postcard::to_vec(message).unwrap(),
        other => panic!("{other:?} is not a committee message"),
    }
}

/// Returns the first 8 bytes of each form in which the protocol could carry `vector`: encoded or
/// bit-sliced.
fn list_byte_patterns(vector: &NttVector) -> Vec<[u8; 8]> {
    let coefficients = vector.clone().inverse_ntt().coefficients().to_vec();
    let sliced = |f: fn(i32) -> i32| {
        let wires = manyseal_circuits::Wires::from_values(
            &Vec::from_iter(coefficients.iter().map(|&x| f(x))),
            18,
        );
        // The high bits of a short secret vary too little to be distinguished from padding.
        Vec::from_iter(wires.iter().take(3).map(|wire| wire[0].to_le_bytes()))
    };
    let encoded = vector.to_bytes().first_chunk().copied();
    [sliced(field::add_q_if_negative), sliced(|y| LEVEL.gamma1() - y), Vec::from_iter(encoded)]
        .concat()
}

#[test]
fn leaks_no_nonce_commitment_or_rejected_response() {
    for (profile, threshold, members) in [(Profile::P3, 3, 5), (Profile::P2, 2, 3)] {
        let mut network = Network::from_profile(profile, LEVEL, threshold, members);
        let record = network.generate_key();
        let transcript = SigningTranscript::capture_signing(&mut network, &record);
        let accepted = transcript.zs.iter().position(|z| *z == transcript.z).unwrap();
        // Positive control: the recovery succeeds given w, which the paper's protocol reveals to
        // every party.
        assert!(transcript.reveals_key(&transcript.key.multiply_by_a(&transcript.ys[accepted])));
        assert!(transcript.reveals_key(&transcript.ys[accepted]));
        let secrets = transcript.list_secrets();
        let patterns =
            std::collections::HashSet::<_>::from_iter(secrets.iter().flat_map(list_byte_patterns));
        let contains_pattern =
            |bytes: &[u8]| bytes.array_windows().any(|window| patterns.contains(window));
        assert!(contains_pattern(&secrets[3].to_bytes()));

        for (position, party) in network.get_party_indices().into_iter().enumerate() {
            let is_corrupted =
                |n: usize| n == party || (profile == Profile::P3 && n < threshold - 1);
            let observed = Vec::from_iter(
                network
                    .log
                    .iter()
                    .filter(|packet| is_corrupted(packet.from) || is_corrupted(packet.to)),
            );
            assert!(!observed.iter().any(|packet| contains_pattern(&encode_payload(packet))));
            assert!(!contains_pattern(&postcard::to_vec(&network.events).unwrap()));
            // One z is opened, with one message from each other party.
            assert_eq!(
                observed
                    .iter()
                    .filter(
                        |packet| packet.to == party && packet.get_step() == Some(ProtocolStep::Z)
                    )
                    .count(),
                2
            );

            let vectors = transcript.list_observed_vectors(position, &observed, party);
            assert!(
                !vectors
                    .iter()
                    .any(|vector| secrets.contains(vector) || transcript.reveals_key(vector))
            );
            // If any of these vectors were short, its extreme values would reveal c·s1 over many
            // signatures.
            let coefficients =
                vectors.into_iter().flat_map(|vector| vector.inverse_ntt().coefficients().to_vec());
            assert!(is_uniform(&Vec::from_iter(coefficients), Q / 2));
        }
    }
}

#[test]
fn produces_uniform_z() {
    let (mut network, record) = Network::with_p3_key(LEVEL);
    let zs = (0..30).flat_map(|_| {
        network.clear_logs();
        decode_z(&network.sign_with_committee(&record, create_payload("the same every time")))
    });
    assert!(is_uniform(&Vec::from_iter(zs), LEVEL.z_bound() - 1));
}
