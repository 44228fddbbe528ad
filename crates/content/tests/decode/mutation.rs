use std::collections::HashSet;

use manyseal_content::{Body, Format, decode_message};
use rand::{RngExt, SeedableRng, rngs::StdRng};

use crate::{jwt, to_json, x509};

const SYNTAX_BYTES: &[u8] = b"{}[]\",:\\u.eE-+019 \n\0\x80";

#[test]
fn decodes_mutated_samples_safely_and_matches_serde_json() {
    let json = r#"{"a": [1, -2.50, 3e2, {"b\"": null}], "é": "\ud83d\ude00 \\", "c": [true, {}]}"#;
    let [certificate, request] = x509::build_samples();
    let pem = pem::encode(&pem::Pem::new("CERTIFICATE", x509::append_signature(&certificate)));
    let samples =
        [json.into(), jwt::build_signing_input().into(), certificate, request, pem.into()];
    let mut rng = StdRng::seed_from_u64(1);
    let mut formats = HashSet::new();
    for sample in samples.iter().cycle().take(30_000) {
        let message = mutate_message(sample.clone(), &mut rng);
        let content = decode_message(&message);
        for line in [content.format_summary(), content.ambiguity.unwrap_or_default()] {
            assert!(!line.contains(char::is_control), "{line:?}");
        }
        if let (Format::Json, Body::Fields(fields)) = (content.format, &content.body) {
            let expected: serde_json::Value = serde_json::from_slice(&message).unwrap();
            assert_eq!(to_json(fields), expected);
        }
        formats.insert(content.format.get_title());
    }
    assert!(formats.len() >= 8, "the samples reach too few formats: {formats:?}");
}

fn mutate_message(mut message: Vec<u8>, rng: &mut StdRng) -> Vec<u8> {
    for _ in 0..rng.random_range(1..4) {
        let index = rng.random_range(0..message.len());
        match rng.random_range(0..4) {
            0 => message[index] = rng.random(),
            1 => message[index] ^= 1 << rng.random_range(0..8),
            2 => message.insert(index, SYNTAX_BYTES[rng.random_range(0..SYNTAX_BYTES.len())]),
            _ => drop(message.remove(index)),
        }
    }
    message
}
