//! The single message that a member sends for a request under a P3+ or P2 key.

use jiff::Timestamp;
use manyseal_charter::{Committee, Refusal, Request};
use manyseal_identity::Digest;
use manyseal_mldsa::NttVector;

use super::{
    CommonState, HostSession, JournalEntry, KeyShare, KeyStore, log_storage_error,
    review::review_request,
};
use crate::{
    InstanceId, KeyRecord, SigningJob,
    committee::{
        PeerMessage,
        message::{InputShare, derive_request_instance_id},
    },
    p3::ReplicatedShare,
};

impl<V: KeyStore> CommonState<V> {
    /// Checks `request` and sends the member's input share to the committee. The member keeps no
    /// state, so the daemon may disconnect immediately, or send the share again at any time.
    pub(super) fn send_input_share(
        &mut self,
        session: &mut HostSession,
        job: &SigningJob,
        request: &Request,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        let claimed_record =
            KeyRecord::from_bytes(&job.record).map_err(|_| Refusal::RecordMismatch)?;
        let KeyShare { record, share } =
            self.load_share(claimed_record.proposal)?.ok_or(Refusal::UnknownKey)?;
        let hash = record.compute_hash();
        let committee = record.scheme.committee().ok_or(Refusal::ProfileMismatch)?;
        if hash != KeyRecord::hash_encoded_record(&job.record) {
            return Err(Refusal::RecordMismatch);
        }
        self.charter.check_committee(record.scheme)?;

        let request_state = self.get_request_state(request.hash());
        let key = record.compute_key_id();
        let review = review_request(
            &self.charter,
            request,
            &job.request,
            key,
            &record.policy,
            &request_state,
            now,
        )?;
        let owners = self.charter.find_daemon_owners(self.identity.fingerprint());
        let approvers = review.list_approvers();
        let consent = review.authorize_input_share(owners)?;
        self.totals.check_request(request, &self.charter, &record.policy)?;
        self.key_store
            .append_to_journal(JournalEntry::Sign(request, approvers))
            .map_err(log_storage_error)?;
        let instance_id =
            derive_request_instance_id(consent.request_hash(), hash, self.charter.hash());
        self.send_replicated_shares(session, share, committee, instance_id, None);
        Ok(())
    }

    pub(super) fn send_replicated_shares(
        &mut self,
        session: &mut HostSession,
        share: NttVector,
        committee: Committee,
        instance_id: InstanceId,
        share_hash: Option<Digest>,
    ) {
        let messages = ReplicatedShare::split_share(share, instance_id, &mut self.rng).map(
            |replicated_share| {
                PeerMessage::InputShare(InputShare { instance_id, replicated_share, share_hash })
            },
        );
        session.mpc_party.output.messages.extend(committee.to_parties().into_iter().zip(messages));
    }
}
