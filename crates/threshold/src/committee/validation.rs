//! Validation of proposed operations. The leader validates its own operations in the same way.

use manyseal_charter::Committee;
use manyseal_identity::{Digest, Party};

use super::{
    BatchItem, DeclineReason, MpcParty,
    execution::{OperationInput, SigningOperation, ValidatedOperation},
    instance::{InstanceKind, ProtocolInstance},
    message::Operation,
    pools::PresignaturePools,
};
use crate::{InstanceId, KeyRecord, key::MAX_ATTEMPTS, p3};

impl MpcParty {
    /// Returns the inputs of `operation`, or the reason why this party declines it. Everything
    /// that `operation` references must belong to `committee`. Otherwise two unauthorized daemons
    /// could open a session with this party and compute on another committee's key.
    pub(super) fn validate_operation(
        &self,
        operation: &Operation,
        committee: Committee,
        pools: &PresignaturePools,
    ) -> Result<ValidatedOperation, DeclineReason> {
        let check_committee = |actual: Committee| {
            if actual == committee { Ok(()) } else { Err(DeclineReason::CommitteeMismatch) }
        };
        let find_instance = |instance_id: &InstanceId| {
            let instance = self.instance_table.instances.get(instance_id);
            let instance = instance.ok_or(DeclineReason::UnknownInstance(*instance_id))?;
            check_committee(instance.committee).map(|()| instance)
        };
        let with_default_views =
            |input| ValidatedOperation { input, views: [operation.get_subject_id(); 2] };
        match operation {
            Operation::Sign { instance_id, item, signers, attempt_count } => self.validate_signing(
                find_instance(instance_id)?,
                *item,
                signers,
                *attempt_count,
                pools,
            ),
            &Operation::Trim { record, count } => {
                let views =
                    [pools.get_next_presignature_id(record).ok_or(DeclineReason::EmptyPool)?; 2];
                let limit = pools.get_pool_size(record);
                if count > limit {
                    return Err(DeclineReason::InvalidPresignatureCount { count, limit });
                }
                Ok(ValidatedOperation { input: OperationInput::Trim { record, count }, views })
            }
            &Operation::Refill(record) => {
                let key_context = self
                    .instance_table
                    .find_key_context(record)
                    .ok_or(DeclineReason::InactiveKey(record))?;
                check_committee(key_context.committee)?;
                if !pools.has_capacity() {
                    return Err(DeclineReason::PoolsFull);
                }
                Ok(with_default_views(OperationInput::Refill(key_context.clone())))
            }
            Operation::Deal(proposal_id) => {
                let pending = self
                    .instance_table
                    .proposals
                    .get(proposal_id)
                    .ok_or(DeclineReason::UnknownProposal)?;
                check_committee(pending.committee)?;
                Ok(with_default_views(OperationInput::Deal(pending.proposal.clone())))
            }
            Operation::Enrol(instance_id) => validate_enrolment(find_instance(instance_id)?),
        }
    }

    fn validate_signing(
        &self,
        instance: &ProtocolInstance,
        item: usize,
        signers: &[usize],
        attempt_count: usize,
        pools: &PresignaturePools,
    ) -> Result<ValidatedOperation, DeclineReason> {
        let InstanceKind::Sign { key_context, mus, is_permitted, .. } = &instance.kind else {
            return Err(DeclineReason::InstanceKindMismatch);
        };
        let record = &key_context.key.record;
        let mu = mus
            .get(item)
            .ok_or(DeclineReason::ItemIndexOutOfRange { index: item, item_count: mus.len() })?;
        if !is_permitted(self.clock.get()) {
            return Err(DeclineReason::NotPermitted);
        }
        if signers.len() != record.threshold {
            return Err(DeclineReason::SignerCountMismatch {
                signer_count: signers.len(),
                threshold: record.threshold,
            });
        }
        if (1..signers.len()).any(|n| signers[..n].contains(&signers[n])) {
            return Err(DeclineReason::DuplicateSigner);
        }
        let limit = MAX_ATTEMPTS.min(pools.get_pool_size(key_context.key.hash));
        if !(1..=limit).contains(&attempt_count) {
            return Err(DeclineReason::InvalidPresignatureCount { count: attempt_count, limit });
        }
        let (shares, views) = instance.input_shares.get_verified_shares(signers)?;
        let indices =
            Vec::from_iter(signers.iter().map(|&member_index| record.members[member_index].index));
        let journal = (mus.len() > 1 && self.own_id != Party::Enclave).then(|| {
            let key = manyseal_charter::compute_key_id(key_context.key.public.public_key());
            (
                BatchItem { session: instance.job_id.to_request_id(), key, item },
                self.release_queue.clone(),
            )
        });
        let signing = SigningOperation {
            request: instance.job_id.to_request_id(),
            journal,
            key_context: key_context.clone(),
            mu: *mu,
            s1: p3::interpolate_shared_vectors(&indices, &shares, 0),
            attempt_count,
            is_permitted: is_permitted.clone(),
            clock: self.clock.clone(),
        };
        let next_presignature_id =
            pools.get_next_presignature_id(key_context.key.hash).ok_or(DeclineReason::EmptyPool)?;
        let views = views.map(|view| {
            Digest::compute_tagged_digest("signing", &[&view.0, &next_presignature_id.0, mu])
        });
        Ok(ValidatedOperation { input: OperationInput::Sign(signing.into()), views })
    }
}

fn validate_enrolment(instance: &ProtocolInstance) -> Result<ValidatedOperation, DeclineReason> {
    let InstanceKind::Enrol { proposal, key } = &instance.kind else {
        return Err(DeclineReason::InstanceKindMismatch);
    };
    let (shares, views) =
        instance.input_shares.get_verified_shares(&Vec::from_iter(0..proposal.members.len()))?;
    let record = KeyRecord::from_hashes(
        proposal,
        instance.job_id.to_proposal_id(),
        key,
        instance.input_shares.collect_share_hashes().ok_or(DeclineReason::MissingShareHash)?,
    );
    let views = views.map(|view| {
        Digest::compute_tagged_digest("enrolment", &[&view.0, &record.compute_hash().0])
    });
    Ok(ValidatedOperation {
        input: OperationInput::Enrol { record: record.into(), key: key.clone(), shares },
        views,
    })
}
