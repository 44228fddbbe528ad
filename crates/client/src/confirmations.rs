//! Verifying that a change has reached the daemons. Every count here is of signatures that verify
//! under the caller's charter, so the host can lower a count but cannot raise it.

use std::time::Duration;

use manyseal_api::{AcknowledgementList, Ceremony, SessionState};
use manyseal_charter::{
    Acknowledgement, AcknowledgementQuorum, Charter, Confirmation, Document, Proposal, StoredChange,
};
use manyseal_identity::{CharterHash, Digest, RequestId};
use manyseal_threshold::{ErasureQuorumError, ExpectedErasure, KeyRecord};

use crate::{Client, Error, Result, to_invalid_error};

/// The charter versions that [`Client::confirm_amendment`] has verified for one amendment, so that
/// each poll fetches only newer versions.
pub struct AmendmentTracker<'a> {
    amendment: &'a Charter,
    /// The version whose daemons must acknowledge `amendment`, once it has been fetched.
    previous: Option<Charter>,
    latest: Charter,
    /// The hashes of the versions from `amendment` to `latest`.
    accepted_hashes: Vec<CharterHash>,
}

impl<'a> AmendmentTracker<'a> {
    /// `amendment` must descend from a charter that the caller trusts.
    pub fn new(amendment: &'a Charter) -> Self {
        Self {
            amendment,
            previous: None,
            latest: amendment.clone(),
            accepted_hashes: vec![amendment.hash()],
        }
    }
}

/// The erasure that a reshare or a retirement requires, with the charter that its proposal names.
pub struct RequiredErasure {
    pub expected: ExpectedErasure,
    charter: Charter,
}

impl Client {
    /// Counts the daemons that enforce the amendment of `tracker`, or a later version.
    pub fn confirm_amendment(&self, tracker: &mut AmendmentTracker<'_>) -> Result<Confirmation> {
        let AmendmentTracker { amendment, previous, latest, accepted_hashes } = tracker;
        let previous = match previous {
            Some(previous) => previous,
            None => previous.insert(self.fetch_amended_charter(amendment)?),
        };
        while let Some(next) = self.fetch_next_charter(latest)? {
            accepted_hashes.push(next.hash());
            *latest = next;
        }
        let mut acknowledgements = Vec::new();
        for hash in accepted_hashes.iter() {
            acknowledgements.extend(self.fetch_acknowledgements(hash.to_digest())?);
        }
        let is_expected = |change| matches!(change, StoredChange::Charter(hash) if accepted_hashes.contains(&hash));
        let quorum = AcknowledgementQuorum::for_amendment(previous);
        Ok(quorum.verify_and_count(&acknowledgements, is_expected, previous))
    }

    /// Returns the version that `amendment` replaces, or `amendment` if it is the first version.
    fn fetch_amended_charter(&self, amendment: &Charter) -> Result<Charter> {
        let Some(hash) = amendment.previous else { return Ok(amendment.clone()) };
        self.fetch_previous_charter(amendment)?.ok_or_else(|| {
            Error::UntrustedResponse(format!("the host does not serve the earlier charter {hash}"))
        })
    }

    /// Counts the daemons of `record` that have never contributed to `request`, and never will.
    /// `record` must be certified.
    pub fn confirm_cancellation(
        &self,
        request: RequestId,
        record: &KeyRecord,
        charter: &Charter,
    ) -> Result<Confirmation> {
        let expected = StoredChange::Cancellation { request, record: record.compute_hash() };
        let acknowledgements = self.fetch_acknowledgements(request.to_digest())?;
        Ok(record.build_blocking_quorum().verify_and_count(
            &acknowledgements,
            |change| change == expected,
            charter,
        ))
    }

    /// Returns the erasure that the reshare or retirement `proposal` requires. `latest` is the
    /// latest charter.
    pub fn fetch_required_erasure(
        &self,
        proposal: &Document,
        latest: &Charter,
    ) -> Result<RequiredErasure> {
        let key = Proposal::from_document(proposal).map_err(to_invalid_error)?.get_key_id();
        let ceremonies = match key {
            Some(key) => self.list_ceremonies(key)?,
            None => Vec::new(),
        };
        let expected = ExpectedErasure::new(proposal, iter_records(&ceremonies), latest);
        self.attach_charter(expected.map_err(to_invalid_error)?, latest)
    }

    /// Returns the erasure that the latest completed ceremony requires, or `None` if that ceremony
    /// erases no shares. `ceremonies` are those of one key, from [`Self::list_ceremonies`].
    pub fn find_latest_erasure(
        &self,
        ceremonies: &[Ceremony],
        latest: &Charter,
    ) -> Result<Option<RequiredErasure>> {
        let completed = ceremonies.iter().find(|ceremony| ceremony.state == SessionState::Signed);
        let Some(completed) = completed else { return Ok(None) };
        match ExpectedErasure::new(&completed.proposal, iter_records(ceremonies), latest) {
            Ok(expected) => self.attach_charter(expected, latest).map(Some),
            Err(ErasureQuorumError::NothingErased(_)) => Ok(None),
            Err(error) => Err(to_invalid_error(error)),
        }
    }

    fn attach_charter(
        &self,
        expected: ExpectedErasure,
        latest: &Charter,
    ) -> Result<RequiredErasure> {
        let hash = expected.charter;
        let charter = self.find_charter(latest, hash)?.ok_or_else(|| {
            Error::UntrustedResponse(format!("the host does not serve charter {hash}"))
        })?;
        Ok(RequiredErasure { expected, charter })
    }

    /// Counts the daemons that have performed `erasure`.
    pub fn confirm_erasure(&self, erasure: &RequiredErasure) -> Result<Confirmation> {
        let RequiredErasure { expected, charter } = erasure;
        let acknowledgements = self.fetch_acknowledgements(expected.change.get_subject_hash())?;
        Ok(expected.count_acknowledgements(&acknowledgements, charter))
    }

    /// Fetches the acknowledgements for the hash `subject`. The response is not verified.
    fn fetch_acknowledgements(&self, subject: Digest) -> Result<Vec<Acknowledgement>> {
        let path = format!("/v1/acknowledgements/{subject}");
        Ok(self.http.get_json::<AcknowledgementList>(&path, Duration::ZERO)?.acknowledgements)
    }
}

/// Iterates over the encoded key records that `ceremonies` produced.
fn iter_records(ceremonies: &[Ceremony]) -> impl Iterator<Item = &[u8]> {
    ceremonies.iter().filter_map(|ceremony| Some(&ceremony.record.as_ref()?.0[..]))
}
