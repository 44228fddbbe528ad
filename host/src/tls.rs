//! TLS for the REST API and the relay.

use std::{path::PathBuf, sync::Arc};

use anyhow::{Context, ensure};
use manyseal_pkix::ObjectKind;
use rustls::{
    ServerConfig,
    crypto::{
        CryptoProvider,
        aws_lc_rs::{
            self,
            kx_group::{SECP256R1, X25519, X25519MLKEM768},
        },
    },
    pki_types::{CertificateDer, PrivateKeyDer},
};
use serde::Deserialize;

/// The `[tls]` settings. Each file is PEM or DER, and both paths may name the same file.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct TlsFiles {
    pub certificate: PathBuf,
    pub key: PathBuf,
}

impl TlsFiles {
    /// Reads both files. The server accepts only TLS 1.3, and prefers the key exchange X25519MLKEM768.
    pub(crate) fn load_server_config(&self) -> anyhow::Result<ServerConfig> {
        let chain = manyseal_pkix::read_file(&self.certificate, |bundle| {
            let certificates = bundle.get_certificates()?;
            certificates
                .iter()
                .map(|certificate| Ok(CertificateDer::from(certificate.to_der()?)))
                .collect()
        })?;
        let key = manyseal_pkix::read_file(&self.key, |bundle| {
            let key = bundle.get_private_key()?;
            ensure!(
                key.kind == ObjectKind::PrivateKey,
                "the TLS key is encrypted; decrypt it with `manyseal identity protect --unencrypted`"
            );
            Ok(PrivateKeyDer::Pkcs8(key.der.to_vec().into()))
        })?;
        let provider = CryptoProvider {
            kx_groups: vec![X25519MLKEM768, X25519, SECP256R1],
            ..aws_lc_rs::default_provider()
        };
        ServerConfig::builder_with_provider(Arc::new(provider))
            .with_protocol_versions(&[&rustls::version::TLS13])?
            .with_no_client_auth()
            .with_single_cert(chain, key)
            .with_context(|| {
                format!(
                    "{} is not a certificate for {}",
                    self.certificate.display(),
                    self.key.display()
                )
            })
    }
}
