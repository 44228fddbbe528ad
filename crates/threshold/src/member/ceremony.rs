//! A daemon's checks before it participates in a ceremony, and its dealing of shares.

use jiff::Timestamp;
use manyseal_charter::{Ceremony, Refusal};
use manyseal_identity::Party;
use manyseal_mldsa::NttVector;

use super::{
    CommonState, HostIndex, HostSession, JournalEntry, KeyStore, epoch_transition::EpochTransition,
    log_storage_error,
};
use crate::{
    ceremony::{CeremonyParams, CeremonyRun},
    committee::Progress,
    shamir,
};

/// Limits the records that a party stores for one proposal. Each run that produces a record leaves
/// a file, and the host controls the number of runs.
const MAX_RUNS: usize = 8;

impl<V: KeyStore> CommonState<V> {
    /// Validates `run` and starts each of this daemon's roles: committee party, dealer and new
    /// member.
    pub(super) fn start_ceremony(
        &mut self,
        sessions: &mut [HostSession],
        host: HostIndex,
        run: &CeremonyRun,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let session = &mut sessions[host.0];
        let approved = self.charter.approve_proposal(&run.document, now)?;
        let params = run.parse_params()?;
        self.admit_scheduled_refresh(&approved, &params, now)?;
        let transition = EpochTransition::from_params(&params);
        if let Some(transition) = &transition {
            transition.check_ceremony(&self.key_store)?;
        }
        let own_id = self.get_own_id();
        if params
            .proposal
            .scheme
            .committee()
            .is_some_and(|committee| committee.find_position(own_id).is_some())
        {
            let ceremony = self.party_ceremonies.entry(params.proposal_hash).or_default();
            if ceremony.stored_record_count >= MAX_RUNS {
                return Err(Refusal::AlreadyExecuted);
            }
            ceremony.transition = transition;
            session.mpc_party.admit_proposal(&params)?;
        }
        // A member that has lost its share can still be dealt a new one.
        if params.dealers.contains(&own_id) {
            let output = &mut session.mpc_party.output;
            match self.compute_additive_share(&params) {
                Ok(Some(additive_share)) => {
                    params.deal_shares(&additive_share, &mut self.rng, output)
                }
                Ok(None) => {}
                Err(refusal) => {
                    output.report_progress(params.proposal_hash.into(), Progress::Withheld(refusal))
                }
            }
        }
        let proposal_hash = params.proposal_hash;
        if let Some(receiver) =
            self.create_receiver(session, approved, &run.document, params, now)?
        {
            // A run through another host would otherwise race with this run to store a share.
            for session in &mut *sessions {
                session.dkg_receivers.remove(&proposal_hash);
            }
            sessions[host.0].dkg_receivers.insert(proposal_hash, receiver);
        }
        Ok(())
    }

    /// Returns this dealer's additive share of s1, or `None` for a key that the committee
    /// generates.
    fn compute_additive_share(
        &mut self,
        params: &CeremonyParams,
    ) -> Result<Option<NttVector>, Refusal> {
        let Some(previous) = &params.previous else {
            if !matches!(params.proposal.ceremony, Ceremony::Import { .. }) {
                return Ok(None);
            }
            let secret = self.imported_secret.as_ref().filter(|secret| {
                secret.proposal == params.proposal_hash
                    && params.key.as_ref().is_some_and(|key| key.has_secret(&secret.s1))
            });
            return Ok(Some(secret.ok_or(Refusal::UnknownKey)?.s1.clone()));
        };
        let key_share = self.load_share(previous.proposal)?.ok_or(Refusal::UnknownKey)?;
        let participant = previous.find_participant(self.identity.fingerprint());
        let participant = participant.filter(|&participant| {
            key_share.record.compute_hash() == previous.compute_hash()
                && previous.has_share(participant, &key_share.share)
        });
        let dealers = previous
            .members
            .iter()
            .filter(|participant| params.dealers.contains(&Party::Daemon(participant.key)));
        let indices = Vec::from_iter(dealers.map(|participant| participant.index));
        let mut additive_share = key_share.share;
        additive_share.multiply_by_scalar(shamir::compute_lagrange_coefficient(
            participant.ok_or(Refusal::RecordMismatch)?.index,
            &indices,
            0,
        ));
        let transition = EpochTransition::new(previous, &params.proposal, params.proposal_hash);
        transition.record_dealing(&mut self.key_store).map_err(log_storage_error)?;
        let journal_entry =
            JournalEntry::Deal { key: previous.compute_key_id(), proposal: params.proposal_hash };
        self.key_store.append_to_journal(journal_entry).map_err(log_storage_error)?;
        Ok(Some(additive_share))
    }
}
