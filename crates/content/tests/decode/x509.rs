use const_oid::ObjectIdentifier;
use der::{Encode, Length};
use manyseal_content::{Format, decode_message};
use manyseal_identity::Digest;
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose, PublicKeyData, SanType, date_time_ymd,
};
use serde_json::json;

use crate::{assert_fallback, decode_fields, to_json};

const COMMON_NAME: &str = "2.5.4.3";
const KEY_USAGE: &str = "2.5.29.15";
const ALT_NAME: &str = "2.5.29.17";
const CONSTRAINTS: &str = "2.5.29.19";
const EXTENSION_REQUEST: &str = "1.2.840.113549.1.9.14";
const IS_CA: &[u8] = &[0x30, 3, 1, 1, 0xff];

// These helpers encode DER directly, because libraries refuse to encode most of the test inputs.

fn encode_value(tag: u8, contents: &[u8]) -> Vec<u8> {
    let length = Length::try_from(contents.len()).unwrap().to_der().unwrap();
    [&[tag], &length[..], contents].concat()
}

fn encode_sequence(parts: &[&[u8]]) -> Vec<u8> {
    encode_value(0x30, &parts.concat())
}

fn encode_oid(dotted: &str) -> Vec<u8> {
    ObjectIdentifier::new_unwrap(dotted).to_der().unwrap()
}

fn encode_ml_dsa_algorithm() -> Vec<u8> {
    encode_sequence(&[&encode_oid("2.16.840.1.101.3.4.3.18")])
}

fn encode_public_key() -> Vec<u8> {
    encode_sequence(&[&encode_ml_dsa_algorithm(), &[3, 2, 0, 7]])
}

fn encode_name(common_names: &[&str]) -> Vec<u8> {
    let encode_attribute_value = |name: &&str| {
        encode_sequence(&[&encode_oid(COMMON_NAME), &encode_value(0x0c, name.as_bytes())])
    };
    encode_value(
        0x30,
        &common_names
            .iter()
            .flat_map(|name| encode_value(0x31, &encode_attribute_value(name)))
            .collect::<Vec<_>>(),
    )
}

fn encode_extension(id: &str, value: &[u8]) -> Vec<u8> {
    encode_sequence(&[&encode_oid(id), &encode_value(4, value)])
}

fn encode_certificate(version: &[u8], subject: &[u8], rest: &[u8]) -> Vec<u8> {
    let validity = encode_sequence(&[
        &encode_value(0x17, b"300101000000Z"),
        &encode_value(0x17, b"300102000001Z"),
    ]);
    encode_sequence(&[
        version,
        &[2, 1, 9],
        &encode_ml_dsa_algorithm(),
        &encode_name(&["CA"]),
        &validity,
        subject,
        &encode_public_key(),
        rest,
    ])
}

fn encode_v3_certificate(subject: &[u8], rest: &[u8]) -> Vec<u8> {
    encode_certificate(&[0xa0, 3, 2, 1, 2], subject, rest)
}

fn encode_certificate_with_extensions(extensions: &[&[u8]]) -> Vec<u8> {
    encode_v3_certificate(&encode_name(&["a"]), &encode_value(0xa3, &encode_sequence(extensions)))
}

fn encode_attribute(id: &str, values: &[&[u8]]) -> Vec<u8> {
    encode_sequence(&[&encode_oid(id), &encode_value(0x31, &values.concat())])
}

fn encode_unsigned_request(attributes: &[&[u8]]) -> Vec<u8> {
    encode_sequence(&[
        &[2, 1, 0],
        &encode_name(&["a"]),
        &encode_public_key(),
        &encode_value(0xa0, &attributes.concat()),
    ])
}

pub fn append_signature(unsigned: &[u8]) -> Vec<u8> {
    encode_sequence(&[unsigned, &encode_ml_dsa_algorithm(), &[3, 2, 0, 0xab]])
}

