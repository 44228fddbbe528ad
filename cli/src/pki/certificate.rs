//! `manyseal pki root` and `manyseal pki issue`.

use std::path::PathBuf;

use anyhow::{Context, bail};
use der::{
    Encode,
    asn1::{Any, Ia5String},
};
use manyseal_pkix::{
    CertificateRole, ObjectKind, Request,
    names::{check_subject, parse_subject},
};
use url::Url;
use x509_cert::{
    Version,
    ext::pkix::{
        CrlDistributionPoints, KeyUsages,
        crl::dp::DistributionPoint,
        name::{DistributionPointName, GeneralName},
    },
    serial_number::SerialNumber,
};

use super::{
    authority::CertificateAuthority,
    compute_validity, create_days_parser,
    encoding::{TbsCertificate, compute_key_identifier, encode_extension},
    extensions::{ExtensionArgs, encode_constraints},
    signing::{self, X509Signer},
};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct RootArgs {
    /// The subject name, such as "CN=Example Root,O=Example"
    #[arg(long, value_name = "NAME", value_parser = parse_subject)]
    subject: Any,
    /// The validity period in days
    #[arg(long, default_value = "3650", value_parser = create_days_parser())]
    days: u16,
    /// The maximum number of intermediate authorities below the root [default: unlimited]
    #[arg(long, value_name = "N")]
    path_length: Option<u8>,
    #[command(flatten)]
    signing: signing::SigningArgs,
}

#[derive(clap::Args)]
pub struct IssueArgs {
    /// The certificate request
    #[arg(value_name = "REQUEST")]
    file: PathBuf,
    /// The certificate of the key that signs
    #[arg(long, value_name = "FILE")]
    issuer: PathBuf,
    /// A subject name that replaces the request's subject
    #[arg(long, value_name = "NAME", value_parser = parse_subject)]
    subject: Option<Any>,
    #[command(flatten)]
    contents: ExtensionArgs,
    /// The validity period in days
    #[arg(long, default_value = "90", value_parser = create_days_parser())]
    days: u16,
    /// Where verifiers will find the issuer's revocation list
    #[arg(long, value_name = "URL")]
    crl_url: Option<Url>,
    #[command(flatten)]
    signing: signing::SigningArgs,
}

pub fn create_root_certificate(options: &RootArgs, settings: &Settings) -> anyhow::Result<()> {
    let signer = X509Signer::new(&options.signing, settings)?;
    let mut extensions = encode_constraints(CertificateRole::Authority, options.path_length)?;
    extensions.push(encode_extension(&compute_key_identifier(&signer.public_key)?)?);
    let certificate = TbsCertificate {
        version: Version::V3,
        serial_number: SerialNumber::generate(&mut rand::rng()),
        signature_algorithm: signer.algorithm.clone(),
        issuer: options.subject.clone(),
        validity: compute_validity(options.days)?,
        subject: options.subject.clone(),
        public_key: signer.public_key.clone(),
        extensions,
    };
    sign_certificate(&certificate, &signer)
}

/// Issues a certificate. Only the key, the subject and the alternative names are taken from the
/// request, so a request cannot choose its usage or obtain a CA certificate.
pub fn issue_certificate(options: &IssueArgs, settings: &Settings) -> anyhow::Result<()> {
    let request = manyseal_pkix::read_file(&options.file, |bundle| {
        Request::parse_and_verify_der(bundle.get_single_object(&ObjectKind::Request)?)
    })?;
    let describe_override = |flag: &str| {
        format!("{}: correct the request, or give {flag} instead", options.file.display())
    };
    let subject = options.subject.as_ref().unwrap_or(&request.subject);
    let decoded_subject = check_subject(subject).with_context(|| describe_override("--subject"))?;
    let names = match &options.contents.names[..] {
        [] => request.get_alternative_names().with_context(|| describe_override("--name"))?,
        names => names.to_vec(),
    };
    let mut extensions = options.contents.encode_extensions(&decoded_subject, &names)?;
    if let Some(url) = &options.crl_url {
        extensions.push(encode_extension(&build_distribution_points(url)?)?);
    }

    let signer = X509Signer::new(&options.signing, settings)?;
    let validity = compute_validity(options.days)?;
    let authority = CertificateAuthority::from_file(
        &options.issuer,
        &signer.public_key,
        KeyUsages::KeyCertSign,
    )?;
    authority
        .check_chain(&options.contents, &decoded_subject, &names)
        .and_then(|()| authority.check_validity(&validity))
        .with_context(|| options.issuer.display().to_string())?;
    anyhow::ensure!(
        options.subject.is_some() || !authority.has_subject_in_chain(&decoded_subject),
        "the requested subject {decoded_subject} is the name of an authority in {}; to roll that \
         authority's key over, give the name as --subject",
        options.issuer.display()
    );
    extensions.push(encode_extension(&compute_key_identifier(&request.public_key)?)?);
    extensions.push(authority.encode_key_identifier()?);
    let certificate = TbsCertificate {
        version: Version::V3,
        serial_number: SerialNumber::generate(&mut rand::rng()),
        signature_algorithm: signer.algorithm.clone(),
        issuer: authority.certificate.subject,
        validity,
        subject: subject.clone(),
        public_key: request.public_key.clone(),
        extensions,
    };
    sign_certificate(&certificate, &signer)
}

/// Signs and writes `certificate`. Refuses a certificate that rules and approvers would see only as
/// binary data.
fn sign_certificate(certificate: &TbsCertificate, signer: &X509Signer<'_>) -> anyhow::Result<()> {
    let body = certificate.to_der()?;
    if let Some(reason) = manyseal_content::decode_message(&body).ambiguity {
        bail!("signers could not decode the certificate's names: {reason}");
    }
    signer.sign_and_write(&ObjectKind::Certificate, body, None)
}

fn build_distribution_points(url: &Url) -> der::Result<CrlDistributionPoints> {
    let name = GeneralName::UniformResourceIdentifier(Ia5String::new(url.as_str())?);
    let distribution_point = Some(DistributionPointName::FullName(vec![name]));
    Ok(vec![DistributionPoint { distribution_point, reasons: None, crl_issuer: None }].into())
}
