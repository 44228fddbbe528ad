//! Subject alternative names (RFC 5280, section 4.2.1.6).

use std::net::IpAddr;

use anyhow::{Context, ensure};
use der::asn1::{Any, Ia5String};
use rustls::pki_types::DnsName;
use url::Url;
use x509_cert::ext::pkix::name::GeneralName;

use super::check_subject;

/// Parses and validates a DNS name, an IP address, an email address or a URI.
pub fn parse_alternative_name(text: &str) -> anyhow::Result<GeneralName> {
    ensure!(text.is_ascii(), "write an international name in its ASCII form, with xn--");
    let string = Ia5String::new(text)?;
    let name = match text.parse::<IpAddr>() {
        Ok(address) => address.into(),
        _ if text.contains("://") || text.starts_with("urn:") => {
            GeneralName::UniformResourceIdentifier(string)
        }
        _ if text.contains('@') => GeneralName::Rfc822Name(string),
        _ => GeneralName::DnsName(string),
    };
    check_alternative_name(&name).map_err(|error| {
        anyhow::anyhow!(
            "{error:#}; give each name in an option of its own, with no prefix such as DNS:"
        )
    })?;
    Ok(name)
}

/// Validates the syntax of `name`. The error quotes the invalid value.
pub fn check_alternative_name(name: &GeneralName) -> anyhow::Result<()> {
    let (is_valid, expected) = match name {
        GeneralName::DnsName(text) => {
            // OpenSSL and webpki match a wildcard only if two labels follow it.
            let parent = text.as_str().strip_prefix("*.").filter(|parent| parent.contains('.'));
            (is_dns_name(parent.unwrap_or(text.as_str())), "DNS name")
        }
        GeneralName::Rfc822Name(text) => (is_email_address(text.as_str()), "email address"),
        GeneralName::UniformResourceIdentifier(text) => (is_uri(text.as_str()), "absolute URI"),
        // Go rejects a certificate with an IPv4-mapped IPv6 address.
        GeneralName::IpAddress(bytes) => (
            decode_ip_address(bytes.as_bytes())
                .is_some_and(|address| address.to_canonical() == address),
            "IPv4 address, or IPv6 address that is not IPv4-mapped",
        ),
        GeneralName::DirectoryName(directory_name) => {
            check_subject(&Any::encode_from(directory_name)?).context("directoryName")?;
            (!directory_name.is_empty(), "non-empty directory name")
        }
        GeneralName::OtherName(_) | GeneralName::EdiPartyName(_) | GeneralName::RegisteredId(_) => {
            return Ok(());
        }
    };
    ensure!(is_valid, "{} is not one valid {expected}", describe_alternative_name(name));
    Ok(())
}

pub(crate) fn describe_alternative_name(name: &GeneralName) -> String {
    let text = match name {
        GeneralName::DnsName(text)
        | GeneralName::Rfc822Name(text)
        | GeneralName::UniformResourceIdentifier(text) => text.to_string(),
        GeneralName::IpAddress(bytes) => decode_ip_address(bytes.as_bytes())
            .map_or_else(|| hex::encode(bytes.as_bytes()), |address| address.to_string()),
        GeneralName::DirectoryName(name) => name.to_string(),
        GeneralName::OtherName(name) => format!("otherName {}", name.type_id),
        GeneralName::EdiPartyName(_) => "ediPartyName".to_owned(),
        GeneralName::RegisteredId(oid) => format!("registeredID {oid}"),
    };
    format!("{text:?}")
}

fn decode_ip_address(bytes: &[u8]) -> Option<IpAddr> {
    let ipv4 = <[u8; 4]>::try_from(bytes).map(IpAddr::from);
    ipv4.or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from)).ok()
}

pub(crate) fn is_dns_name(text: &str) -> bool {
    DnsName::try_from(text).is_ok() && !text.ends_with('.')
}

/// Returns true if `text` is a Mailbox (RFC 5321, section 4.1.2) whose local part is a Dot-string.
pub(super) fn is_email_address(text: &str) -> bool {
    let is_atom = |atom: &str| {
        let is_atext = |c: char| c.is_ascii_alphanumeric() || "!#$%&'*+-/=?^_`{|}~".contains(c);
        !atom.is_empty() && atom.chars().all(is_atext)
    };
    text.split_once('@').is_some_and(|(local_part, domain)| {
        local_part.split('.').all(is_atom) && is_dns_name(domain)
    })
}

/// `Url` repairs what RFC 3986 forbids, so the characters and the host are also checked in `text`.
fn is_uri(text: &str) -> bool {
    let Ok(url) = Url::parse(text) else { return false };
    let is_uri_character = |c: char| c.is_ascii_graphic() && !"\"<>\\^`{|}".contains(c);
    let starts_with_hex_pair =
        |rest: &str| rest.get(..2).is_some_and(|pair| hex::decode(pair).is_ok());
    let has_valid_target = match url.host_str() {
        Some(host) if host.starts_with('[') => true,
        Some(host) => {
            (is_dns_name(host) || host.parse::<IpAddr>().is_ok())
                && text.to_ascii_lowercase().contains(&host.to_ascii_lowercase())
        }
        None => !url.has_authority() && !url.path().is_empty(),
    };
    text.chars().all(is_uri_character)
        && text.split('%').skip(1).all(starts_with_hex_pair)
        && has_valid_target
}
