//! A certificate hierarchy modelled on Intel's: a root, a PCK authority, a PCK and a TCB signer.

use aws_lc_rs::{
    rand::SystemRandom,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair},
};
use dcap_qvl::oids;
use der::{
    Any, Encode, Tag,
    asn1::{ObjectIdentifier, OctetStringRef},
};
use manyseal_identity::base64::Base64;
use rcgen::{
    BasicConstraints, CertificateParams, CustomExtension, DnType, IsCa, Issuer, KeyPair,
    KeyUsagePurpose,
};
use serde::{Deserialize, Serialize};

use super::Result;

pub(super) const FMSPC: [u8; 6] = *b"SIMSGX";
/// The security version of every component of the platform.
pub(super) const SVN: u8 = 1;
pub(super) const PCK_SERIAL: u64 = 3;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pki {
    pub root: CertifiedKey,
    pub pck_authority: CertifiedKey,
    pub pck: CertifiedKey,
    pub tcb_signer: CertifiedKey,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct CertifiedKey {
    pub key: Base64,
    pub certificate: Base64,
}

impl Pki {
    pub(super) fn new_random() -> Result<Self> {
        let root = CertifiedKey::from_parameters(&build_root_parameters(), None)?;
        let root_issuer = root.create_issuer(build_root_parameters())?;
        let pck_authority =
            CertifiedKey::from_parameters(&build_pck_authority_parameters(), Some(&root_issuer))?;
        let mut pck = build_certificate_parameters("PCK Certificate", PCK_SERIAL);
        pck.custom_extensions.push(build_sgx_extension()?);
        let pck = CertifiedKey::from_parameters(
            &pck,
            Some(&pck_authority.create_issuer(build_pck_authority_parameters())?),
        )?;
        let tcb_signer = CertifiedKey::from_parameters(
            &build_certificate_parameters("TCB Signing", 4),
            Some(&root_issuer),
        )?;
        Ok(Self { root, pck_authority, pck, tcb_signer })
    }

    /// Returns the root and the PCK authority as issuers, for signing CRLs.
    pub(super) fn create_crl_issuers(&self) -> Result<[Issuer<'static, KeyPair>; 2]> {
        Ok([
            self.root.create_issuer(build_root_parameters())?,
            self.pck_authority.create_issuer(build_pck_authority_parameters())?,
        ])
    }

    /// Returns the certificates of `keys`, followed by the root certificate, as PEM.
    pub(super) fn encode_chain(&self, keys: &[&CertifiedKey]) -> String {
        let keys = keys.iter().copied().chain([&self.root]);
        keys.map(|key| pem::Pem::new("CERTIFICATE", &*key.certificate.0).to_string()).collect()
    }
}

impl CertifiedKey {
    fn from_parameters(
        parameters: &CertificateParams,
        issuer: Option<&Issuer<'_, KeyPair>>,
    ) -> Result<Self> {
        let key = generate_key()?;
        let certificate = match issuer {
            Some(issuer) => parameters.signed_by(&key, issuer)?,
            None => parameters.self_signed(&key)?,
        };
        Ok(Self {
            key: Base64(key.serialize_der()),
            certificate: Base64(certificate.der().to_vec()),
        })
    }

    fn create_issuer(&self, parameters: CertificateParams) -> Result<Issuer<'static, KeyPair>> {
        Ok(Issuer::new(parameters, KeyPair::try_from(&self.key.0[..])?))
    }
}

pub(super) fn generate_key() -> Result<KeyPair> {
    Ok(KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)?)
}

/// Returns the ECDSA signature of `message` in the r ‖ s encoding that quotes and collateral use.
pub(super) fn sign_message(pkcs8: &[u8], message: &[u8]) -> Result<[u8; 64]> {
    let pair = EcdsaKeyPair::from_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, pkcs8)?;
    Ok(pair.sign(&SystemRandom::new(), message)?.as_ref().try_into()?)
}

fn build_certificate_parameters(name: &str, serial: u64) -> CertificateParams {
    let mut parameters = CertificateParams::default();
    parameters.distinguished_name.push(DnType::CommonName, format!("Simulated SGX {name}"));
    parameters.serial_number = Some(serial.into());
    parameters
}

fn build_authority_parameters(name: &str, serial: u64) -> CertificateParams {
    let mut parameters = build_certificate_parameters(name, serial);
    parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
    parameters
}

fn build_root_parameters() -> CertificateParams {
    build_authority_parameters("Root CA", 1)
}

fn build_pck_authority_parameters() -> CertificateParams {
    build_authority_parameters("PCK Processor CA", 2)
}

/// Builds the PCK certificate extension that contains the platform's TCB.
fn build_sgx_extension() -> Result<CustomExtension> {
    fn encode_entry(oid: ObjectIdentifier, value: impl Encode) -> der::Result<Any> {
        Any::new(Tag::Sequence, [oid.to_der()?, value.to_der()?].concat())
    }
    let tcb = vec![
        encode_entry(oids::PCESVN, SVN)?,
        encode_entry(oids::CPUSVN, OctetStringRef::new(&[SVN; 16])?)?,
    ];
    let entries = vec![
        encode_entry(oids::PPID, OctetStringRef::new(&[0; 16])?)?,
        encode_entry(oids::TCB, tcb)?,
        encode_entry(oids::PCEID, OctetStringRef::new(&[0; 2])?)?,
        encode_entry(oids::FMSPC, OctetStringRef::new(&FMSPC)?)?,
        encode_entry(oids::SGX_TYPE, Any::new(Tag::Enumerated, [0])?)?,
    ];
    let oid: Vec<u64> = oids::SGX_EXTENSION.arcs().map(u64::from).collect();
    Ok(CustomExtension::from_oid_content(&oid, entries.to_der()?))
}
