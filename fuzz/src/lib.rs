//! Fuzz targets for each parser of untrusted input, including the code that consumes the parsed
//! value, with seed inputs.

mod documents;
mod frames;
mod headers;
mod messages;
mod passkeys;
mod pkix;
mod sums;

pub struct Parser {
    pub name: &'static str,
    /// Parses the input, and returns `None` if the input is refused. Must not panic.
    pub parse: fn(&[u8]) -> Option<()>,
    /// Returns seed inputs, all of which `parse` accepts.
    pub create_samples: fn() -> Vec<Vec<u8>>,
}

pub const PARSERS: [Parser; 18] = [
    messages::REQUEST,
    messages::CONTENT,
    messages::WORD,
    documents::CHARTER,
    documents::RULES,
    documents::KEY,
    pkix::BUNDLE,
    documents::RECORD,
    documents::APPROVAL,
    passkeys::ATTESTATION_OBJECT,
    documents::QUOTE,
    documents::RECEIPT,
    frames::FRAME,
    frames::MESSAGE,
    headers::PREFER,
    sums::VECTOR,
    sums::COHORT,
    sums::PROOF,
];
