//! Admission of keys, requests and proposals. The caller is responsible for the charter and policy
//! checks.

use std::{collections::BTreeMap, rc::Rc, sync::Arc};

use manyseal_charter::{Refusal, Request};
use manyseal_identity::{CharterHash, Digest, JobId, KeyId, ProposalId};
use manyseal_mldsa::FullPublicKey;

use super::{
    DeclineReason, DeclinedInput, MpcParty,
    input_shares::InputShareSet,
    instance::{InstanceKind, KeyContext, ProtocolInstance, SigningPredicate},
    instance_table::PendingProposal,
    message::{derive_enrolment_instance_id, derive_request_instance_id},
};
use crate::{InstanceId, KeyRecord, ceremony::CeremonyParams, key::ExpandedKey, p3::MacState};

/// The time limit for the members to enrol the shares that they were dealt.
const ENROLMENT_TIMEOUT: jiff::SignedDuration = jiff::SignedDuration::from_secs(120);

impl MpcParty {
    /// Activates a presignature pool for the key with the encoded `record`. If the record is not
    /// active yet, `verify_key` validates the key and returns this party's MAC state.
    pub(crate) fn activate_key(
        &mut self,
        record: &[u8],
        verify_key: impl FnOnce(&ExpandedKey) -> Result<Option<MacState>, Refusal>,
    ) -> Result<Rc<KeyContext>, Refusal> {
        let key_context =
            match self.instance_table.find_key_context(KeyRecord::hash_encoded_record(record)) {
                Some(existing) => existing.clone(),
                None => {
                    let key = ExpandedKey::from_record_bytes(record)
                        .map_err(|_| Refusal::RecordMismatch)?;
                    let committee =
                        key.record.scheme.committee().ok_or(Refusal::ProfileMismatch)?;
                    committee.find_position(self.own_id).ok_or(Refusal::UnknownRecord)?;
                    Rc::new(KeyContext { mac_state: verify_key(&key)?, committee, key })
                }
            };
        self.instance_table.mark_key_used(key_context.clone());
        self.mark_dirty();
        Ok(key_context)
    }

    /// Opens an instance that accepts input shares for `request`. If the instance exists already,
    /// only its `is_permitted` predicate is replaced.
    pub(crate) fn admit_request(
        &mut self,
        request: &Request,
        key_context: Rc<KeyContext>,
        charter: CharterHash,
        is_permitted: SigningPredicate,
    ) -> Result<(), Refusal> {
        let job_id = JobId::from(request.hash());
        let record = &key_context.key.record;
        let instance_id = derive_request_instance_id(request.hash(), key_context.key.hash, charter);
        if let Some(ProtocolInstance {
            kind: InstanceKind::Sign { is_permitted: existing, .. },
            reported_indices,
            signed,
            ..
        }) = self.instance_table.instances.get_mut(&instance_id)
        {
            // The host may have restarted and lost the results, so they are reported again.
            *existing = is_permitted;
            reported_indices.clear();
            for progress in signed.values() {
                self.output.report_progress(job_id, progress.clone());
            }
            return Ok(());
        }
        self.remove_ended(|existing| existing == job_id);
        if !self.instance_table.has_capacity(record.members.len(), request.payloads.len()) {
            return Err(Refusal::TooManyRequests);
        }
        let mus = request.payloads.compute_mus(key_context.key.public.public_key());
        let position =
            key_context.committee.find_position(self.own_id).ok_or(Refusal::UnknownRecord)?;
        let mac_state = key_context.mac_state.clone();
        let instance = ProtocolInstance {
            job_id,
            committee: key_context.committee,
            input_shares: InputShareSet::new(
                instance_id,
                record.level,
                position,
                record.members.len(),
                mac_state,
            ),
            kind: InstanceKind::Sign {
                mus: mus.map_err(|_| Refusal::Malformed)?,
                key_context,
                is_permitted,
                used_attempt_count: 0,
            },
            expires_at: request.expires_at,
            sequence_number: self.instance_table.allocate_sequence_number(),
            reported_indices: Vec::new(),
            signed: BTreeMap::new(),
        };
        self.instance_table.instances.insert(instance_id, instance);
        Ok(())
    }

