//! The fuzz target for the attestation object that a browser sends for a new passkey.

use manyseal_identity::{Algorithm, SigningKey};

use crate::Parser;

pub const ATTESTATION_OBJECT: Parser = Parser {
    name: "attestation-object",
    parse: |bytes| manyseal_console::parse_credential_key(bytes).ok().map(drop),
    create_samples: || {
        let [p256, ed25519] = [Algorithm::P256, Algorithm::Ed25519].map(SigningKey::new_random);
        let (x, y) = p256.verifying_key().as_der().last_chunk::<64>().unwrap().split_at(32);
        let point = ed25519.verifying_key().as_der().last_chunk::<32>().unwrap();
        let cose_keys = [
            [b"\xa5\x01\x02\x03\x26\x20\x01\x21\x58\x20", x, b"\x22\x58\x20", y].concat(),
            [&b"\xa4\x01\x01\x03\x27\x20\x06\x21\x58\x20"[..], point].concat(),
            [
                &b"\xa4\x01\x03\x03\x39\x01\x00\x20\x59\x01\x00"[..],
                &[0xc5; 256],
                b"\x21\x43\x01\x00\x01",
            ]
            .concat(),
        ];
        cose_keys.iter().map(|cose_key| encode_attestation_object(cose_key)).collect()
    },
};

fn encode_attestation_object(cose_key: &[u8]) -> Vec<u8> {
    let data = [&[0; 32][..], &[0x45], &[0; 20], &[0, 2, 9, 9], cose_key].concat();
    let prefix = b"\xa3\x63fmt\x64none\x67attStmt\xa0\x68authData\x59";
    [&prefix[..], &(data.len() as u16).to_be_bytes(), &data].concat()
}
