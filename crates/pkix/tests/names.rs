//! The validation of names, and name constraints.

use der::asn1::{Ia5String, OctetString};
use manyseal_pkix::{
    CertificateRole, check_name_constraints,
    names::{check_subject, parse_alternative_name, parse_subject},
};
use x509_cert::ext::pkix::{NameConstraints, constraints::name::GeneralSubtree, name::GeneralName};

#[test]
fn accepts_valid_alternative_names() {
    for text in [
        "a.example",
        "*.a.example",
        "localhost",
        "xn--bcher-kva.example",
        "10.0.0.1",
        "2001:db8::1",
        "first.last+tag@a.example",
        "spiffe://a.example/ns/b%20c",
        "https://[2001:db8::1]:8443/",
        "urn:uuid:f81d4fae-7dec-11d0-a765-00a0c91e6bf6",
    ] {
        assert!(parse_alternative_name(text).is_ok(), "{text}");
    }
}

#[test]
fn refuses_invalid_alternative_names_and_quotes_them() {
    for text in [
        "",
        "a.example,b.example",
        "a.example b.example",
        "DNS:a.example",
        "a.example.",
        "a.example:443",
        "a.*.example",
        "*.internal",
        "a\0.example",
        "::ffff:10.0.0.1",
        "a@a.example,b@a.example",
        "email:a@a.example",
        "Ana <a@a.example>",
        "a..b@a.example",
        "https://a.example,https://b.example",
        "https://a.example/a b",
        "https://a.example/%zz",
        "https://%61.example/",
        "file:///etc/hosts",
    ] {
        let message = parse_alternative_name(text).unwrap_err().to_string();
        assert!(message.contains(&format!("{text:?}")), "{message}");
    }
}

#[test]
fn checks_a_subject_against_rfc_5280() {
    let longest = "é".repeat(64);
    parse_subject(&format!("CN={longest},O=A\\, B,EMAIL=a@a.example,DC=example,C=US")).unwrap();
    for (text, expected) in [
        ("C=Unknown", "two-letter"),
        ("C=#0c025553", "requires type PrintableString"),
        (&format!("CN={longest}e"), "65 characters"),
        ("O=", "empty"),
        ("CN=a\\00b", "control character"),
        ("CN=#020101", "not a valid string"),
        ("SERIALNUMBER=a_b", "not a valid string"),
        ("EMAIL=nobody", "not one email address"),
    ] {
        let message = format!("{:#}", parse_subject(text).unwrap_err());
        assert!(message.contains(expected), "{text}: {message}");
    }
}

/// Returns whether a leaf with `subject` and `name` is accepted when `base` is permitted, and when
/// `base` is excluded.
fn evaluate_constraint(base: &GeneralName, subject: &str, name: Option<&str>) -> (bool, bool) {
    let subject = check_subject(&parse_subject(subject).unwrap()).unwrap();
    let names = Vec::from_iter(name.map(|name| parse_alternative_name(name).unwrap()));
    let subtrees = Some(vec![GeneralSubtree { base: base.clone(), minimum: 0, maximum: None }]);
    let is_accepted = |permitted_subtrees, excluded_subtrees| {
        let constraints = NameConstraints { permitted_subtrees, excluded_subtrees };
        check_name_constraints(&constraints, &subject, &names, CertificateRole::Leaf).is_ok()
    };
    (is_accepted(subtrees.clone(), None), is_accepted(None, subtrees))
}

#[test]
fn evaluates_name_constraints_of_each_form() {
    const INSIDE: (bool, bool) = (true, false);
    const OUTSIDE: (bool, bool) = (false, true);
    const UNCONSTRAINED: (bool, bool) = (true, true);
    const REFUSED_BY_BOTH: (bool, bool) = (false, false);
    let to_string = |text: &str| Ia5String::new(text).unwrap();
    let dns = |text| GeneralName::DnsName(to_string(text));
    let email = |text| GeneralName::Rfc822Name(to_string(text));
    let uri = |text| GeneralName::UniformResourceIdentifier(to_string(text));
    let network = GeneralName::IpAddress(OctetString::new([10, 1, 0, 0, 255, 255, 0, 0]).unwrap());
    for (base, name, expected) in [
        (dns("a.example"), "A.example", INSIDE),
        (dns("a.example"), "*.b.a.example", INSIDE),
        (dns("a.example"), "ba.example", OUTSIDE),
        (dns(".a.example"), "a.example", OUTSIDE),
        (dns(""), "a.example", INSIDE),
        (dns("b.a.example"), "*.a.example", REFUSED_BY_BOTH),
        (dns("a.example"), "10.0.0.1", UNCONSTRAINED),
        (email("a.example"), "b@a.example", INSIDE),
        (email("a.example"), "b@c.a.example", OUTSIDE),
        (email(".a.example"), "b@c.a.example", INSIDE),
        (email("b@a.example"), "c@a.example", OUTSIDE),
        (uri(".a.example"), "spiffe://b.a.example/c", INSIDE),
        (uri("a.example"), "https://a.example@b.example/", OUTSIDE),
        (uri("a.example"), "https://10.0.0.1/", REFUSED_BY_BOTH),
        (network.clone(), "10.1.2.3", INSIDE),
        (network.clone(), "10.2.2.3", OUTSIDE),
        (network, "2001:db8::1", OUTSIDE),
    ] {
        assert_eq!(evaluate_constraint(&base, "CN=leaf", Some(name)), expected, "{base:?} {name}");
    }

    let directory = GeneralName::DirectoryName("O=Example Inc,C=US".parse().unwrap());
    for (base, subject, expected) in [
        (directory.clone(), "CN=a,O=example  inc,C=US", INSIDE),
        (directory.clone(), "CN=a,O=Other,C=US", OUTSIDE),
        (directory, "C=US", OUTSIDE),
        (dns("a.example"), "CN=b.example", OUTSIDE),
        (email("a.example"), "EMAIL=c@b.example", OUTSIDE),
    ] {
        assert_eq!(evaluate_constraint(&base, subject, None), expected, "{base:?} {subject}");
    }
}
