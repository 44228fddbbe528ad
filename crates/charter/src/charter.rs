//! The charter: the signed document that assigns roles to public keys and defines key policies.

use std::{
    collections::{BTreeMap, BTreeSet},
    num::NonZeroU16,
    ops::Deref,
};

use jiff::{SignedDuration, Timestamp};
use manyseal_identity::{
    CharterHash, Fingerprint, KeyId, Party, ProposalId, Statement, VerifyingKey,
};
use serde::{Deserialize, Serialize};

use crate::{Approver, Document, DocumentKind, InvalidDocument, Name, Refusal, Scheme};

/// The maximum number of `members` and `parties` together.
const MAX_DAEMONS: usize = 256;

/// The contents of a charter, before its endorsements have been verified.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CharterTerms {
    pub name: Name,
    /// The version number, which starts at 1.
    pub version: u32,
    /// The hash of the previous version, or `None` for version 1.
    pub previous: Option<CharterHash>,
    pub expires_at: Timestamp,
    /// The number of administrators that must endorse the charter or a proposal.
    pub quorum: usize,
    pub administrators: BTreeMap<Name, VerifyingKey>,
    pub members: BTreeMap<Name, VerifyingKey>,
    /// Computation parties: daemons that hold no share, and form the committees of P3+ keys.
    #[serde(default)]
    pub parties: BTreeMap<Name, VerifyingKey>,
    pub requesters: BTreeMap<Name, VerifyingKey>,
    /// An approver with the same name or key as a requester is treated as that requester.
    #[serde(default)]
    pub approvers: BTreeMap<Name, Approver>,
    pub enclave: manyseal_attestation::Policy,
    /// The policies by name. Each key is assigned a policy when it is created.
    pub policies: BTreeMap<Name, KeyPolicy>,
    /// The id of the key that each `generate` proposal without `require_proof` led to, by the proposal's hash.
    /// If present, such a proposal certifies no other key without a proof of possession.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub legacy_keys: Option<BTreeMap<ProposalId, KeyId>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KeyPolicy {
    pub requesters: BTreeSet<Name>,
    /// Whether a request may contain μ, which hides the message and its context from the signers.
    #[serde(default)]
    pub allow_mu: bool,
    /// Cedar rules. If present, they must also allow each request.
    pub rules: Option<String>,
    /// The interval in days at which keys under this policy are refreshed, with no further
    /// endorsement.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub refresh_days: Option<NonZeroU16>,
    /// If true, a waiting time ends without [`crate::NoVeto`] statements, so the host can withhold a veto.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub best_effort_veto: bool,
}

impl KeyPolicy {
    pub fn get_refresh_interval(&self) -> Option<SignedDuration> {
        self.refresh_days.map(|days| SignedDuration::from_hours(24 * i64::from(days.get())))
    }
}

impl CharterTerms {
    pub fn from_document(document: &Document) -> Result<Self, InvalidDocument> {
        let terms: Self = document.parse_body(DocumentKind::Charter)?;
        terms.validate_fields().map_err(InvalidDocument)?;
        Ok(terms)
    }

    pub fn to_document(&self) -> Result<Document, InvalidDocument> {
        self.validate_fields().map_err(InvalidDocument)?;
        Ok(Document::new(DocumentKind::Charter, self))
    }

