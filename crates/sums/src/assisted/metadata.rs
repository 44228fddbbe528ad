//! The metadata that contributors and nodes sign in the `assisted` protocol.

use bytes::Bytes;
use manyseal_attestation::Evidence;
use manyseal_identity::{Digest, Fingerprint};
use serde::{Deserialize, Serialize};

use crate::{
    Cohort, Message, NoiseMode, ProtocolError, RoundId, SignedHeader, Step,
    kem::KEM_CIPHERTEXT_LEN, message, protocol_error::ensure,
};

/// The nodes that the host has selected for a round.
#[derive(Clone, Serialize, Deserialize)]
pub struct NodeList {
    /// One header for each node, whose metadata is the node's ML-KEM public key.
    pub key_headers: Vec<SignedHeader>,
    /// A quote over the enclave's signing key and the cohort's hash.
    pub evidence: Option<Evidence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct NodeKey {
    pub node: Fingerprint,
    /// The hash of the node's KEM key for this round.
    pub key_hash: Digest,
}

/// The metadata of a contributor's `seeds` and `vector` messages.
#[derive(Serialize, Deserialize)]
pub struct ContributionCommitment {
    pub nodes: Vec<NodeKey>,
    /// One KEM ciphertext for each entry of `nodes`.
    pub kem_ciphertexts: Vec<Bytes>,
    /// One Pedersen commitment for each part of the vector, if the cohort has a proof.
    pub commitments: Vec<[u8; 32]>,
}

/// The metadata of a node's mask sum for one part.
#[derive(Serialize, Deserialize)]
pub struct MaskSumMetadata {
    /// The hash of the set of contributions whose masks are in the sum.
    pub set_hash: Digest,
    pub part: usize,
    pub opening: BlinderOpening,
    /// Every node's commitment for this part, as this node received them before it revealed
    /// `opening`. A corrupt node that chose its blinder last could open a colluder's commitment,
    /// and therefore the total, to any value.
    pub node_commitments: Vec<Digest>,
    /// This node's commitment for the next part.
    pub next_commitment: Option<Digest>,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct BlinderOpening {
    pub blinder: [u8; 32],
    /// The enclave's commitment to its noise.
    pub noise: Option<[u8; 32]>,
}

impl BlinderOpening {
    /// Returns the hash commitment to this opening. The hash includes `node`, so that a corrupt
    /// node cannot copy an honest node's commitment and later its blinder.
    pub fn compute_commitment(&self, round: RoundId, node: Fingerprint, part: usize) -> Digest {
        round.hash_with_round("sum opening", &[&node.0, &message::encode_value(&(part, self))])
    }
}

impl Message {
    /// Returns a node's commitment for the next part, from its response to `Close` or `Unmask`.
    pub fn read_next_commitment(&self) -> Option<Digest> {
        match self.header.step {
            Step::Masks => self.header.decode_metadata::<MaskSumMetadata>().ok()?.next_commitment,
            _ => self.header.decode_metadata().ok(),
        }
    }
}

impl NodeList {
    /// Returns the key of each node, without verifying the signatures.
    pub fn list_node_keys(&self) -> Result<Vec<NodeKey>, ProtocolError> {
        let to_node_key = |header: &SignedHeader| {
            Ok(NodeKey {
                node: Fingerprint::from_der(&header.key),
                key_hash: Digest::compute(&header.decode_metadata::<Bytes>()?),
            })
        };
        self.key_headers.iter().map(to_node_key).collect()
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        message::encode_value(self)
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self, ProtocolError> {
        ensure!(bytes.len() <= 1 << 20, ProtocolError::Malformed);
        message::decode_value(bytes)
    }
}

impl ContributionCommitment {
    pub(crate) fn from_header(
        cohort: &Cohort,
        header: &SignedHeader,
    ) -> Result<Self, ProtocolError> {
        let contribution_commitment: Self = header.decode_metadata()?;
        let has_proof = cohort.as_assisted().is_some_and(|assisted| assisted.has_proof)
            && header.step == Step::Vector;
        let is_well_formed = contribution_commitment.commitments.len()
            == if has_proof { cohort.count_parts() } else { 0 }
            && contribution_commitment.kem_ciphertexts.len() == contribution_commitment.nodes.len()
            && contribution_commitment
                .kem_ciphertexts
                .iter()
                .all(|kem_ciphertext| kem_ciphertext.len() == KEM_CIPHERTEXT_LEN);
        ensure!(is_well_formed, ProtocolError::Malformed);
        Ok(contribution_commitment)
    }
}

impl Cohort {
    /// Checks that `nodes` are enough distinct nodes of the cohort. Returns the key that is not a
    /// listed daemon's, if any, which the caller must authenticate as the enclave's by a quote.
    pub(crate) fn check_nodes(
        &self,
        nodes: &[NodeKey],
    ) -> Result<Option<Fingerprint>, ProtocolError> {
        let assisted = self.as_assisted().ok_or(ProtocolError::UnexpectedStep)?;
        ensure!(nodes.is_sorted_by(|a, b| a.node < b.node), ProtocolError::DuplicateOrUnordered);
        let node_count = nodes.len();
        let minimum = assisted.get_required_node_count();
        ensure!(node_count >= minimum, ProtocolError::TooFewNodes { present: node_count, minimum });
        let mut unlisted_nodes =
            nodes.iter().map(|node_key| node_key.node).filter(|&node| !assisted.has_daemon(node));
        let enclave = assisted.enclave.as_ref().and_then(|_| unlisted_nodes.next());
        ensure!(unlisted_nodes.next().is_none(), ProtocolError::UnknownSender);
        ensure!(
            enclave.is_some() || !self.has_noise(NoiseMode::Central),
            ProtocolError::MissingEnclave
        );
        Ok(enclave)
    }
}
