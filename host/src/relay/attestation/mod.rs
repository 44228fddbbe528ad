//! Obtaining a quote with its collateral, for a daemon or an auditor to verify.
//!
//! The host also verifies the quote, but only to warn the operator of what the daemons will find.

mod collateral;
mod health;
mod transport;

use std::{
    collections::HashMap,
    sync::{Arc, Mutex},
    time::Instant,
};

use bytes::Bytes;
use jiff::{SignedDuration, Timestamp};
use manyseal_api::TimestampedQuote;
use manyseal_attestation::{Binding, Evidence};
use manyseal_identity::{Digest, Fingerprint, base64::Base64};
use manyseal_wire::{Attestation, HEARTBEAT_TIMEOUT, HostToEnclave};
use tokio::{sync::oneshot, time::timeout};

use super::{Relay, RelayError};
use crate::{
    store::{CharterChain, Store},
    sync::lock,
};
pub(crate) use collateral::CollateralService;
use health::AttestationHealth;

/// The interval at which a new quote from the same enclave is stored for receipts.
const QUOTE_STORAGE_INTERVAL: SignedDuration = SignedDuration::from_hours(24);

/// Requests quotes from the enclave, and completes them with collateral.
pub(crate) struct Attestor {
    relay: Arc<Relay>,
    store: Arc<Store>,
    charters: Arc<CharterChain>,
    collateral_service: Option<CollateralService>,
    /// The callers that wait for a quote, by nonce.
    pending_requests: Mutex<HashMap<Digest, oneshot::Sender<QuoteResponse>>>,
    health: Mutex<AttestationHealth>,
    last_stored_quote: tokio::sync::Mutex<Option<StoredQuote>>,
}

/// The enclave's response to a request for a quote.
pub(super) struct QuoteResponse {
    pub channel_key: Fingerprint,
    pub quote: Bytes,
    /// Only a simulated platform supplies its own collateral.
    pub collateral: Option<String>,
}

struct CollectedEvidence {
    binding: Binding,
    evidence: Evidence,
    /// The collateral that Intel will enforce next.
    early_collateral: Option<String>,
}

#[derive(Clone, Copy)]
struct StoredQuote {
    channel_key: Fingerprint,
    stored_at: Timestamp,
}

impl Attestor {
    pub(crate) fn new(
        relay: Arc<Relay>,
        store: Arc<Store>,
        charters: Arc<CharterChain>,
        collateral_service: Option<CollateralService>,
    ) -> Self {
        Self {
            relay,
            store,
            charters,
            collateral_service,
            pending_requests: Mutex::default(),
            health: Mutex::default(),
            last_stored_quote: tokio::sync::Mutex::default(),
        }
    }

    pub(crate) fn get_health(&self) -> AttestationHealth {
        lock(&self.health).clone()
    }

    /// Returns a fresh quote over `nonce`, with its collateral.
    pub(crate) async fn attest_enclave(&self, nonce: Digest) -> Result<Attestation, RelayError> {
        let response = self.request_quote(nonce)?;
        let result = self.collect_evidence(nonce, response).await;

        let charter = self.charters.latest();
        let report = {
            let mut health = lock(&self.health);
            health.record_result(&charter, &result, Timestamp::now());
            health.get_report()
        };
        let CollectedEvidence { binding, evidence, .. } = result?;
        if report.is_some_and(|report| !charter.enclave.measurements.contains(&report.mrenclave)) {
            self.relay.lock().fail_over_to_standby(Instant::now());
        }
        self.store_quote(binding, &evidence).await?;
        Ok(Attestation { nonce, channel_key: binding.channel_key, evidence })
    }

    pub(super) fn handle_quote(&self, nonce: Digest, response: QuoteResponse) {
        if let Some(sender) = lock(&self.pending_requests).remove(&nonce) {
            sender.send(response).ok();
        }
    }

    fn request_quote(&self, nonce: Digest) -> Result<oneshot::Receiver<QuoteResponse>, RelayError> {
        let (sender, receiver) = oneshot::channel();
        let mut pending_requests = lock(&self.pending_requests);
        pending_requests.retain(|_, sender| !sender.is_closed());
        pending_requests.insert(nonce, sender);
        drop(pending_requests);
        if !self.relay.lock().send_to_enclave(HostToEnclave::Attest(nonce), 0) {
            return Err(RelayError::EnclaveOffline);
        }
        Ok(receiver)
    }

    async fn collect_evidence(
        &self,
        nonce: Digest,
        response: oneshot::Receiver<QuoteResponse>,
    ) -> Result<CollectedEvidence, RelayError> {
        let Ok(Ok(response)) = timeout(HEARTBEAT_TIMEOUT, response).await else {
            return Err(RelayError::MissingQuote);
        };
        let (collateral, early_collateral) = match &self.collateral_service {
            Some(service) => {
                let record = service.get_collateral(&self.store, &response.quote).await?;
                (record.current, record.early)
            }
            None => (response.collateral.ok_or(RelayError::MissingCollateralUrl)?, None),
        };
        Ok(CollectedEvidence {
            binding: Binding { channel_key: response.channel_key, nonce },
            evidence: Evidence { quote: Base64(response.quote.into()), collateral },
            early_collateral,
        })
    }

    /// Stores a valid quote for receipts, unless a recent quote from the same enclave is stored.
    /// This precedes sending the quote to any daemon, and therefore any signature by that enclave.
    async fn store_quote(&self, binding: Binding, evidence: &Evidence) -> Result<(), RelayError> {
        let mut last_stored = self.last_stored_quote.lock().await;
        let Binding { channel_key, nonce } = binding;
        let now = Timestamp::now();
        let is_stored = last_stored.is_some_and(|stored| {
            stored.channel_key == channel_key
                && now.duration_since(stored.stored_at) < QUOTE_STORAGE_INTERVAL
        });
        if !is_stored
            && let Ok(enclave) =
                self.charters.latest().enclave.attest_enclave(evidence, binding, now)
        {
            let Evidence { quote, collateral } = evidence.clone();
            let attestation = manyseal_api::Attestation { channel_key, quote, collateral };
            let quoted = TimestampedQuote { at: now, nonce, attestation };
            self.store.insert_quote(enclave.report().mrenclave, &quoted).await?;
            *last_stored = Some(StoredQuote { channel_key, stored_at: now });
        }
        Ok(())
    }
}
