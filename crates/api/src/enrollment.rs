//! Invitations, pairings, amendments and signing in.

use std::collections::BTreeSet;

use jiff::Timestamp;
use manyseal_charter::{Document, Name};
use manyseal_identity::{Digest, Proof, base64::Base64};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The default port of a daemon's console.
pub const DAEMON_CONSOLE_PORT: u16 = 8472;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Invite)]
pub struct InvitationRequest {
    /// The name of a new approver, or of an existing approver who needs another passkey.
    #[schema(value_type = String)]
    pub name: Name,
    #[serde(default)]
    #[schema(value_type = Vec<String>)]
    pub groups: BTreeSet<Name>,
    /// The member whose daemon runs on the approver's workstation. If set, the link points to that
    /// daemon's console.
    #[schema(value_type = Option<String>)]
    pub daemon: Option<Name>,
    /// The port of the daemon's console. The default is 8472.
    pub daemon_port: Option<u16>,
}

/// A single-use URL.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Link)]
pub struct OneTimeLink {
    pub url: String,
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct PairingOffer {
    /// A hash of the pairing token, which the host must not see.
    #[schema(value_type = String, pattern = "^[0-9a-fA-F]{64}$")]
    pub id: Digest,
}

/// A pairing, through which a new daemon submits its public key to an administrator.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Pairing {
    #[schema(value_type = String, format = DateTime)]
    pub expires_at: Timestamp,
    /// The daemon's application, encrypted under the pairing token, in base64. Null until the
    /// daemon has submitted it.
    #[schema(value_type = Option<String>)]
    pub application: Option<Base64>,
}

/// Next versions of the charter that still lack endorsements.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Amendments)]
pub struct AmendmentList {
    #[schema(value_type = Vec<Object>)]
    pub amendments: Vec<Document>,
}

/// The challenge that a user signs to sign in to a console.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SignInChallenge {
    pub origin: String,
    pub nonce: Digest,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct SignInRequest {
    pub nonce: Digest,
    /// A passkey's id, or the bytes of a key file's fingerprint.
    pub credential: Base64,
    pub proof: Proof,
}
