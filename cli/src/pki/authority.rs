//! The CA certificate under which the appliance's key issues certificates, and its constraints.

use std::{io, iter, path::Path, time::SystemTime};

use anyhow::{Context, bail, ensure};
use const_oid::db::rfc5280::ANY_EXTENDED_KEY_USAGE;
use der::asn1::Any;
use manyseal_pkix::{
    Certificate, check_name_constraints, is_equivalent_name,
    names::{describe_name, is_same_name},
};
use x509_cert::{
    ext::{
        Extension,
        pkix::{
            AuthorityKeyIdentifier, BasicConstraints, ExtendedKeyUsage, KeyUsage, KeyUsages,
            SubjectKeyIdentifier, name::GeneralName,
        },
    },
    name::Name,
    time::Validity,
};

use super::{
    DAY,
    encoding::{compute_key_identifier, encode_extension},
    extensions::ExtensionArgs,
};

pub struct CertificateAuthority {
    pub certificate: Certificate,
    /// The ancestors of `certificate` that its file contains, nearest first.
    ancestors: Vec<Certificate>,
}

impl CertificateAuthority {
    /// Reads the certificate for `public_key` from a file that may contain a whole chain. The
    /// certificate must be a currently valid CA certificate that allows `usage`.
    pub fn from_file(path: &Path, public_key: &Any, usage: KeyUsages) -> io::Result<Self> {
        manyseal_pkix::read_file(path, |bundle| {
            let (mut matching, others): (Vec<_>, _) = bundle
                .get_certificates()?
                .into_iter()
                .partition(|certificate| certificate.public_key == *public_key);
            let certificate = match matching.len() {
                0 => bail!("no certificate in the file is for the key that would sign; see --key"),
                1 => matching.remove(0),
                count => bail!("{count} certificates in the file are for this key; keep one"),
            };
            check_current_validity(&certificate)?;
            ensure!(
                certificate
                    .get_extension::<BasicConstraints>()?
                    .is_some_and(|constraints| constraints.ca),
                "the certificate is not an authority's certificate"
            );
            ensure!(
                certificate
                    .get_extension::<KeyUsage>()?
                    .is_none_or(|key_usage| key_usage.0.contains(usage)),
                "the certificate's key usage lacks {usage:?}"
            );
            ensure!(!certificate.subject.value().is_empty(), "the certificate's subject is empty");
            Ok(Self { ancestors: find_ancestors(&certificate, others)?, certificate })
        })
    }

    /// Encodes the authority key identifier. Uses the certificate's subject key identifier if
    /// present, since CAs derive identifiers differently.
    pub fn encode_key_identifier(&self) -> anyhow::Result<Extension> {
        let SubjectKeyIdentifier(identifier) = match self.certificate.get_extension()? {
            Some(identifier) => identifier,
            None => compute_key_identifier(&self.certificate.public_key)?,
        };
        let key_identifier = Some(identifier);
        Ok(encode_extension(&AuthorityKeyIdentifier { key_identifier, ..Default::default() })?)
    }

    /// Fails if a certificate with `validity` would expire after the issuer's.
    pub fn check_validity(&self, validity: &Validity) -> anyhow::Result<()> {
        let end = self.certificate.get_validity()?.not_after;
        let remaining =
            end.to_unix_duration().saturating_sub(validity.not_before.to_unix_duration());
        let suggestion = match remaining.as_secs() / DAY.as_secs() {
            0 => "renew the issuer's certificate".to_owned(),
            day_count => format!("give fewer --days, at most {day_count}"),
        };
        ensure!(
            validity.not_after.to_unix_duration() <= end.to_unix_duration(),
            "the issuer's certificate expires at {end}, before this one would; {suggestion}"
        );
        Ok(())
    }

    /// Returns true if a certificate in the chain has the name `subject`. The holder of another
    /// certificate with that name could sign revocation lists for it (RFC 5280, section 6.3.3).
    pub fn has_subject_in_chain(&self, subject: &Name) -> bool {
        let chain = iter::once(&self.certificate).chain(&self.ancestors);
        let mut names =
            chain.filter_map(|certificate| certificate.subject.decode_as::<Name>().ok());
        names.any(|name| is_equivalent_name(&name, subject))
    }