/// Returns an unsigned certificate and an unsigned request.
pub fn build_samples() -> [Vec<u8>; 2] {
    let names =
        encode_sequence(&[&encode_value(0x82, b"a.example"), &encode_value(0x87, &[10, 0, 0, 1])]);
    let extensions: [&[u8]; 3] = [
        &encode_extension(CONSTRAINTS, IS_CA),
        &encode_extension(ALT_NAME, &names),
        &encode_extension(KEY_USAGE, &[3, 2, 7, 0x80]),
    ];
    let requested = encode_attribute(EXTENSION_REQUEST, &[&encode_sequence(&extensions)]);
    [encode_certificate_with_extensions(&extensions), encode_unsigned_request(&[&requested])]
}

fn build_certificate_params() -> CertificateParams {
    let mut params = CertificateParams::new(["a.example".into(), "::1".into()]).unwrap();
    params.distinguished_name.push(DnType::CommonName, "Ana, O=Bank");
    params.subject_alt_names.push(SanType::Rfc822Name("ana@example.com".try_into().unwrap()));
    params.subject_alt_names.push(SanType::URI("spiffe://a/b".try_into().unwrap()));
    params.key_usages = vec![KeyUsagePurpose::DigitalSignature, KeyUsagePurpose::CrlSign];
    params.extended_key_usages =
        vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::Other(vec![1, 2, 3, 4])];
    params
}

#[test]
fn decodes_rcgen_certificate() {
    let key = KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
    let mut params = build_certificate_params();
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(1));
    params.serial_number = Some(0x1234.into());
    params.not_before = date_time_ymd(2049, 12, 1);
    params.not_after = date_time_ymd(2050, 1, 1);
    let certificate = params.self_signed(&key).unwrap();
    let mut actual = to_json(&decode_fields(certificate.der(), Format::SignedCertificate));
    assert_eq!(to_json(&decode_fields(certificate.pem(), Format::SignedCertificate)), actual);
    assert!(hex::encode(certificate.der()).ends_with(actual["signature"].take().as_str().unwrap()));
    assert_eq!(actual["other_extensions"].take()[0]["name"], "subjectKeyIdentifier");
    let sha256 = Digest::compute(&key.subject_public_key_info());
    let expected = json!({
        "version": 3, "serial": "1234", "subject": r"CN=Ana\, O=Bank", "issuer": r"CN=Ana\, O=Bank",
        "common_names": ["Ana, O=Bank"], "not_before": "2049-12-01T00:00:00Z",
        "not_after": "2050-01-01T00:00:00Z", "valid_days": 31,
        "public_key": {"algorithm": "ecPublicKey", "parameters": "secp256r1", "sha256": sha256},
        "signature_algorithm": "ecdsa-with-SHA256", "is_ca": true, "path_length": 1,
        "dns_names": ["a.example"], "ip_addresses": ["::1"], "emails": ["ana@example.com"],
        "uris": ["spiffe://a/b"], "key_usage": ["digitalSignature", "cRLSign"],
        "extended_key_usage": ["serverAuth", "1.2.3.4"],
        "critical": ["keyUsage", "basicConstraints"], "other_extensions": null, "signature": null,
    });
    assert_eq!(actual, expected);
}

#[test]
fn decodes_rcgen_request() {
    let request =
        build_certificate_params().serialize_request(&KeyPair::generate().unwrap()).unwrap();
    let actual = to_json(&decode_fields(request.pem().unwrap(), Format::SignedCertificateRequest));
    assert_eq!((&actual["dns_names"], &actual["is_ca"]), (&json!(["a.example"]), &json!(false)));
    assert_eq!(decode_message(request.der()).format_summary(), r"CN=Ana\, O=Bank");
}

#[test]
fn decodes_rfc_9881_certificates() {
    for name in ["ML-DSA-44", "ML-DSA-65", "ML-DSA-87"] {
        let read =
            |kind| manyseal_testdata::read_test_data(&format!("vectors/rfc9881/{name}.{kind}"));
        let Some((certificate, key)) = read("crt").zip(read("pub")) else { return };
        let actual = to_json(&decode_fields(certificate, Format::SignedCertificate));
        let sha256 = Digest::compute(pem::parse(key).unwrap().contents());
        assert_eq!(actual["public_key"], json!({"algorithm": name, "sha256": sha256}));
        assert_eq!(actual["signature_algorithm"], name);
        assert_eq!(actual["subject"], "CN=LAMPS WG,O=IETF");
    }
}

