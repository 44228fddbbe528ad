//! Certificates, revocation lists and tokens, verified with OpenSSL.

use std::{
    fs,
    io::{Read, Write},
    os::unix::net::UnixStream,
    process::Stdio,
    thread,
};

use manyseal_identity::{KeyId, base64};
use manyseal_testbed::Demo;
use openssl::{
    hash::MessageDigest,
    pkey::{KeyType, PKey, Private},
    rsa::Rsa,
    ssl::{SslAcceptor, SslConnector, SslFiletype, SslMethod},
    stack::Stack,
    x509::{
        X509, X509Crl, X509Name, X509Req,
        extension::{BasicConstraints, SubjectAlternativeName},
        store::{X509Lookup, X509StoreBuilder},
        verify::X509VerifyFlags,
    },
};
use serde_json::Value;

use crate::{
    external_verifiers::verify_with_openssl, run_expecting_failure, split_arguments, start_demo,
    start_demo_with_approvals,
};

const ROOT_COMMAND: &str = "pki root --subject CN=Root,O=Example --out root.pem";
const ISSUE_COMMAND: &str = "pki issue server.csr --issuer root.pem --usage server";

fn create_ml_dsa_key() -> PKey<Private> {
    let key = PKey::private_key_from_seed(None, KeyType::ML_DSA_65, None, &[7; 32]).unwrap();
    PKey::private_key_from_pem(&key.private_key_to_pem_pkcs8().unwrap()).unwrap()
}

/// Writes `server.csr`, a request for `server.example` that also requests `CA:TRUE`.
fn write_request(demo: &Demo, key: &PKey<Private>, digest: MessageDigest) -> X509Req {
    let mut request = X509Req::builder().unwrap();
    let mut name = X509Name::builder().unwrap();
    name.append_entry_by_text("CN", "Zoë's server").unwrap();
    request.set_subject_name(&name.build()).unwrap();
    request.set_pubkey(key).unwrap();
    let names =
        SubjectAlternativeName::new().dns("server.example").build(&request.x509v3_context(None));
    let mut extensions = Stack::new().unwrap();
    extensions.push(names.unwrap()).unwrap();
    extensions.push(BasicConstraints::new().ca().build().unwrap()).unwrap();
    request.add_extensions(&extensions).unwrap();
    request.sign(key, digest).unwrap();
    let request = request.build();
    fs::write(demo.resolve_path("server.csr"), request.to_pem().unwrap()).unwrap();
    request
}

fn read_certificate(demo: &Demo, file: &str) -> X509 {
    X509::from_pem(&fs::read(demo.resolve_path(file)).unwrap()).unwrap()
}

/// Serves `chain` over TLS to a strict client that trusts `root.pem` and checks `crl`, if given.
fn run_tls_handshake(
    demo: &Demo,
    key: &PKey<Private>,
    chain: &[&str],
    crl: Option<&str>,
) -> Result<(), String> {
    let mut server = SslAcceptor::mozilla_modern_v5(SslMethod::tls()).unwrap();
    server.set_certificate(&read_certificate(demo, chain[0])).unwrap();
    for file in chain[1..].iter() {
        server.add_extra_chain_cert(read_certificate(demo, file)).unwrap();
    }
    server.set_private_key(key).unwrap();
    let mut trusted = X509StoreBuilder::new().unwrap();
    trusted.add_cert(read_certificate(demo, "root.pem")).unwrap();
    let mut client = SslConnector::builder(SslMethod::tls()).unwrap();
    client
        .verify_param_mut()
        .set_flags(X509VerifyFlags::X509_STRICT | X509VerifyFlags::CHECK_SS_SIGNATURE)
        .unwrap();
    if let Some(crl) = crl {
        let lookup = trusted.add_lookup(X509Lookup::file()).unwrap();
        lookup.load_crl_file(demo.resolve_path(crl), SslFiletype::PEM).unwrap();
        client.verify_param_mut().set_flags(X509VerifyFlags::CRL_CHECK).unwrap();
    }
    client.set_cert_store(trusted.build());
    let (client_socket, server_socket) = UnixStream::pair().unwrap();
    let server_thread = thread::spawn(move || match server.build().accept(server_socket) {
        Ok(mut stream) => stream.write_all(b"hello").unwrap(),
        Err(error) => eprintln!("the server: {error}"),
    });
    let mut stream = client
        .build()
        .connect("server.example", client_socket)
        .map_err(|error| error.to_string())?;
    let mut greeting = [0; 5];
    stream.read_exact(&mut greeting).unwrap();
    server_thread.join().unwrap();
    assert_eq!(&greeting, b"hello");
    Ok(())
}

