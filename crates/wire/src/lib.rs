//! The frames that the host exchanges with daemons, over WebSocket, and with the enclave, over TCP.
//!
//! The host can read and forge every frame. Confidential or authenticated data travels inside
//! [`Packet`]s.

mod codec;
mod pending_request;

use std::time::Duration;

use bytes::Bytes;
use jiff::Timestamp;
use manyseal_attestation::Evidence;
use manyseal_channel::Packet;
use manyseal_charter::{
    Acknowledgement, Approval, Checkpoint, Cosignature, Document, Invitation, NoVeto,
};
use manyseal_identity::{CharterHash, Digest, Fingerprint, KeyId, Party, Passkey, RequestId};

use manyseal_threshold::{
    CoordinatorReport, SigningJob,
    committee::{HostCommand, PartyEvent},
};
use serde::{Deserialize, Serialize};

pub use codec::{
    InvalidFrame, decode_frame, encode_fragments, encode_frame, read_delimited, write_delimited,
};
pub use pending_request::{
    FinalState, InputShareProgress, PendingRequest, ReceivedApproval, SignedBody, TerminalState,
};

/// The protocol version, which must be incremented whenever a frame or a message changes.
pub const VERSION: u32 = 6;
/// The URL path to which daemons connect.
pub const RELAY_PATH: &str = "/v1/relay";
/// Each end of a connection sends a frame at least this often.
pub const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(1);
/// A connection that receives no frame for this long is treated as closed, as when a laptop
/// suspends.
pub const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(5);

/// The size limit of a daemon's frames, the largest of which carries one packet.
pub const MAX_DAEMON_FRAME_LEN: usize = 64 << 10;
/// The size limit of any frame, which fits the largest request or charter, or the signatures of a
/// whole batch.
pub const MAX_FRAME_LEN: usize = 5 << 20;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HostToDaemon {
    /// The first frame of a connection.
    Challenge {
        version: u32,
        nonce: Digest,
    },
    LoginAccepted,
    Disconnect(DisconnectReason),
    /// The charter version that follows the daemon's current version.
    Amendment(Document),
    /// The response to [`DaemonToHost::Attest`].
    Evidence(Attestation),
    Packet {
        peer: Party,
        packet: Packet,
    },
    /// This party's connection has ended or been replaced, which closes its channels.
    PeerDisconnected(Party),
    EnclaveConnected,
    /// Carries the host's time, which a daemon only compares with its own clock.
    Heartbeat(Timestamp),
    /// The next fragment of a length-delimited [`PendingRequest`]. Fragmentation keeps a large
    /// request from blocking other frames.
    PendingRequests(Bytes),
    /// The response to [`DaemonToHost::Invitation`].
    Invitation {
        token: Digest,
        result: Result<Invitation, String>,
    },
    Command(HostCommand),
    /// The next fragment of a long, length-delimited frame. On a slow link, the whole frame could
    /// take longer than [`HEARTBEAT_TIMEOUT`].
    Fragment(Bytes),
    /// The response to [`DaemonToHost::KeyInventory`].
    KeyInventory(KeyInventory),
    /// The response to [`DaemonToHost::Apply`]: the charter, if the pairing was open.
    Paired(Option<Document>),
    CheckpointUpdate(CheckpointUpdate),
    Sum(SumRequest),
}

/// The audit log's current checkpoint, with a consistency proof from the `previous_size` entries
/// that the daemon last saw.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CheckpointUpdate {
    pub previous_size: u64,
    pub log: Checkpoint,
    pub proof: Vec<Digest>,
}

/// A daemon's response as a witness of the audit log.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum WitnessResponse {
    /// The number of entries that the daemon has seen.
    Seen(u64),
    Cosigned(Box<Cosignature>),
    /// The log has forked or been rolled back.
    Alarm,
}

/// The host's list of a daemon's keys. The daemon only displays this list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyInventory {
    pub charter_version: u32,
    pub has_enclave: bool,
    /// The active keys in which the daemon has a role.
    pub roles: Vec<KeyRole>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyRole {
    pub key: KeyId,
    pub epoch: u32,
    pub is_faulty: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, thiserror::Error)]
pub enum DisconnectReason {
    #[error("this daemon is not in the host's charter")]
    NotAMember,
    #[error("another daemon has connected with this identity")]
    Replaced,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DaemonToHost {
    /// The first frame, which prevents an unauthenticated client from replacing a member's
    /// connection. The security of the channels does not depend on this login.
    Login {
        member: Fingerprint,
        signature: Bytes,
    },
    /// The hash of the charter that the daemon enforces.
    Charter(CharterHash),
    /// Asks the enclave for a quote over this nonce.
    Attest(Digest),
    Packet {
        peer: Party,
        packet: Packet,
    },
    Heartbeat,
    /// A vote, cast at the daemon's console, on `request`.
    Approval {
        request: RequestId,
        approval: Box<Approval>,
    },
    /// A no-veto statement on `request`.
    NoVeto {
        request: RequestId,
        statement: NoVeto,
    },
    /// Follows each [`Self::Charter`], and answers [`TerminalState::needs_acknowledgement`].
    Acknowledgement(Acknowledgement),
    /// Asks for the [`PendingRequest`] with this hash, whose validity window has closed.
    FetchOutcome(RequestId),
    /// Looks up the invitation with `token`, and accepts the invitation if `passkey` is present.
    Invitation {
        token: Digest,
        passkey: Option<Box<Passkey>>,
    },
    Event(PartyEvent),
    KeyInventory,
    WitnessResponse(WitnessResponse),
    /// Sent instead of `Login` by a daemon that is joining. Requests the charter with the hash
    /// `charter`.
    Apply {
        pairing: Digest,
        application: Bytes,
        charter: CharterHash,
    },
    Sum(SumResponse),
}

/// A call to an assisting node of a private sum. The payload is opaque here, so that a program can speak this protocol
/// without linking `manyseal-sums`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SumRequest {
    /// The request id, which the [`SumResponse`] repeats.
    pub id: u64,
    /// An encoded `manyseal_sums::assisted::HelperRequest`.
    pub payload: Bytes,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SumResponse {
    pub id: u64,
    /// An encoded `manyseal_sums::assisted::HelperResponse`.
    pub payload: Result<Bytes, SumsUnsupported>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("the node was built without the `sums` feature")]
pub struct SumsUnsupported;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Attestation {
    pub nonce: Digest,
    pub channel_key: Fingerprint,
    pub evidence: Evidence,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum HostToEnclave {
    /// Another enclave is active. The receiver should keep reconnecting, so that it takes over when
    /// the active enclave stops.
    StandBy,
    Attest(Digest),
    Packet {
        peer: Fingerprint,
        packet: Packet,
    },
    PeerDisconnected(Fingerprint),
    Sign(SigningJob),
    Command(HostCommand),
    Heartbeat,
    Sum(SumRequest),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum EnclaveToHost {
    /// The first frame. `token` prevents an unauthenticated client from replacing the enclave's
    /// connection. Daemons do not depend on the token.
    Login {
        version: u32,
        token: String,
    },
    /// A quote. `collateral` is present only on a simulated platform.
    Quote {
        nonce: Digest,
        channel_key: Fingerprint,
        quote: Bytes,
        collateral: Option<String>,
    },
    Packet {
        peer: Fingerprint,
        packet: Packet,
    },
    /// Reports whether `member` now has a channel to the enclave.
    Presence {
        member: Fingerprint,
        is_connected: bool,
    },
    Report(CoordinatorReport),
    Event(PartyEvent),
    Heartbeat,
    Sum(SumResponse),
}
