//! Routes input shares and receipts to their instances, and reports the results to the host.

use manyseal_charter::Committee;
use manyseal_engine::Neighbour;
use manyseal_identity::Fingerprint;

use super::{
    DeclineReason, MpcParty, Progress,
    input_shares::InputStatus,
    message::{InputReceipt, InputShare, SessionMessage},
};
use crate::InstanceId;

impl MpcParty {
    pub(super) fn handle_input_share(
        &mut self,
        member: Fingerprint,
        input_share: InputShare,
    ) -> Result<(), DeclineReason> {
        let instance_id = input_share.instance_id;
        let instance = self.instance_table.instances.get_mut(&instance_id);
        let instance = instance.ok_or(DeclineReason::UnknownInstance(instance_id))?;
        let member_index = instance.find_member_index(member).ok_or(DeclineReason::NotMember)?;
        if instance.is_signed() {
            return Err(DeclineReason::AlreadySigned);
        }
        let previous_status = instance.input_shares.get_status(member_index);
        let result = instance.input_shares.insert(member_index, input_share);
        self.check_input(instance_id, member_index, previous_status);
        result
    }

    pub(super) fn handle_receipt(
        &mut self,
        committee: Committee,
        from: Neighbour,
        instance_id: InstanceId,
        member_index: usize,
        receipt: InputReceipt,
    ) -> Result<(), DeclineReason> {
        let instance = self.instance_table.instances.get_mut(&instance_id);
        let instance = instance.ok_or(DeclineReason::UnknownInstance(instance_id))?;
        if instance.committee != committee {
            return Err(DeclineReason::CommitteeMismatch);
        }
        let member_count = instance.get_members().len();
        if member_index >= member_count {
            return Err(DeclineReason::MemberIndexOutOfRange { index: member_index, member_count });
        }
        let previous_status = instance.input_shares.get_status(member_index);
        instance.input_shares.store_receipt(member_index, from, receipt);
        self.check_input(instance_id, member_index, previous_status);
        Ok(())
    }

    /// Checks every input share of `committee` again, after a new session has opened.
    pub(super) fn check_all_inputs(&mut self, committee: Committee) {
        let member_counts = Vec::from_iter(
            (self.instance_table.instances.iter())
                .filter(|(_, instance)| instance.committee == committee)
                .map(|(&instance_id, instance)| (instance_id, instance.get_members().len())),
        );
        for (instance_id, member_count) in member_counts {
            for member_index in 0..member_count {
                self.check_input(instance_id, member_index, InputStatus::Unmatched);
            }
        }
        self.is_dirty = true;
    }

    /// Updates the status of one input share, and sends the receipts that have changed. Without an
    /// open session, the update is deferred to [`Self::check_all_inputs`].
    fn check_input(
        &mut self,
        instance_id: InstanceId,
        member_index: usize,
        previous_status: InputStatus,
    ) {
        let Some(instance) = self.instance_table.instances.get_mut(&instance_id) else { return };
        let session = self.sessions.get(&instance.committee);
        let Some(session) = session.filter(|session| session.is_open()) else { return };
        self.is_dirty = true;
        if instance.input_shares.get_status(member_index) == InputStatus::InvalidMac
            && previous_status != InputStatus::InvalidMac
        {
            let member = instance.get_members()[member_index].key;
            tracing::warn!(request = %instance.job_id, %member, "excluded an input share that failed its MAC check");
            self.output.report_progress(instance.job_id, Progress::InvalidInput(member));
        }
        let Some(receipts) = instance.input_shares.update_status(member_index) else { return };
        for (neighbour, receipt) in Neighbour::BOTH.into_iter().zip(receipts) {
            let message = SessionMessage::Receipt { instance_id, member_index, receipt };
            session.send_message(neighbour, message, &mut self.output);
        }
    }

    pub(super) fn report_received_inputs(&mut self) {
        for instance in self.instance_table.instances.values_mut() {
            if instance.committee.get_leader() == self.own_id
                && instance.reported_indices != instance.input_shares.complete_indices()
            {
                instance.reported_indices = instance.input_shares.complete_indices().into();
                self.output.report_progress(
                    instance.job_id,
                    Progress::InputsReceived(instance.get_member_keys(&instance.reported_indices)),
                );
            }
        }
    }
}
