use jiff::Timestamp;
use manyseal_identity::{CharterHash, Digest, Fingerprint, base64::Base64};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Status)]
pub struct ApplianceStatus {
    /// The hash of the host's charter.
    #[schema(value_type = String)]
    pub charter: CharterHash,
    pub charter_version: u32,
    #[schema(value_type = String, format = DateTime)]
    pub charter_expires_at: Timestamp,
    pub enclave: EnclaveStatus,
    pub signers: Vec<SignerStatus>,
    /// The computation parties.
    pub parties: Vec<SignerStatus>,
    /// The number of the responding host, which the preceding fields describe.
    pub host: i32,
    /// The other live hosts that share the database.
    pub other_hosts: Vec<HostStatus>,
    /// The conditions that have stopped signing, or will stop it unless an operator intervenes.
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct HostStatus {
    pub number: i32,
    /// The host's IP address, as PostgreSQL reports it.
    pub address: Option<String>,
    pub has_enclave: bool,
    /// The daemons that are not connected to this host.
    pub not_connected: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct EnclaveStatus {
    pub online: bool,
    /// Whether the charter trusts a simulated platform, which provides no security.
    pub simulated: bool,
    /// The enclave's measurement. This field, `tcb_status` and `collateral_expires_at` come from
    /// the last valid quote.
    #[schema(value_type = Option<String>)]
    pub mrenclave: Option<Digest>,
    pub tcb_status: Option<String>,
    #[schema(value_type = Option<String>, format = DateTime)]
    pub collateral_expires_at: Option<Timestamp>,
}

/// A fresh quote. Its report data is a hash of `channel_key`, followed by the caller's nonce.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Attestation {
    /// The fingerprint of the key that authenticates the enclave's channels to the signers.
    #[schema(value_type = String)]
    pub channel_key: Fingerprint,
    /// An SGX DCAP quote of version 3, in base64.
    #[schema(value_type = String)]
    pub quote: Base64,
    /// Intel's collateral, as JSON in the form of the `dcap-qvl` crate.
    pub collateral: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct SignerStatus {
    pub name: String,
    /// Whether the daemon is connected to the host.
    pub connected: bool,
    /// Whether the daemon is connected and has accepted the enclave's attestation. Only a key whose
    /// committee is three daemons can sign without that attestation.
    pub online: bool,
    /// The charter version that the daemon last reported, or null if it has reported none since the
    /// host started.
    pub charter_version: Option<u32>,
}
