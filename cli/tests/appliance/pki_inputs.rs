//! `manyseal pki` with requests and issuers' certificates that other tools have made.

use std::fs;

use manyseal_identity::to_pem;
use manyseal_testbed::Demo;
use openssl::{
    ec::{EcGroup, EcKey, PointConversionForm},
    hash::MessageDigest,
    nid::Nid,
    pkey::{Id, PKey, Private},
    pkey_ctx::PkeyCtx,
    stack::Stack,
    x509::{X509, X509Crl, X509Req, X509StoreContext, store::X509StoreBuilder},
};

use crate::{der_builder::*, run_expecting_failure, split_arguments, start_demo};

const CREATE_ROOT: &str = "pki root --subject CN=Root --out issuer";
const ISSUE: &str = "pki issue request --issuer issuer --usage client --der";

fn write_file(demo: &Demo, name: &str, contents: impl AsRef<[u8]>) {
    fs::write(demo.resolve_path(name), contents).unwrap();
}

fn build_request_with_alternative_name(subject: &[u8], name_tag: u8, name: &[u8]) -> Vec<u8> {
    let extension = encode_alternative_name(&[], name_tag, name);
    build_request(subject, &[&encode_extension_attribute(EXTENSION_REQUEST, &[&extension])])
}

#[track_caller]
fn capture_stdout(demo: &Demo, line: &str) -> Vec<u8> {
    let output = demo.run_command(&split_arguments(line));
    assert!(output.status.success(), "{line}: {}", String::from_utf8_lossy(&output.stderr));
    output.stdout
}

#[track_caller]
fn issue_certificate(demo: &Demo, options: &str) -> X509 {
    X509::from_der(&capture_stdout(demo, format!("{ISSUE} {options}").trim_end())).unwrap()
}

#[track_caller]
fn assert_refused(demo: &Demo, line: &str, expected: &str) {
    let message = run_expecting_failure(demo, &split_arguments(line));
    assert!(message.contains(expected), "expected {expected:?} in {message}");
}

fn is_valid_chain(leaf: &X509, issuer: &[u8], root: &[u8]) -> bool {
    let mut roots = X509StoreBuilder::new().unwrap();
    roots.add_cert(X509::from_der(root).unwrap()).unwrap();
    let mut intermediates = Stack::new().unwrap();
    intermediates.push(X509::from_der(issuer).unwrap()).unwrap();
    let mut context = X509StoreContext::new().unwrap();
    context.init(&roots.build(), leaf, &intermediates, |context| context.verify_cert()).unwrap()
}

fn export_public_key(demo: &Demo) -> Vec<u8> {
    capture_stdout(demo, "key export --format der")
}

#[test]
fn preserves_the_bytes_of_unsorted_issuer_and_subject_names() {
    let demo = start_demo(2, 2);
    let parent = ParentAuthority::new_random();
    let issuer_name = encode_unsorted_name("Ops");
    let subject = encode_unsorted_name("Tax");
    let issuer =
        parent.issue_certificate(&issuer_name, &export_public_key(&demo), LONG_VALIDITY, &[]);
    write_file(&demo, "issuer", &issuer);
    write_file(
        &demo,
        "request",
        build_request_with_alternative_name(&subject, DNS_NAME, b"a.example"),
    );

    let leaf = issue_certificate(&demo, "");
    assert_eq!(leaf.issuer_name().to_der().unwrap(), issuer_name);
    assert_eq!(leaf.subject_name().to_der().unwrap(), subject);
    assert!(is_valid_chain(&leaf, &issuer, &parent.build_root(LONG_VALIDITY, &[])));

    let chain = [leaf.to_pem().unwrap(), to_pem("CERTIFICATE", &issuer).into()].concat();
    write_file(&demo, "chain", chain);
    write_file(&demo, "list", capture_stdout(&demo, "pki crl --issuer issuer --first"));
    let der = capture_stdout(&demo, "pki crl --issuer issuer --previous list --revoke chain --der");
    let list = X509Crl::from_der(&der).unwrap();
    assert_eq!(list.issuer_name().to_der().unwrap(), issuer_name);
    assert!(list.verify(&X509::from_der(&issuer).unwrap().public_key().unwrap()).unwrap());
    let revoked_serial = list.get_revoked().unwrap()[0].serial_number().to_bn().unwrap();
    assert_eq!(revoked_serial, leaf.serial_number().to_bn().unwrap());
}

