//! The public parameters of a key, which all of its members sign.

use std::borrow::Cow;

use jiff::Timestamp;
use manyseal_charter::{
    Ceremony, CeremonySummary, Charter, CharterTerms, Document, Name, Participant, Profile,
    Proposal, Scheme, validate_participants,
};
use manyseal_identity::{
    CharterHash, Digest, Fingerprint, KeyId, ProposalId, RecordHash, Statement, base64::Base64,
};
use manyseal_mldsa::{FullPublicKey, Level, NttVector, PossessionStatement, PublicKey};
use serde::{Deserialize, Serialize};

const FORMAT_WITHOUT_PROOF: u8 = 1;
const FORMAT_WITH_PROOF: u8 = 2;
/// The largest difference between a record's epoch and the next record's.
const MAX_EPOCH_INCREMENT: u32 = 1000;

#[derive(Clone, Debug)]
pub struct KeyRecord {
    /// The hash of the proposal whose ceremony produced these shares.
    pub proposal: ProposalId,
    pub epoch: u32,
    pub scheme: Scheme,
    pub policy: Name,
    pub level: Level,
    pub rho: [u8; 32],
    /// NTT(t). The public key fixes only t's high bits, and wrong low bits would turn the signing
    /// checks into an oracle on s2, so members pin all of it.
    pub t: NttVector,
    pub threshold: usize,
    pub members: Vec<Participant>,
    /// The hash of each member's share, in the order of `members`.
    pub share_hashes: Vec<Digest>,

    /// The key's proof of possession over all other fields, encoded last. Records of format 1 have none.
    pub proof: Option<Vec<u8>>,
}

/// The fields with which the encodings of both formats begin, in their fixed order. The committee
/// follows, and in format 2 the proof.
#[derive(Serialize, Deserialize)]
struct RecordPrefix<'a> {
    format: u8,
    proposal: ProposalId,
    epoch: u32,
    profile: Profile,
    policy: Cow<'a, Name>,
    level: Level,
    rho: [u8; 32],
    t: Cow<'a, NttVector>,
    threshold: usize,
    members: Cow<'a, [Participant]>,
    share_hashes: Cow<'a, [Digest]>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, thiserror::Error)]
#[error("not a key record of format {FORMAT_WITHOUT_PROOF} or {FORMAT_WITH_PROOF}")]
pub struct InvalidRecord;

#[derive(Debug, thiserror::Error)]
pub enum ProvenanceError {
    #[error("the administrators did not ask for this key")]
    Unendorsed,
    #[error("{0} has not signed the key")]
    Unsigned(String),
    #[error("the record's proof of possession does not verify under its public key")]
    InvalidProof,
    #[error("the record has no proof of possession, and its proposal requires one")]
    MissingProof,
    #[error(
        "the record has no proof of possession, and the charter's `legacy_keys` does not pin its proposal to \
         this key; if the key is genuine, run `manyseal key pin-legacy`"
    )]
    UnpinnedLegacyKey,
}

impl KeyRecord {
    /// Creates a record from the plaintext `shares`, without a proof of possession.
    pub(crate) fn from_shares(
        proposal: &Proposal,
        proposal_hash: ProposalId,
        key: &FullPublicKey,
        shares: &[NttVector],
    ) -> Self {
        let participants = proposal.members.iter().zip(shares);
        let hashes = participants
            .map(|(participant, share)| hash_share(proposal_hash, participant.index, share));
        Self::from_hashes(proposal, proposal_hash, key, hashes.collect())
    }

