//! A new member's steps in a ceremony: sum the dealings, enrol the share, then store and sign the
//! record.

use std::collections::BTreeMap;

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_charter::{ApprovedProposal, Document, Refusal, Scheme};
use manyseal_engine::Neighbour;
use manyseal_identity::{Digest, KeyId, Party, ProposalId, Statement, base64::Base64};
use manyseal_mldsa::NttVector;

use super::{
    CommonState, HostSession, KeyShare, KeyStore, ShareProvenance, StoredFile,
    epoch_transition::EpochTransition, log_storage_error,
};
use crate::{
    InstanceId, KeyRecord, Seed,
    ceremony::{CeremonyParams, list_enrollers},
    committee::{
        OperationFailure, PeerMessage, Progress,
        message::{DkgMessage, EnrolmentMessage, derive_enrolment_instance_id},
    },
    record::hash_share,
};

pub(super) struct DkgReceiver {
    approved: ApprovedProposal,
    document: Document,
    pub(super) params: CeremonyParams,
    share_index: u8,
    /// Each dealer's latest dealing.
    dealings: BTreeMap<Party, Dealing>,
    enrolled: Option<EnrolledShare>,
    records: BTreeMap<Party, Bytes>,
    pub(super) started_at: Timestamp,
}

struct Dealing {
    run_id: Digest,
    /// The dealer's share for this member. A committee party also sends a copy of the next party's share.
    shares: Vec<NttVector>,
}

/// The sum of the dealings, with the instance id under which the sum was enrolled.
struct EnrolledShare {
    instance_id: InstanceId,
    share: NttVector,
}

enum DealingSum {
    /// At least one dealer has not dealt in this run.
    Incomplete,
    /// A dealing is malformed, or two copies of a committee's dealing differ.
    Invalid,
    Complete(NttVector),
}

impl<V: KeyStore> CommonState<V> {
    /// Returns a receiver for the dealings if this daemon is a new member. A member that has already
    /// stored its share only repeats its report, in case the host missed the first report.
    pub(super) fn create_receiver(
        &mut self,
        session: &mut HostSession,
        approved: ApprovedProposal,
        document: &Document,
        params: CeremonyParams,
        now: Timestamp,
    ) -> Result<Option<DkgReceiver>, Refusal> {
        let own_id = self.identity.fingerprint();
        let Some(participant) =
            approved.members.iter().find(|participant| participant.key == own_id).copied()
        else {
            return Ok(None);
        };
        if let Some(key_share) = self.load_share(params.proposal_hash)? {
            let stored = self.sign_record(&key_share.record);
            session.mpc_party.output.report_progress(params.proposal_hash.into(), stored);
            return Ok(None);
        }
        if let Some(key) = approved.get_key_id() {
            self.check_epoch(key, approved.epoch)?;
        }
        if params.key.is_none() && approved.scheme == Scheme::P1 {
            let peer_message = PeerMessage::Enrolment {
                run_id: params.run_id,
                message: EnrolmentMessage::Randomness(Seed::random(&mut self.rng)),
            };
            session.mpc_party.output.messages.push((Party::Enclave, peer_message));
        }
        let mut document = document.clone();
        document
            .retain_valid_endorsements(approved.schedule().is_none().then_some(&***self.charter));
        Ok(Some(DkgReceiver {
            approved,
            document,
            params,
            share_index: participant.index,
            dealings: BTreeMap::new(),
            enrolled: None,
            records: BTreeMap::new(),
            started_at: now,
        }))
    }

    pub(super) fn handle_dkg_message(
        &mut self,
        session: &mut HostSession,
        from: Party,
        proposal_hash: ProposalId,
        dkg_message: DkgMessage,
    ) {
        let Some(receiver) = session.dkg_receivers.get(&proposal_hash) else { return };
        let CeremonyParams { run_id: expected_run_id, proposal, key, .. } = &receiver.params;
        let is_generated_by_committee = key.is_none() && proposal.scheme.committee().is_some();
        let progress = match dkg_message {
            DkgMessage::Share { run_id, share }
                if !is_generated_by_committee && run_id == *expected_run_id =>
            {
                self.handle_dealing(
                    session,
                    from,
                    proposal_hash,
                    Dealing { run_id, shares: vec![share] },
                )
            }
            DkgMessage::Dealing { key_id, shares } if is_generated_by_committee => self
                .handle_dealing(
                    session,
                    from,
                    proposal_hash,
                    Dealing { run_id: key_id.to_digest(), shares: shares.into() },
                ),
            DkgMessage::Record { instance_id, record } => {
                self.handle_record(session, from, proposal_hash, instance_id, record)
            }
            _ => None,
        };
        if let Some(progress) = progress {
            session.mpc_party.output.report_progress(proposal_hash.into(), progress);
        }
    }

    /// Stores `dealing`, and enrols the sum once every dealer has dealt. Returns the progress to
    /// report, if any.
    fn handle_dealing(
        &mut self,
        session: &mut HostSession,
        from: Party,
        proposal_hash: ProposalId,
        dealing: Dealing,
    ) -> Option<Progress> {
        let receiver = session
            .dkg_receivers
            .get_mut(&proposal_hash)
            .filter(|receiver| receiver.params.dealers.contains(&from))?;
        let run_id = dealing.run_id;
        receiver.dealings.insert(from, dealing);
        let share = match receiver.sum_dealings(run_id) {
            DealingSum::Incomplete => return None,
            DealingSum::Invalid => {
                session.dkg_receivers.remove(&proposal_hash);
                return Some(Progress::Failed(OperationFailure::Dealing));
            }
            DealingSum::Complete(share) => share,
        };
        let instance_id = derive_enrolment_instance_id(proposal_hash, run_id);
        receiver.dealings.clear();
        receiver.records.clear();
        receiver.enrolled = Some(EnrolledShare { instance_id, share: share.clone() });
        let share_hash = hash_share(proposal_hash, receiver.share_index, &share);
        match receiver.params.proposal.scheme {
            Scheme::P3(committee) | Scheme::P2(committee) => self.send_replicated_shares(
                session,
                share,
                committee,
                instance_id,
                Some(share_hash),
            ),
            // This message reveals the share to the enclave, which only P1 allows.
            Scheme::P1 => session.mpc_party.output.messages.push((
                Party::Enclave,
                PeerMessage::Enrolment { run_id, message: EnrolmentMessage::Share(share) },
            )),
        }
        None
    }

