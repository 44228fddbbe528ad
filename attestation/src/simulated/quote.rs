//! Generates version 3 quotes, signed in the same way as those of Intel's quoting enclave.

use dcap_qvl::{
    INTEL_QE_VENDOR_ID,
    quote::{AuthData, AuthDataV3, CertificationData, Data, EnclaveReport, Header, Quote, Report},
};
use manyseal_identity::Digest;
use scale::Encode;

use super::{
    Fault, Result, SimulatedPlatform,
    pki::{self, SVN},
};
use crate::SIMULATED_SIGNER;

pub(super) const PRODUCT_ID: u16 = 1;

const INITIALISED_64_BIT: u8 = 0b101;
const DEBUG: u8 = 0b10;
const ECDSA_P256: u16 = 2;
const PCK_CERTIFICATE_CHAIN: u16 = 5;

pub(super) fn generate_quote(
    platform: &SimulatedPlatform,
    report_data: [u8; 64],
) -> Result<Vec<u8>> {
    let pki = &platform.pki;
    let header = Header {
        version: 3,
        attestation_key_type: ECDSA_P256,
        tee_type: 0,
        qe_svn: SVN.into(),
        pce_svn: SVN.into(),
        qe_vendor_id: INTEL_QE_VENDOR_ID,
        user_data: [0; 20],
    };
    let mut enclave = build_report(platform.measurement.0, report_data);
    if platform.fault == Some(Fault::DebugEnclave) {
        enclave.attributes[0] |= DEBUG;
    }

    // The PCK signs the quoting enclave's report, which contains the attestation key's hash.
    let attestation_key = pki::generate_key()?;
    let public_key = &attestation_key.public_key_raw()[1..];
    let authentication = vec![0; 32];
    let mut key_hash = [0; 64];
    key_hash[..32].copy_from_slice(&Digest::compute(&[public_key, &authentication].concat()).0);
    let mut qe_report = build_report([0; 32], key_hash);
    qe_report.mr_signer[0] ^= u8::from(platform.fault == Some(Fault::OtherQuotingEnclave));
    let qe_report = qe_report.encode();
    let chain = pki.encode_chain(&[&pki.pck, &pki.pck_authority]);

    let auth_data = AuthDataV3 {
        ecdsa_signature: pki::sign_message(
            attestation_key.serialized_der(),
            &(&header, &enclave).encode(),
        )?,
        ecdsa_attestation_key: public_key.try_into()?,
        qe_report: qe_report.as_slice().try_into()?,
        qe_report_signature: pki::sign_message(&pki.pck.key.0, &qe_report)?,
        qe_auth_data: Data::new(authentication),
        certification_data: CertificationData {
            cert_type: PCK_CERTIFICATE_CHAIN,
            body: Data::new(chain.into_bytes()),
        },
    };
    let report = Report::SgxEnclave(enclave);
    Ok(Quote { header, report, auth_data: AuthData::V3(auth_data) }.encode())
}

fn build_report(mr_enclave: [u8; 32], report_data: [u8; 64]) -> EnclaveReport {
    let mut attributes = [0; 16];
    attributes[0] = INITIALISED_64_BIT;
    EnclaveReport {
        cpu_svn: [SVN; 16],
        misc_select: 0,
        reserved1: [0; 28],
        attributes,
        mr_enclave,
        reserved2: [0; 32],
        mr_signer: SIMULATED_SIGNER,
        reserved3: [0; 96],
        isv_prod_id: PRODUCT_ID,
        isv_svn: SVN.into(),
        reserved4: [0; 60],
        report_data,
    }
}
