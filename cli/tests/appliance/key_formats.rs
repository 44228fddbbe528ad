//! Keys and certificates in each format in which users supply them.

use std::fs;

use manyseal_identity::{Algorithm, SigningKey, to_pem};
use openssl::{
    pkcs12::Pkcs12,
    pkey::PKey,
    rsa::Rsa,
    ssl::{SslConnector, SslMethod},
    symm::Cipher,
    x509::X509,
};

use crate::{
    amend_charter, der_builder::*, reconfigure_host, run_expecting_failure, split_arguments,
    start_demo,
};

#[test]
fn verifies_with_a_public_key_in_each_format() {
    let demo = start_demo(2, 2);
    fs::write(demo.resolve_path("file"), "contents").unwrap();
    demo.run_command_expecting_success(&split_arguments("sign file"));
    let der = demo.run_command(&split_arguments("key export --format der")).stdout;
    let pem = to_pem("PUBLIC KEY", &der);
    let parent = ParentAuthority::new_random();
    let root = parent.build_root(LONG_VALIDITY, &[]);
    let certificate =
        parent.issue_certificate(&encode_common_name("key"), &der, LONG_VALIDITY, &[]);
    let verify = split_arguments("verify file --public-key public");
    for contents in [
        der.clone(),
        encode_utf16(&pem),
        (to_pem("CERTIFICATE", &certificate) + &pem).into(),
        build_pkcs7(&[&root, &certificate]),
        certificate,
    ] {
        fs::write(demo.resolve_path("public"), contents).unwrap();
        demo.run_command_expecting_success(&verify);
    }

    let rsa_key = Rsa::generate(2048).unwrap().public_key_to_pem().unwrap();
    for (contents, expected) in [
        ([pem.as_bytes(), &rsa_key].concat(), "expected one public key, but the file contains 2"),
        (rsa_key, "cannot use this rsaEncryption key"),
        (fs::read(demo.resolve_path("demo.key")).unwrap(), "the file contains PRIVATE KEY"),
        (demo.run_command(&split_arguments("key export --format jwk")).stdout, "JWK"),
        (der[..100].to_vec(), "truncated"),
        ([&pem, &pem[..100]].concat().into(), "truncated"),
    ] {
        fs::write(demo.resolve_path("public"), contents).unwrap();
        let message = run_expecting_failure(&demo, &verify);
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn signs_with_a_requesters_key_in_each_format() {
    let demo = start_demo(2, 2);
    let key = PKey::ec_gen("prime256v1").unwrap();
    let public_key = key.public_key_to_der().unwrap();
    let parent = ParentAuthority::new_random();
    let certificate =
        parent.issue_certificate(&encode_common_name("demo"), &public_key, LONG_VALIDITY, &[]);
    fs::write(demo.resolve_path("demo.pub"), &certificate).unwrap();
    amend_charter(&demo, &split_arguments("charter amend charter.toml"));

    fs::write(demo.resolve_path("file"), "contents").unwrap();
    let ec_key = key.ec_key().unwrap();
    let sec1 = String::from_utf8(ec_key.private_key_to_pem().unwrap()).unwrap();
    let parameters = to_pem("EC PARAMETERS", &encode_oid("1.2.840.10045.3.1.7"));
    for contents in [
        key.private_key_to_pkcs8().unwrap(),
        ec_key.private_key_to_der().unwrap(),
        (parameters + &sec1).into(),
        encode_utf16(&(to_pem("CERTIFICATE", &certificate) + &sec1)),
    ] {
        fs::write(demo.resolve_path("demo.key"), contents).unwrap();
        demo.run_command_expecting_success(&split_arguments("sign file"));
    }

    let pkcs12 = Pkcs12::builder().pkey(&key).build2("passphrase").unwrap().to_der().unwrap();
    let legacy = ec_key.private_key_to_pem_passphrase(Cipher::aes_256_cbc(), b"passphrase");
    let triple_des = key.private_key_to_pem_pkcs8_passphrase(Cipher::des_ede3_cbc(), b"passphrase");
    let secp256k1 = PKey::ec_gen("secp256k1").unwrap().ec_key().unwrap().private_key_to_pem();
    for (contents, expected) in [
        (pkcs12, "PKCS#12"),
        (legacy.unwrap(), "legacy PEM encryption"),
        (triple_des.unwrap(), "3DES"),
        (secp256k1.unwrap(), "cannot use this secp256k1 key"),
        ((sec1 + &demo.requester.to_pem()).into(), "expected one private key"),
    ] {
        fs::write(demo.resolve_path("demo.key"), contents).unwrap();
        let message = run_expecting_failure(&demo, &split_arguments("sign file"));
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn imports_a_key_in_each_format() {
    let demo = start_demo(2, 2);
    let key = SigningKey::new_random(Algorithm::MlDsa44);
    let openssl_key = PKey::private_key_from_pkcs8(key.as_pkcs8()).unwrap();
    // OpenSSL does not normalise passphrases, and `passphrase` is not in NFC.
    let passphrase = "cafe\u{301}";
    fs::write(demo.resolve_path("passphrase"), passphrase).unwrap();
    let encrypted =
        openssl_key.private_key_to_pkcs8_passphrase(Cipher::aes_256_cbc(), passphrase.as_bytes());
    let source = "--import private --key-passphrase-file passphrase";
    for (index, contents) in [
        key.as_pkcs8().to_vec(),
        encode_utf16(&(key.verifying_key().to_pem() + &key.to_pem())),
        encrypted.unwrap(),
    ]
    .iter()
    .enumerate()
    {
        fs::write(demo.resolve_path("private"), contents).unwrap();
        let propose =
            format!("key propose {source} --threshold 2 --policy demo --out {index}.json");
        demo.run_command_expecting_success(&split_arguments(&propose));
    }
    demo.run_command_expecting_success(&split_arguments(
        "endorse 0.json --identity admin.key --yes",
    ));
    let id = demo
        .run_command_expecting_success(&split_arguments(&format!("key create 0.json {source}")));
    assert_eq!(id.trim(), key.fingerprint().to_string());
}

#[test]
fn serves_tls_with_pkcs7_chain_and_pkcs1_key() {
    let mut demo = start_demo(2, 2);
    let rsa_key = Rsa::generate(2048).unwrap();
    let parent = ParentAuthority::new_random();
    let root = parent.build_root(LONG_VALIDITY, &[]);
    let name = encode_alternative_name(&[], DNS_NAME, b"localhost");
    let public_key = rsa_key.public_key_to_der().unwrap();
    let leaf =
        parent.issue_certificate(&encode_common_name("host"), &public_key, LONG_VALIDITY, &[&name]);
    fs::write(demo.resolve_path("tls.p7b"), build_pkcs7(&[&root, &leaf])).unwrap();
    fs::write(demo.resolve_path("tls.der"), rsa_key.private_key_to_der().unwrap()).unwrap();
    reconfigure_host(&mut demo, "tls = { certificate = 'tls.p7b', key = 'tls.der' }");

    let port = url::Url::parse(&demo.summary.url).unwrap().port().unwrap();
    let stream = manyseal_testbed::wait_until("the host listens", || {
        std::net::TcpStream::connect(("127.0.0.1", port)).ok()
    });
    let mut client = SslConnector::builder(SslMethod::tls()).unwrap();
    client.cert_store_mut().add_cert(X509::from_der(&root).unwrap()).unwrap();
    let stream = client.build().connect("localhost", stream).unwrap();
    assert_eq!(stream.ssl().peer_certificate().unwrap().to_der().unwrap(), leaf);
}
