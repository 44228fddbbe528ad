//! Loads the public test data files, which are not part of this repository.
//!
//! The data directory is `$MANYSEAL_TEST_DATA`, or else `../shared` relative to the checkout.

pub mod taint;

use std::{env, fmt, fs, io::Write, path::PathBuf};

use serde_json::{Map, Value};
use sha2::Digest;
use shake::{ExtendableOutput, Shake128, Shake256, Update};

/// Returns the contents of `path` in the data directory. If that directory does not exist, prints
/// that the test is skipped and returns `None`.
pub fn read_test_data(path: &str) -> Option<Vec<u8>> {
    // The checkout is located at run time, because several checkouts can share a build directory.
    let working_directory = env::current_dir().unwrap();
    let checkout = working_directory
        .ancestors()
        .find(|directory| directory.join("Cargo.lock").exists())
        .unwrap();
    let root = env::var_os("MANYSEAL_TEST_DATA").map_or(checkout.join("../shared"), PathBuf::from);
    if !root.is_dir() {
        // `eprintln!` would be captured and hidden by the test runner.
        writeln!(std::io::stderr(), "skipped: this test needs {path} in {}", root.display()).ok();
        return None;
    }
    Some(fs::read(root.join(path)).unwrap_or_else(|error| panic!("{path}: {error}")))
}

/// A NIST ACVP test case: the fields of its group, its prompt and its expected result.
pub struct AcvpTestCase(Map<String, Value>);

/// Loads the ML-DSA test cases for `mode`, which is `keyGen`, `sigGen` or `sigVer`.
pub fn load_acvp_cases(mode: &str) -> Option<Vec<AcvpTestCase>> {
    let load_file = |name: &str| -> Option<Vec<AcvpTestCase>> {
        let compressed =
            read_test_data(&format!("vectors/acvp/ML-DSA-{mode}-FIPS204/{name}.json.gz"))?;
        let text = std::io::read_to_string(flate2::read::GzDecoder::new(&compressed[..])).unwrap();
        let mut file: Map<String, Value> = serde_json::from_str(&text).unwrap();
        let mut cases = Vec::new();
        for mut group in take_object_array(&mut file, "testGroups") {
            for mut case in take_object_array(&mut group, "tests") {
                case.extend(group.clone());
                cases.push(AcvpTestCase(case));
            }
        }
        Some(cases)
    };
    let mut cases = load_file("prompt")?;
    for (case, expected) in cases.iter_mut().zip(load_file("expectedResults")?) {
        assert_eq!(case.to_string(), expected.to_string());
        case.0.extend(expected.0);
    }
    Some(cases)
}

fn take_object_array(parent: &mut Map<String, Value>, field: &str) -> Vec<Map<String, Value>> {
    serde_json::from_value(parent.remove(field).unwrap()).unwrap()
}

impl AcvpTestCase {
    /// Returns the string value of `field`, or an empty string if the field is absent.
    pub fn get_text(&self, field: &str) -> &str {
        self.0.get(field).and_then(Value::as_str).unwrap_or_default()
    }

    pub fn get_bytes(&self, field: &str) -> Vec<u8> {
        hex::decode(self.get_text(field)).unwrap()
    }

    pub fn get_flag(&self, field: &str) -> bool {
        self.0.get(field) == Some(&Value::Bool(true))
    }

    /// Computes μ for the signature interface that the case uses (FIPS 204, Algorithms 2, 4 and 7).
    pub fn compute_mu(&self, public_key: &[u8]) -> [u8; 64] {
        let (message, context) = (self.get_bytes("message"), self.get_bytes("context"));
        let formatted_message = match self.get_text("preHash") {
            _ if self.get_flag("externalMu") => return self.get_bytes("mu").try_into().unwrap(),
            "pure" => [vec![0, context.len() as u8], context, message].concat(),
            "preHash" => {
                let (arc, digest) = compute_pre_hash(self.get_text("hashAlg"), &message);
                let oid = vec![6, 9, 0x60, 0x86, 0x48, 1, 0x65, 3, 4, 2, arc];
                [vec![1, context.len() as u8], context, oid, digest].concat()
            }
            _ => message,
        };
        let tr = compute_xof::<Shake256>(public_key, 64);
        compute_xof::<Shake256>(&[tr, formatted_message].concat(), 64).try_into().unwrap()
    }
}

/// Returns the last arc of the OID of `algorithm`, and the digest of `message`.
fn compute_pre_hash(algorithm: &str, message: &[u8]) -> (u8, Vec<u8>) {
    match algorithm {
        "SHA2-256" => (1, sha2::Sha256::digest(message).to_vec()),
        "SHA2-384" => (2, sha2::Sha384::digest(message).to_vec()),
        "SHA2-512" => (3, sha2::Sha512::digest(message).to_vec()),
        "SHA2-224" => (4, sha2::Sha224::digest(message).to_vec()),
        "SHA2-512/224" => (5, sha2::Sha512_224::digest(message).to_vec()),
        "SHA2-512/256" => (6, sha2::Sha512_256::digest(message).to_vec()),
        "SHA3-224" => (7, sha3::Sha3_224::digest(message).to_vec()),
        "SHA3-256" => (8, sha3::Sha3_256::digest(message).to_vec()),
        "SHA3-384" => (9, sha3::Sha3_384::digest(message).to_vec()),
        "SHA3-512" => (10, sha3::Sha3_512::digest(message).to_vec()),
        "SHAKE-128" => (11, compute_xof::<Shake128>(message, 32)),
        "SHAKE-256" => (12, compute_xof::<Shake256>(message, 64)),
        _ => panic!("unknown hash {algorithm}"),
    }
}

fn compute_xof<X: Default + Update + ExtendableOutput>(input: &[u8], len: usize) -> Vec<u8> {
    X::default().chain(input).finalize_boxed(len).into()
}

impl fmt::Display for AcvpTestCase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "group {}, case {}", self.0["tgId"], self.0["tcId"])
    }
}
