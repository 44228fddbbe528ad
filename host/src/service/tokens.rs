//! Bearer tokens: their creation and revocation, authentication, and rate limits.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU16,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use manyseal_api::{Scope, TokenGrant};
use manyseal_charter::{Name, Refusal};
use manyseal_identity::{Digest, base64};
use strum::VariantArray;

use super::{Result, ServiceError};
use crate::{
    rate_limit::TokenBucket,
    settings::Token,
    store::{CharterChain, Store, TokenFilter, TokenRecord},
    sync::lock,
};

/// The prefix of every generated secret. Secret scanners can match it, and a bearer token without
/// it causes no database query.
const SECRET_PREFIX: &str = "mseal_";
/// The maximum age of the cache, which bounds the delay of a change whose notification is lost.
const CACHE_TTL: Duration = Duration::from_secs(1);
/// The maximum time that a caller waits while another caller reloads the cache.
const CACHE_LOCK_TIMEOUT: Duration = CACHE_TTL.saturating_mul(3);
/// The name of the token in the settings file. No stored token may have this name.
const ROOT_TOKEN_NAME: &str = "root";

pub(crate) struct TokenService {
    store: Arc<Store>,
    charters: Arc<CharterChain>,
    root_token: Token,
    root_grant: Arc<TokenGrant>,
    /// The calls per second for a token whose grant has no `rate_limit`.
    default_rate_limit: NonZeroU16,
    cache: tokio::sync::Mutex<Option<GrantCache>>,
    rate_limiters: Mutex<BTreeMap<Name, TokenBucket>>,
}

/// The grants of all unrevoked tokens, so that a guessed secret causes no database query.
struct GrantCache {
    loaded_at: Instant,
    grants_by_hash: HashMap<Digest, Arc<TokenGrant>>,
}

/// A new token with its secret. The host stores only the secret's hash.
pub(crate) struct IssuedToken {
    pub grant: TokenGrant,
    pub secret: String,
}

impl TokenService {
    pub(crate) fn new(
        store: Arc<Store>,
        charters: Arc<CharterChain>,
        root_token: Token,
        default_rate_limit: NonZeroU16,
    ) -> Self {
        let root_grant = TokenGrant {
            name: ROOT_TOKEN_NAME.parse().expect("`ROOT_TOKEN_NAME` is a valid name"),
            scopes: Scope::VARIANTS.iter().copied().collect(),
            requester: None,
            rate_limit: None,
            expires_at: None,
        };
        Self {
            store,
            charters,
            root_token,
            root_grant: root_grant.into(),
            default_rate_limit,
            cache: tokio::sync::Mutex::default(),
            rate_limiters: Mutex::default(),
        }
    }

    /// Returns the grant of the token `secret`, if the token is valid, is within its rate limit,
    /// and has at least one of `scopes`. A call that lacks the scope counts against the limit too.
    pub(crate) async fn authorize_call(
        &self,
        secret: &str,
        scopes: &'static [Scope],
    ) -> Result<Arc<TokenGrant>> {
        let grant = self
            .find_grant(secret)
            .await?
            .filter(|grant| grant.expires_at.is_none_or(|expiry| Timestamp::now() < expiry))
            .ok_or(ServiceError::Unauthenticated)?;
        self.enforce_rate_limit(&grant)?;
        if !scopes.iter().any(|scope| grant.scopes.contains(scope)) {
            return Err(ServiceError::MissingScope(scopes));
        }
        Ok(grant)
    }

    pub(crate) async fn create_token(&self, grant: TokenGrant) -> Result<IssuedToken> {
        self.validate_grant(&grant)?;
        let random_bytes: [u8; 32] = rand::random();
        let secret = format!("{SECRET_PREFIX}{}", base64::encode_url_safe(&random_bytes));
        if grant.name.as_str() == ROOT_TOKEN_NAME
            || !self.store.insert_token(&grant, Token::hash(secret.as_bytes())).await?
        {
            let message = "`name` has been used for a token";
            return Err(ServiceError::new_conflicting_field("name", message));
        }
        self.invalidate_cache().await;
        Ok(IssuedToken { grant, secret })
    }

    /// Returns all stored tokens, including the revoked tokens.
    pub(crate) async fn list_tokens(&self) -> Result<Vec<TokenRecord>> {
        Ok(self.store.list_tokens(TokenFilter::All).await?)
    }

    pub(crate) async fn revoke_token(&self, name: &Name) -> Result<TokenRecord> {
        let token = self.store.revoke_token(name).await?;
        self.invalidate_cache().await;
        token.ok_or_else(|| ServiceError::new_unknown_id("name", "token"))
    }

    /// Makes the next authentication reload the tokens from the database.
    pub(crate) async fn invalidate_cache(&self) {
        self.cache.lock().await.take();
    }

    fn validate_grant(&self, grant: &TokenGrant) -> Result<()> {
        if grant.scopes.is_empty() {
            return Err(ServiceError::new_invalid_field("scopes", "`scopes` is empty"));
        }
        if grant.scopes.contains(&Scope::Sign) != grant.requester.is_some() {
            let message = "`requester` must be set if and only if `scopes` contains `sign`";
            return Err(ServiceError::new_invalid_field("requester", message));
        }
        if let Some(requester) = &grant.requester
            && !self.charters.latest().requesters.contains_key(requester)
        {
            return Err(Refusal::UnknownRequester.into());
        }
        Ok(())
    }

    fn enforce_rate_limit(&self, grant: &TokenGrant) -> Result<()> {
        let limit = grant.rate_limit.unwrap_or(self.default_rate_limit).get().into();
        let mut rate_limiters = lock(&self.rate_limiters);
        let rate_limiter = rate_limiters.entry(grant.name.clone()).or_default();
        if !rate_limiter.try_acquire(1, limit, Instant::now()) {
            let message = format!("this token is limited to {limit} calls a second");
            return Err(ServiceError::LimitExceeded { field: None, message, limit });
        }
        Ok(())
    }

    async fn find_grant(&self, secret: &str) -> Result<Option<Arc<TokenGrant>>> {
        if self.root_token.matches(secret.as_bytes()) {
            return Ok(Some(self.root_grant.clone()));
        }
        if !secret.starts_with(SECRET_PREFIX) {
            return Ok(None);
        }
        let hash = Token::hash(secret.as_bytes());
        // One caller reloads the cache for all callers. The timeout keeps the other callers from
        // accumulating behind that caller while the database is unresponsive.
        let Ok(mut cache) = tokio::time::timeout(CACHE_LOCK_TIMEOUT, self.cache.lock()).await
        else {
            let message = format!("the database did not respond within {CACHE_LOCK_TIMEOUT:?}");
            return Err(ServiceError::Unavailable(message));
        };
        if cache.as_ref().is_none_or(|cache| cache.loaded_at.elapsed() >= CACHE_TTL) {
            *cache = Some(self.load_grants().await?);
        }
        Ok(cache.as_ref().and_then(|cache| cache.grants_by_hash.get(&hash).cloned()))
    }

    async fn load_grants(&self) -> Result<GrantCache> {
        let loaded_at = Instant::now();
        let tokens = self.store.list_tokens(TokenFilter::Unrevoked).await?;
        let grants = tokens.into_iter().map(|token| (token.hash, token.grant.into()));
        Ok(GrantCache { loaded_at, grants_by_hash: grants.collect() })
    }
}