#[test]
fn decodes_policy_fields_of_minimal_certificate() {
    let actual = to_json(&decode_fields(
        encode_certificate(&[], &encode_name(&["a", "b"]), &[]),
        Format::Certificate,
    ));
    let expected = json!({
        "version": 1, "serial": "09", "subject": "CN=b,CN=a", "common_names": ["a", "b"],
        "issuer": "CN=CA", "not_before": "2030-01-01T00:00:00Z",
        "not_after": "2030-01-02T00:00:01Z", "valid_days": 2,
        "public_key": {"algorithm": "ML-DSA-65", "sha256": Digest::compute(&encode_public_key())},
        "signature_algorithm": "ML-DSA-65", "is_ca": false, "dns_names": [],
    });
    assert_eq!(actual, expected);
}

#[test]
fn decodes_unique_ids_and_unknown_names_extensions_and_attributes() {
    let other_name =
        encode_value(0xa0, &[encode_oid("1.2.3.4"), encode_value(0xa0, &[5, 0])].concat());
    let names = encode_extension(
        ALT_NAME,
        &encode_sequence(&[&other_name, &encode_value(0xa4, &encode_name(&["d"]))]),
    );
    let extensions =
        encode_value(0xa3, &encode_sequence(&[&names, &encode_extension("1.2.3.5", &[0xee])]));
    let rest = [&[0x81, 2, 0, 0x11, 0x82, 2, 4, 0x20], &extensions[..]].concat();
    let actual = to_json(&decode_fields(
        encode_v3_certificate(&encode_name(&[]), &rest),
        Format::Certificate,
    ));
    assert_eq!(actual["issuer_unique_id"], "11");
    assert_eq!(actual["subject_unique_id"], "20 (4 bits)");
    assert_eq!(actual["other_extensions"], json!([{"id": "1.2.3.5", "value": "ee"}]));
    assert_eq!(
        actual["other_names"],
        json!([{"kind": "1.2.3.4", "value": "0500"}, {"kind": "directoryName", "value": "CN=d"}])
    );

    let password = encode_attribute("1.2.840.113549.1.9.7", &[&encode_value(0x0c, b"x")]);
    assert_eq!(
        to_json(&decode_fields(encode_unsigned_request(&[&password]), Format::CertificateRequest))
            ["other_attributes"],
        json!([{"id": "1.2.840.113549.1.9.7", "name": "challengePassword", "values": ["0c0178"]}])
    );
}

#[test]
fn refuses_non_canonical_der() {
    for unsigned in build_samples() {
        for der in [append_signature(&unsigned), unsigned] {
            assert_fallback([&der[..], &[0]].concat(), Format::Binary, "other bytes follow");
            assert_fallback(&der[..der.len() - 1], Format::Binary, "cannot be read");
        }
    }
    let explicit_default =
        encode_sequence(&[&encode_oid(CONSTRAINTS), &[1, 1, 0], &encode_value(4, IS_CA)]);
    assert_fallback(
        encode_certificate_with_extensions(&[&explicit_default]),
        Format::Binary,
        "strict DER",
    );
}

fn encode_multi_valued_name(encoded_values: [&[u8]; 2]) -> Vec<u8> {
    let attributes =
        encoded_values.map(|value| encode_sequence(&[&encode_oid(COMMON_NAME), value]));
    encode_sequence(&[&encode_value(0x31, &attributes.concat())])
}

fn encode_revocation_list(issuer: &[u8], entries: &[u8]) -> Vec<u8> {
    let time = encode_value(0x17, b"300101000000Z");
    encode_sequence(&[
        &[2, 1, 1],
        &encode_ml_dsa_algorithm(),
        issuer,
        &time,
        &encode_value(0x30, entries),
    ])
}

