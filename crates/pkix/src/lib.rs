//! Reads and validates the keys, certificates, requests and revocation lists that users supply.
//!
//! Names and signed bodies are kept as opaque DER values, because a typed decoder sorts sets and
//! drops defaults, and verifiers compare the original bytes.

mod asn1;
mod bundle;
mod keys;
mod name_constraints;
pub mod names;
mod signature;
mod x509;

use std::{io, path::Path};

pub use bundle::{Bundle, DerObject, ObjectKind, is_der};
pub use keys::{parse_private_key, read_public_key};
pub use name_constraints::{CertificateRole, check_name_constraints, is_equivalent_name};
pub use x509::{Certificate, Request, SignedStructure};

/// Parses the file at `path` as a [`Bundle`] and passes it to `extract`. Every error names `path`.
pub fn read_file<T>(
    path: &Path,
    extract: impl FnOnce(&Bundle) -> anyhow::Result<T>,
) -> io::Result<T> {
    manyseal_files::parse_file(path, |bytes| {
        Bundle::from_bytes(bytes)
            .and_then(|bundle| extract(&bundle))
            .map_err(|error| format!("{error:#}"))
    })
}