    pub(crate) fn from_hashes(
        proposal: &Proposal,
        proposal_hash: ProposalId,
        key: &FullPublicKey,
        share_hashes: Vec<Digest>,
    ) -> Self {
        Self {
            proposal: proposal_hash,
            epoch: proposal.epoch,
            scheme: proposal.scheme,
            policy: proposal.policy.clone(),
            level: key.level(),
            rho: *key.rho(),
            t: key.t().clone(),
            threshold: proposal.threshold,
            members: proposal.members.clone(),
            share_hashes,

            proof: None,
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        self.encode_with_proof(self.proof.as_deref())
    }

    fn encode_with_proof(&self, proof: Option<&[u8]>) -> Vec<u8> {
        let prefix = RecordPrefix {
            format: if proof.is_some() { FORMAT_WITH_PROOF } else { FORMAT_WITHOUT_PROOF },
            proposal: self.proposal,
            epoch: self.epoch,
            profile: self.scheme.profile(),
            policy: Cow::Borrowed(&self.policy),
            level: self.level,
            rho: self.rho,
            t: Cow::Borrowed(&self.t),
            threshold: self.threshold,
            members: Cow::Borrowed(&self.members),
            share_hashes: Cow::Borrowed(&self.share_hashes),
        };
        let bytes = match (proof, self.scheme.committee()) {
            (None, None) => postcard::to_vec(&prefix),
            (None, Some(committee)) => postcard::to_vec(&(prefix, committee)),
            // The proof's length follows from the level.
            (Some(proof), committee) => {
                postcard::to_vec(&(prefix, committee)).map(|fields| [&fields, proof].concat())
            }
        };
        bytes.expect("`KeyRecord` serialization is infallible")
    }

    /// Decodes a record and checks only its encoding. [`Self::check_origin`] and
    /// [`Self::satisfies_proposal`] verify the proof.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, InvalidRecord> {
        let (prefix, rest): (RecordPrefix<'_>, _) =
            postcard::take_from_bytes(bytes).map_err(|_| InvalidRecord)?;
        let (committee, proof) = if prefix.format == FORMAT_WITH_PROOF {
            let (committee, proof) = postcard::take_from_bytes(rest).map_err(|_| InvalidRecord)?;
            (committee, Some(proof.to_vec()))
        } else {
            (postcard::from_bytes(rest).ok(), None)
        };
        let record = Self {
            proposal: prefix.proposal,
            epoch: prefix.epoch,
            scheme: Scheme::from_fields(prefix.profile, committee).map_err(|_| InvalidRecord)?,
            policy: prefix.policy.into_owned(),
            level: prefix.level,
            rho: prefix.rho,
            t: prefix.t.into_owned(),
            threshold: prefix.threshold,
            members: prefix.members.into_owned(),
            share_hashes: prefix.share_hashes.into_owned(),
            proof,
        };
        // The comparison with `bytes` rejects an unknown format, trailing bytes and non-canonical encodings.
        let is_valid = validate_participants(record.threshold, &record.members).is_ok()
            && record.scheme.validate_members(record.threshold, &record.members).is_ok()
            && record.share_hashes.len() == record.members.len()
            && record.t.poly_count() == record.level.k()
            && record
                .proof
                .as_ref()
                .is_none_or(|proof| proof.len() == record.level.signature_len())
            && record.to_bytes() == bytes;
        if is_valid { Ok(record) } else { Err(InvalidRecord) }
    }

    pub fn compute_hash(&self) -> RecordHash {
        Self::hash_encoded_record(&self.to_bytes())
    }

    pub(crate) fn hash_encoded_record(bytes: &[u8]) -> RecordHash {
        Digest::compute_tagged_digest("key record", &[bytes]).into()
    }

    pub fn to_public_key(&self) -> PublicKey {
        PublicKey::from_t(self.level, &self.rho, &self.t)
    }

    /// Returns the fingerprint of the public key.
    pub fn compute_key_id(&self) -> KeyId {
        manyseal_charter::compute_key_id(&self.to_public_key())
    }

    /// Returns the daemons that hold a share or are committee parties.
    pub fn iter_daemons(&self) -> impl Iterator<Item = Fingerprint> {
        self.members
            .iter()
            .map(|participant| participant.key)
            .chain(self.scheme.iter_committee_daemons())
    }

    /// Returns N − T, the number of members that can be unavailable.
    pub fn count_spare_members(&self) -> usize {
        self.members.len() - self.threshold
    }

    pub fn includes_daemon(&self, daemon: Fingerprint) -> bool {
        self.iter_daemons().any(|involved| involved == daemon)
    }

    pub(crate) fn find_participant(&self, member: Fingerprint) -> Option<Participant> {
        self.members.iter().find(|participant| participant.key == member).copied()
    }

    /// Returns the statement that the proof of possession binds: a hash of every other field.
    pub(crate) fn to_possession_statement(&self) -> PossessionStatement {
        Digest::compute_tagged_digest("proof of possession", &[&self.encode_with_proof(None)]).0
    }

    /// Checks the proof of possession, which must be present if `proposal` requires it.
    pub fn check_proof(&self, proposal: &Proposal) -> Result<(), ProvenanceError> {
        if proposal.require_proof && self.proof.is_none() {
            return Err(ProvenanceError::MissingProof);
        }
        self.check_proof_if_present()
    }

    /// Fails if the record has a proof of possession that does not verify.
    pub fn check_proof_if_present(&self) -> Result<(), ProvenanceError> {
        let Some(proof) = &self.proof else { return Ok(()) };
        let statement = self.to_possession_statement();
        let is_valid =
            self.expand_public_key().is_ok_and(|key| key.verify_possession(&statement, proof));
        if is_valid { Ok(()) } else { Err(ProvenanceError::InvalidProof) }
    }

    /// Returns true if this record is the result of `proposal`, with a valid proof of possession if
    /// the proposal requires a proof.
    pub fn satisfies_proposal(&self, proposal: &Proposal, proposal_hash: ProposalId) -> bool {
        self.references_proposal(proposal, proposal_hash) && self.check_proof(proposal).is_ok()
    }

    fn references_proposal(&self, proposal: &Proposal, proposal_hash: ProposalId) -> bool {
        self.proposal == proposal_hash
            && self.epoch == proposal.epoch
            && self.has_terms_of(proposal)
    }

    /// Checks that the administrators of `charter` endorsed this record, or a record from which
    /// scheduled refreshes could have derived it, that the members hold the key, and that each
    /// member has signed the record. With only the signatures, any two members could substitute
    /// their own key.
    ///
    /// `charter` is the version that `endorsed` names, and `latest_charter` the latest that the caller knows.
    pub fn check_origin(
        &self,
        endorsed: &Document,
        certificate: &Certificate,
        charter: &Charter,
        latest_charter: &CharterTerms,
    ) -> Result<(), ProvenanceError> {
        let proposal =
            Proposal::from_document(endorsed).map_err(|_| ProvenanceError::Unendorsed)?;
        let is_refreshed = self.epoch > proposal.epoch && self.has_terms_of(&proposal);
        let is_origin = proposal.charter == charter.hash()
            && (is_refreshed || self.references_proposal(&proposal, endorsed.proposal_id()));
        if !is_origin || charter.require_quorum(endorsed).is_err() {
            return Err(ProvenanceError::Unendorsed);
        }
        self.check_proof(&proposal)?;
        if let Some(legacy_keys) = &latest_charter.legacy_keys
            && self.proof.is_none()
            && proposal.accepts_any_key()
            && legacy_keys.get(&endorsed.proposal_id()) != Some(&self.compute_key_id())
        {
            return Err(ProvenanceError::UnpinnedLegacyKey);
        }
        certificate
            .verify_signatures(self, charter)
            .map_err(|member| ProvenanceError::Unsigned(charter.get_daemon_name(member)))
    }

    /// Returns true if `proposal` names no other key, and has this record's scheme, level, policy,
    /// threshold and members.
    pub(crate) fn has_terms_of(&self, proposal: &Proposal) -> bool {
        proposal.get_key_id().is_none_or(|key| key == self.compute_key_id())
            && self.scheme == proposal.scheme
            && self.level == proposal.level
            && self.policy == proposal.policy
            && self.threshold == proposal.threshold
            && self.members == proposal.members
    }

    /// Returns true if `epoch` is 1 to `MAX_EPOCH_INCREMENT` above this record's epoch. The host
    /// suggests the next epoch, and must not be able to exhaust the range.
    pub fn may_precede_epoch(&self, epoch: u32) -> bool {
        (1..=MAX_EPOCH_INCREMENT).contains(&epoch.saturating_sub(self.epoch))
    }

    /// Returns a proposal for new shares under the same terms.
    pub fn build_refresh_proposal(
        &self,
        charter: CharterHash,
        epoch: u32,
        expires_at: Timestamp,
    ) -> Proposal {
        Proposal {
            ceremony: Ceremony::Reshare { key: self.compute_key_id(), record: self.compute_hash() },
            id: self.compute_hash().to_digest(),
            charter,
            expires_at,
            epoch,
            level: self.level,
            scheme: self.scheme,
            policy: self.policy.clone(),
            threshold: self.threshold,
            members: self.members.clone(),

            require_proof: true,
            abandoned: Vec::new(),
        }
    }

    pub fn to_summary(&self) -> CeremonySummary {
        CeremonySummary {
            proposal: self.proposal,
            epoch: self.epoch,
            scheme: self.scheme,
            policy: self.policy.clone(),
            threshold: self.threshold,
            members: self.members.clone(),
        }
    }

    pub fn expand_public_key(&self) -> Result<FullPublicKey, InvalidRecord> {
        FullPublicKey::new(self.level, self.rho, self.t.clone()).map_err(|_| InvalidRecord)
    }

    pub(crate) fn has_share(&self, participant: Participant, share: &NttVector) -> bool {
        let hash = hash_share(self.proposal, participant.index, share);
        self.members.iter().zip(&self.share_hashes).any(|entry| entry == (&participant, &hash))
    }
}

/// Returns the commitment to `share`. The commitment is a hash, because the usual commitment
/// A·share would reveal the share.
pub(crate) fn hash_share(proposal: ProposalId, index: u8, share: &NttVector) -> Digest {
    Digest::compute_tagged_digest("share", &[&proposal.0, &[index], &share.to_bytes()])
}

/// Every member's signature on a record, in the record's order. Each signature attests that the
/// member has stored its share.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Certificate(pub Vec<Base64>);

impl Certificate {
    /// Fails with the first member whose signature is missing or wrong.
    pub fn verify_signatures(
        &self,
        record: &KeyRecord,
        charter: &CharterTerms,
    ) -> Result<(), Fingerprint> {
        let statement = Statement::KeyRecord(record.compute_hash());
        for (n, participant) in record.members.iter().enumerate() {
            match (charter.find_member(participant.key), self.0.get(n)) {
                (Some((_, key)), Some(signed)) if key.verify_statement(statement, &signed.0) => {}
                _ => return Err(participant.key),
            }
        }
        Ok(())
    }
}
