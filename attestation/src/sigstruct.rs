//! Parses the SIGSTRUCT that `gramine-sgx-sign` writes, which identifies the expected enclave.

use manyseal_identity::Digest;
use serde::Serialize;
use sgx_isa::{SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2};

pub struct Sigstruct {
    pub measurement: Digest,
    pub signer: SignerIdentity,
}

/// An enclave's signer, and the product id and security version that the signer assigned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SignerIdentity {
    pub mrsigner: Digest,
    pub product: u16,
    pub svn: u16,
}

#[derive(Debug, thiserror::Error)]
#[error("not a SIGSTRUCT, which is the 1808-byte .sig file of a signed enclave")]
pub struct InvalidSigstruct;

impl Sigstruct {
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidSigstruct> {
        let raw = sgx_isa::Sigstruct::try_copy_from(bytes)
            .filter(|raw| (raw.header, raw.header2) == (SIGSTRUCT_HEADER1, SIGSTRUCT_HEADER2))
            .ok_or(InvalidSigstruct)?;
        let signer = SignerIdentity {
            mrsigner: Digest::compute(&raw.modulus),
            product: raw.isvprodid,
            svn: raw.isvsvn,
        };
        Ok(Self { measurement: Digest(raw.enclavehash), signer })
    }
}