#[test]
fn ignores_encoding_errors_in_unused_request_fields() {
    let demo = start_demo(2, 2);
    demo.run_command_expecting_success(&split_arguments(CREATE_ROOT));
    let subject = encode_common_name("device");
    let valid_name = encode_alternative_name(&[], DNS_NAME, b"a.example");
    let request_extensions =
        |extensions: &[&[u8]]| encode_extension_attribute(EXTENSION_REQUEST, extensions);
    let malformed_usage = encode_extension("2.5.29.15", &[], &[5, 0]);
    let password = encode_sequence(&[&encode_oid("1.2.840.113549.1.9.7"), &[0x31, 2, 0x1c, 0]]);
    for attributes in [
        request_extensions(&[&encode_alternative_name(&[1, 1, 0], DNS_NAME, b"a.example")]),
        request_extensions(&[&encode_alternative_name(&[1, 1, 1], DNS_NAME, b"a.example")]),
        request_extensions(&[&malformed_usage, &valid_name, &malformed_usage]),
        [request_extensions(&[&valid_name]), password].concat(),
        encode_extension_attribute("1.3.6.1.4.1.311.2.1.14", &[&valid_name]),
    ] {
        write_file(&demo, "request", build_request(&subject, &[&attributes]));
        let names = issue_certificate(&demo, "").subject_alt_names().unwrap();
        assert_eq!(Vec::from_iter(names.iter().map(|name| name.dnsname())), [Some("a.example")]);
    }

    let invalid_subject = encode_name(&[(COMMON_NAME, PRINTABLE_STRING, "device!42")]);
    write_file(
        &demo,
        "request",
        build_request_with_alternative_name(&invalid_subject, DNS_NAME, b"a b\xff"),
    );
    assert_refused(&demo, ISSUE, "\"device!42\": the value is not a valid string");
    assert_refused(&demo, &format!("{ISSUE} --subject CN=device"), "or give --name");
    let leaf = issue_certificate(&demo, "--subject CN=device --name a.example");
    assert_eq!(leaf.subject_name().to_der().unwrap(), subject);

    let other_name = encode_alternative_name(&[], DNS_NAME, b"b.example");
    let attribute = request_extensions(&[&valid_name, &other_name]);
    write_file(&demo, "request", build_request(&subject, &[&attribute]));
    assert_refused(&demo, ISSUE, "2 different subjectAltName extensions");
}

#[test]
fn refuses_invalid_names_in_a_request_and_quotes_them() {
    let demo = start_demo(2, 2);
    demo.run_command_expecting_success(&split_arguments(CREATE_ROOT));
    let subject = encode_common_name("device");
    for (tag, name) in [
        (DNS_NAME, "a.example, b.example"),
        (DNS_NAME, "10.0.0.1"),
        (0x81, "a@example.com,b@example.com"),
        (0x86, "example.com/path"),
    ] {
        write_file(
            &demo,
            "request",
            build_request_with_alternative_name(&subject, tag, name.as_bytes()),
        );
        assert_refused(&demo, ISSUE, &format!("{name:?} is not one valid"));
    }
    let country = encode_name(&[("2.5.4.6", PRINTABLE_STRING, "Unknown")]);
    write_file(
        &demo,
        "request",
        build_request_with_alternative_name(&country, DNS_NAME, b"a.example"),
    );
    assert_refused(&demo, ISSUE, "C=\"Unknown\": a country must be a two-letter");

    write_file(
        &demo,
        "request",
        build_request_with_alternative_name(&subject, 0x81, b"a@example.com"),
    );
    assert_refused(&demo, &ISSUE.replace("client", "server"), "give a --name that is a DNS name");
}

