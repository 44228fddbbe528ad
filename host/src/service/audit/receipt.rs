//! Building a receipt on request.
//!
//! The charter, the key record and the quote that applied to a signature are looked up by the signature's time, so
//! signing stores nothing for its receipt.

use std::time::Duration;

use jiff::Timestamp;
use manyseal_api::{KeyPublication, Receipt, Witness};
use manyseal_audit::{
    AuditEntry, RECEIPT_FORMAT, RecordedRequest, WitnessQuorum, authorize_recorded_request,
};
use manyseal_charter::{Approval, CharterTerms, Cosignature, Request};
use manyseal_identity::base64::Base64;
use manyseal_threshold::KeyRecord;
use tokio::time::{Instant, timeout_at};

use super::AuditService;
use crate::{
    service::{Result, ServiceError},
    store::{CeremonyRecord, RequestBytes, SessionPhase, SessionRecord},
};

/// Bounds the wait for a change that sends no signal, such as the append of the signature's entry.
const POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A signed session with the inputs of its authorisation check.
struct SignedSession<'a> {
    session: &'a SessionRecord,
    request: &'a Request,
    request_signature: &'a [u8],
    approvals: &'a [Approval],
    signed_at: Timestamp,
}

/// A key record, with the proposals and the certificate from which a verifier derives it.
struct PublishedRecord {
    record: KeyRecord,
    publication: KeyPublication,
}

/// The charter version and the key record under which a request was allowed.
struct Authorization {
    charter_version: u32,
    key: PublishedRecord,
}

impl AuditService {
    /// Waits up to `timeout` for the co-signatures that a verifier with the same `highest_threshold` requires.
    pub(crate) async fn wait_for_receipt(
        &self,
        session: &SessionRecord,
        highest_threshold: Option<usize>,
        timeout: Duration,
    ) -> Result<Receipt> {
        if !matches!(session.phase, SessionPhase::Signed { .. }) {
            let state = session.state();
            return Err(ServiceError::new_conflict(format!(
                "the session is {state}, and only a signed one has a receipt"
            )));
        }
        let deadline = Instant::now() + timeout;
        let mut cosignature_stored = self.cosignature_stored.subscribe();
        loop {
            match self.build_receipt(session, highest_threshold).await {
                Err(ServiceError::NotReady(_))
                    if Instant::now() < deadline && !self.shutdown.is_draining() => {}
                result => return result,
            }
            let next_attempt = deadline.min(Instant::now() + POLL_INTERVAL);
            timeout_at(next_attempt, cosignature_stored.changed()).await.ok();
        }
    }

    /// Fails with [`ServiceError::NotReady`] while the log entry or co-signatures are missing.
    async fn build_receipt(
        &self,
        session: &SessionRecord,
        highest_threshold: Option<usize>,
    ) -> Result<Receipt> {
        let line = (self.store.find_signature_entry(session.id).await?).ok_or_else(|| {
            ServiceError::NotReady("the signature is not in the audit log yet".into())
        })?;
        let AuditEntry { index: entry_index, timestamp: signed_at, .. } =
            serde_json::from_str(&line)
                .map_err(|_| report_missing_data("the session's log entry"))?;
        let details = (self.store.get_session_details(session.id, RequestBytes::Include).await?)
            .ok_or_else(|| report_missing_data("the session's request"))?;
        let request = Request::parse(details.body)?;
        let approvals = Vec::from_iter(details.approvals.into_iter().map(|(approval, _)| approval));
        let signed_session = SignedSession {
            session,
            request: &request,
            request_signature: &details.request_signature,
            approvals: &approvals,
            signed_at,
        };
        let Authorization { charter_version, key } =
            (self.find_authorization(signed_session).await?).ok_or_else(|| {
                report_missing_data(
                    "the charter, the key record and the approvals behind the signature",
                )
            })?;

        let mut cosignatures =
            self.store.find_cosignatures_covering(entry_index, charter_version).await?;
        // Read after the co-signatures, so that it contains every version that they name.
        let charters = self.charters.list_versions();
        cosignatures.retain(|cosignature| {
            (charters.iter()).any(|charter| {
                charter.version >= charter_version
                    && charter.find_daemon(cosignature.daemon).is_some()
            })
        });
        let quorum = WitnessQuorum::new(&charters[charters.len() - 1], highest_threshold)
            .with_minimum(key.record.threshold);
        check_cosignatures(&cosignatures, quorum, charter_version)?;
        let witnesses = self.prove_inclusion(entry_index, cosignatures).await?;

        let signatures = self.list_signatures(session).await?;
        let enclave = if key.record.scheme.needs_enclave() {
            self.store.find_quote_at(details.host_number, signed_at).await?
        } else {
            None
        };
        Ok(Receipt {
            format: RECEIPT_FORMAT,
            request: Base64(request.bytes().to_vec()),
            request_signature: Base64(details.request_signature.into()),
            approvals,
            signatures,
            key: key.publication,
            charter_version,
            charters: charters.iter().map(|charter| charter.document().clone()).collect(),
            enclave,
            entry: line,
            witnesses,
        })
    }

