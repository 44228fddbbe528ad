//! Keys and their ceremonies.

use std::time::Duration;

use manyseal_api::{Ceremony, CeremonyList, Key, KeyPage, KeyPublication, KeySummary, WaitReason};
use manyseal_charter::{Charter, Document, Proposal};
use manyseal_identity::{JobId, KeyId, ProposalId};
use manyseal_mldsa::PublicKey;
use manyseal_threshold::KeyRecord;

use crate::{Client, Error, Result, polling::INITIAL_WAIT, to_invalid_error, to_untrusted_error};

/// A key whose record matches its id.
pub struct CheckedKey {
    pub record: KeyRecord,
    pub public_key: PublicKey,
    /// The host's description of the key, which is not verified.
    pub description: Key,
}

impl Client {
    /// Returns the keys from all pages of the host's list. The response is not verified.
    pub fn list_keys(&self) -> Result<Vec<KeySummary>> {
        let mut keys = Vec::new();
        let mut path = "/v1/keys".to_owned();
        loop {
            let page: KeyPage = self.http.get_json(&path, Duration::ZERO)?;
            keys.extend(page.keys);
            let Some(next) = page.next else { return Ok(keys) };
            path = format!("/v1/keys?after={next}");
        }
    }

    pub fn fetch_key(&self, id: KeyId) -> Result<CheckedKey> {
        let description: Key = self.http.get_json(&format!("/v1/keys/{id}"), Duration::ZERO)?;
        let record = KeyRecord::from_bytes(&description.record.0)
            .ok()
            .filter(|record| record.compute_key_id() == id);
        let record = record
            .ok_or_else(|| Error::UntrustedResponse(format!("the record is not for key {id}")))?;
        record.check_proof_if_present().map_err(to_untrusted_error)?;
        Ok(CheckedKey { public_key: record.to_public_key(), record, description })
    }

    /// Returns the latest ceremonies of `key`. The response is not verified.
    pub fn list_ceremonies(&self, key: KeyId) -> Result<Vec<Ceremony>> {
        Ok(self
            .http
            .get_json::<CeremonyList>(&format!("/v1/keys/{key}/ceremonies"), Duration::ZERO)?
            .ceremonies)
    }

    /// Returns the ceremony whose proposal hash is `id`. The response is not verified.
    pub fn fetch_ceremony(&self, id: ProposalId) -> Result<Ceremony> {
        self.http.get_json(&format!("/v1/ceremonies/{id}"), Duration::ZERO)
    }

    /// Submits `publication`, and returns the host's updated description of the key, which is not
    /// verified.
    pub fn republish_record(&self, publication: &KeyPublication) -> Result<Key> {
        self.http.post_json("/v1/records", publication)
    }

    /// Returns an epoch above that of every proposal for `key` that the host lists, including
    /// interrupted ceremonies.
    pub fn fetch_next_epoch(&self, key: KeyId) -> Result<u32> {
        Ok(self
            .list_ceremonies(key)?
            .iter()
            .map(|ceremony| ceremony.epoch)
            .max()
            .unwrap_or(0)
            .saturating_add(1))
    }

    /// Runs the ceremony for the endorsed proposal `document`, and checks that the resulting key
    /// record matches the proposal.
    pub fn run_ceremony(
        &self,
        document: &Document,
        charter: &Charter,
        on_wait: impl FnMut(JobId, &WaitReason),
    ) -> Result<CheckedKey> {
        let proposal = Proposal::from_document(document).map_err(to_invalid_error)?;
        let initial_state = self.http.post_body(
            "/v1/ceremonies",
            document.to_json().as_bytes(),
            None,
            INITIAL_WAIT,
        )?;
        let ceremony: Ceremony =
            self.wait_until_signed(initial_state, proposal.expires_at, on_wait)?;
        let key = self.fetch_key(
            ceremony.key.ok_or(Error::UntrustedResponse("the ceremony names no key".into()))?,
        )?;
        self.verify_key_origin(&key, charter)?;
        // The same proposal may be sent again after later ceremonies.
        let signed_record =
            ceremony.record.and_then(|record| KeyRecord::from_bytes(&record.0).ok());
        let is_proposed = match (&proposal.ceremony, signed_record) {
            (manyseal_charter::Ceremony::Retire { key: proposed_key, .. }, _) => {
                *proposed_key == key.record.compute_key_id()
            }
            (_, Some(signed_record))
                if signed_record.compute_key_id() == key.record.compute_key_id() =>
            {
                self.check_record(&signed_record, document, &ceremony.certificate, charter)?;
                signed_record.satisfies_proposal(&proposal, document.proposal_id())
            }
            _ => false,
        };
        if !is_proposed {
            return Err(Error::UntrustedResponse("the key does not match the proposal".into()));
        }
        Ok(key)
    }
}
