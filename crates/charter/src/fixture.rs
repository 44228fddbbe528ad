//! A prebuilt charter with all of its private keys, for tests and benchmarks.

use std::collections::BTreeMap;

use jiff::{SignedDuration, Timestamp};
use manyseal_identity::{
    Algorithm, Assertion, Digest, KeyId, Passkey, PasskeyKey, Proof, RequestId, SigningKey,
    Statement, VerifyingKey,
    base64::{self, Base64},
};
use manyseal_mldsa::Level;

use crate::{
    Approval, Approver, Ceremony, Charter, CharterTerms, Committee, Document, KeyPolicy, Name,
    NoVeto, Participant, Payloads, Profile, Proposal, RequestParams, Scheme, VoteChoice,
};

/// Two of three administrators form a quorum. `requester-1` may use keys under the policies `open`,
/// which allows μ, and `strict`; `requester-2` may use none. The three approvers are in `everyone`.
#[derive(Clone)]
pub struct Fixture {
    pub now: Timestamp,
    pub administrators: Vec<SigningKey>,
    pub members: Vec<SigningKey>,
    pub parties: Vec<SigningKey>,
    pub requesters: Vec<SigningKey>,
    pub approvers: Vec<SigningKey>,
    pub document: Document,
    pub charter: Charter,
}

/// A simulated passkey authenticator and browser. Assertions are built from the public fields,
/// which tests can corrupt.
#[derive(Clone)]
pub struct Authenticator {
    pub key: SigningKey,
    pub relying_party: String,
    pub flags: u8,
    pub client_data: serde_json::Value,
}

impl Authenticator {
    pub fn register_passkey(origin: &str, at_daemon: bool) -> (Self, Passkey) {
        let key = SigningKey::new_random(Algorithm::P256);
        let id = Base64(key.fingerprint().0.into());
        let public = PasskeyKey::Standard(key.verifying_key().clone());
        let passkey =
            Passkey { id, key: public, origin: origin.into(), at_daemon, in_browser: false };
        let client_data =
            serde_json::json!({"type": "webauthn.get", "origin": origin, "crossOrigin": false});
        (
            Self { key, relying_party: passkey.get_host_name().into(), flags: 0b101, client_data },
            passkey,
        )
    }

    pub fn create_proof(&self, statement: Statement<'_>) -> Proof {
        let mut client_data = self.client_data.clone();
        client_data["challenge"] =
            base64::encode_bytes(&Digest::compute(&statement.to_bytes()).0).into();
        let client_data = client_data.to_string().into_bytes();
        let data =
            [&Digest::compute(self.relying_party.as_bytes()).0[..], &[self.flags, 0, 0, 0, 0]]
                .concat();
        let signature =
            Base64(self.key.sign_message(&[&data[..], &Digest::compute(&client_data).0].concat()));
        let assertion =
            Assertion { authenticator_data: Base64(data), client_data: Base64(client_data) };
        Proof { signature, webauthn: Some(assertion) }
    }

    pub fn sign_vote(&self, approver: &str, request: RequestId, vote: VoteChoice) -> Approval {
        let proof = self.create_proof(vote.to_statement(request, ""));
        Approval { approver: parse_name(approver), vote, reason: String::new(), proof }
    }
}

pub fn parse_name(text: &str) -> Name {
    text.parse().expect("a valid name")
}

fn assign_names(
    prefix: &str,
    keys: Vec<SigningKey>,
) -> (Vec<SigningKey>, BTreeMap<Name, VerifyingKey>) {
    let named = (1..).zip(&keys);
    let named =
        named.map(|(n, key)| (parse_name(&format!("{prefix}-{n}")), key.verifying_key().clone()));
    let named = named.collect();
    (keys, named)
}

impl Fixture {
    pub fn new(member_count: usize, enclave: manyseal_attestation::Policy) -> Self {
        Self::with_keys(member_count, enclave, |_| SigningKey::new_random(Algorithm::MlDsa65))
    }

    /// Derives every key from a fixed seed, so that the keys are the same in every run.
    pub fn with_fixed_keys(member_count: usize) -> Self {
        let enclave = manyseal_attestation::Policy::new(vec![Digest([0; 32])]);
        Self::with_keys(member_count, enclave, |name| {
            SigningKey::from_seed(&Digest::compute(name.as_bytes()).0)
        })
    }

    fn with_keys(
        member_count: usize,
        enclave: manyseal_attestation::Policy,
        create_key: fn(String) -> SigningKey,
    ) -> Self {
        let create_role = |prefix, count| {
            assign_names(prefix, (0..count).map(|n| create_key(format!("{prefix} {n}"))).collect())
        };
        let now = Timestamp::constant(1_900_000_000, 0);
        let (administrators, administrator_keys) = create_role("administrator", 3);
        let (members, member_keys) = create_role("member", member_count);
        let (parties, party_keys) = create_role("party", 3);
        let (requesters, requester_keys) = create_role("requester", 2);
        let (approvers, approver_keys) = create_role("approver", 3);
        let build_approver = |(name, key)| {
            let groups = [parse_name("everyone")].into();
            (name, Approver { groups, key: Some(key), ..Approver::default() })
        };
        let build_policy = |allow_mu| KeyPolicy {
            requesters: [parse_name("requester-1")].into(),
            allow_mu,
            ..KeyPolicy::default()
        };
        let terms = CharterTerms {
            name: parse_name("fixture"),
            version: 1,
            previous: None,
            expires_at: now + SignedDuration::from_hours(365 * 24),
            quorum: 2,
            administrators: administrator_keys,
            members: member_keys,
            parties: party_keys,
            requesters: requester_keys,
            approvers: approver_keys.into_iter().map(build_approver).collect(),
            enclave,
            policies: [
                (parse_name("open"), build_policy(true)),
                (parse_name("strict"), build_policy(false)),
            ]
            .into(),
            legacy_keys: None,
        };
        let document =
            endorse_with_quorum(terms.to_document().expect("valid terms"), &administrators);
        let charter = Charter::from_document(&document).expect("a quorum has signed");
        Self { now, administrators, members, parties, requesters, approvers, document, charter }
    }