#[test]
fn completes_openssl_handshake_under_intermediate_until_revocation() {
    let demo = start_demo(2, 3);
    let key = create_ml_dsa_key();
    demo.run_command_expecting_success(&split_arguments(ROOT_COMMAND));
    demo.run_command_expecting_success(&split_arguments(
        "key propose --threshold 2 --level 87 --policy demo --out second.json",
    ));
    demo.run_command_expecting_success(&split_arguments(
        "endorse second.json --identity admin.key --yes",
    ));
    let second_key = demo.run_command_expecting_success(&split_arguments("key create second.json"));
    let run_with_second_key = |line: &str| {
        demo.run_command_expecting_success(&split_arguments(&format!(
            "{line} --key {}",
            second_key.trim()
        )))
    };
    run_with_second_key("pki request --subject CN=Issuing --usage authority --out ca.csr");
    let request = X509Req::from_pem(&fs::read(demo.resolve_path("ca.csr")).unwrap()).unwrap();
    assert!(request.verify(&request.public_key().unwrap()).unwrap());
    demo.run_command_expecting_success(&split_arguments(
        "pki issue ca.csr --issuer root.pem --usage authority --days 365 --out ca.pem",
    ));

    write_request(&demo, &key, MessageDigest::null());
    let issue = "pki issue server.csr --issuer ca.pem --usage server,client";
    run_with_second_key(&format!("{issue} --crl-url http://crl.example/ca.crl --out server.pem"));
    let text = String::from_utf8(read_certificate(&demo, "server.pem").to_text().unwrap()).unwrap();
    assert!(text.contains("CA:FALSE") && text.contains("URI:http://crl.example/ca.crl"), "{text}");
    let connect = |crl| run_tls_handshake(&demo, &key, &["server.pem", "ca.pem"], crl);
    assert_eq!(connect(None), Ok(()));
    assert!(run_tls_handshake(&demo, &key, &["server.pem"], None).unwrap_err().contains("issuer"));

    run_with_second_key("pki crl --issuer ca.pem --first --out ca.crl");
    assert_eq!(connect(Some("ca.crl")), Ok(()));
    let next = "pki crl --issuer ca.pem --previous ca.crl --out ca.crl";
    run_with_second_key(&format!("{next} --revoke server.pem --reason key-compromise"));
    run_with_second_key(&format!("{next} --revoke-serial 80:01 --revoke server.pem"));
    run_with_second_key(next);
    assert!(connect(Some("ca.crl")).unwrap_err().contains("certificate revoked"));
    let list = X509Crl::from_pem(&fs::read(demo.resolve_path("ca.crl")).unwrap()).unwrap();
    assert_eq!(list.get_revoked().unwrap().len(), 2);

    for (line, cause) in [
        ("pki crl --issuer root.pem --previous ca.crl".into(), "the list of CN=Issuing"),
        ("pki crl --issuer root.pem --first --revoke server.pem".into(), "issued by CN=Issuing"),
        (issue.into(), "no certificate in the file is for the key"),
        (
            format!(
                "pki issue ca.csr --issuer ca.pem --usage authority --key {}",
                second_key.trim()
            ),
            "allows 0 authorities",
        ),
    ] {
        let stderr = run_expecting_failure(&demo, &split_arguments(&line));
        assert!(stderr.contains(cause), "{stderr}");
    }
}

#[test]
fn issues_certificates_for_classical_keys_and_refuses_invalid_inputs() {
    let demo = start_demo(2, 3);
    demo.run_command_expecting_success(&split_arguments(ROOT_COMMAND));
    let generate_rsa_key = |bits| PKey::from_rsa(Rsa::generate(bits).unwrap()).unwrap();
    let assert_refused = |line: &str, cause: &str| {
        let stderr = run_expecting_failure(&demo, &split_arguments(line));
        assert!(stderr.contains(cause), "{stderr}");
    };
    write_request(&demo, &generate_rsa_key(1024), MessageDigest::sha256());
    assert_refused(ISSUE_COMMAND, "too weak");
    write_request(&demo, &generate_rsa_key(2048), MessageDigest::sha1());
    assert_refused(ISSUE_COMMAND, "is not accepted");
    for (key, digest) in [
        (generate_rsa_key(2048), MessageDigest::sha256()),
        (PKey::ec_gen("prime256v1").unwrap(), MessageDigest::sha256()),
        (PKey::generate_ed25519().unwrap(), MessageDigest::null()),
    ] {
        write_request(&demo, &key, digest);
        fs::write(
            demo.resolve_path("server.pem"),
            demo.run_command_expecting_success(&split_arguments(ISSUE_COMMAND)),
        )
        .unwrap();
        assert_eq!(run_tls_handshake(&demo, &key, &["server.pem"], None), Ok(()));
    }
    assert_refused(&format!("{ISSUE_COMMAND} --days 4000"), "give fewer --days");
    assert_refused(
        &format!("{ISSUE_COMMAND} --out root.pem"),
        "exists already, so it is not replaced",
    );
    assert_refused(&format!("{ISSUE_COMMAND},authority"), "no other --usage");
    assert_refused(
        "pki issue root.pem --issuer root.pem --usage code",
        "BEGIN CERTIFICATE REQUEST",
    );
    assert_refused("pki request --subject CN=server.example --usage server", "give a --name");

    let mut altered =
        write_request(&demo, &create_ml_dsa_key(), MessageDigest::null()).to_der().unwrap();
    let name_offset = altered.windows(7).position(|bytes| bytes == b"server.").unwrap();
    altered[name_offset] = b'z';
    fs::write(demo.resolve_path("server.csr"), altered).unwrap();
    assert_refused(ISSUE_COMMAND, "server.csr: the signature is not valid");

    demo.run_command_expecting_success(&split_arguments(
        "pki crl --issuer root.pem --first --der --out root.crl",
    ));
    let renew = "pki crl --issuer root.pem --previous root.crl --out root.crl";
    let lock = fs::File::create(demo.resolve_path("root.crl.lock")).unwrap();
    lock.lock().unwrap();
    assert_refused(renew, "another list may be waiting");
    lock.unlock().unwrap();
    demo.run_command_expecting_success(&split_arguments(renew));
    let mut forged = fs::read(demo.resolve_path("root.crl")).unwrap();
    X509Crl::from_der(&forged).unwrap();
    *forged.iter_mut().nth_back(500).unwrap() ^= 1;
    fs::write(demo.resolve_path("root.crl"), forged).unwrap();
    assert_refused(
        "pki crl --issuer root.pem --previous root.crl",
        "the issuer did not sign the list",
    );
}

