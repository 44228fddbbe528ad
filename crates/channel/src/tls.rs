//! The TLS settings: one version, one key exchange, raw ML-DSA keys, and no resumption.

use std::sync::Arc;

use manyseal_identity::{Fingerprint, SigningKey};
use rustls::{
    ClientConfig, ClientConnection, Connection, DigitallySignedStruct, DistinguishedName, Error,
    ServerConfig, ServerConnection, SignatureScheme,
    client::{
        AlwaysResolvesClientRawPublicKeys, Resumption,
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
    },
    crypto::{CryptoProvider, WebPkiSupportedAlgorithms, aws_lc_rs},
    pki_types::{CertificateDer, PrivatePkcs8KeyDer, ServerName, UnixTime},
    server::{
        AlwaysResolvesServerRawPublicKeys, NoServerSessionStorage,
        danger::{ClientCertVerified, ClientCertVerifier},
    },
    sign::CertifiedKey,
    version::TLS13,
};

const SCHEMES: [SignatureScheme; 3] =
    [SignatureScheme::ML_DSA_44, SignatureScheme::ML_DSA_65, SignatureScheme::ML_DSA_87];

pub(crate) struct Credentials {
    provider: Arc<CryptoProvider>,
    key: Arc<CertifiedKey>,
}

impl Credentials {
    pub(crate) fn new(identity: &SigningKey) -> Result<Self, Error> {
        let provider = CryptoProvider {
            cipher_suites: vec![aws_lc_rs::cipher_suite::TLS13_AES_256_GCM_SHA384],
            kx_groups: vec![aws_lc_rs::kx_group::X25519MLKEM768],
            ..aws_lc_rs::default_provider()
        };
        let private = PrivatePkcs8KeyDer::from(identity.as_pkcs8().to_vec());
        let private = provider.key_provider.load_private_key(private.into())?;
        let public = CertificateDer::from(identity.verifying_key().as_der().to_vec());
        Ok(Self { provider: provider.into(), key: CertifiedKey::new(vec![public], private).into() })
    }

    pub(crate) fn create_client_connection(
        &self,
        server: Fingerprint,
    ) -> Result<Connection, Error> {
        let key = AlwaysResolvesClientRawPublicKeys::new(self.key.clone());
        let mut config = ClientConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .dangerous()
            .with_custom_certificate_verifier(self.create_verifier(server))
            .with_client_cert_resolver(Arc::new(key));
        config.resumption = Resumption::disabled();
        config.enable_sni = false;
        let name =
            ServerName::try_from("manyseal.invalid").expect("the constant server name is valid");
        Ok(ClientConnection::new(config.into(), name)?.into())
    }

    pub(crate) fn create_server_connection(
        &self,
        client: Fingerprint,
    ) -> Result<Connection, Error> {
        let key = AlwaysResolvesServerRawPublicKeys::new(self.key.clone());
        let mut config = ServerConfig::builder_with_provider(self.provider.clone())
            .with_protocol_versions(&[&TLS13])?
            .with_client_cert_verifier(self.create_verifier(client))
            .with_cert_resolver(Arc::new(key));
        config.session_storage = Arc::new(NoServerSessionStorage {});
        config.send_tls13_tickets = 0;
        Ok(ServerConnection::new(config.into())?.into())
    }

    fn create_verifier(&self, key: Fingerprint) -> Arc<PinnedKeyVerifier> {
        Arc::new(PinnedKeyVerifier {
            key,
            algorithms: self.provider.signature_verification_algorithms,
        })
    }
}

/// A verifier that accepts only the server or client key with the fingerprint `key`.
#[derive(Debug)]
struct PinnedKeyVerifier {
    key: Fingerprint,
    algorithms: WebPkiSupportedAlgorithms,
}

impl PinnedKeyVerifier {
    fn check_key(&self, key: &CertificateDer<'_>) -> Result<(), Error> {
        if Fingerprint::from_der(key) == self.key {
            Ok(())
        } else {
            Err(Error::General(format!("the peer's key is not {}", self.key)))
        }
    }
}

/// Implements the methods that rustls's two verifier traits have in common.
macro_rules! verify_handshake_with_ml_dsa {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer<'_>,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(rustls::PeerIncompatible::Tls12NotOffered.into())
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer<'_>,
            signed: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            if !SCHEMES.contains(&signed.scheme) {
                return Err(rustls::PeerMisbehaved::SignedHandshakeWithUnadvertisedSigScheme.into());
            }
            let key = key.as_ref().into();
            rustls::crypto::verify_tls13_signature_with_raw_key(
                message,
                &key,
                signed,
                &self.algorithms,
            )
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            SCHEMES.to_vec()
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for PinnedKeyVerifier {
    fn verify_server_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: &ServerName<'_>,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check_key(key).map(|()| ServerCertVerified::assertion())
    }

    verify_handshake_with_ml_dsa!();
}

impl ClientCertVerifier for PinnedKeyVerifier {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        key: &CertificateDer<'_>,
        _: &[CertificateDer<'_>],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check_key(key).map(|()| ClientCertVerified::assertion())
    }

    verify_handshake_with_ml_dsa!();
}

#[cfg(test)]
mod tests {
    use manyseal_identity::Algorithm;
    use rustls::{HandshakeKind, NamedGroup, ProtocolVersion};

    use super::*;

    fn run_handshake(client: &mut Connection, server: &mut Connection) -> Result<(), Error> {
        let mut from = client;
        let mut to = server;
        while from.wants_write() {
            let mut records = Vec::new();
            from.write_tls(&mut records).unwrap();
            let mut records = &records[..];
            while !records.is_empty() {
                to.read_tls(&mut records).unwrap();
                to.process_new_packets()?;
            }
            (from, to) = (to, from);
        }
        Ok(())
    }

    #[test]
    fn negotiates_full_post_quantum_handshake_every_time() {
        let keys = [Algorithm::MlDsa44, Algorithm::MlDsa87].map(SigningKey::new_random);
        let [a, b] = keys.each_ref().map(|key| Credentials::new(key).unwrap());
        for _ in 0..2 {
            let mut client = a.create_client_connection(keys[1].fingerprint()).unwrap();
            let mut server = b.create_server_connection(keys[0].fingerprint()).unwrap();
            run_handshake(&mut client, &mut server).unwrap();
            assert_eq!(server.protocol_version(), Some(ProtocolVersion::TLSv1_3));
            assert_eq!(server.handshake_kind(), Some(HandshakeKind::Full));
            let group = server.negotiated_key_exchange_group().unwrap();
            assert_eq!(group.name(), NamedGroup::X25519MLKEM768);
        }
    }

    #[test]
    fn refuses_peer_without_matching_private_key() {
        let [honest, victim, impostor] = [Algorithm::MlDsa65; 3].map(SigningKey::new_random);
        let mut forged_credentials = Credentials::new(&impostor).unwrap();
        let presented_keys = vec![victim.verifying_key().as_der().to_vec().into()];
        forged_credentials.key =
            CertifiedKey::new(presented_keys, forged_credentials.key.key.clone()).into();
        let honest_credentials = Credentials::new(&honest).unwrap();
        let honest_key = honest.fingerprint();
        let victim_key = victim.fingerprint();
        assert!(
            run_handshake(
                &mut honest_credentials.create_client_connection(victim_key).unwrap(),
                &mut forged_credentials.create_server_connection(honest_key).unwrap()
            )
            .is_err()
        );
        assert!(
            run_handshake(
                &mut forged_credentials.create_client_connection(honest_key).unwrap(),
                &mut honest_credentials.create_server_connection(victim_key).unwrap()
            )
            .is_err()
        );
    }
}
