//! Fetches other versions of a charter that the caller trusts. Later versions are verified by their
//! endorsements and earlier versions by their hashes, so the host can withhold a version but cannot
//! forge it.

use std::time::Duration;

use manyseal_api::{AmendmentList, Pairing, PairingOffer};
use manyseal_charter::{Charter, CharterTerms, Document, Proposal};
use manyseal_identity::{CharterHash, Digest, base64::Base64};
use manyseal_threshold::{Certificate, KeyRecord, ProvenanceError};

use crate::{CheckedKey, Client, Error, Result, to_untrusted_error};

impl Client {
    /// Submits the amendment `document`, and returns it with the endorsements that the host has
    /// collected, which may still be fewer than the quorum.
    pub fn amend_charter(&self, document: &Document) -> Result<Document> {
        self.http.post_json("/v1/charters", document)
    }

    /// Returns the amendments that wait for endorsements. The response is not verified.
    pub fn list_amendments(&self) -> Result<Vec<Document>> {
        Ok(self.http.get_json::<AmendmentList>("/v1/amendments", Duration::ZERO)?.amendments)
    }

    pub fn offer_pairing(&self, id: Digest) -> Result<Pairing> {
        self.http.post_json("/v1/pairings", &PairingOffer { id })
    }

    pub fn fetch_pairing(&self, id: Digest) -> Result<Pairing> {
        self.http.get_json(&format!("/v1/pairings/{id}"), Duration::ZERO)
    }

    pub fn fetch_latest_charter(&self, trusted: &Charter) -> Result<Charter> {
        let mut charter = trusted.clone();
        while let Some(next) = self.fetch_next_charter(&charter)? {
            charter = next;
        }
        Ok(charter)
    }

    /// Returns the verified successor of `trusted`, or `None` if the host serves none.
    pub(crate) fn fetch_next_charter(&self, trusted: &Charter) -> Result<Option<Charter>> {
        let next = self.fetch_charter_document(u64::from(trusted.version) + 1)?;
        next.map(|next| trusted.apply_amendment(&next).map_err(to_untrusted_error)).transpose()
    }

    /// Returns the version with `hash`, if that is `trusted`, or precedes or follows `trusted`.
    pub fn find_charter(&self, trusted: &Charter, hash: CharterHash) -> Result<Option<Charter>> {
        let mut charter = if trusted.hash() == hash {
            trusted.clone()
        } else {
            self.fetch_latest_charter(trusted)?
        };
        while charter.hash() != hash {
            let Some(earlier) = self.fetch_previous_charter(&charter)? else { return Ok(None) };
            charter = earlier;
        }
        Ok(Some(charter))
    }

    /// Returns the version whose hash `trusted` names as `previous`, or `None` if the host serves no such version.
    pub fn fetch_previous_charter(&self, trusted: &CharterTerms) -> Result<Option<Charter>> {
        let earlier = self.fetch_charter_document(u64::from(trusted.version) - 1)?;
        let earlier = earlier.filter(|earlier| Some(earlier.charter_hash()) == trusted.previous);
        earlier
            .map(|earlier| Charter::from_document(&earlier).map_err(to_untrusted_error))
            .transpose()
    }

    /// Checks that the administrators endorsed the proposal for `key`, and that each of its members
    /// has signed its record.
    pub fn verify_key_origin(&self, key: &CheckedKey, trusted: &Charter) -> Result<()> {
        self.check_record(
            &key.record,
            &key.description.proposal,
            &key.description.certificate,
            trusted,
        )
    }

    pub(crate) fn check_record(
        &self,
        record: &KeyRecord,
        document: &Document,
        certificate: &[Base64],
        trusted: &Charter,
    ) -> Result<()> {
        let proposal = Proposal::from_document(document).map_err(to_untrusted_error)?;
        let charter =
            self.find_charter(trusted, proposal.charter)?.ok_or(ProvenanceError::Unendorsed);
        let certificate = Certificate(certificate.into());
        // Only a record without a proof depends on a later version's `legacy_keys`.
        let latest = match record.proof {
            Some(_) => trusted,
            None => &self.fetch_latest_charter(trusted)?,
        };
        charter
            .and_then(|charter| record.check_origin(document, &certificate, &charter, latest))
            .map_err(to_untrusted_error)
    }

    /// Returns the host's document for `version` of the charter, without verifying it.
    pub fn fetch_charter_document(&self, version: u64) -> Result<Option<Document>> {
        match self.http.get_json(&format!("/v1/charters/{version}"), Duration::ZERO) {
            Err(Error::Refused(problem)) if problem.status == 404 => Ok(None),
            result => result.map(Some),
        }
    }
}
