//! The enclave's steps in a P1 ceremony: generating the key if the key is new, and verifying the
//! plaintext shares.

use std::{collections::BTreeMap, sync::Arc};

use manyseal_charter::Refusal;
use manyseal_identity::{Digest, Fingerprint, ProposalId};
use manyseal_mldsa::{AttemptOutcome, ChallengeInput, FullPublicKey, NttVector};

use super::CeremonyParams;
use crate::{
    KeyRecord, Randomness, Seed,
    committee::{
        DeclineReason, MAX_PROPOSALS, OperationFailure, PartyOutput, Progress,
        message::{EnrolmentMessage, derive_enrolment_instance_id},
    },
    key::MAX_ATTEMPTS,
    p1::{PresignatureGenerator, SlotPool},
    replies::ReplyCollector,
    shamir,
};

/// The number of ticks after which an unfinished ceremony is erased.
const CEREMONY_TIMEOUT_TICKS: u32 = 90;

#[cfg(test)]
thread_local! {
    /// Overrides the key generation seed, ξ in FIPS 204.
    pub(crate) static INJECTED_KEY_SEED: std::cell::Cell<Option<[u8; 32]>> = Default::default();
}

#[derive(Default)]
pub(crate) struct EnclaveDealer {
    /// The P1 ceremonies in progress.
    ceremonies: BTreeMap<ProposalId, PendingCeremony>,
}

struct PendingCeremony {
    params: CeremonyParams,
    seeds: ReplyCollector<Seed>,
    shares: ReplyCollector<NttVector>,
    age_ticks: u32,
}

impl EnclaveDealer {
    pub(crate) fn start_ceremony(&mut self, params: CeremonyParams) -> Result<(), Refusal> {
        self.remove_ceremony(params.proposal_hash);
        if self.ceremonies.len() >= MAX_PROPOSALS {
            return Err(Refusal::TooManyRequests);
        }
        let member_count = params.proposal.members.len();
        let seeds = ReplyCollector::new(member_count);
        let shares = ReplyCollector::new(member_count);
        self.ceremonies
            .insert(params.proposal_hash, PendingCeremony { params, seeds, shares, age_ticks: 0 });
        Ok(())
    }

    pub(crate) fn remove_ceremony(&mut self, proposal: ProposalId) {
        self.ceremonies.remove(&proposal);
    }

    pub(crate) fn advance_timers(&mut self) {
        self.ceremonies.values_mut().for_each(|ceremony| ceremony.age_ticks += 1);
        self.ceremonies.retain(|_, ceremony| ceremony.age_ticks < CEREMONY_TIMEOUT_TICKS);
    }

    pub(crate) fn handle_enrolment(
        &mut self,
        member: Fingerprint,
        run_id: Digest,
        enrolment: EnrolmentMessage,
        rng: &mut Randomness,
        output: &mut PartyOutput,
    ) -> Result<(), DeclineReason> {
        let ceremony =
            self.ceremonies.values_mut().find(|ceremony| ceremony.params.run_id == run_id);
        let PendingCeremony { params, seeds, shares, .. } =
            ceremony.ok_or(DeclineReason::UnknownRun(run_id))?;
        let member_index = params
            .proposal
            .members
            .iter()
            .position(|participant| participant.key == member)
            .ok_or(DeclineReason::NotMember)?;
        match (enrolment, params.key.clone()) {
            (EnrolmentMessage::Randomness(seed), None) => {
                seeds.insert(member_index, seed);
                let Some(seeds) = seeds.take_all() else { return Ok(()) };
                let (key, s1) = generate_key(params, &seeds, rng);
                params.deal_shares(&s1, rng, output);
                params.key = Some(key.into());
            }
            (EnrolmentMessage::Share(share), Some(key)) => {
                shares.insert(member_index, share);
                let Some(shares) = shares.take_all() else { return Ok(()) };
                let proposal_hash = params.proposal_hash;
                match verify_shares_and_build_record(params, &key, &shares, rng) {
                    Some(record) => output.distribute_record(
                        derive_enrolment_instance_id(proposal_hash, run_id),
                        &record,
                    ),
                    None => output.report_progress(
                        proposal_hash.into(),
                        Progress::Failed(OperationFailure::Enrolment),
                    ),
                }
                self.remove_ceremony(proposal_hash);
            }
            _ => return Err(DeclineReason::UnexpectedMessage),
        }
        Ok(())
    }
}

/// Generates a key that is unpredictable if either `rng` or any one of the members' `seeds` is.
fn generate_key(
    params: &CeremonyParams,
    seeds: &[Seed],
    rng: &mut Randomness,
) -> (FullPublicKey, NttVector) {
    let seed = Seed::derive_seed(
        "key seed",
        params.proposal_hash.to_digest(),
        seeds.iter().chain([&Seed::random(rng)]),
    );
    #[cfg(test)]
    let seed = INJECTED_KEY_SEED.get().map_or(seed, |seed| Seed(seed.into()));
    FullPublicKey::generate(params.proposal.level, &seed.0)
}

/// Returns the record with its proof of possession, or `None` unless `shares` lie on one polynomial
/// whose constant term is the secret of `key`.
fn verify_shares_and_build_record(
    CeremonyParams { proposal, proposal_hash, .. }: &CeremonyParams,
    key: &Arc<FullPublicKey>,
    shares: &[NttVector],
    rng: &mut Randomness,
) -> Option<KeyRecord> {
    if shares.iter().any(|share| share.poly_count() != key.level().l()) {
        return None;
    }
    let s1 = shamir::reconstruct_secret(
        proposal.threshold,
        &shamir::collect_indices(&proposal.members),
        shares,
    )?;

    let record = KeyRecord::from_shares(proposal, *proposal_hash, key, shares);
    let statement = record.to_possession_statement();
    let input = ChallengeInput::Possession(&statement);
    let mut pool = SlotPool::new(PresignatureGenerator::new(
        // The proof has no signing set, so the proposal's id separates its nonces from all others.
        proposal_hash.to_digest().into(),
        key.clone(),
        &Seed::random(rng),
        &[],
    ));
    let attempts = std::iter::repeat_with(|| pool.take_next_slot().1)
        .filter_map(|presignature| presignature.bind_to_message(input));
    let mut outcomes = attempts.take(MAX_ATTEMPTS).map(|attempt| {
        let mut signature_share = NttVector::zero(s1.poly_count());
        attempt.challenge.add_product(&mut signature_share, &s1);
        attempt.combine_shares(key, [&signature_share]).0
    });
    let AttemptOutcome::Accepted(proof) =
        outcomes.find(|outcome| *outcome != AttemptOutcome::Rejected)?
    else {
        return None;
    };
    key.verify_possession(&statement, &proof).then(|| KeyRecord { proof: Some(proof), ..record })
}