    /// Fails if a certificate in the chain has expired, or has a constraint that would make
    /// verifiers reject the new certificate.
    pub fn check_chain(
        &self,
        contents: &ExtensionArgs,
        subject: &Name,
        alternative_names: &[GeneralName],
    ) -> anyhow::Result<()> {
        // RFC 5280, section 6.1.4: self-issued certificates do not count towards a path length.
        let mut intermediate_count = 0;
        for certificate in iter::once(&self.certificate).chain(&self.ancestors) {
            check_current_validity(certificate)?;
            let name = describe_name(&certificate.subject);
            check_path_length(certificate, intermediate_count, contents.get_ca_path_length())
                .and_then(|()| check_purposes(certificate, contents))
                .with_context(|| format!("the certificate of {name}"))?;
            if let Some(constraints) = certificate.get_extension()? {
                check_name_constraints(
                    &constraints,
                    subject,
                    alternative_names,
                    contents.get_role(),
                )
                .with_context(|| format!("the name constraints of {name}"))?;
            }
            intermediate_count += usize::from(!is_self_issued(certificate));
        }
        Ok(())
    }
}

fn is_self_issued(certificate: &Certificate) -> bool {
    is_same_name(&certificate.issuer, &certificate.subject)
}

/// Returns the ancestors of `certificate` by following issuer names. Fails if several `candidates`
/// match, as with cross-signed CAs, because their constraints may differ.
fn find_ancestors(
    certificate: &Certificate,
    mut candidates: Vec<Certificate>,
) -> anyhow::Result<Vec<Certificate>> {
    let mut ancestors: Vec<Certificate> = Vec::new();
    loop {
        let child = ancestors.last().unwrap_or(certificate);
        let is_parent =
            |candidate: &mut Certificate| is_same_name(&candidate.subject, &child.issuer);
        let mut parents = Vec::from_iter(candidates.extract_if(.., is_parent));
        if is_self_issued(child) || parents.is_empty() {
            return Ok(ancestors);
        }
        ensure!(
            parents.len() == 1,
            "{} certificates in the file are for {}; keep the one that verifiers will use",
            parents.len(),
            describe_name(&child.issuer)
        );
        ancestors.append(&mut parents);
    }
}

fn check_current_validity(certificate: &Certificate) -> anyhow::Result<()> {
    let Validity { not_before, not_after, .. } = certificate.get_validity()?;
    let name = describe_name(&certificate.subject);
    let now = SystemTime::now();
    ensure!(
        now <= not_after.to_system_time(),
        "the certificate of {name} expired at {not_after}; renew it"
    );
    ensure!(
        not_before.to_system_time() <= now,
        "the certificate of {name} is not valid until {not_before}"
    );
    Ok(())
}

/// Checks the path length constraint of `certificate`, which already has `intermediate_count` CAs
/// below it. `new_path_length` is the path length of the new certificate, if that is a CA
/// certificate.
fn check_path_length(
    certificate: &Certificate,
    intermediate_count: usize,
    new_path_length: Option<u8>,
) -> anyhow::Result<()> {
    let constraints = certificate.get_extension::<BasicConstraints>()?;
    if let Some(limit) = constraints.and_then(|constraints| constraints.path_len_constraint) {
        let required =
            intermediate_count + new_path_length.map_or(0, |depth| usize::from(depth) + 1);
        ensure!(
            required <= usize::from(limit),
            "the path length constraint allows {limit} authorities below it, and this certificate needs {required}"
        );
    }
    Ok(())
}

/// OpenSSL and Go apply an authority's extended key usage to every certificate below it.
fn check_purposes(certificate: &Certificate, contents: &ExtensionArgs) -> anyhow::Result<()> {
    let Some(ExtendedKeyUsage(allowed)) = certificate.get_extension()? else { return Ok(()) };
    for usage in &contents.usage {
        ensure!(
            allowed.contains(&ANY_EXTENDED_KEY_USAGE)
                || usage.to_purpose().is_none_or(|purpose| allowed.contains(&purpose)),
            "the extended key usage does not allow --usage {usage}"
        );
    }
    Ok(())
}
