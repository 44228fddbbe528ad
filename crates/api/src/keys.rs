use manyseal_identity::{KeyId, base64::Base64};
use manyseal_mldsa::Level;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Key {
    /// The SHA-256 of the public key's SubjectPublicKeyInfo.
    #[schema(value_type = String)]
    pub id: KeyId,
    #[schema(value_type = String, example = "ML-DSA-65")]
    pub algorithm: Level,
    /// The public key in PEM, as RFC 9881 specifies.
    pub public_key_pem: String,
    /// The public key in DER.
    #[schema(value_type = String, format = Byte)]
    pub public_key_der: Base64,
    pub public_key_jwk: crate::Jwk,
    pub epoch: u32,
    #[schema(value_type = String, example = "p1")]
    pub profile: manyseal_charter::Profile,
    /// The charter's policy that governs this key.
    pub policy: String,
    pub threshold: usize,
    pub members: Vec<KeyMember>,
    /// The three parties that compute for a P3+ or P2 key.
    pub committee: Vec<KeyParty>,
    /// The approximate number of signatures that the committee has precomputed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub signatures_ready: Option<usize>,
    /// The latest proposal that administrators endorsed for the key.
    #[schema(value_type = Object)]
    pub proposal: manyseal_charter::Document,
    /// The key record in base64.
    #[schema(value_type = String)]
    pub record: Base64,
    /// Each member's signature on the record, in base64.
    #[schema(value_type = Vec<String>)]
    pub certificate: Vec<Base64>,
    pub retired: bool,
    /// The daemons that have yet to confirm this record or the retirement, and may still hold older shares.
    #[serde(rename = "unsettled")]
    pub unconfirmed_daemons: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyMember {
    pub name: String,
    pub online: bool,
    /// Whether the enclave has detected an invalid signature share from this member. The member is
    /// excluded from signing until the administrators reshare the key.
    #[serde(rename = "caught_cheating")]
    pub is_faulty: bool,
    /// Whether the committee has rejected an input share from this member. A faulty party can also
    /// cause a rejection.
    pub suspected: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeyParty {
    pub name: String,
    pub online: bool,
}

/// A key record with its proposals and certificate, as `manyseal signer records` writes them.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
#[schema(as = Publication)]
pub struct KeyPublication {
    /// The latest proposal that administrators endorsed for the key.
    #[schema(value_type = Object)]
    pub proposal: manyseal_charter::Document,
    /// The proposal of the scheduled refresh that produced this record after `proposal`, if any.
    #[schema(value_type = Option<Object>)]
    pub refresh: Option<manyseal_charter::Document>,
    /// The key record, in base64.
    #[schema(value_type = String)]
    pub record: Base64,
    /// Each member's signature on the record, in base64.
    #[schema(value_type = Vec<String>)]
    pub certificate: Vec<Base64>,
}

/// One page of keys, ordered by id.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Keys)]
pub struct KeyPage {
    pub keys: Vec<KeySummary>,
    /// If present, pass this value as `after` to get the next page.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    pub next: Option<KeyId>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct KeySummary {
    #[schema(value_type = String)]
    pub id: KeyId,
    #[schema(value_type = String, example = "ML-DSA-65")]
    pub algorithm: Level,
    #[schema(value_type = String, example = "p1")]
    pub profile: manyseal_charter::Profile,
    pub policy: String,
    pub threshold: usize,
    #[serde(rename = "members")]
    pub member_count: usize,
    pub retired: bool,
}
