//! The extensions that describe a certificate's subject: alternative names, key usage and
//! constraints.

use anyhow::ensure;
use const_oid::{ObjectIdentifier, db::rfc5280 as oid};
use manyseal_pkix::{CertificateRole, names::parse_alternative_name};
use x509_cert::{
    ext::{
        Extension, ToExtension,
        pkix::{
            BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages, SubjectAltName,
            name::GeneralName,
        },
    },
    name::Name,
};

use super::encoding::encode_extension;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, strum::Display)]
#[strum(serialize_all = "lowercase")]
pub enum CertificateUsage {
    /// A TLS server
    Server,
    /// A TLS client
    Client,
    /// Code signing
    Code,
    /// S/MIME signatures
    Email,
    /// Issuing certificates and revocation lists
    Authority,
}

impl CertificateUsage {
    /// Returns the extended key usage, or `None` for a CA certificate.
    pub fn to_purpose(self) -> Option<ObjectIdentifier> {
        match self {
            Self::Server => Some(oid::ID_KP_SERVER_AUTH),
            Self::Client => Some(oid::ID_KP_CLIENT_AUTH),
            Self::Code => Some(oid::ID_KP_CODE_SIGNING),
            Self::Email => Some(oid::ID_KP_EMAIL_PROTECTION),
            Self::Authority => None,
        }
    }
}

#[derive(clap::Args)]
pub struct ExtensionArgs {
    /// The key's usages, separated by commas
    #[arg(long, required = true, value_delimiter = ',')]
    pub usage: Vec<CertificateUsage>,
    /// For an authority: the maximum number of authorities below it [default: 0]
    #[arg(long, value_name = "N")]
    pub path_length: Option<u8>,
    /// A DNS name, IP address, email address or URI. May be repeated
    #[arg(long = "name", value_name = "NAME", value_parser = parse_alternative_name)]
    pub names: Vec<GeneralName>,
}

impl ExtensionArgs {
    pub fn get_role(&self) -> CertificateRole {
        if self.usage.contains(&CertificateUsage::Authority) {
            CertificateRole::Authority
        } else {
            CertificateRole::Leaf
        }
    }

    /// Returns the subject's path length constraint, or `None` if the subject is not a CA.
    pub fn get_ca_path_length(&self) -> Option<u8> {
        (self.get_role() == CertificateRole::Authority).then(|| self.path_length.unwrap_or(0))
    }

    /// Returns the extensions for `--usage`, with `names` as the subject alternative names.
    pub fn encode_extensions(
        &self,
        subject: &Name,
        names: &[GeneralName],
    ) -> anyhow::Result<Vec<Extension>> {
        let is_authority = self.get_role() == CertificateRole::Authority;
        ensure!(is_authority || self.path_length.is_none(), "--path-length is for an authority");
        ensure!(!is_authority || self.usage.len() == 1, "an authority has no other --usage");
        ensure!(!is_authority || !subject.is_empty(), "an authority needs a --subject");
        ensure!(!names.is_empty() || !subject.is_empty(), "give a --subject or a --name");
        ensure!(
            !self.usage.contains(&CertificateUsage::Server) || names.iter().any(is_server_name),
            "give a --name that is a DNS name, an IP address or a URI: \
             TLS clients do not look for a server's name in its subject"
        );
        let mut extensions = encode_constraints(self.get_role(), self.get_ca_path_length())?;
        let purposes = Vec::from_iter(self.usage.iter().filter_map(|usage| usage.to_purpose()));
        if !is_authority {
            extensions.push(ExtendedKeyUsage(purposes).to_extension(subject, &[])?);
        }
        if !names.is_empty() {
            extensions.push(SubjectAltName(names.to_vec()).to_extension(subject, &[])?);
        }
        Ok(extensions)
    }
}

/// Encodes the basic constraints and the key usage. No usage allows encipherment, which RFC 9881,
/// section 5, forbids for ML-DSA keys.
pub fn encode_constraints(
    role: CertificateRole,
    path_len_constraint: Option<u8>,
) -> der::Result<Vec<Extension>> {
    let usage = match role {
        CertificateRole::Authority => KeyUsages::KeyCertSign | KeyUsages::CRLSign,
        CertificateRole::Leaf => KeyUsages::DigitalSignature.into(),
    };
    Ok(vec![
        encode_extension(&BasicConstraints {
            ca: role == CertificateRole::Authority,
            path_len_constraint,
        })?,
        encode_extension(&KeyUsage(usage))?,
    ])
}

fn is_server_name(name: &GeneralName) -> bool {
    use GeneralName::{DnsName, IpAddress, UniformResourceIdentifier};
    matches!(name, DnsName(_) | IpAddress(_) | UniformResourceIdentifier(_))
}
