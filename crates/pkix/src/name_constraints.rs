//! Name constraints (RFC 5280, section 4.2.1.10).

use std::mem::discriminant;

use anyhow::{Context, bail, ensure};
use const_oid::db::{rfc3280::EMAIL_ADDRESS, rfc4519::COMMON_NAME};
use der::asn1::Ia5String;
use url::Url;
use x509_cert::{
    attr::AttributeTypeAndValue,
    ext::pkix::{NameConstraints, constraints::name::GeneralSubtrees, name::GeneralName},
    name::{Name, RelativeDistinguishedName},
};

use crate::names::{decode_string, describe_alternative_name, is_dns_name};

/// Whether a certificate's subject may issue other certificates.
#[derive(Clone, Copy, PartialEq)]
pub enum CertificateRole {
    Leaf,
    Authority,
}

/// Fails, naming the value, if `constraints` forbid `subject` or one of `alternative_names`.
pub fn check_name_constraints(
    constraints: &NameConstraints,
    subject: &Name,
    alternative_names: &[GeneralName],
    role: CertificateRole,
) -> anyhow::Result<()> {
    for name in list_constrained_names(subject, alternative_names, role) {
        let description = describe_alternative_name(&name);
        let permitted = select_bases(&constraints.permitted_subtrees, &name);
        let mut is_permitted = permitted.is_empty();
        for base in permitted {
            is_permitted |= is_within_subtree(&name, base).with_context(|| description.clone())?;
        }
        ensure!(is_permitted, "{description} is outside the permitted subtrees");
        for base in select_bases(&constraints.excluded_subtrees, &name) {
            let is_excluded =
                is_within_subtree(&name, base).with_context(|| description.clone())?;
            ensure!(
                !is_excluded && !is_wildcard_for(&name, base),
                "{description} overlaps the excluded subtree {}",
                describe_alternative_name(base)
            );
        }
    }
    Ok(())
}

/// Returns `alternative_names`, and `subject` and its email addresses, which verifiers also
/// constrain. OpenSSL treats a leaf's common name as a DNS name if it has DNS syntax and the leaf
/// has no other DNS name.
fn list_constrained_names(
    subject: &Name,
    alternative_names: &[GeneralName],
    role: CertificateRole,
) -> Vec<GeneralName> {
    let mut names = alternative_names.to_vec();
    let is_leaf = role == CertificateRole::Leaf;
    let has_dns_name = names.iter().any(|name| matches!(name, GeneralName::DnsName(_)));
    if !subject.is_empty() {
        names.push(GeneralName::DirectoryName(subject.clone()));
    }
    names.extend(subject.iter().filter_map(|attribute| {
        let text = decode_string(&attribute.value)?;
        let string = Ia5String::new(&text).ok()?;
        match attribute.oid {
            EMAIL_ADDRESS => Some(GeneralName::Rfc822Name(string)),
            COMMON_NAME if is_leaf && !has_dns_name && text.contains('.') && is_dns_name(&text) => {
                Some(GeneralName::DnsName(string))
            }
            _ => None,
        }
    }));
    names
}

/// Returns the bases of those `subtrees` that have the same form as `name`.
fn select_bases<'a>(
    subtrees: &'a Option<GeneralSubtrees>,
    name: &GeneralName,
) -> Vec<&'a GeneralName> {
    let has_same_form = |base: &&GeneralName| match (base, name) {
        (GeneralName::OtherName(base), GeneralName::OtherName(name)) => {
            base.type_id == name.type_id
        }
        _ => discriminant(*base) == discriminant(name),
    };
    subtrees.iter().flatten().map(|subtree| &subtree.base).filter(has_same_form).collect()
}

fn is_within_subtree(name: &GeneralName, base: &GeneralName) -> anyhow::Result<bool> {
    use GeneralName::{DirectoryName, DnsName, IpAddress, Rfc822Name, UniformResourceIdentifier};
    Ok(match (name, base) {
        (DnsName(name), DnsName(base)) => {
            matches_host(name.as_str(), base.as_str())
                || matches_host(name.as_str(), &format!(".{base}"))
        }
        (Rfc822Name(name), Rfc822Name(base)) => {
            let (local_part, host) = name.as_str().rsplit_once('@').context("no domain")?;
            match base.as_str().rsplit_once('@') {
                Some((base_local_part, base_host)) => {
                    local_part == base_local_part && host.eq_ignore_ascii_case(base_host)
                }
                None => matches_host(host, base.as_str()),
            }
        }
        (UniformResourceIdentifier(name), UniformResourceIdentifier(base)) => {
            let url = Url::parse(name.as_str())?;
            let host = url.host_str().filter(|host| is_dns_name(host));
            matches_host(host.context("a constrained URI must have a DNS host")?, base.as_str())
        }
        (IpAddress(address), IpAddress(base)) => {
            let address = address.as_bytes();
            let (network, mask) = base.as_bytes().split_at(base.as_bytes().len() / 2);
            network.len() == address.len()
                && (0..address.len())
                    .all(|index| (address[index] ^ network[index]) & mask[index] == 0)
        }
        (DirectoryName(name), DirectoryName(base)) => {
            name.iter_rdn().take(base.len()).map(fold_rdn).eq(base.iter_rdn().map(fold_rdn))
        }
        _ => bail!("verifiers cannot evaluate a constraint on a name of this form"),
    })
}

/// An empty `base` matches every host, one with a leading period matches subdomains, and any other
/// matches only itself.
fn matches_host(host: &str, base: &str) -> bool {
    let host = host.to_ascii_lowercase();
    let base = base.to_ascii_lowercase();
    base.is_empty() || host == base || base.starts_with('.') && host.ends_with(&base)
}

/// Returns true if `name` is a wildcard that matches the host `base`.
fn is_wildcard_for(name: &GeneralName, base: &GeneralName) -> bool {
    let (GeneralName::DnsName(name), GeneralName::DnsName(base)) = (name, base) else {
        return false;
    };
    let parents = name.as_str().strip_prefix("*.").zip(base.as_str().split_once('.'));
    parents.is_some_and(|(parent, (_, base_parent))| parent.eq_ignore_ascii_case(base_parent))
}

/// Returns true if verifiers treat `left` and `right` as equal (RFC 5280, section 7.1).
pub fn is_equivalent_name(left: &Name, right: &Name) -> bool {
    left.iter_rdn().map(fold_rdn).eq(right.iter_rdn().map(fold_rdn))
}

/// Returns a form of `rdn` that ignores string types, case and repeated spaces (RFC 5280,
/// section 7.1).
fn fold_rdn(rdn: &RelativeDistinguishedName) -> Vec<String> {
    let fold_attribute = |attribute: &AttributeTypeAndValue| match decode_string(&attribute.value) {
        Some(text) => {
            let words = Vec::from_iter(text.split_whitespace());
            format!("{}={}", attribute.oid, words.join(" ").to_lowercase())
        }
        None => format!("{}#{}", attribute.oid, hex::encode(attribute.value.value())),
    };
    let mut attributes = Vec::from_iter(rdn.iter().map(fold_attribute));
    attributes.sort();
    attributes
}