    fn validate_fields(&self) -> Result<(), String> {
        if self.version == 0 || self.previous.is_some() != (self.version > 1) {
            return Err("every `version` after the first, and no other, has a `previous`".into());
        }
        let administrator_count = self.administrators.len();
        if !(1..=administrator_count).contains(&self.quorum) {
            return Err(format!(
                "`quorum` must be from 1 to the {administrator_count} administrators"
            ));
        }
        if self.iter_daemons().count() > MAX_DAEMONS {
            return Err(format!(
                "`members` is limited to {MAX_DAEMONS} entries, `parties` included"
            ));
        }
        if let Some(name) = self.parties.keys().find(|name| self.members.contains_key(*name)) {
            return Err(format!("`{name}` is in both `members` and `parties`"));
        }
        check_distinct_keys(self.iter_daemons().map(|(name, key)| (name, key.fingerprint())))?;
        if self.enclave.measurements.is_empty() || self.enclave.statuses.is_empty() {
            return Err("`enclave` needs at least one measurement and one status".into());
        }
        for role in [&self.administrators, &self.requesters] {
            check_distinct_keys(role.iter().map(|(name, key)| (name, key.fingerprint())))?;
        }
        let approvers = self.approvers.iter();
        check_distinct_keys(approvers.flat_map(|(name, approver)| {
            approver.iter_fingerprints().map(move |key| (name, key))
        }))?;
        for (name, approver) in &self.approvers {
            approver
                .validate_entry(self)
                .map_err(|problem| format!("approver `{name}` {problem}"))?;
        }
        if let Some((name, _)) = self.iter_daemons().find(|(_, key)| !key.algorithm().is_ml_dsa()) {
            return Err(format!("the key of `{name}` is not an ML-DSA key"));
        }
        for (policy, key_policy) in &self.policies {
            if let Some(name) =
                key_policy.requesters.iter().find(|r| !self.requesters.contains_key(*r))
            {
                return Err(format!(
                    "policy `{policy}` lists `{name}`, who is not in `requesters`"
                ));
            }
        }
        Ok(())
    }

    pub fn find_member(&self, key: Fingerprint) -> Option<(&Name, &VerifyingKey)> {
        self.members.iter().find(|(_, member)| member.fingerprint() == key)
    }

    /// Iterates over the members, followed by the computation parties.
    pub fn iter_daemons(&self) -> impl Iterator<Item = (&Name, &VerifyingKey)> {
        self.members.iter().chain(&self.parties)
    }

    pub fn find_daemon(&self, key: Fingerprint) -> Option<(&Name, &VerifyingKey)> {
        self.iter_daemons().find(|(_, daemon)| daemon.fingerprint() == key)
    }

    /// Returns the name of the daemon with `key`, or the fingerprint if this charter does not list
    /// it.
    pub fn get_daemon_name(&self, key: Fingerprint) -> String {
        self.find_daemon(key).map_or_else(|| key.to_string(), |(name, _)| name.to_string())
    }

    pub fn get_party_name(&self, party: Party) -> String {
        match party {
            Party::Enclave => "the enclave".into(),
            Party::Daemon(key) => self.get_daemon_name(key),
        }
    }

    /// Checks that every daemon on the committee of `scheme` is in `members` for P2, or in `parties`
    /// for P3+.
    pub fn check_committee(&self, scheme: Scheme) -> Result<(), Refusal> {
        let (committee, role) = match scheme {
            Scheme::P1 => return Ok(()),
            Scheme::P3(committee) => (committee, &self.parties),
            Scheme::P2(committee) => (committee, &self.members),
        };
        let is_listed = |daemon| role.values().any(|key| key.fingerprint() == daemon);
        if committee.iter_daemons().all(is_listed) { Ok(()) } else { Err(Refusal::UnknownParty) }
    }

    /// Returns the approvers on whose workstation the daemon of `member` runs.
    pub fn find_daemon_owners(&self, member: Fingerprint) -> impl Iterator<Item = &Name> {
        let member = self.find_member(member).map(|(name, _)| name);
        let is_owner =
            move |approver: &Approver| member.is_some() && approver.daemon.as_ref() == member;
        self.approvers.iter().filter(move |(_, approver)| is_owner(approver)).map(|(name, _)| name)
    }

    /// Returns true if `key` belongs to an approver or an administrator.
    pub fn has_user_key(&self, key: Fingerprint) -> bool {
        let approvers = self.approvers.values().flat_map(Approver::iter_fingerprints);
        approvers
            .chain(self.administrators.values().map(VerifyingKey::fingerprint))
            .any(|listed| listed == key)
    }