    /// Creates a fixture with a placeholder measurement, for tests that perform no attestation.
    pub fn without_enclave(member_count: usize) -> Self {
        Self::new(member_count, manyseal_attestation::Policy::new(vec![Digest([0; 32])]))
    }

    /// Returns a proposal to generate a P1 key for all members, under the policy `open`.
    pub fn build_proposal(&self, level: Level, threshold: usize) -> Proposal {
        let participants =
            (1..).zip(&self.members).map(|(index, m)| Participant { index, key: m.fingerprint() });
        Proposal {
            ceremony: Ceremony::Generate,
            id: Digest([0; 32]),
            charter: self.charter.hash(),
            expires_at: self.now + SignedDuration::from_hours(1),
            epoch: 1,
            level,
            scheme: Scheme::P1,
            policy: parse_name("open"),
            threshold,
            members: participants.collect(),

            require_proof: true,
            abandoned: Vec::new(),
        }
    }

    /// Like [`Self::build_proposal`], for `profile`. A P3+ committee is the first two parties and
    /// the enclave.
    pub fn build_proposal_with_profile(
        &self,
        profile: Profile,
        level: Level,
        threshold: usize,
    ) -> Proposal {
        let select_mac_key_holders =
            |daemons: &[SigningKey]| [0, 1].map(|n| daemons[n].fingerprint());
        let scheme = match profile {
            Profile::P1 => Scheme::P1,
            Profile::P3 => Scheme::P3(Committee {
                mac_key_holders: select_mac_key_holders(&self.parties),
                third_daemon: None,
            }),
            Profile::P2 => Scheme::P2(Committee {
                mac_key_holders: select_mac_key_holders(&self.members),
                third_daemon: Some(self.members[2].fingerprint()),
            }),
        };
        Proposal { scheme, ..self.build_proposal(level, threshold) }
    }

    pub fn endorse_proposal(&self, proposal: &Proposal) -> Document {
        endorse_with_quorum(proposal.to_document().expect("a valid proposal"), &self.administrators)
    }

    pub fn build_amendment(
        &self,
        charter: &Charter,
        change: impl FnOnce(&mut CharterTerms),
    ) -> Document {
        let mut terms = charter.create_next_terms();
        change(&mut terms);
        endorse_with_quorum(terms.to_document().expect("valid terms"), &self.administrators)
    }

    /// Advances to the next charter version, in which the policy `open` has `rules`.
    pub fn with_rules(mut self, rules: &str, change: impl FnOnce(&mut CharterTerms)) -> Self {
        self.document = self.build_amendment(&self.charter, |terms| {
            terms.policies.get_mut("open").expect("the fixture defines the policy").rules =
                Some(rules.into());
            change(terms);
        });
        self.charter = Charter::from_document(&self.document).expect("a quorum has signed");
        self
    }

    /// Signs `vote` on `request` with the key file of `approver-<number>`.
    pub fn sign_vote(&self, number: usize, request: RequestId, vote: VoteChoice) -> Approval {
        let approver = parse_name(&format!("approver-{number}"));
        let key = &self.approvers[number - 1];
        Approval::from_key_file(approver, key, request, vote, String::new())
    }

    /// Signs with the key of `member-<number>` for `approver-<number>`, who must own that daemon in
    /// the charter.
    pub fn sign_no_veto(&self, number: usize, request: RequestId, waited_seconds: u32) -> NoVeto {
        let approver = parse_name(&format!("approver-{number}"));
        NoVeto::sign_statement(&self.members[number - 1], request, approver, waited_seconds)
    }

    /// Returns the parameters of a request from `requester-1`, with a window of one hour.
    pub fn build_request_params(&self, key: KeyId, payloads: impl Into<Payloads>) -> RequestParams {
        let expires_at = self.now + SignedDuration::from_hours(1);
        let requester = parse_name("requester-1");
        RequestParams {
            id: "order".into(),
            requester,
            key,
            payloads: payloads.into(),
            issued_at: None,
            expires_at,
            note: None,
        }
    }
}

/// Makes `approver-<n>` the owner of `member-<n>`, for each n that has both.
pub fn assign_daemons(terms: &mut CharterTerms) {
    for (approver, member) in terms.approvers.values_mut().zip(terms.members.keys()) {
        approver.daemon = Some(member.clone());
    }
}

fn endorse_with_quorum(mut document: Document, administrators: &[SigningKey]) -> Document {
    administrators[..2].iter().for_each(|administrator| document.add_endorsement(administrator));
    document
}
