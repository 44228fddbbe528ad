//! Verifies new shares without opening them.

use manyseal_engine::{Abort, Engine, ProtocolStep, SharedVector};
use manyseal_mldsa::{ChallengeInput, FullPublicKey, NttVector, PossessionStatement};

use super::{PARALLEL_ATTEMPT_COUNT, generate_presignatures, run_signing_attempts};
use crate::{key::MAX_ATTEMPTS, shamir};

pub(crate) fn interpolate_shared_vectors(
    indices: &[u8],
    shares: &[SharedVector],
    x: u8,
) -> SharedVector {
    SharedVector([0, 1].map(|n| {
        shamir::interpolate_at_point(
            indices,
            &Vec::from_iter(shares.iter().map(|share| &share.0[n])),
            x,
        )
    }))
}

/// Returns the proof of possession for `statement`, if the shares lie on one polynomial of degree below
/// `threshold` whose secret is the key's.
pub(crate) async fn verify_enrolment(
    engine: &mut Engine,
    key: &FullPublicKey,
    statement: &PossessionStatement,
    threshold: usize,
    indices: &[u8],
    shares: &[SharedVector],
) -> Result<Option<Vec<u8>>, Abort> {
    let evaluate_at =
        |x| interpolate_shared_vectors(&indices[..threshold], &shares[..threshold], x);
    // Each parity is zero for honest members, and otherwise reveals only the errors that faulty
    // members have added to their shares.
    let parities = indices.iter().zip(shares).skip(threshold).map(|(&index, share)| {
        let mut parity = evaluate_at(index);
        parity -= share;
        parity
    });
    let parities = engine.open_vectors(ProtocolStep::Parity, parities.collect()).await?;
    if parities.iter().any(|parity| *parity != NttVector::zero(parity.poly_count())) {
        return Ok(None);
    }

    let s1 = evaluate_at(0);
    let input = ChallengeInput::Possession(statement);
    for _ in 0..MAX_ATTEMPTS / PARALLEL_ATTEMPT_COUNT {
        let presignatures = generate_presignatures(engine, key, PARALLEL_ATTEMPT_COUNT).await?;
        let signing =
            run_signing_attempts::<Abort>(engine, key, input, &s1, presignatures, || Ok(()));
        if let Some(proof) = signing.await? {
            return Ok(key.verify_possession(statement, &proof).then_some(proof));
        }
    }
    Ok(None)
}
