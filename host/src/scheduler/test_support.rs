//! A mock clock and an appliance without sockets or a database, for the state machines' tests.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use manyseal_charter::{Payload, Payloads, Profile, Proposal, SignedRequest, fixture::Fixture};
use manyseal_identity::{Digest, Fingerprint, RequestId, SigningKey};
use manyseal_mldsa::{FullPublicKey, Level};
use manyseal_policy::PolicySet;
use manyseal_threshold::KeyRecord;

use super::clock::ClockReading;
use crate::{
    relay::MockNetwork,
    store::{SessionPhase, SessionRecord, StoredKey},
};

const KEY_SEED: [u8; 32] = [7; 32];

/// A 2-of-3 key whose members and parties are all online.
pub(super) struct MockAppliance {
    pub fixture: Fixture,
    pub charter: PolicySet,
    pub network: MockNetwork,
    /// The proposal that generated `key`.
    pub proposal: Proposal,
    pub key: Arc<StoredKey>,
    pub members: Vec<Fingerprint>,
    /// The mock clock.
    pub now: ClockReading,
}

impl MockAppliance {
    pub(super) fn new(profile: Profile) -> Self {
        let fixture = Fixture::with_fixed_keys(3);
        let proposal = fixture.build_proposal_with_profile(profile, Level::MlDsa65, 2);
        let (public_key, _) = FullPublicKey::generate(proposal.level, &KEY_SEED);
        let record = KeyRecord {
            proposal: [0; 32].into(),
            epoch: proposal.epoch,
            scheme: proposal.scheme,
            policy: proposal.policy.clone(),
            level: proposal.level,
            rho: *public_key.rho(),
            t: public_key.t().clone(),
            threshold: proposal.threshold,
            members: proposal.members.clone(),
            share_hashes: vec![Digest([0; 32]); proposal.members.len()],

            proof: None,
        };
        let daemons = fixture.members.iter().chain(&fixture.parties).map(SigningKey::fingerprint);
        Self {
            charter: PolicySet::new(fixture.charter.clone()),
            network: MockNetwork::new(fixture.charter.hash(), daemons),
            proposal,
            key: StoredKey::from_record(record).into(),
            members: fixture.members.iter().map(SigningKey::fingerprint).collect(),
            now: ClockReading { instant: Instant::now(), timestamp: fixture.now },
            fixture,
        }
    }

    pub(super) fn advance_clock(&mut self, duration: Duration) {
        self.now.instant += duration;
        self.now.timestamp += duration;
    }

    /// Returns a ready session of the key, whose id is derived from `number`.
    pub(super) fn build_session(&self, number: usize) -> SessionRecord {
        SessionRecord {
            id: build_session_id(number),
            requester: "requester-1".into(),
            request_id: number.to_string(),
            key_id: self.key.id,
            created_at: self.now.timestamp,
            expires_at: self.now.timestamp + Duration::from_hours(1),
            batch_size: None,
            phase: SessionPhase::Ready,
            approval_status: None,
        }
    }

    /// Returns a request to sign `messages` with the key.
    pub(super) fn build_request(&self, messages: &[&str]) -> SignedRequest {
        let build_payload =
            |message: &&str| Payload::Message { message: (*message).into(), context: Vec::new() };
        let payloads = match messages {
            [message] => build_payload(message).into(),
            _ => Payloads::Batch(messages.iter().map(build_payload).collect()),
        };
        self.fixture
            .build_request_params(self.key.id, payloads)
            .sign_request(&self.fixture.requesters[0])
    }
}

pub(super) fn build_session_id(number: usize) -> RequestId {
    RequestId::from_body(&number.to_be_bytes())
}

/// Returns a valid signature on `message` under the key of every [`MockAppliance`].
pub(super) fn sign_message(message: &str) -> Bytes {
    SigningKey::from_seed(&KEY_SEED).sign_message(message.as_bytes()).into()
}
