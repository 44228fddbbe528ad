//! Counting acknowledgements: whether enough daemons have stored a change for it to be effective.

use std::{collections::BTreeSet, fmt};

use manyseal_identity::Fingerprint;
use serde::{Deserialize, Serialize};

use crate::{Acknowledgement, CharterTerms, StoredChange};

/// The daemons whose acknowledgements make a change effective.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct AcknowledgementQuorum {
    pub members: Vec<Fingerprint>,
    /// The number of members that can still act if none of them has stored the change.
    pub threshold: usize,
    /// Committee parties, any one of which enforces the change alone.
    pub blocking_parties: Vec<Fingerprint>,
    /// Daemons that must all store the change, whatever the other counts are.
    pub required_daemons: Vec<Fingerprint>,
    /// Daemons that should store the change, but do not decide whether it is effective.
    pub other_daemons: Vec<Fingerprint>,
}

/// The result of counting verified acknowledgements. Daemons are given by name.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Confirmation {
    pub acknowledged: Vec<String>,
    pub missing: Vec<String>,
    /// The number of acknowledging daemons that may be faulty before a malicious host can undo the
    /// change. `None` if the host can undo the change alone.
    pub tolerated_faults: Option<usize>,
}

impl AcknowledgementQuorum {
    /// The quorum for an amendment of `previous`. The host can hide keys from a verifier, so this
    /// assumes the lowest threshold that a key can have.
    pub fn for_amendment(previous: &CharterTerms) -> Self {
        Self {
            members: previous.members.values().map(|key| key.fingerprint()).collect(),
            threshold: 2,
            other_daemons: previous.parties.values().map(|key| key.fingerprint()).collect(),
            ..Self::default()
        }
    }

    /// Verifies `acknowledgements` under `charter`, and counts those whose change `is_expected` accepts.
    pub fn verify_and_count(
        &self,
        acknowledgements: &[Acknowledgement],
        is_expected: impl Fn(StoredChange) -> bool,
        charter: &CharterTerms,
    ) -> Confirmation {
        let verified = acknowledgements.iter().filter(|candidate| {
            is_expected(candidate.change) && candidate.verify_signature(charter)
        });
        self.count_daemons(&verified.map(|verified| verified.daemon).collect(), charter)
    }

    /// Counts `verified_daemons`, whose acknowledgements the caller has verified.
    pub fn count_daemons(
        &self,
        verified_daemons: &BTreeSet<Fingerprint>,
        charter: &CharterTerms,
    ) -> Confirmation {
        let count_verified = |daemons: &[Fingerprint]| {
            daemons.iter().filter(|daemon| verified_daemons.contains(daemon)).count()
        };
        let required_members = (self.members.len() + 1).saturating_sub(self.threshold);
        let member_margin = count_verified(&self.members).checked_sub(required_members);
        let party_margin = count_verified(&self.blocking_parties).checked_sub(1);
        let has_required = count_verified(&self.required_daemons) == self.required_daemons.len();

        let daemons = self
            .members
            .iter()
            .chain(&self.blocking_parties)
            .chain(&self.required_daemons)
            .chain(&self.other_daemons);
        let list_names = |is_verified: bool| {
            let selected =
                daemons.clone().filter(|daemon| verified_daemons.contains(daemon) == is_verified);
            let names =
                BTreeSet::from_iter(selected.map(|&daemon| charter.get_daemon_name(daemon)));
            Vec::from_iter(names)
        };
        Confirmation {
            acknowledged: list_names(true),
            missing: list_names(false),
            tolerated_faults: member_margin.max(party_margin).filter(|_| has_required),
        }
    }
}

impl Confirmation {
    pub fn is_effective(&self) -> bool {
        self.tolerated_faults.is_some()
    }

    pub fn count_daemons(&self) -> usize {
        self.acknowledged.len() + self.missing.len()
    }
}

/// Formats the result as complete sentences, for a terminal or a web page.
impl fmt::Display for Confirmation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let daemon_count = self.count_daemons();
        if self.missing.is_empty() {
            return write!(f, "All {daemon_count} daemons have signed an acknowledgement.");
        }
        write!(
            f,
            "{} of {daemon_count} daemons have signed an acknowledgement. Missing: {}. ",
            self.acknowledged.len(),
            self.missing.join(", ")
        )?;
        match self.tolerated_faults {
            None => f.write_str("That is not enough against a hostile host."),
            Some(0) => f.write_str(
                "That is enough against a hostile host, unless an acknowledging daemon is faulty.",
            ),
            Some(faults) => write!(
                f,
                "That is enough against a hostile host, unless more than {faults} of the acknowledging daemons are faulty."
            ),
        }
    }
}
