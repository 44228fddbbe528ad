//! Listing the daemons' acknowledgements, and counting them for the console. REST clients verify
//! and count acknowledgements themselves.

use std::sync::Arc;

use manyseal_charter::{Acknowledgement, AcknowledgementQuorum, Confirmation, StoredChange};
use manyseal_identity::{Digest, KeyId, ProposalId};
use manyseal_threshold::ExpectedErasure;

use super::Result;
use crate::store::{CharterChain, JobState, SessionRecord, Store};

pub(crate) struct AcknowledgementService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
}

impl AcknowledgementService {
    /// Returns the unverified acknowledgements of `subject`, which is the hash of a charter, a key
    /// record or a request.
    pub(crate) async fn list_acknowledgements(
        &self,
        subject: Digest,
    ) -> Result<Vec<Acknowledgement>> {
        Ok(self.store.list_acknowledgements(subject).await?)
    }

    /// Counts the acknowledgements of the latest charter.
    pub(crate) async fn count_charter_acknowledgements(&self) -> Result<Confirmation> {
        let latest = self.charters.latest();
        let previous = latest.previous.and_then(|hash| self.charters.find_by_hash(hash));
        let previous = previous.unwrap_or_else(|| latest.clone());
        let acknowledgements = self.list_acknowledgements(latest.hash().to_digest()).await?;
        let expected = StoredChange::Charter(latest.hash());
        let quorum = AcknowledgementQuorum::for_amendment(&previous);
        Ok(quorum.verify_and_count(&acknowledgements, |change| change == expected, &previous))
    }

    /// Counts the acknowledgements of the latest completed ceremony of `key_id`, and returns that
    /// ceremony's id with the count. Returns `None` if the ceremony erased no shares.
    pub(crate) async fn count_key_acknowledgements(
        &self,
        key_id: KeyId,
    ) -> Result<Option<(ProposalId, Confirmation)>> {
        let ceremonies = self.store.list_key_ceremonies(key_id).await?;
        let Some(latest) = ceremonies.iter().find(|ceremony| ceremony.state == JobState::Signed)
        else {
            return Ok(None);
        };
        let records = ceremonies.iter().filter_map(|ceremony| ceremony.encoded_record.as_deref());
        let Ok(expected) = ExpectedErasure::new(&latest.document, records, &self.charters.latest())
        else {
            return Ok(None);
        };
        let acknowledgements =
            self.list_acknowledgements(expected.change.get_subject_hash()).await?;
        let charter = self.charters.find_by_hash(expected.charter);
        Ok(charter.map(|charter| {
            (latest.id, expected.count_acknowledgements(&acknowledgements, &charter))
        }))
    }

    /// Counts the acknowledgements of `session`. Returns `None` unless it is cancelled or vetoed.
    pub(crate) async fn count_session_acknowledgements(
        &self,
        session: &SessionRecord,
    ) -> Result<Option<Confirmation>> {
        if !session.is_cancelled_or_vetoed() {
            return Ok(None);
        }
        let Some(key) = self.store.get_key(session.key_id).await? else { return Ok(None) };
        let acknowledgements = self.list_acknowledgements(session.id.to_digest()).await?;
        // The key may have been refreshed since the cancellation, so any record hash is accepted.
        let is_expected = |change| match change {
            StoredChange::Cancellation { request, .. } => request == session.id,
            _ => false,
        };
        let quorum = key.record.build_blocking_quorum();
        Ok(Some(quorum.verify_and_count(&acknowledgements, is_expected, &self.charters.latest())))
    }
}
