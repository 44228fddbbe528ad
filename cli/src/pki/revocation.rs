//! `manyseal pki crl`. Each list is derived from the previous list, so that no revocation is
//! dropped.

use std::{
    collections::BTreeMap,
    io,
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use const_oid::AssociatedOid;
use der::{Decode, Encode, asn1::Any};
use manyseal_api::SessionState;
use manyseal_client::Client;
use manyseal_identity::Digest;
use manyseal_pkix::{
    Certificate, ObjectKind, SignedStructure,
    names::{describe_name, is_same_name},
};
use x509_cert::{
    Version,
    crl::{self, RevokedCert},
    ext::pkix::{CrlNumber, CrlReason, KeyUsages},
    serial_number::SerialNumber,
};

use super::{
    authority::CertificateAuthority,
    compute_validity, create_days_parser,
    encoding::{TbsCertList, encode_extension},
    signing::{self, X509Signer},
};
use crate::settings::Settings;

/// The maximum number of unsigned requests for a list's successor, after which the user must give
/// `--id`.
const MAX_ATTEMPTS: u32 = 1000;

#[derive(clap::Args)]
pub struct CrlArgs {
    /// The certificate of the key that signs
    #[arg(long, value_name = "FILE")]
    issuer: PathBuf,
    /// The issuer's latest list, whose entries are kept. --out may name the same file
    #[arg(long, value_name = "FILE", required_unless_present = "first")]
    previous: Option<PathBuf>,
    /// The issuer has signed no list yet
    #[arg(long, conflicts_with = "previous")]
    first: bool,
    /// A certificate to revoke. May be repeated
    #[arg(long, value_name = "FILE")]
    revoke: Vec<PathBuf>,
    /// The serial number of a certificate to revoke, in hexadecimal
    #[arg(long, value_name = "HEX", value_parser = parse_serial_number)]
    revoke_serial: Vec<SerialNumber>,
    /// The revocation reason
    #[arg(long)]
    reason: Option<RevocationReason>,
    /// The number of days until the next list is due
    #[arg(long, default_value = "7", value_parser = create_days_parser())]
    days: u16,
    #[command(flatten)]
    signing: signing::SigningArgs,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum RevocationReason {
    KeyCompromise,
    CaCompromise,
    AffiliationChanged,
    Superseded,
    CessationOfOperation,
    PrivilegeWithdrawn,
}

impl From<RevocationReason> for CrlReason {
    fn from(reason: RevocationReason) -> Self {
        match reason {
            RevocationReason::KeyCompromise => Self::KeyCompromise,
            RevocationReason::CaCompromise => Self::CaCompromise,
            RevocationReason::AffiliationChanged => Self::AffiliationChanged,
            RevocationReason::Superseded => Self::Superseded,
            RevocationReason::CessationOfOperation => Self::CessationOfOperation,
            RevocationReason::PrivilegeWithdrawn => Self::PrivilegeWithdrawn,
        }
    }
}

pub fn run_command(mut options: CrlArgs, settings: &Settings) -> anyhow::Result<()> {
    let previous_path = options.previous.as_deref();
    let _lock = previous_path.map(lock_previous_list).transpose()?;
    let previous = previous_path.map(|path| PreviousList::from_file(path).map(|list| (path, list)));
    let previous = previous.transpose()?;
    if let Some((path, list)) = &previous
        && options.signing.request.id.is_none()
    {
        let id = list.choose_successor_id(settings.get_client()?);
        options.signing.request.id = Some(id.with_context(|| path.display().to_string())?);
    }

    let signer = X509Signer::new(&options.signing, settings)?;
    let validity = compute_validity(options.days)?;
    let authority =
        CertificateAuthority::from_file(&options.issuer, &signer.public_key, KeyUsages::CRLSign)?;
    let issuer = &authority.certificate;
    let (number, previous_entries) = match previous {
        Some((path, list)) => {
            list.verify_issuer(issuer).with_context(|| path.display().to_string())?
        }
        None => (1, Vec::new()),
    };

    let mut entries = BTreeMap::from_iter(
        previous_entries.into_iter().map(|entry| (entry.serial_number.as_bytes().to_vec(), entry)),
    );
    let reason = options.reason.map(|reason| encode_extension(&CrlReason::from(reason)));
    let reason = reason.transpose()?;
    let issued = options.revoke.iter().map(|path| read_issued_serial(path, issuer));
    for serial_number in issued.chain(options.revoke_serial.iter().cloned().map(Ok)) {
        let serial_number = serial_number?;
        let entry = entries.entry(serial_number.as_bytes().to_vec()).or_insert(RevokedCert {
            serial_number,
            revocation_date: validity.not_before,
            crl_entry_extensions: None,
        });
        if let Some(reason) = &reason {
            let extensions = entry.crl_entry_extensions.get_or_insert_default();
            extensions.retain(|known| known.extn_id != reason.extn_id);
            extensions.push(reason.clone());
        }
    }

    let list = TbsCertList {
        version: Version::V2,
        signature_algorithm: signer.algorithm.clone(),
        issuer: issuer.subject.clone(),
        this_update: validity.not_before,
        next_update: validity.not_after,
        entries: (!entries.is_empty()).then(|| entries.into_values().collect()),
        extensions: vec![
            encode_extension(&CrlNumber::try_from(number)?)?,
            authority.encode_key_identifier()?,
        ],
    };
    signer.sign_and_write(&ObjectKind::RevocationList, list.to_der()?, previous_path)
}

/// Locks `previous`, because two lists derived from the same list would each lack the other's
/// revocations. The list file is replaced, so the lock is a separate file next to it.
fn lock_previous_list(previous: &Path) -> anyhow::Result<std::fs::File> {
    fs_err::metadata(previous)?;
    let lock = fs_err::File::create(previous.with_added_extension("lock"))?.into_file();
    lock.try_lock().context(
        "another list may be waiting for approval; let it finish, or stop and cancel it",
    )?;
    Ok(lock)
}

/// The list that `--previous` names, before its signature has been verified.
struct PreviousList(SignedStructure);

impl PreviousList {
    fn from_file(path: &Path) -> io::Result<Self> {
        manyseal_pkix::read_file(path, |bundle| {
            Ok(Self(SignedStructure::from_der(
                bundle.get_single_object(&ObjectKind::RevocationList)?,
            )?))
        })
    }

    /// Returns the id for the request to sign the next list. The id derives from this list, so a
    /// successor that was requested from a different copy of the file is found, and is an error.
    fn choose_successor_id(&self, client: &Client) -> anyhow::Result<String> {
        let hash = Digest::compute(self.0.body.value());
        for attempt in 1..=MAX_ATTEMPTS {
            let id = format!("crl-after-{hash:.16}-{attempt}");
            let sessions = client.list_sessions(&[("request_id", &id)])?.sessions;
            if sessions.is_empty() {
                return Ok(id);
            }
            for session in sessions {
                ensure!(
                    session.state != SessionState::Signed,
                    "the host reports that a later list was signed in session {}, and a list made \
                     from this one would drop its revocations; give the latest list as --previous. \
                     If that is lost, repeat its revocations and give an --id of your own",
                    session.id
                );
                ensure!(
                    session.state.is_final(),
                    "the host reports that a later list is waiting in session {0}; \
                     let it finish, or run `manyseal cancel {0}`",
                    session.id
                );
            }
        }
        bail!("the host reports {MAX_ATTEMPTS} unsigned successors; give an --id of your own")
    }

    /// Checks that `issuer` signed this list, and returns the next list's number and the entries.
    fn verify_issuer(self, issuer: &Certificate) -> anyhow::Result<(u128, Vec<RevokedCert>)> {
        let fields: crl::TbsCertList =
            self.0.body.decode_as().context("the file is not a revocation list of version 2")?;
        let has_same_issuer = is_same_name(&Any::encode_from(&fields.issuer)?, &issuer.subject);
        ensure!(has_same_issuer, "the file is the list of {}", fields.issuer);
        self.0.verify_signature(&issuer.public_key).context("the issuer did not sign the list")?;
        let extensions = fields.crl_extensions.unwrap_or_default();
        ensure!(
            extensions.iter().all(|extension| !extension.critical),
            "the file is a partial or delta list"
        );
        let number = extensions.iter().find(|extension| extension.extn_id == CrlNumber::OID);
        let number = number.and_then(|extension| {
            u128::from_der(extension.extn_value.as_bytes()).ok()?.checked_add(1)
        });
        let number = number.context("the list has no cRLNumber below 2^128 - 1 to increment")?;
        Ok((number, fields.revoked_certificates.unwrap_or_default()))
    }
}

/// Returns the serial number of the file's one certificate from `issuer`. The file may also contain
/// the rest of that certificate's chain.
fn read_issued_serial(path: &Path, issuer: &Certificate) -> io::Result<SerialNumber> {
    manyseal_pkix::read_file(path, |bundle| {
        let mut certificates = bundle.get_certificates()?;
        let leaf = certificates.remove(0);
        let is_issued =
            |certificate: &Certificate| is_same_name(&certificate.issuer, &issuer.subject);
        ensure!(is_issued(&leaf), "the certificate was issued by {}", describe_name(&leaf.issuer));
        ensure!(
            !certificates
                .iter()
                .any(|certificate| is_issued(certificate)
                    && certificate.public_key != issuer.public_key),
            "the file contains several certificates from this issuer; give each in a file of its own"
        );
        leaf.signed
            .verify_signature(&issuer.public_key)
            .context("the issuer did not sign the certificate")?;
        Ok(leaf.serial_number.decode_as()?)
    })
}

/// Parses a hexadecimal serial number as OpenSSL prints it, with or without colons.
fn parse_serial_number(text: &str) -> anyhow::Result<SerialNumber> {
    let bytes = hex::decode(text.replace(':', ""))?;
    ensure!(!bytes.is_empty(), "the serial number is empty");
    Ok(SerialNumber::new(&bytes)?)
}