    /// Returns the administrators whose endorsement of `document` verifies.
    pub fn list_endorsers(&self, document: &Document) -> Vec<&Name> {
        let statement = Statement::Endorsement(document.compute_hash());
        let has_endorsed = |key: &VerifyingKey| {
            let endorsement = document.endorsements.iter().find(|e| e.key == key.fingerprint());
            endorsement.is_some_and(|e| key.verify_statement(statement, &e.signature.0))
        };
        self.administrators
            .iter()
            .filter(|(_, key)| has_endorsed(key))
            .map(|(name, _)| name)
            .collect()
    }

    pub fn require_quorum(&self, document: &Document) -> Result<(), Refusal> {
        let endorsement_count = self.list_endorsers(document).len();
        if endorsement_count < self.quorum {
            Err(Refusal::NoQuorum { endorsed: endorsement_count, quorum: self.quorum })
        } else {
            Ok(())
        }
    }
}

/// Fails if two names share a key, which would count twice towards a quorum or a threshold.
fn check_distinct_keys<'a>(
    keys: impl Iterator<Item = (&'a Name, Fingerprint)>,
) -> Result<(), String> {
    let mut seen = BTreeMap::new();
    for (name, key) in keys {
        if let Some(other) = seen.insert(key, name) {
            return Err(format!("`{other}` and `{name}` have the same key"));
        }
    }
    Ok(())
}

/// Charter terms that a quorum of their administrators has endorsed.
///
/// Anyone can write a charter, so a party trusts a charter only after receiving it out of band or
/// comparing its hash, never because the host served it.
#[derive(Clone, Debug)]
pub struct Charter {
    terms: CharterTerms,
    document: Document,
    hash: CharterHash,
}

impl Charter {
    pub fn from_document(document: &Document) -> Result<Self, InvalidDocument> {
        let terms = CharterTerms::from_document(document)?;
        terms.require_quorum(document).map_err(|refusal| InvalidDocument(refusal.to_string()))?;
        Ok(Self { terms, document: document.clone(), hash: document.charter_hash() })
    }

    /// Verifies `document` as an amendment of `previous`. If `previous` is `None`, `document`
    /// starts the chain and needs only its own quorum.
    pub fn verify_next_in_chain(
        previous: Option<&Self>,
        document: &Document,
    ) -> Result<Self, InvalidDocument> {
        previous.map_or_else(
            || Self::from_document(document),
            |previous| previous.apply_amendment(document),
        )
    }

    pub fn from_json(text: impl AsRef<[u8]>) -> Result<Self, InvalidDocument> {
        Self::from_document(&Document::from_json(text)?)
    }

    /// Verifies `document` as the next version. It needs a quorum of the current administrators and
    /// a quorum of its own, so that an amendment cannot lock out all administrators. An expired
    /// charter can still be amended, which is how it is renewed.
    pub fn apply_amendment(&self, document: &Document) -> Result<Self, InvalidDocument> {
        let next = Self::from_document(document)?;
        self.check_successor(&next)?;
        let to_error =
            |refusal| InvalidDocument(format!("under version {}, {refusal}", self.version));
        self.require_quorum(document).map_err(to_error)?;
        Ok(next)
    }

    /// Runs every check on the amendment `next` except the verification of its endorsements.
    pub fn check_successor(&self, next: &CharterTerms) -> Result<(), InvalidDocument> {
        let problem = if (next.previous, next.version - 1) != (Some(self.hash), self.version) {
            format!(
                "the amendment does not follow version {}, whose hash is {}",
                self.version, self.hash
            )
        } else if next.enclave.is_simulated() && next.enclave.test_root != self.enclave.test_root {
            "an amendment cannot introduce a test root".into()
        } else {
            return Ok(());
        };
        Err(InvalidDocument(problem))
    }

    /// Returns a copy of the terms with `version` and `previous` set for the next version.
    pub fn create_next_terms(&self) -> CharterTerms {
        let version = self.version.saturating_add(1);
        CharterTerms { version, previous: Some(self.hash), ..self.terms.clone() }
    }

    pub fn document(&self) -> &Document {
        &self.document
    }

    pub fn hash(&self) -> CharterHash {
        self.hash
    }
}

impl Deref for Charter {
    type Target = CharterTerms;

    fn deref(&self) -> &CharterTerms {
        &self.terms
    }
}