    /// Returns the latest charter version, among those that may have been in force, that allows the request.
    async fn find_authorization(&self, signed: SignedSession<'_>) -> Result<Option<Authorization>> {
        let SignedSession { session, request, request_signature, approvals, signed_at } = signed;
        for version in self.store.list_charter_versions_at(signed_at).await? {
            let Some(charter) = self.charters.find(|charter| u64::from(charter.version) == version)
            else {
                continue;
            };
            let Some(key) = self.find_key_record(session, &charter, signed_at).await? else {
                continue;
            };
            let recorded = RecordedRequest {
                request,
                signature: request_signature,
                approvals,
                requested_at: session.created_at,
                signed_at,
            };
            if authorize_recorded_request(&charter, &key.record, recorded).is_ok() {
                return Ok(Some(Authorization { charter_version: charter.version, key }));
            }
        }
        Ok(None)
    }

    /// Returns the key's latest record at `signed_at` whose members include all of the session's signers.
    async fn find_key_record(
        &self,
        session: &SessionRecord,
        charter: &CharterTerms,
        signed_at: Timestamp,
    ) -> Result<Option<PublishedRecord>> {
        let includes_signers = |record: &KeyRecord| {
            let signers = session.signers();
            let matching = record
                .members
                .iter()
                .filter(|member| signers.contains(&charter.get_daemon_name(member.key)));
            matching.count() == signers.len()
        };
        let find_ceremony_below =
            |epoch| self.store.find_completed_ceremony_at(session.key_id, signed_at, epoch);

        let mut epoch_limit = u32::MAX;
        let (record, ceremony) = loop {
            let Some(ceremony) = find_ceremony_below(epoch_limit).await? else { return Ok(None) };
            epoch_limit = ceremony.proposal.epoch;
            if let Some(record) = decode_record(&ceremony).filter(includes_signers) {
                break (record, ceremony);
            }
        };
        let (proposal, refresh) = if ceremony.is_scheduled() {
            // A scheduled refresh derives its authority from the last endorsed proposal before it.
            loop {
                let Some(earlier) = find_ceremony_below(epoch_limit).await? else {
                    return Ok(None);
                };
                epoch_limit = earlier.proposal.epoch;
                if !earlier.is_scheduled() {
                    break (earlier.document, Some(ceremony.document));
                }
            }
        } else {
            (ceremony.document, None)
        };
        let publication = KeyPublication {
            proposal,
            refresh,
            record: Base64(record.to_bytes()),
            certificate: ceremony.certificate,
        };
        Ok(Some(PublishedRecord { record, publication }))
    }

    /// Pairs each co-signature with the proof that the log that it signs includes `entry_index`.
    async fn prove_inclusion(
        &self,
        entry_index: u64,
        cosignatures: Vec<Cosignature>,
    ) -> Result<Vec<Witness>> {
        let proofs = (self.store)
            .query_merkle_tree(|nodes| {
                let sizes = cosignatures.iter().map(|cosignature| cosignature.size);
                Vec::from_iter(sizes.map(|size| nodes.prove_inclusion(entry_index, size)))
            })
            .await?;
        let witnesses = (cosignatures.into_iter().zip(proofs))
            .filter_map(|(cosignature, proof)| Some(Witness { cosignature, proof: proof? }));
        Ok(witnesses.collect())
    }

    /// Returns one signature for each payload of the request.
    async fn list_signatures(&self, session: &SessionRecord) -> Result<Vec<Base64>> {
        let signatures = match &session.phase {
            SessionPhase::Signed { signature: Some(signature), .. } => vec![signature.clone()],
            _ => self.store.get_batch_signatures(session).await?,
        };
        Ok(signatures.into_iter().map(Base64).collect())
    }
}

/// Fails with [`ServiceError::NotReady`] unless `cosignatures` satisfy `quorum` and prove `charter_version`.
fn check_cosignatures(
    cosignatures: &[Cosignature],
    quorum: WitnessQuorum<'_>,
    charter_version: u32,
) -> Result<()> {
    let has_cosigned = |daemon| cosignatures.iter().any(|cosignature| cosignature.daemon == daemon);
    quorum.check_cosignatures(has_cosigned).map_err(|shortfall| {
        ServiceError::NotReady(format!(
            "since the signature, {shortfall}. Each member co-signs when it is next online. \
             To require fewer, give the highest threshold of your keys as `witnesses`"
        ))
    })?;
    // An entry from just after an amendment may so far be co-signed only under the previous version.
    let is_outdated = |cosignature: &Cosignature| {
        (1..charter_version).contains(&cosignature.get_charter_version())
    };
    if cosignatures.iter().all(is_outdated) {
        let message =
            format!("no daemon has co-signed under charter version {charter_version} yet");
        return Err(ServiceError::NotReady(message));
    }
    Ok(())
}

fn decode_record(ceremony: &CeremonyRecord) -> Option<KeyRecord> {
    KeyRecord::from_bytes(ceremony.encoded_record.as_ref()?).ok()
}

fn report_missing_data(description: &str) -> ServiceError {
    ServiceError::new_conflict(format!("the database does not hold {description}"))
}
