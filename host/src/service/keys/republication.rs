//! Restoring a key record from a member's copy, after the database was restored from a backup
//! that predates the record's ceremony.

use manyseal_api::KeyPublication;
use manyseal_charter::{Document, Proposal};
use manyseal_identity::{KeyId, ProposalId};
use manyseal_threshold::{Certificate, KeyRecord};

use super::KeyService;
use crate::{
    service::{Result, ServiceError},
    store::{CeremonyCompletion, StoredKey},
};

/// A key record whose certificate and provenance have been verified.
struct VerifiedPublication {
    record: KeyRecord,
    certificate: Certificate,
    /// The endorsed proposal, followed by the scheduled refresh that produced `record`, if any.
    proposals: Vec<(Proposal, Document)>,
}

impl KeyService {
    /// Verifies and stores the record in `publication`, and returns its key's id. A record whose
    /// epoch is not higher than the stored epoch changes nothing.
    pub(crate) async fn republish_record(&self, publication: KeyPublication) -> Result<KeyId> {
        let VerifiedPublication { record, certificate, proposals } =
            self.verify_publication(publication)?;
        let key_id = record.compute_key_id();
        let stored_key = self.store.get_key(key_id).await?;
        if stored_key.as_ref().is_some_and(|key| key.record.epoch >= record.epoch) {
            return Ok(key_id);
        }
        let (endorsed_proposal, endorsed_document) = &proposals[0];
        let endorsed_id = endorsed_document.proposal_id();
        if !self
            .is_proposal_applicable(endorsed_id, endorsed_proposal, stored_key.as_deref())
            .await?
        {
            let message = "`proposal` is for another key, or a later proposal has replaced it";
            return Err(ServiceError::new_conflicting_field("proposal", message));
        }
        let completion = CeremonyCompletion {
            record: &record,
            certificate: &certificate,
            endorsed_by: Some(endorsed_id),
            missing_proposals: &proposals,
        };
        self.store.complete_ceremony(completion).await?;
        tracing::info!(key = %key_id, epoch = record.epoch, "stored a republished key record");
        self.scheduler.handle_key_stored(key_id, record.proposal).await?;
        Ok(key_id)
    }

    fn verify_publication(&self, publication: KeyPublication) -> Result<VerifiedPublication> {
        let record = KeyRecord::from_bytes(&publication.record.0)
            .map_err(|error| ServiceError::new_invalid_field("record", error))?;
        let certificate = Certificate(publication.certificate);
        let endorsed = parse_proposal("proposal", publication.proposal)?;
        let refresh =
            publication.refresh.map(|document| parse_proposal("refresh", document)).transpose()?;

        let (endorsed_proposal, endorsed_document) = &endorsed;
        let charter = self.charters.find_by_hash(endorsed_proposal.charter).ok_or_else(|| {
            let message = format!("the host does not have charter {}", endorsed_proposal.charter);
            ServiceError::new_invalid_field("proposal", message)
        })?;
        record
            .check_origin(endorsed_document, &certificate, &charter, &self.charters.latest())
            .map_err(|error| ServiceError::new_disallowed_field("record", error))?;
        let (last_proposal, last_document) = refresh.as_ref().unwrap_or(&endorsed);
        if !record.satisfies_proposal(last_proposal, last_document.proposal_id()) {
            let message = "the record comes from another proposal";
            return Err(ServiceError::new_invalid_field("refresh", message));
        }
        let proposals = [endorsed].into_iter().chain(refresh).collect();
        Ok(VerifiedPublication { record, certificate, proposals })
    }

    /// Returns true if the endorsed `proposal` may authorize a new record of `stored_key`, or the
    /// first record of a key that the database lacks.
    async fn is_proposal_applicable(
        &self,
        id: ProposalId,
        proposal: &Proposal,
        stored_key: Option<&StoredKey>,
    ) -> Result<bool> {
        Ok(match stored_key {
            Some(key) => {
                key.endorsed_by == id
                    || (proposal.get_key_id().is_some() && proposal.epoch > key.record.epoch)
            }
            // A proposal to generate a key names no key, so without this check its members could
            // use the proposal for several keys.
            None => {
                self.store.get_ceremony(id).await?.is_none_or(|ceremony| ceremony.key_id.is_none())
            }
        })
    }
}

/// Parses `document`, which is the value of the body field `field`.
fn parse_proposal(field: &'static str, document: Document) -> Result<(Proposal, Document)> {
    let proposal = Proposal::from_document(&document)
        .map_err(|error| ServiceError::new_invalid_field(field, error))?;
    Ok((proposal, document))
}
