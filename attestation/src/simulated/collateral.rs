//! Generates CRLs, TCB info and the quoting enclave's identity in the format of Intel's service.

use dcap_qvl::QuoteCollateralV3;
use jiff::Timestamp;
use rcgen::{CertificateRevocationListParams, Issuer, KeyIdMethod, KeyPair, RevokedCertParams};
use serde_json::json;
use time::OffsetDateTime;

use super::{
    Fault, Result, SimulatedPlatform,
    pki::{self, FMSPC, PCK_SERIAL, SVN},
    quote::PRODUCT_ID,
};
use crate::SIMULATED_SIGNER;

pub(super) fn generate_collateral(
    platform: &SimulatedPlatform,
    now: Timestamp,
    next_update: Timestamp,
) -> Result<QuoteCollateralV3> {
    let pki = &platform.pki;
    let issued_at = Timestamp::from_second(now.as_second() - 24 * 3600)?;
    let next_update = Timestamp::from_second(next_update.as_second())?;

    let (status, advisories): (String, &[&str]) = match platform.fault {
        Some(Fault::OutOfDateTcb) => ("OutOfDate".into(), &[]),
        Some(Fault::RevokedTcb) => ("Revoked".into(), &[]),
        Some(Fault::Advisories(status, advisories)) => (status.to_string(), advisories),
        _ => ("UpToDate".into(), &[]),
    };
    let tcb = json!({"sgxtcbcomponents": vec![json!({"svn": SVN}); 16], "pcesvn": SVN});
    let tcb_info = json!({
        "id": "SGX", "version": 3, "issueDate": issued_at, "nextUpdate": next_update,
        "fmspc": hex::encode(FMSPC), "pceId": "0000", "tcbType": 0, "tcbEvaluationDataNumber": 1,
        "tcbLevels": [{"tcb": tcb, "tcbDate": issued_at, "tcbStatus": status, "advisoryIDs": advisories}],
    })
    .to_string();
    let qe_identity = json!({
        "id": "QE", "version": 2, "issueDate": issued_at, "nextUpdate": next_update,
        "tcbEvaluationDataNumber": 1, "miscselect": "00000000", "miscselectMask": "FFFFFFFF",
        "attributes": "01000000000000000000000000000000",
        "attributesMask": "FBFFFFFFFFFFFFFF0000000000000000",
        "mrsigner": hex::encode(SIMULATED_SIGNER), "isvprodid": PRODUCT_ID,
        "tcbLevels": [{"tcb": {"isvsvn": SVN}, "tcbDate": issued_at, "tcbStatus": "UpToDate"}],
    })
    .to_string();

    let this_update = OffsetDateTime::from_unix_timestamp(issued_at.as_second())?;
    let build_crl = |issuer: &Issuer<'_, KeyPair>, revoked: Option<u64>| -> Result<Vec<u8>> {
        let revoked = revoked.map(|serial| RevokedCertParams {
            serial_number: serial.into(),
            revocation_time: this_update,
            reason_code: None,
            invalidity_date: None,
        });
        let parameters = CertificateRevocationListParams {
            this_update,
            next_update: OffsetDateTime::from_unix_timestamp(next_update.as_second())?,
            crl_number: 1.into(),
            issuing_distribution_point: None,
            revoked_certs: revoked.into_iter().collect(),
            key_identifier_method: KeyIdMethod::Sha256,
        };
        Ok(parameters.signed_by(issuer)?.der().to_vec())
    };
    let revoked = (platform.fault == Some(Fault::RevokedCertificate)).then_some(PCK_SERIAL);

    let signer_chain = pki.encode_chain(&[&pki.tcb_signer]);
    let [root, pck_authority] = pki.create_crl_issuers()?;
    Ok(QuoteCollateralV3 {
        root_ca_crl: build_crl(&root, None)?,
        pck_crl: build_crl(&pck_authority, revoked)?,
        pck_crl_issuer_chain: pki.encode_chain(&[&pki.pck_authority]),
        tcb_info_signature: pki::sign_message(&pki.tcb_signer.key.0, tcb_info.as_bytes())?.into(),
        tcb_info,
        tcb_info_issuer_chain: signer_chain.clone(),
        qe_identity_signature: pki::sign_message(&pki.tcb_signer.key.0, qe_identity.as_bytes())?
            .into(),
        qe_identity,
        qe_identity_issuer_chain: signer_chain,
        pck_certificate_chain: None,
    })
}
