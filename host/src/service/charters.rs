//! Collecting endorsements for the next charter, and adopting that charter.

use std::sync::Arc;

use jiff::Timestamp;
use manyseal_charter::{CharterTerms, Document};
use manyseal_policy::PolicySet;

use super::{Result, ServiceError, invitations::draft_amendment};
use crate::{
    relay::Relay,
    scheduler::Scheduler,
    store::{self, AcceptedInvitation, CharterChain, Store},
};

/// The maximum number of listed drafts, and separately of listed invitations. The limit is low
/// because each amendment contains a whole charter.
const MAX_LISTED_AMENDMENTS: usize = 10;

pub(crate) struct CharterService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub relay: Arc<Relay>,
    pub scheduler: Arc<Scheduler>,
}

/// The state of a submitted amendment. The document has all endorsements collected so far.
pub(crate) enum AmendmentStatus {
    /// The amendment is in the chain of charters.
    Adopted(Document),
    /// The amendment's endorsements are not a quorum yet.
    Pending(Document),
}

impl CharterService {
    /// Merges the endorsements of `document` with the stored endorsements, and adopts the
    /// amendment if they form a quorum.
    pub(crate) async fn submit_amendment(&self, document: Document) -> Result<AmendmentStatus> {
        let terms = CharterTerms::from_document(&document)
            .map_err(|error| ServiceError::new_invalid_field("body", error))?;
        let current = self.charters.latest();
        let hash = document.charter_hash();
        if terms.version > current.version {
            let document = self.collect_endorsements(document, &terms, &current).await?;
            let Ok(next) = current.apply_amendment(&document) else {
                self.relay.notify_change();
                return Ok(AmendmentStatus::Pending(document));
            };
            self.store.insert_charter(&next).await?;
            self.reload_charters().await?;
        }
        let adopted = self.charters.find_by_hash(hash).ok_or_else(|| {
            let message = format!("another charter is `version` {}", terms.version);
            ServiceError::new_conflicting_field("version", message)
        })?;
        Ok(AmendmentStatus::Adopted(adopted.document().clone()))
    }

    /// Loads any new charters from the database, and notifies the daemons, the consoles and the
    /// scheduler.
    pub(crate) async fn reload_charters(&self) -> store::Result<()> {
        self.charters.reload(&self.store).await?;
        self.relay.lock().distribute_charters(&self.charters);
        self.relay.notify_change();
        self.relay.notify_all_sessions_changed();
        self.scheduler.wake_sessions();
        Ok(())
    }

    pub(crate) fn get_latest_charter(&self) -> Arc<PolicySet> {
        self.charters.latest()
    }

    pub(crate) fn get_charter(&self, version: u32) -> Result<Arc<PolicySet>> {
        let charter = self.charters.find(|charter| charter.version == version);
        charter.ok_or_else(|| ServiceError::new_unknown_id("version", "charter"))
    }

    /// Returns the stored drafts, followed by a draft for each accepted invitation. An
    /// invitation's draft is derived from the latest charter, so it survives other amendments.
    pub(crate) async fn list_amendments(&self) -> Result<Vec<Document>> {
        let charter = self.charters.latest();
        let mut amendments =
            self.store.list_amendments(charter.hash(), MAX_LISTED_AMENDMENTS).await?;
        let stored_hashes = Vec::from_iter(amendments.iter().map(Document::charter_hash));
        let invitations = self.store.list_accepted_invitations(Timestamp::now()).await?;
        let invitation_drafts = invitations
            .into_iter()
            .filter(|accepted| {
                let fingerprint = accepted.passkey.key.fingerprint();
                self.charters.find(|charter| charter.has_user_key(fingerprint)).is_none()
            })
            .filter_map(|AcceptedInvitation { invitation, passkey }| {
                draft_amendment(&charter, &invitation, Some(passkey)).ok()
            })
            .filter(|draft| !stored_hashes.contains(&draft.charter_hash()));
        amendments.extend(invitation_drafts.take(MAX_LISTED_AMENDMENTS));
        Ok(amendments)
    }

    /// Validates `terms` as the successor of `current`, stores the valid endorsements of
    /// `document`, and returns the document with all stored endorsements.
    async fn collect_endorsements(
        &self,
        mut document: Document,
        terms: &CharterTerms,
        current: &PolicySet,
    ) -> Result<Document> {
        current.check_successor(terms).map_err(ServiceError::new_not_allowed)?;
        manyseal_policy::check_rules(terms, Some(current))
            .map_err(|error| ServiceError::new_invalid_field("body", error))?;
        // A stored invalid endorsement would block the same administrator's valid endorsement.
        document.retain_valid_endorsements([&***current, terms]);
        let hash = document.charter_hash();
        if !current.list_endorsers(&document).is_empty()
            || self.store.get_amendment(current.hash(), hash).await?.is_some()
        {
            self.store.save_amendment(&document, current.hash()).await?;
        }
        self.store.get_amendment(current.hash(), hash).await?.ok_or_else(|| {
            let message = "no present administrator has endorsed the amendment";
            ServiceError::new_disallowed_field("endorsements", message)
        })
    }
}