#[test]
fn names_an_unsupported_algorithm_of_a_request() {
    let demo = start_demo(2, 2);
    demo.run_command_expecting_success(&split_arguments(CREATE_ROOT));
    let generate_key = |curve: &str| PKey::ec_gen(curve).unwrap();
    let mut pss = PkeyCtx::new_id(Id::RSA_PSS).unwrap();
    pss.keygen_init().unwrap();
    let group = EcGroup::from_curve_name(Nid::X9_62_PRIME256V1).unwrap();
    let write_request = |key: &PKey<Private>, digest| {
        let mut request = X509Req::builder().unwrap();
        request.set_pubkey(key).unwrap();
        request.sign(key, digest).unwrap();
        write_file(&demo, "request", request.build().to_pem().unwrap());
    };
    let sha256 = MessageDigest::sha256();
    for (key, digest, expected) in [
        (generate_key("secp256k1"), sha256, "secp256k1"),
        (generate_key("brainpoolP256r1"), sha256, "brainpoolP256r1"),
        (generate_key("prime256v1"), MessageDigest::sha1(), "ecdsa-with-SHA1"),
        (pss.keygen().unwrap(), sha256, "RSASSA-PSS"),
        (PKey::generate_ed448().unwrap(), MessageDigest::null(), "Ed448"),
    ] {
        write_request(&key, digest);
        assert_refused(&demo, ISSUE, &format!("algorithm, {expected}, is not accepted"));
    }

    let key = EcKey::generate(&group).unwrap();
    let mut context = openssl::bn::BigNumContext::new().unwrap();
    let point = key.public_key().to_bytes(&group, PointConversionForm::COMPRESSED, &mut context);
    let algorithm =
        encode_sequence(&[&encode_oid("1.2.840.10045.2.1"), &encode_oid("1.2.840.10045.3.1.7")]);
    let point = encode_value(3, &[vec![0], point.unwrap()].concat());
    let public_key = encode_sequence(&[&algorithm, &point]);
    let body = encode_sequence(&[&[2, 1, 0], &encode_common_name("a"), &public_key, &[0xa0, 0]]);
    let key = PKey::from_ec_key(key).unwrap();
    let mut signer = openssl::sign::Signer::new(sha256, &key).unwrap();
    let signature =
        encode_value(3, &[vec![0], signer.sign_oneshot_to_vec(&body).unwrap()].concat());
    let algorithm = encode_sequence(&[&encode_oid("1.2.840.10045.4.3.2")]);
    write_file(&demo, "request", encode_sequence(&[&body, &algorithm, &signature]));
    assert_refused(&demo, ISSUE, "not an uncompressed point");
}

#[test]
fn refuses_issuer_outside_validity_period_and_reports_date() {
    let demo = start_demo(2, 2);
    let parent = ParentAuthority::new_random();
    let public_key = export_public_key(&demo);
    let certify =
        |validity| parent.issue_certificate(&encode_common_name("CA"), &public_key, validity, &[]);
    let expired = ["200101000000Z", "210101000000Z"];
    write_file(&demo, "request", build_request(&encode_common_name("device"), &[]));
    for (validity, expected) in [
        (expired, "expired at 2021-01-01T00:00:00Z"),
        (["490101000000Z", "491231000000Z"], "not valid until 2049-01-01T00:00:00Z"),
    ] {
        write_file(&demo, "issuer", certify(validity));
        assert_refused(&demo, ISSUE, expected);
        assert_refused(&demo, "pki crl --issuer issuer --first", expected);
    }
    write_file(&demo, "issuer", [certify(LONG_VALIDITY), parent.build_root(expired, &[])].concat());
    assert_refused(&demo, ISSUE, "CN=Parent expired at 2021-01-01");
}

#[test]
fn enforces_the_constraints_of_the_issuers_chain() {
    let demo = start_demo(2, 2);
    let parent = ParentAuthority::new_random();
    let subtree = encode_sequence(&[&encode_value(DNS_NAME, b"corp.example")]);
    let permitted = encode_sequence(&[&encode_value(0xa0, &subtree)]);
    let name_constraints = encode_extension("2.5.29.30", &[1, 1, 0xff], &permitted);
    let client_auth = encode_sequence(&[&encode_oid("1.3.6.1.5.5.7.3.2")]);
    let purposes = encode_extension("2.5.29.37", &[], &client_auth);
    let root = parent.build_root(LONG_VALIDITY, &[&name_constraints]);
    let public_key = export_public_key(&demo);
    let issuer = parent.issue_certificate(
        &encode_common_name("CA"),
        &public_key,
        LONG_VALIDITY,
        &[&purposes],
    );
    write_file(&demo, "issuer", build_pkcs7(&[&root, &issuer]));
    write_file(&demo, "request", build_request(&encode_common_name("device"), &[]));

    assert!(is_valid_chain(&issue_certificate(&demo, "--name a.corp.example"), &issuer, &root));
    let expected = "constraints of CN=Parent: \"a.example\" is outside the permitted subtrees";
    assert_refused(&demo, &format!("{ISSUE} --name a.example"), expected);
    assert_refused(&demo, &ISSUE.replace("client", "code"), "does not allow --usage code");
    write_file(&demo, "request", build_request(&encode_common_name("ca"), &[]));
    assert_refused(&demo, &format!("{ISSUE} --name a.corp.example"), "is the name of an authority");
}

