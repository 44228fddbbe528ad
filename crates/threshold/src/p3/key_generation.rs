//! Distributed key generation, in which no party learns the secret key, and the dealing of its
//! shares.

use manyseal_circuits::{LANES, Wires, candidate};
use manyseal_engine::{Abort, Engine, ProtocolStep, SharedVector, SharedWord};
use manyseal_mldsa::{FullPublicKey, Level, N, NttVector};
use manyseal_secret::SecretBuffer;

use super::presignature::subtract_from_constant;
use crate::shamir;

/// Returns the public key and the shared s1, with FIPS 204's distribution.
pub(crate) async fn generate_key(
    engine: &mut Engine,
    level: Level,
) -> Result<(FullPublicKey, SharedVector), Abort> {
    let rho = engine.toss_coin().await?;
    let bits = sample_secret_coefficients(engine, level, (level.l() + level.k()) * N).await?;
    let poly_counts = [level.l(), level.k()];
    let mut secrets =
        subtract_from_constant(level.eta(), engine.convert_to_vectors(&bits, &poly_counts).await?);
    // t starts as s2.
    let mut t = secrets.remove(1);
    let s1 = secrets.remove(0);

    let build_key = |t| FullPublicKey::new(level, rho, t).expect("t has k polynomials");
    let matrix = build_key(NttVector::zero(level.k()));
    t += &s1.map(|share| matrix.multiply_by_a(share));
    Ok((build_key(engine.open_vectors(ProtocolStep::PublicKey, vec![t]).await?.remove(0)), s1))
}

/// Samples `count` shared integers that are uniform on [0, 2η]. The opened rejection bits reveal
/// nothing about the accepted candidates.
async fn sample_secret_coefficients(
    engine: &mut Engine,
    level: Level,
    count: usize,
) -> Result<Wires<SharedWord>, Abort> {
    let width = candidate::get_input_width(level);
    let circuit = candidate::build_circuit(level);
    let mut accepted = [SecretBuffer::zero(count), SecretBuffer::zero(count)];
    let mut accepted_count = 0;
    while accepted_count < count {
        let candidates = engine.sample_random_wires(width, 2 * count / LANES);
        let rejected = circuit.evaluate_gates(engine, &[&candidates]).await?;
        let rejected = engine.open_words(ProtocolStep::Candidates, rejected.as_words()).await?;
        let shares = [0, 1].map(|n| candidates.map(|word| word.0[n]).to_values());
        let lanes = (0..2 * count).filter(|lane| rejected[lane / LANES] >> (lane % LANES) & 1 == 0);
        for lane in lanes.take(count - accepted_count) {
            [accepted[0][accepted_count], accepted[1][accepted_count]] =
                [shares[0][lane], shares[1][lane]];
            accepted_count += 1;
        }
    }
    Ok(SharedWord::from_share_wires(
        accepted.map(|share| Wires::from_values(&share, width)).each_ref(),
    ))
}

/// Returns, for each of `indices`, a Shamir share of each of this party's two additive shares. Both
/// holders of an additive share derive its polynomial from their common PRF stream, so a member can
/// compare the two copies.
pub(crate) fn deal_shares(
    engine: &mut Engine,
    s1: &SharedVector,
    threshold: usize,
    indices: &[u8],
) -> Vec<[NttVector; 2]> {
    let [first, second] = [0, 1].map(|n| {
        shamir::deal_shares_from_stream(&s1.0[n], threshold, indices, |bytes| {
            engine.streams()[n].fill_bytes(bytes)
        })
    });
    first.into_iter().zip(second).map(Into::into).collect()
}
