//! The messages that identity keys sign, other than signing requests.

use crate::{CharterHash, Digest, RecordHash, RequestId};

/// A message to sign. Each variant has its own domain-separation prefix, so a signature on one
/// variant is never valid for another.
#[derive(Clone, Copy)]
pub enum Statement<'a> {
    /// An administrator approves a charter or a proposal.
    Endorsement(Digest),
    /// A member has stored its share for this key record.
    KeyRecord(RecordHash),
    /// A daemon has verified that the audit log with this `size` and `root` extends every
    /// checkpoint that the daemon verified earlier.
    Checkpoint {
        size: u64,
        root: Digest,
        unix_time: i64,
        /// The version and hash of the daemon's charter. `None` in co-signatures of format 1.
        charter: Option<(u32, CharterHash)>,
    },
    /// A daemon responds to the host's login challenge.
    Login(Digest),
    /// A user responds to the sign-in challenge of the console at `origin`.
    SignIn { origin: &'a str, nonce: Digest },
    /// An approver approves `request`.
    Approval { request: RequestId, reason: &'a str },
    /// An approver rejects `request`.
    Rejection { request: RequestId, reason: &'a str },
    /// A daemon has durably stored the change that `description` names.
    Acknowledgement { description: &'a str },
    /// A daemon has shown `request` to `approver` for `waited_seconds`, and has stored no rejection
    /// from `approver`.
    NoVeto { request: RequestId, approver: &'a str, waited_seconds: u32 },
    /// A contributor or a helper node signs a protocol message of a private sum.
    SumMessage(Digest),
}

impl Statement<'_> {
    pub fn to_bytes(self) -> Vec<u8> {
        let text = match self {
            Self::Endorsement(digest) => format!("manyseal endorsement {digest}"),
            Self::KeyRecord(digest) => format!("manyseal key record {digest}"),
            Self::Checkpoint { size, root, unix_time, charter: None } => {
                format!("manyseal checkpoint {size} {root} {unix_time}")
            }
            Self::Checkpoint { size, root, unix_time, charter: Some((version, hash)) } => {
                format!("manyseal checkpoint {size} {root} {unix_time} charter {version} {hash}")
            }
            Self::Login(digest) => format!("manyseal login {digest}"),
            Self::SignIn { origin, nonce } => format!("manyseal sign-in {nonce} {origin}"),
            Self::Approval { request, reason } => format!("manyseal approve {request}\n{reason}"),
            Self::Rejection { request, reason } => format!("manyseal reject {request}\n{reason}"),
            Self::Acknowledgement { description } => format!("manyseal acknowledge {description}"),
            Self::NoVeto { request, approver, waited_seconds } => {
                format!("manyseal no veto {request} {approver} {waited_seconds}")
            }
            Self::SumMessage(digest) => format!("manyseal sum note {digest}"),
        };
        text.into_bytes()
    }
}
