//! The audit log's checkpoints, and receipts.

use jiff::Timestamp;
use manyseal_charter::{Approval, Cosignature, Document};
use manyseal_identity::{Digest, base64::Base64};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Attestation, KeyPublication};

/// The maximum number of log entries in one response.
pub const MAX_ENTRIES: u64 = 2000;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct LogHead {
    /// The number of entries in the log.
    pub size: u64,
    /// Each daemon's latest co-signature, which may cover fewer than `size` entries.
    #[schema(value_type = Vec<CosignatureSchema>)]
    pub cosignatures: Vec<Cosignature>,
}

/// A daemon's signature over `manyseal checkpoint <size> <root> <at, as Unix time> charter <version> <hash>`.
/// If `charter` is null, the text ends after the time.
#[derive(ToSchema)]
#[schema(as = Cosignature)]
pub struct CosignatureSchema {
    /// The fingerprint of the daemon's key in the charter.
    pub daemon: String,
    pub size: u64,
    /// The RFC 6962 Merkle root over the first `size` entries, in hexadecimal.
    pub root: String,
    #[schema(format = DateTime)]
    pub at: String,
    /// The daemon's charter version when it co-signed.
    pub charter: Option<CharterVersionSchema>,
    /// The signature, in base64.
    pub signature: String,
}

#[derive(ToSchema)]
#[schema(as = CharterVersion)]
pub struct CharterVersionSchema {
    pub version: u32,
    /// The charter's hash, in hexadecimal.
    pub hash: String,
}

/// The evidence for one signed request, which `manyseal verify --receipt` verifies offline.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Receipt {
    pub format: u32,
    /// The request's exact bytes, in base64.
    #[schema(value_type = String)]
    pub request: Base64,
    #[schema(value_type = String)]
    pub request_signature: Base64,
    #[schema(value_type = Vec<Object>)]
    pub approvals: Vec<Approval>,
    /// The signatures in base64: one for a single message, or one for each item of a batch.
    #[schema(value_type = Vec<String>)]
    pub signatures: Vec<Base64>,
    pub key: KeyPublication,
    /// The version of the charter that allowed the request.
    pub charter_version: u32,
    /// Every version of the charter, starting with version 1.
    #[schema(value_type = Vec<Object>)]
    pub charters: Vec<Document>,
    /// The enclave's quote, or null if the key does not use an enclave.
    pub enclave: Option<TimestampedQuote>,
    /// The exact line of the audit log, which names the signers.
    pub entry: String,
    pub witnesses: Vec<Witness>,
}

/// A quote from the enclave that was connected to the host at signing time.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Quoted)]
pub struct TimestampedQuote {
    #[schema(value_type = String, format = DateTime)]
    pub at: Timestamp,
    #[schema(value_type = String)]
    pub nonce: Digest,
    pub attestation: Attestation,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Witness {
    #[schema(value_type = CosignatureSchema)]
    pub cosignature: Cosignature,
    /// The RFC 6962 audit path from the entry to the root in `cosignature`.
    #[schema(value_type = Vec<String>)]
    pub proof: Vec<Digest>,
}
