//! The contributor API, which is common to all three protocols.

use std::sync::Arc;

use jiff::Timestamp;
use manyseal_identity::SigningKey;
use manyseal_random::Randomness;

use crate::{
    Cohort, EncodedVector, Error, NoiseMode, Protocol, RoundId, RoundLedger, RoundTransport,
    VerifiedTotal, assisted, homomorphic, ramp, transport::RoundContext,
};

/// A contributor to one cohort. The state that it caches between rounds is only an optimisation,
/// and is never persisted.
pub struct Contributor {
    cohort: Arc<Cohort>,
    key: SigningKey,
    contributor_index: usize,
    assisted: assisted::VectorSender,
    homomorphic: homomorphic::VectorMasker,
}

impl Contributor {
    /// Creates a contributor that precomputes for about `expected_round_count` rounds.
    pub fn new(
        cohort: Arc<Cohort>,
        key: SigningKey,
        expected_round_count: usize,
    ) -> Result<Self, Error> {
        let contributor_index =
            cohort.find_contributor_index(key.fingerprint()).map_err(|_| Error::NotAContributor)?;
        let assisted = Default::default();
        let homomorphic = homomorphic::VectorMasker::new(expected_round_count);
        Ok(Self { cohort, key, contributor_index, assisted, homomorphic })
    }

    pub fn cohort(&self) -> &Arc<Cohort> {
        &self.cohort
    }

    /// Sends seeds so that the nodes can precompute masks before the vector exists. The contributor
    /// is not obliged to send a vector afterwards.
    pub fn send_seeds(
        &mut self,
        round_number: u32,
        transport: &mut dyn RoundTransport,
        now: Timestamp,
    ) -> Result<(), Error> {
        let Self { cohort, key, contributor_index, assisted, .. } = self;
        let round = RoundId { cohort: cohort.hash(), number: round_number };
        assisted.send_seeds(
            &mut RoundContext {
                cohort,
                key,
                contributor_index: *contributor_index,
                round,
                transport,
            },
            now,
        )
    }

    /// Contributes `vector` to the round. Returns the total only in `homomorphic`, where only
    /// contributors can unmask the total.
    pub fn contribute_vector(
        &mut self,
        round_number: u32,
        mut vector: EncodedVector,
        transport: &mut dyn RoundTransport,
        ledger: &mut dyn RoundLedger,
        rng: &mut Randomness,
        now: Timestamp,
    ) -> Result<Option<VerifiedTotal>, Error> {
        let Self { cohort, key, contributor_index, assisted, homomorphic } = self;
        if vector.cohort_hash != cohort.hash() {
            return Err(Error::CohortMismatch);
        }
        let round = RoundId { cohort: cohort.hash(), number: round_number };
        let mut round_context =
            RoundContext { cohort, key, contributor_index: *contributor_index, round, transport };
        // Verify the nodes before recording the round, so that a refused round uses no budget.
        let seeds = cohort
            .as_assisted()
            .map(|_| assisted.take_or_generate_seeds(&mut round_context, now))
            .transpose()?;
        record_participation(cohort, round, ledger)?;
        if let Some(noise) = cohort.sample_noise(NoiseMode::Local, cohort.length, rng) {
            vector.units.iter_mut().zip(noise.iter()).for_each(|(value, noise)| *value += noise);
        }
        match (seeds, &cohort.protocol) {
            (Some(seeds), _) => {
                assisted.send_vector(&mut round_context, seeds, &vector.units).map(|()| None)
            }
            (_, Protocol::Ramp) => {
                ramp::contribute_vector(&mut round_context, &vector.units, rng).map(|()| None)
            }
            _ => homomorphic.contribute_vector(&mut round_context, &vector.units, rng).map(Some),
        }
    }
}

/// Records `round` in `ledger`. The budget is checked again afterwards, so that two processes
/// cannot both use the last round of the budget.
fn record_participation(
    cohort: &Cohort,
    round: RoundId,
    ledger: &mut dyn RoundLedger,
) -> Result<(), Error> {
    let check_budget = |ledger: &dyn RoundLedger, additional_count: usize| match &cohort.privacy {
        Some(privacy)
            if ledger.count_rounds(round.cohort)? + additional_count
                > privacy.round_count.get() as usize =>
        {
            Err(Error::BudgetExhausted(privacy.round_count.get()))
        }
        _ => Ok(()),
    };
    check_budget(ledger, 1)?;
    if !ledger.record_round(round)? {
        return Err(Error::DuplicateContribution(round.number));
    }
    check_budget(ledger, 0)
}
