//! The `ca_file` setting of the host, the daemon and the client: a private certificate authority
//! that is trusted in addition to the system's roots. `SSL_CERT_FILE` replaces those roots instead.

use std::{io, path::Path};

use anyhow::Context;
use manyseal_pkix::ObjectKind;
use rustls::{RootCertStore, pki_types::CertificateDer};

/// One or more root certificates, each of which is a valid trust anchor.
#[derive(Clone, Debug)]
pub struct PrivateCa {
    certificates: Vec<CertificateDer<'static>>,
}

impl PrivateCa {
    /// Reads the certificates in `path`. Fails, naming `path`, if the file contains no certificate
    /// or a malformed certificate.
    pub fn from_file(path: &Path) -> io::Result<Self> {
        manyseal_pkix::read_file(path, |bundle| {
            let mut certificates = Vec::new();
            for (number, certificate) in
                (1..).zip(bundle.get_objects_of_kind(&ObjectKind::Certificate)?)
            {
                let certificate = CertificateDer::from(certificate.to_vec());
                RootCertStore::empty()
                    .add(certificate.clone())
                    .with_context(|| format!("certificate {number} cannot be a TLS root"))?;
                certificates.push(certificate);
            }
            Ok(Self { certificates })
        })
    }

    /// Encodes this authority's certificates as PEM, without the system's roots.
    pub fn to_pem(&self) -> String {
        let encode =
            |der: &CertificateDer| pem::encode(&pem::Pem::new("CERTIFICATE", der.to_vec()));
        self.certificates.iter().map(encode).collect()
    }

    /// Returns this authority's certificates, without the system's roots.
    pub fn certificates(&self) -> &[CertificateDer<'static>] {
        &self.certificates
    }

    /// Returns the system's roots and this authority's certificates. An unreadable system root is
    /// skipped, as it is when no private authority is configured.
    pub fn load_with_system_roots(&self) -> Vec<CertificateDer<'static>> {
        let mut roots = rustls_native_certs::load_native_certs().certs;
        roots.extend_from_slice(&self.certificates);
        roots
    }
}