#[test]
fn shows_certificate_crl_and_token_fields_to_approvers() {
    let demo = start_demo_with_approvals(1);
    fs::write(demo.resolve_path("claims.json"), "{\"sub\": \"build-7\"}\n").unwrap();
    for (id, line, expected) in [
        ("root", ROOT_COMMAND, ["X.509 certificate, to be signed", "\"is_ca\": true"]),
        (
            "list",
            "pki crl --issuer root.pem --first --revoke-serial 0a0b --reason superseded",
            ["\"0a0b\"", "Superseded"],
        ),
        ("token", "jws claims.json", ["JSON Web Token, to be signed", "build-7"]),
    ] {
        let mut command = demo.build_command(&split_arguments(&format!("{line} --id {id}")));
        let process = command.stdout(Stdio::piped()).spawn().unwrap();
        let session = crate::wait_for_inbox_entry(&demo, id);
        let output = demo.run_command_expecting_success(&split_arguments(&format!(
            "approve {session} --identity approver-1.key --yes"
        )));
        assert!(expected.iter().all(|text| output.contains(text)), "{output}");
        assert!(process.wait_with_output().unwrap().status.success());
    }
}

#[test]
fn verifies_jws_and_exports_key_in_each_format() {
    let demo = start_demo(2, 3);
    let pem = demo.run_command_expecting_success(&split_arguments("key export"));
    let key = PKey::public_key_from_pem(pem.as_bytes()).unwrap();
    let der = demo.run_command(&split_arguments("key export --format der")).stdout;
    let jwk: Value = serde_json::from_str(
        &demo.run_command_expecting_success(&split_arguments("key export --format jwk")),
    )
    .unwrap();
    assert_eq!(der, key.public_key_to_der().unwrap());
    assert_eq!(
        base64::decode_text(jwk["pub"].as_str().unwrap()).unwrap(),
        key.raw_public_key().unwrap()
    );
    let required = serde_json::json!({"alg": "ML-DSA-65", "kty": "AKP", "pub": jwk["pub"]});
    let thumbprint = openssl::sha::sha256(required.to_string().as_bytes());
    assert_eq!(jwk["kid"], base64::encode_url_safe(&thumbprint));
    let served = demo.client.fetch_key(KeyId::from_der(&der)).unwrap().description;
    assert_eq!(
        (served.public_key_der.0, serde_json::json!(served.public_key_jwk)),
        (der, jwk.clone())
    );

    fs::write(demo.resolve_path("claims.json"), r#"{"sub": "Zoë"}"#).unwrap();
    let token = demo.run_command_expecting_success(&split_arguments("jws claims.json --type JWT"));
    let (input, signature) = token.trim_end().rsplit_once('.').unwrap();
    assert!(verify_with_openssl(
        &pem,
        input.as_bytes(),
        b"",
        &base64::decode_text(signature).unwrap()
    ));
    let parts = Vec::from_iter(input.split('.').map(|part| base64::decode_text(part).unwrap()));
    let header = serde_json::json!({"alg": "ML-DSA-65", "kid": jwk["kid"], "typ": "JWT"});
    assert_eq!(serde_json::from_slice::<Value>(&parts[0]).unwrap(), header);
    assert_eq!(parts[1], fs::read(demo.resolve_path("claims.json")).unwrap());

    fs::write(demo.resolve_path("claims.json"), r#"{"sub": "a", "sub": "b"}"#).unwrap();
    assert!(
        run_expecting_failure(&demo, &split_arguments("jws claims.json"))
            .contains("in different ways")
    );
}