#[test]
fn decodes_unsorted_name_as_sorted_and_adds_original_der() {
    let sorted = encode_multi_valued_name([b"\x0c\x01a", b"\x0c\x01b"]);
    let unsorted = encode_multi_valued_name([b"\x0c\x01b", b"\x0c\x01a"]);
    let validity = encode_sequence(&[
        &encode_value(0x17, b"300101000000Z"),
        &encode_value(0x17, b"300102000001Z"),
    ]);
    let encode_with_issuer = |issuer: &[u8]| {
        encode_sequence(&[
            &[2, 1, 9],
            &encode_ml_dsa_algorithm(),
            issuer,
            &validity,
            &encode_name(&["a"]),
            &encode_public_key(),
        ])
    };
    let encode_request =
        |subject: &[u8]| encode_sequence(&[&[2, 1, 0], subject, &encode_public_key(), &[0xa0, 0]]);
    for (field, format, [sorted_message, unsorted_message]) in [
        (
            "issuer_der",
            Format::Certificate,
            [&sorted, &unsorted].map(|name| encode_with_issuer(name)),
        ),
        (
            "subject_der",
            Format::SignedCertificate,
            [&sorted, &unsorted].map(|name| append_signature(&encode_v3_certificate(name, &[]))),
        ),
        (
            "subject_der",
            Format::CertificateRequest,
            [&sorted, &unsorted].map(|name| encode_request(name)),
        ),
        (
            "issuer_der",
            Format::RevocationList,
            [&sorted, &unsorted].map(|name| encode_revocation_list(name, &[])),
        ),
    ] {
        let mut expected = to_json(&decode_fields(sorted_message, format));
        assert_eq!(expected.get(field), None);
        expected[field] = hex::encode(&unsorted).into();
        assert_eq!(to_json(&decode_fields(unsorted_message, format)), expected);
    }
}

#[test]
fn refuses_other_encoding_errors_in_unsorted_name() {
    for value in [&b"\x0c\x81\x01b"[..], b"\x0c\x01b\x05\x00"] {
        let subject = encode_multi_valued_name([value, b"\x0c\x01a"]);
        assert_fallback(encode_v3_certificate(&subject, &[]), Format::Binary, "cannot be read");
    }
}

#[test]
fn decodes_long_revocation_list_within_extension_limit() {
    let encode_list = |extension: &[u8]| {
        let time = encode_value(0x17, b"300101000000Z");
        let entry = encode_sequence(&[&[2, 1, 9], &time, &encode_sequence(&[extension])]);
        encode_revocation_list(&encode_name(&["CA"]), &entry.repeat(20_000))
    };
    let list = encode_list(&encode_extension("2.5.29.21", &[0x0a, 1, 1]));
    let actual = to_json(&decode_fields(list, Format::RevocationList));
    assert_eq!(actual["revoked"].as_array().unwrap().len(), 20_000);
    assert_fallback(
        encode_list(&encode_extension("1.2.3.4", &[])),
        Format::Binary,
        "more than 16384",
    );
}

#[test]
fn refuses_zero_padded_oid() {
    let constraints = encode_sequence(&[&[6, 4, 0x55, 0x1d, 0x80, 0x13], &encode_value(4, IS_CA)]);
    assert_fallback(
        encode_certificate_with_extensions(&[&constraints]),
        Format::Binary,
        "2.5.29.19 is not in strict",
    );
    let common_name = encode_sequence(&[&[6, 4, 0x55, 4, 0x80, 3], &encode_value(0x0c, b"a")]);
    let subject = encode_sequence(&[&encode_value(0x31, &common_name)]);
    assert_fallback(
        encode_v3_certificate(&subject, &[]),
        Format::Binary,
        "2.5.4.3 is not in strict",
    );
}

#[test]
fn refuses_a_repeated_extension() {
    let der = encode_certificate_with_extensions(&[
        &encode_extension(CONSTRAINTS, &[0x30, 0]),
        &encode_extension(CONSTRAINTS, IS_CA),
    ]);
    assert_fallback(der, Format::Binary, "repeats the extension basicConstraints");
}

