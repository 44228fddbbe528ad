//! The host's commands to parties and members, and their events for the host. These messages are
//! neither secret nor trusted.

use bytes::Bytes;
use manyseal_charter::{Acknowledgement, Committee, Document, Refusal};
use manyseal_engine::Abort;
use manyseal_identity::{Fingerprint, JobId, KeyId, Party, RecordHash, base64::Base64};
use serde::{Deserialize, Serialize};

use super::{DeclineReport, PeerMessage, message::DkgMessage};
use crate::{
    Certificate, InstanceId, KeyRecord, SigningJob, ceremony::CeremonyRun, key::MAX_ATTEMPTS,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HostCommand {
    /// Asks a party to maintain a presignature pool for the key with this encoded record.
    PreparePool(Bytes),
    /// Asks a party to accept input shares for this request, and to sign once the policy permits
    /// it.
    Sign(SigningJob),
    /// Asks a member to send its input share for this request to the committee.
    SendInputShare(SigningJob),
    /// Starts this run at every daemon and enclave that has a role in the ceremony.
    Ceremony(CeremonyRun),
    /// Tells the current and former holders of the key that every member has signed `record`, so
    /// earlier epochs can be erased. `proposal` is the proposal that produced `record`.
    Commit { proposal: Document, record: Bytes, certificate: Certificate },
    /// Asks the members and the parties to erase the key that this proposal retires.
    Retire(Document),
    /// Tells a party that the request or the ceremony with this hash has ended.
    RemoveJob(JobId),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum PartyEvent {
    Progress {
        job_id: JobId,
        progress: Progress,
    },
    /// The leader's count of available presignatures for a key record.
    PoolSize {
        record_hash: RecordHash,
        presignature_count: usize,
    },
    /// The sender has executed the commit or the retirement of `key_id` at `epoch`.
    Acknowledged {
        key_id: KeyId,
        epoch: u32,
        acknowledgement: Acknowledgement,
    },
    /// A party of `committee` has violated the protocol, and the committee's pools are discarded.
    Alarm {
        committee: Committee,
        reason: Abort,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Progress {
    /// The leader's list of the members whose input shares all three parties hold.
    InputsReceived(Vec<Fingerprint>),
    /// This member's input share differs from its enrolled share, or a MAC key holder is faulty.
    InvalidInput(Fingerprint),
    /// The signature of the payload at index `item` of the request. Each signature has its own
    /// event, because a daemon's frames are limited to a small size.
    Signed {
        item: usize,
        signature: Bytes,
        signers: Vec<Fingerprint>,
    },
    /// The sending member has stored its share, and `signature` is its signature on `record`.
    Stored {
        record: Bytes,
        signature: Base64,
    },
    /// The reason why the sending member does not send an input share or does not deal.
    Withheld(Refusal),
    /// A refusal by a party, or by a member during a ceremony.
    Refused(Refusal),
    Failed(OperationFailure),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum OperationFailure {
    #[error("{MAX_ATTEMPTS} attempts were all rejected")]
    AllRejected,
    #[error("the signature failed its release check")]
    ReleaseCheck,
    #[error("two parties sent different copies of one dealing")]
    Dealing,
    #[error("a wrong share was dealt or enrolled")]
    Enrolment,
}

#[derive(Debug, Default)]
pub struct PartyOutput {
    pub messages: Vec<(Party, PeerMessage)>,
    pub events: Vec<PartyEvent>,
    /// Rate-limited reports for the caller's own log, which must not be sent to the host.
    pub declines: Vec<DeclineReport>,
}

impl PartyOutput {
    pub(crate) fn distribute_record(&mut self, instance_id: InstanceId, record: &KeyRecord) {
        let peer_message = PeerMessage::Ceremony {
            proposal_id: record.proposal,
            message: DkgMessage::Record { instance_id, record: record.to_bytes().into() },
        };
        self.messages.extend(
            record
                .members
                .iter()
                .map(|participant| (Party::Daemon(participant.key), peer_message.clone())),
        );
    }

    pub(crate) fn report_progress(&mut self, job_id: JobId, progress: Progress) {
        self.events.push(PartyEvent::Progress { job_id, progress });
    }
}
