//! A round's total, and the signed messages that prove the total.

use bytes::{Buf, Bytes};
use manyseal_charter::Name;
use manyseal_random::Randomness;

use crate::{
    Cohort, Message, Protocol, ProtocolError, RoundId, Step, Total, TotalVerification,
    assisted::{ProofVerifier, TotalSummary},
    message::{self, read_frame, write_frame},
    protocol_error::ensure,
    ramp, words,
};

const FORMAT_1_MAGIC: &[u8] = b"manyseal sum proof 1\n";
/// Format 2 has the same frames, and adds the `masked-share` and `reveal` messages of `ramp`.
const FORMAT_2_MAGIC: &[u8] = b"manyseal sum proof 2\n";

/// A total and its proof as returned by the host, before verification.
#[derive(Clone)]
pub struct RoundResult {
    /// The total as 64-bit words. In `homomorphic`, the words are still masked.
    pub total: Bytes,
    pub messages: Vec<Message>,
}

/// A total that has passed every check that its cohort allows.
#[derive(Debug)]
pub struct VerifiedTotal {
    pub total: Total,
    pub contributors: Vec<Name>,
    pub verification: TotalVerification,
    /// The statement that the appliance's signers would sign for this total.
    pub summary: Option<TotalSummary>,
}

impl RoundResult {
    pub fn from_bytes(mut bytes: Bytes) -> Result<Self, ProtocolError> {
        Ok(Self { total: read_frame(&mut bytes)?, messages: Message::decode_all(bytes)? })
    }

    pub fn to_proof_file(&self, round: RoundId) -> Vec<u8> {
        let needs_format_2 =
            self.messages.iter().any(|message| message.header.step == Step::Reveal);
        let mut file = if needs_format_2 { FORMAT_2_MAGIC } else { FORMAT_1_MAGIC }.to_vec();
        write_frame(&message::encode_value(&round), &mut file);
        write_frame(&self.total, &mut file);
        self.messages.iter().for_each(|message| message.encode_into(&mut file));
        file
    }

    pub fn from_proof_file(mut file: Bytes) -> Result<(RoundId, Self), ProtocolError> {
        let magic =
            [FORMAT_1_MAGIC, FORMAT_2_MAGIC].into_iter().find(|magic| file.starts_with(magic));
        file.advance(magic.ok_or(ProtocolError::Malformed)?.len());
        Ok((message::decode_value(&read_frame(&mut file)?)?, Self::from_bytes(file)?))
    }

    pub fn verify_total(
        &self,
        cohort: &std::sync::Arc<Cohort>,
        round_number: u32,
        rng: &mut Randomness,
    ) -> Result<VerifiedTotal, ProtocolError> {
        let round = RoundId { cohort: cohort.hash(), number: round_number };
        ensure!(self.total.len() == 8 * cohort.length, ProtocolError::Malformed);
        let units = Vec::from_iter(words::read_words(&self.total).map(u64::cast_signed));
        let (contributor_indices, verification, summary) = match &cohort.protocol {
            Protocol::Assisted(assisted) => {
                let mut verifier = ProofVerifier::new(cohort.clone(), round, rng)?;
                let mut headers = self.messages.iter().map(|message| &message.header).peekable();
                while let Some(header) = headers.next_if(|header| header.step == Step::Vector) {
                    verifier.add_contribution(header)?;
                }
                for part in (0..cohort.count_parts()).map(|part| cohort.get_part_range(part)) {
                    let mask_headers =
                        Vec::from_iter(headers.by_ref().take(verifier.node_count()).cloned());
                    verifier.add_part(&self.total[8 * part.start..8 * part.end], &mask_headers)?;
                }
                ensure!(headers.next().is_none(), ProtocolError::Malformed);
                let contributor_indices = verifier.contributor_indices().to_vec();
                if assisted.has_proof {
                    let verification = TotalVerification::for_commitments(
                        cohort,
                        contributor_indices.len(),
                        verifier.node_count(),
                    );
                    (contributor_indices, verification, Some(verifier.finish_verification()?))
                } else {
                    (contributor_indices, TotalVerification::ContributorsOnly, None)
                }
            }
            Protocol::Ramp => {
                let proven = ramp::compute_total(cohort, round, self.messages.clone())?;
                ensure!(proven.units == units, ProtocolError::WrongTotal);
                (proven.dealer_indices, proven.verification, None)
            }
            Protocol::Homomorphic => return Err(ProtocolError::NoProof),
        };
        let total = cohort.build_total(units);
        let contributors = cohort.list_names(&contributor_indices);
        Ok(VerifiedTotal { total, contributors, verification, summary })
    }
}
