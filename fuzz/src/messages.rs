//! Fuzz targets for signing requests, message content and user-entered values.

use manyseal_api::HostUrl;
use manyseal_charter::{Checkpoint, Name, Payload, Payloads, Request};
use manyseal_content::{Body, decode_message, escape_text};
use manyseal_identity::{Algorithm, Digest, KeyId, base64};
use manyseal_mldsa::Level;
use manyseal_policy::{BoundedDuration, PolicyPreset, QuorumSpec};
use manyseal_signer::{
    HostList, ProxyUrl,
    pairing::{DaemonRole, PairingToken},
};
use rcgen::{CertificateParams, KeyPair};

use crate::{Parser, documents::FIXTURE};

pub const REQUEST: Parser = Parser {
    name: "request",
    parse: |bytes| {
        let request = Request::parse(bytes.to_vec().into()).ok()?;
        let reparsed = Request::parse(request.to_bytes()).expect("a serialized request parses");
        assert_eq!(reparsed.to_bytes(), request.to_bytes());
        assert!(!manyseal_policy::summarize_payloads(&request).contains(char::is_control));
        Some(())
    },
    create_samples: || {
        let message =
            || Payload::Message { message: br#"{"amount": 1}"#.into(), context: b"context".into() };
        let payloads =
            [message().into(), Payload::Mu([1; 64]).into(), Payloads::Batch(vec![message(); 2])];
        payloads
            .map(|payloads| {
                FIXTURE.build_request_params(KeyId([1; 32]), payloads).to_bytes().into()
            })
            .into()
    },
};

pub const CONTENT: Parser = Parser {
    name: "content",
    parse: |bytes| {
        let content = decode_message(bytes);
        assert!(
            !(content.format_summary() + content.ambiguity.as_deref().unwrap_or_default())
                .contains(char::is_control)
        );
        escape_text(&String::from_utf8_lossy(bytes));
        let Body::Fields(fields) = &content.body else { return None };
        fields.iter_rows().for_each(drop);
        Some(())
    },
    create_samples: || {
        let key = KeyPair::generate().unwrap();
        let subject = CertificateParams::new(["a.example".into()]).unwrap();
        let certificate = subject.self_signed(&key).unwrap();
        let request = subject.serialize_request(&key).unwrap();
        let token = [r#"{"alg":"ML-DSA-65"}"#, r#"{"sub":"a","exp":1900000000}"#];
        vec![
            r#"{"a": [1, -2.50, 3e2, {"b\"": null}], "é": "\ud83d\ude00", "c": true}"#.into(),
            token.map(|part| base64::encode_url_safe(part.as_bytes())).join(".").into(),
            certificate.der().to_vec(),
            certificate.pem().into(),
            request.der().to_vec(),
        ]
    },
};

pub const WORD: Parser = Parser {
    name: "word",
    parse: |bytes| {
        let text = str::from_utf8(bytes).ok()?;
        let quorums = text.parse::<QuorumSpec>().ok();
        PolicyPreset { approvals: quorums.as_ref(), ..PolicyPreset::default() }.to_cedar().ok();
        let parse_results = [
            quorums.is_some(),
            text.parse::<BoundedDuration>().is_ok(),
            text.parse::<Name>().is_ok(),
            text.parse::<Digest>().is_ok(),
            text.parse::<Checkpoint>().is_ok(),
            text.parse::<Level>().is_ok(),
            text.parse::<Algorithm>().is_ok(),
            text.parse::<HostUrl>().is_ok(),
            text.parse::<ProxyUrl>().is_ok(),
            text.parse::<PairingToken>().is_ok(),
            base64::decode_text(text).is_ok(),
        ];
        parse_results.contains(&true).then_some(())
    },
    create_samples: || {
        let hosts = HostList::new(vec!["https://seal.example.com".parse().unwrap()]).unwrap();
        let token =
            PairingToken::new(&hosts, &FIXTURE.charter, "ana".parse().unwrap(), DaemonRole::Member)
                .to_string();
        let checkpoint = Checkpoint { size: 3, root: Digest([1; 32]) }.to_string();
        let inputs = [
            "2 of alice, bob, carol within 5m",
            "1h30m",
            "ML-DSA-65",
            "http://a:b@proxy.example:3128",
        ];
        inputs.into_iter().chain([&*token, &checkpoint]).map(Into::into).collect()
    },
};