#[test]
fn refuses_a_second_list_of_requested_extensions() {
    let none = encode_sequence(&[]);
    let some = encode_sequence(&[&encode_extension(CONSTRAINTS, IS_CA)]);
    let encode_extension_request = |lists: &[&[u8]]| encode_attribute(EXTENSION_REQUEST, lists);
    assert_fallback(
        encode_unsigned_request(&[
            &encode_extension_request(&[&none]),
            &encode_extension_request(&[&some]),
        ]),
        Format::Binary,
        "repeats",
    );
    assert_fallback(
        encode_unsigned_request(&[&encode_extension_request(&[&none, &some])]),
        Format::Binary,
        "one list",
    );
    let microsoft = encode_attribute("1.3.6.1.4.1.311.2.1.14", &[&some]);
    assert_fallback(encode_unsigned_request(&[&microsoft]), Format::Binary, "only some programs");
}

#[test]
fn refuses_a_known_extension_that_is_malformed() {
    for (id, value) in [
        (CONSTRAINTS, &[0x30, 3, 1, 1, 1][..]),
        (CONSTRAINTS, &[0x30, 0, 1, 1, 0xff]),
        (KEY_USAGE, &[3, 3, 6, 0x80, 0x40]),
        (ALT_NAME, &[0x30, 0]),
        (ALT_NAME, &[0x30, 3, 0x87, 1, 10]),
        (ALT_NAME, &[0x30, 3, 0x89, 1, 10]),
        ("2.5.29.30", &[5, 0]),
    ] {
        assert_fallback(
            encode_certificate_with_extensions(&[&encode_extension(id, value)]),
            Format::Binary,
            "is malformed",
        );
    }
}

#[test]
fn refuses_a_nul_in_a_name() {
    let forged = "bank.com\0.example.com";
    let names =
        encode_extension(ALT_NAME, &encode_sequence(&[&encode_value(0x82, forged.as_bytes())]));
    assert_fallback(encode_certificate_with_extensions(&[&names]), Format::Binary, "NUL");
    assert_fallback(encode_v3_certificate(&encode_name(&[forged]), &[]), Format::Binary, "NUL");
}

#[test]
fn refuses_extensions_before_version_3() {
    let extensions = encode_value(0xa3, &encode_sequence(&[&encode_extension(CONSTRAINTS, IS_CA)]));
    assert_fallback(
        encode_certificate(&[], &encode_name(&["a"]), &extensions),
        Format::Binary,
        "version 3",
    );
}

#[test]
fn refuses_two_signature_algorithms() {
    let der = encode_sequence(&[
        &build_samples()[0],
        &encode_sequence(&[&encode_oid("1.3.101.112")]),
        &[3, 1, 0],
    ]);
    assert_fallback(der, Format::Binary, "two different");
}

#[test]
fn refuses_an_oversized_certificate() {
    let der = encode_certificate_with_extensions(&[&encode_extension("1.2.3.4", &[0; 128 << 10])]);
    assert_fallback(der, Format::Binary, "longer than 128 KiB");
}

#[test]
fn requires_single_pem_block_with_matching_label() {
    let block = |label, der: &[u8]| pem::encode(&pem::Pem::new(label, der));
    let [certificate, request] = build_samples();
    let valid_pem = block("CERTIFICATE", &append_signature(&certificate));
    for text in [format!("\n {valid_pem}\n\n"), valid_pem.replace("\r\n", "\n")] {
        decode_fields(text, Format::SignedCertificate);
    }
    let with_header = valid_pem.replacen("\r\n", "\r\nPay: Eve\r\n\r\n", 1);
    for text in
        [valid_pem.repeat(2), format!("pay Eve\n{valid_pem}"), format!("{valid_pem}x"), with_header]
    {
        assert_fallback(text, Format::Text, "exactly one PEM block");
    }
    for der in [append_signature(&request), certificate, vec![1, 2, 3]] {
        assert_fallback(block("CERTIFICATE", &der), Format::Text, "label");
    }
}
