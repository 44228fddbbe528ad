//! Verification of a request's terminal state, and queries for outcomes that the daemon missed.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use manyseal_api::SessionState;
use manyseal_charter::{
    AcknowledgementQuorum, CharterTerms, Confirmation, MAX_MEMBERS, StoredChange,
};
use manyseal_identity::{Fingerprint, RecordHash, RequestId};
use manyseal_threshold::{KeyRecord, has_current_record};
use manyseal_wire::TerminalState;
use serde::{Deserialize, Serialize};

use super::{PendingRequestStore, RequestEntry};
use crate::cancellation::PendingAcknowledgement;

const OUTCOME_RETRY_INTERVAL: SignedDuration = SignedDuration::from_secs(10);
/// The most members of a key, plus the three parties of its committee.
const MAX_ACKNOWLEDGEMENTS: usize = MAX_MEMBERS + 3;

/// What this daemon has verified of the final state that a host reported.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum OutcomeEvidence {
    #[default]
    None,
    /// The signature of the first payload is valid.
    Signature,
    /// `daemons` have acknowledged the cancellation or veto under the key record with hash
    /// `record`, which this daemon holds.
    Acknowledgements {
        record: RecordHash,
        quorum: AcknowledgementQuorum,
        daemons: BTreeSet<Fingerprint>,
    },
}

impl OutcomeEvidence {
    pub(crate) fn count_acknowledgements(&self, charter: &CharterTerms) -> Option<Confirmation> {
        let Self::Acknowledgements { quorum, daemons, .. } = self else { return None };
        Some(quorum.count_daemons(daemons, charter))
    }
}

impl PendingRequestStore {
    /// Returns at most `limit` requests whose outcome is unknown and was not queried within
    /// `OUTCOME_RETRY_INTERVAL`, and marks them as queried at `now`.
    pub fn take_outcome_queries(&mut self, limit: usize, now: Timestamp) -> Vec<RequestId> {
        let is_due = |entry: &&mut RequestEntry| {
            entry.is_outcome_unknown(now)
                && (entry.outcome_requested_at).is_none_or(|requested_at| {
                    now.duration_since(requested_at).abs() >= OUTCOME_RETRY_INTERVAL
                })
        };
        let mut requests = Vec::new();
        for entry in self.entries.values_mut().filter(is_due).take(limit) {
            entry.outcome_requested_at = Some(now);
            requests.push(entry.summary.id);
        }
        requests
    }

    /// Verifies the evidence in `terminal_state` for `entry`, which must be final. Returns the
    /// acknowledgement that the host requests, if this daemon holds the key record.
    pub(super) fn verify_terminal_state(
        &self,
        entry: &mut RequestEntry,
        terminal_state: &TerminalState,
    ) -> anyhow::Result<Option<PendingAcknowledgement>> {
        if terminal_state.record.is_empty() || entry.evidence == OutcomeEvidence::Signature {
            return Ok(None);
        }
        let record = KeyRecord::from_bytes(&terminal_state.record)?;
        let key = entry.summary.key;
        anyhow::ensure!(
            record.compute_key_id() == key,
            "the host sent the record of a key other than {key}"
        );
        let request = self.load_request(entry.summary.id)?;

        if let Some(signature) = &terminal_state.first_signature {
            let public_key = record.to_public_key();
            let mu = request.payloads[0].compute_mu(&public_key)?;
            if entry.summary.state == SessionState::Signed
                && public_key.verify_signature(&mu, signature)
            {
                entry.evidence = OutcomeEvidence::Signature;
            }
            return Ok(None);
        }

        let record_hash = record.compute_hash();
        if !has_current_record(&self.store, &record)? {
            return Ok(None);
        }
        let change = StoredChange::Cancellation { request: entry.summary.id, record: record_hash };
        let mut daemons = match &entry.evidence {
            OutcomeEvidence::Acknowledgements { record, daemons, .. } if *record == record_hash => {
                daemons.clone()
            }
            _ => BTreeSet::new(),
        };
        for acknowledgement in terminal_state.acknowledgements.iter().take(MAX_ACKNOWLEDGEMENTS) {
            if acknowledgement.change == change && acknowledgement.verify_signature(&self.charter) {
                daemons.insert(acknowledgement.daemon);
            }
        }
        entry.evidence = OutcomeEvidence::Acknowledgements {
            record: record_hash,
            quorum: record.build_blocking_quorum(),
            daemons,
        };
        // An entry reported as signed can be evicted, and the daemon could then contribute again.
        let can_acknowledge = terminal_state.needs_acknowledgement
            && entry.summary.state != SessionState::Signed
            && !entry.predates_restoration;
        Ok(can_acknowledge.then(|| PendingAcknowledgement::new(change, &request)))
    }
}