    /// Starts the ceremony that `params` describes, and discards any earlier run of the same
    /// proposal.
    pub(crate) fn admit_proposal(&mut self, params: &CeremonyParams) -> Result<(), Refusal> {
        let CeremonyParams { proposal_hash, proposal, .. } = params;
        let committee = proposal.scheme.committee().ok_or(Refusal::ProfileMismatch)?;
        committee.find_position(self.own_id).ok_or(Refusal::UnknownParty)?;
        self.remove_ended(|existing| existing == JobId::from(*proposal_hash));
        if !self.instance_table.has_capacity_for_proposal()
            || !self.instance_table.has_capacity(proposal.members.len(), 1)
        {
            return Err(Refusal::TooManyRequests);
        }
        let proposal = Rc::new(proposal.clone());
        match params.key.clone() {
            None => {
                _ = self
                    .instance_table
                    .proposals
                    .insert(*proposal_hash, PendingProposal { committee, proposal })
            }
            Some(key) => self.start_enrolment(
                *proposal_hash,
                params.run_id,
                PendingProposal { committee, proposal },
                key,
            ),
        }
        self.mark_dirty();
        Ok(())
    }

    pub(super) fn start_enrolment(
        &mut self,
        proposal_id: ProposalId,
        run_id: Digest,
        pending: PendingProposal,
        key: Arc<FullPublicKey>,
    ) {
        match self.create_enrolment_instance(proposal_id, run_id, pending, key) {
            Ok((instance_id, instance)) => {
                _ = self.instance_table.instances.insert(instance_id, instance)
            }
            Err(reason) => {
                let input = DeclinedInput::Operation { name: "enrol", subject: proposal_id.into() };
                self.record_decline(input, reason);
            }
        }
    }

    fn create_enrolment_instance(
        &mut self,
        proposal_id: ProposalId,
        run_id: Digest,
        pending: PendingProposal,
        key: Arc<FullPublicKey>,
    ) -> Result<(InstanceId, ProtocolInstance), DeclineReason> {
        let PendingProposal { committee, proposal } = pending;
        let instance_id = derive_enrolment_instance_id(proposal_id, run_id);
        let position = committee.find_position(self.own_id).ok_or(DeclineReason::NotOnCommittee)?;
        let member_count = proposal.members.len();
        let instance = ProtocolInstance {
            job_id: proposal_id.into(),
            committee,
            input_shares: InputShareSet::new(
                instance_id,
                proposal.level,
                position,
                member_count,
                None,
            ),
            expires_at: self
                .clock
                .get()
                .saturating_add(ENROLMENT_TIMEOUT)
                .map_err(|_| DeclineReason::ExpiryOutOfRange)?,
            kind: InstanceKind::Enrol { proposal, key },
            sequence_number: self.instance_table.allocate_sequence_number(),
            reported_indices: Vec::new(),
            signed: BTreeMap::new(),
        };
        Ok((instance_id, instance))
    }

    /// Removes the key contexts and instances of the records of `key` that precede `epoch`.
    pub(crate) fn remove_earlier_epochs(&mut self, key: KeyId, epoch: u32) {
        let is_retained = |key_context: &Rc<KeyContext>| {
            key_context.key.record.epoch >= epoch || key_context.key.record.compute_key_id() != key
        };
        self.instance_table.active_keys.retain(is_retained);
        self.instance_table
            .instances
            .retain(|_, instance| instance.get_key_context().is_none_or(is_retained));
    }

    /// Erases the input shares of the requests and ceremonies whose id satisfies `has_ended`.
    pub(crate) fn remove_ended(&mut self, has_ended: impl Fn(JobId) -> bool) {
        self.instance_table.remove_ended(has_ended);
        self.is_dirty |= std::mem::take(&mut self.is_delivering);
    }

    /// Requests rescheduling after new work has arrived. Declined operations may be proposed again.
    fn mark_dirty(&mut self) {
        self.declined.clear();
        self.may_open_sessions = true;
        self.is_dirty = true;
    }
}