#[test]
fn reads_requests_and_issuers_in_each_container_format() {
    let demo = start_demo(2, 2);
    let issuer = capture_stdout(&demo, "pki root --subject CN=Root --der");
    let request = build_request(&encode_common_name("device"), &[]);
    let issuer_pem = to_pem("CERTIFICATE", &issuer);
    let request_pem = to_pem("NEW CERTIFICATE REQUEST", &request);
    let pkcs7 = build_pkcs7(&[&issuer]);
    let combined = format!("subject=CN=Root\n{issuer_pem}\n{request_pem}{issuer_pem}");
    for (request_file, issuer_file) in [
        (encode_utf16(&request_pem), encode_utf16(&issuer_pem)),
        (request.clone(), pkcs7.clone()),
        (request_pem.replace('\n', "\r\n\r\n  ").into(), to_pem("PKCS7", &pkcs7).into()),
        ([&request[..], b"\n"].concat(), to_pem("CERTIFICATE", &pkcs7).into()),
        (combined.clone().into(), combined.into()),
    ] {
        write_file(&demo, "request", request_file);
        write_file(&demo, "issuer", issuer_file);
        assert!(is_valid_chain(&issue_certificate(&demo, ""), &issuer, &issuer));
    }
}

#[test]
fn refuses_to_continue_a_revocation_list_that_has_a_successor() {
    let demo = start_demo(2, 2);
    demo.run_command_expecting_success(&split_arguments(CREATE_ROOT));
    demo.run_command_expecting_success(&split_arguments(
        "pki crl --issuer issuer --first --out first",
    ));
    demo.run_command_expecting_success(&split_arguments(
        "pki crl --issuer issuer --previous first --revoke-serial 01 --out second",
    ));
    let stale = "pki crl --issuer issuer --previous first";
    assert_refused(&demo, stale, "would drop its revocations");
    demo.run_command_expecting_success(&split_arguments(&format!(
        "{stale} --revoke-serial 01 --id replacement"
    )));

    let combined =
        ["issuer", "second"].map(|name| fs::read(demo.resolve_path(name)).unwrap()).concat();
    write_file(&demo, "combined", &combined);
    let next = "pki crl --issuer combined --previous combined";
    assert_refused(&demo, &format!("{next} --out combined"), "replacing it would delete");
    assert_eq!(fs::read(demo.resolve_path("combined")).unwrap(), combined);
    demo.run_command_expecting_success(&split_arguments(next));
}

#[test]
fn allows_new_revocation_list_request_after_cancellation() {
    let demo = crate::start_demo_with_approvals(1);
    let start_command = |line: &str| demo.build_command(&split_arguments(line)).spawn().unwrap();
    let wait_for_session = || {
        manyseal_testbed::wait_until("a session is pending", || {
            let key = demo.summary.key.to_string();
            let pending =
                demo.client.list_sessions(&[("state", "pending"), ("key", &key)]).unwrap();
            pending.sessions.first().map(|session| session.id)
        })
    };
    let run_with_approval = |line: &str| {
        let mut command = start_command(line);
        let id = wait_for_session();
        demo.run_command_expecting_success(&split_arguments(&format!(
            "approve {id} --identity approver-1.key --yes"
        )));
        assert!(command.wait().unwrap().success());
    };
    run_with_approval(CREATE_ROOT);
    run_with_approval("pki crl --issuer issuer --first --out first");

    let next = "pki crl --issuer issuer --previous first --out second";
    let mut interrupted = start_command(next);
    let id = wait_for_session();
    interrupted.kill().unwrap();
    interrupted.wait().unwrap();
    assert_refused(&demo, next, &format!("manyseal cancel {id}"));
    demo.client.cancel_session(id).unwrap();
    run_with_approval(next);
}