    /// The member cannot verify a new t, so it accepts `record` only after every enroller has sent
    /// the same bytes. Returns the progress to report, if any.
    fn handle_record(
        &mut self,
        session: &mut HostSession,
        from: Party,
        proposal_hash: ProposalId,
        instance_id: InstanceId,
        record: Bytes,
    ) -> Option<Progress> {
        let receiver = session.dkg_receivers.get_mut(&proposal_hash)?;
        // A record with another instance id belongs to an abandoned run.
        if receiver.enrolled.as_ref()?.instance_id != instance_id {
            return None;
        }
        let enrollers = list_enrollers(&receiver.params.proposal);
        if enrollers.contains(&from) {
            receiver.records.insert(from, record.clone());
        }
        if !enrollers.iter().all(|party| receiver.records.get(party) == Some(&record)) {
            return None;
        }
        let mut receiver = session.dkg_receivers.remove(&proposal_hash)?;
        let share = receiver.enrolled.take()?.share;
        Some(self.store_share(&receiver, &record, share).unwrap_or_else(Progress::Refused))
    }

    /// Validates `record`, stores `share` and then signs the record. The signature attests that the
    /// share is durable, so the share must be stored first.
    fn store_share(
        &mut self,
        receiver: &DkgReceiver,
        record: &[u8],
        share: NttVector,
    ) -> Result<Progress, Refusal> {
        let DkgReceiver { approved, document, params, started_at, .. } = receiver;
        let record = KeyRecord::from_bytes(record).map_err(|_| Refusal::RecordMismatch)?;
        let participant = record.find_participant(self.identity.fingerprint());
        if record.proof.is_none()
            || !record.satisfies_proposal(&params.proposal, params.proposal_hash)
            || params.key.as_ref().is_some_and(|key| *key.t() != record.t)
            || !participant.is_some_and(|participant| record.has_share(participant, &share))
        {
            return Err(Refusal::RecordMismatch);
        }
        let key = record.compute_key_id();
        let key_share = KeyShare { record, share };
        self.check_epoch(key, key_share.record.epoch)?;
        // The host may have run a reshare in the meantime, which this refresh would undo.
        self.check_schedule(approved, params, *started_at)?;
        if let Some(transition) = EpochTransition::from_params(params) {
            transition.check_ceremony(&self.key_store)?;
        }
        let earlier = params.previous.as_ref().filter(|_| approved.schedule().is_some());
        let provenance = match earlier
            .and_then(|earlier| self.key_store.load_provenance(earlier.proposal).ok()?)
        {
            Some(earlier) => ShareProvenance { refresh: Some(document.clone()), ..earlier },
            None => ShareProvenance { endorsed: document.clone(), refresh: None },
        };
        self.key_store
            .store_provenance(params.proposal_hash, &provenance)
            .map_err(log_storage_error)?;
        self.key_store.create_share(&key_share).map_err(log_storage_error)?;
        tracing::info!(%key, epoch = key_share.record.epoch, "stored a share");
        Ok(self.sign_record(&key_share.record))
    }

    /// Fails if a share of `key` is stored for `epoch` or a later epoch. A member therefore signs
    /// at most one record for each epoch, and never returns to an earlier, erased epoch.
    fn check_epoch(&self, key: KeyId, epoch: u32) -> Result<(), Refusal> {
        let entries = self.key_store.list_entries(key).map_err(log_storage_error)?;
        let is_used = entries
            .iter()
            .any(|entry| matches!(entry.file, StoredFile::Share(_)) && entry.epoch >= epoch);
        if is_used { Err(Refusal::EpochAlreadyUsed) } else { Ok(()) }
    }

    fn sign_record(&self, record: &KeyRecord) -> Progress {
        let signature =
            Base64(self.identity.sign_statement(Statement::KeyRecord(record.compute_hash())));
        Progress::Stored { record: record.to_bytes().into(), signature }
    }
}

impl DkgReceiver {
    fn sum_dealings(&self, run_id: Digest) -> DealingSum {
        let get_shares = |dealer| {
            let dealing = self.dealings.get(dealer).filter(|dealing| dealing.run_id == run_id)?;
            Some(&dealing.shares)
        };
        let Some(dealings) = self.params.dealers.iter().map(get_shares).collect::<Option<Vec<_>>>()
        else {
            return DealingSum::Incomplete;
        };
        let mut sum = NttVector::zero(self.params.proposal.level.l());
        for (position, shares) in dealings.iter().enumerate() {
            let is_confirmed = shares.len() == 1
                || shares[0] == dealings[Neighbour::Previous.get_position(position)][1];
            if !is_confirmed || shares[0].poly_count() != sum.poly_count() {
                return DealingSum::Invalid;
            }
            sum += &shares[0];
        }
        DealingSum::Complete(sum)
    }
}
