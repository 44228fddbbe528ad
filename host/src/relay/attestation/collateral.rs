//! Fetching collateral from a PCCS or from Intel's PCS, with the database as the cache.

use std::time::{Duration, Instant};

use anyhow::Context;
use dcap_qvl::{
    collateral::{CollateralClient, TcbEvaluationDataSet},
    configs::DefaultConfig,
    quote::Quote,
};
use jiff::{SignedDuration, Timestamp};
use manyseal_attestation::collateral::Collateral;
use manyseal_ca::PrivateCa;
use manyseal_identity::Digest;
use tokio::{sync::Mutex, time::timeout};
use url::Url;

use super::{health::EXPIRY_WARNING_PERIOD, transport::CollateralTransport};
use crate::{
    relay::RelayError,
    store::{CollateralRecord, Store},
};

/// Bounds the time until the host learns of a revocation, while the service is reachable.
const MAX_CACHE_AGE: SignedDuration = SignedDuration::from_hours(6);
const FETCH_TIMEOUT: Duration = Duration::from_secs(20);
const MIN_FETCH_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct CollateralService {
    client: CollateralClient<DefaultConfig, CollateralTransport>,
    /// Locked during a fetch, so that concurrent callers share one fetch.
    last_fetch: Mutex<Option<FetchAttempt>>,
}

struct FetchAttempt {
    ended_at: Instant,
    error: Option<String>,
}

impl CollateralService {
    pub(crate) fn new(url: &Url, private_ca: Option<&PrivateCa>) -> anyhow::Result<Self> {
        Ok(Self {
            client: CollateralClient::new(CollateralTransport::new(private_ca)?, url.as_str()),
            last_fetch: Mutex::default(),
        })
    }

    /// Returns the collateral for the platform of `quote`. If the service fails, returns the
    /// cached collateral, which is usable until it expires.
    pub(super) async fn get_collateral(
        &self,
        store: &Store,
        quote: &[u8],
    ) -> Result<CollateralRecord, RelayError> {
        let parsed = Quote::parse(quote)
            .map_err(|error| RelayError::MalformedQuote(format!("{error:#}")))?;
        let platform = Digest::compute_tagged_digest("platform", &[parsed.inner_cert_data()]);
        let mut last_fetch = self.last_fetch.lock().await;
        let mut cached = store.get_collateral(platform).await?;
        let is_throttled =
            last_fetch.as_ref().is_some_and(|fetch| fetch.ended_at.elapsed() < MIN_FETCH_INTERVAL);
        if !is_throttled && !cached.as_ref().is_some_and(is_fresh) {
            let error = match self.fetch_collateral(quote).await {
                Ok(fetched) => {
                    store.save_collateral(platform, cached.insert(fetched)).await?;
                    None
                }
                Err(error) => {
                    let error = format!("{error:#}");
                    tracing::warn!(error, "cannot fetch collateral");
                    Some(error)
                }
            };
            *last_fetch = Some(FetchAttempt { ended_at: Instant::now(), error });
        }
        cached.ok_or_else(|| {
            let error = last_fetch.as_ref().and_then(|fetch| fetch.error.clone());
            RelayError::CollateralUnavailable(error.unwrap_or_default())
        })
    }

    async fn fetch_collateral(&self, quote: &[u8]) -> anyhow::Result<CollateralRecord> {
        let (current, early) = tokio::join!(
            self.fetch_data_set(quote, TcbEvaluationDataSet::Standard),
            self.fetch_data_set(quote, TcbEvaluationDataSet::Early),
        );
        Ok(CollateralRecord { current: current?, early: early.ok(), fetched_at: Timestamp::now() })
    }

    /// Returns the collateral of `data_set` as JSON that [`Collateral::from_json`] accepts.
    async fn fetch_data_set(
        &self,
        quote: &[u8],
        data_set: TcbEvaluationDataSet,
    ) -> anyhow::Result<String> {
        let client = self.client.clone().with_evaluation_data_set(data_set);
        let fetched = timeout(FETCH_TIMEOUT, client.fetch(quote))
            .await
            .with_context(|| format!("the service sent no response within {FETCH_TIMEOUT:?}"))??;
        let json = serde_json::to_string(&fetched)?;
        Collateral::from_json(&json)?;
        Ok(json)
    }
}

fn is_fresh(cached: &CollateralRecord) -> bool {
    let now = Timestamp::now();
    now.duration_since(cached.fetched_at).abs() < MAX_CACHE_AGE
        && Collateral::from_json(&cached.current).is_ok_and(|collateral| {
            let (_, expires_at) = collateral.find_earliest_expiry();
            expires_at.duration_since(now) > EXPIRY_WARNING_PERIOD
        })
}
