//! `manyseal pki request`: a certificate request (RFC 2986) for the appliance's key.

use der::{Encode, asn1::Any};
use manyseal_pkix::{ObjectKind, names::parse_subject};
use x509_cert::{
    attr::Attribute,
    name::Name,
    request::{CertReqInfo, ExtensionReq, Version},
};

use super::{
    extensions::ExtensionArgs,
    signing::{self, X509Signer},
};
use crate::settings::Settings;

#[derive(clap::Args)]
pub struct CertificateRequestArgs {
    /// The subject name, such as "CN=Example Issuing CA,O=Example"
    #[arg(long, value_name = "NAME", value_parser = parse_subject)]
    subject: Option<Any>,
    #[command(flatten)]
    contents: ExtensionArgs,
    #[command(flatten)]
    signing: signing::SigningArgs,
}

pub fn run_command(options: &CertificateRequestArgs, settings: &Settings) -> anyhow::Result<()> {
    let subject = options.subject.as_ref().map_or(Ok(Name::default()), Any::decode_as)?;
    let extensions = options.contents.encode_extensions(&subject, &options.contents.names)?;
    let signer = X509Signer::new(&options.signing, settings)?;
    let request = CertReqInfo {
        version: Version::V1,
        subject,
        public_key: signer.public_key.decode_as()?,
        attributes: [Attribute::try_from(ExtensionReq(extensions))?].try_into()?,
    };
    signer.sign_and_write(&ObjectKind::Request, request.to_der()?, None)
}
