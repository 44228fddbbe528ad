//! Route policies, and the middleware that enforces them.

use std::{
    future::{Ready, ready},
    sync::Arc,
};

use actix_web::{
    FromRequest, HttpMessage, HttpRequest,
    body::BoxBody,
    dev::{Payload, ServiceRequest, ServiceResponse},
    http::header,
    middleware::Next,
    web,
};
use manyseal_api::{ProblemType, Scope, TokenGrant};
use utoipa::openapi::path::Operation;

use super::{extract::read_body, problem::Problem};
use crate::{
    cluster::Cluster,
    service::{self, ServiceError, format_scopes, sessions::SessionAccess, tokens::TokenService},
    shutdown::Shutdown,
};

/// The maximum length of a body that is read and discarded after a rate limit has refused its call.
const MAX_DISCARDED_BODY_LEN: usize = 16 << 10;

/// The requirements that a call must meet before its handler runs.
#[derive(Clone, Copy)]
pub(super) enum RoutePolicy {
    /// The call needs no token.
    Public,
    /// The call needs a token with at least one of `scopes`.
    Token { scopes: &'static [Scope], consistency: Consistency },
}

/// Whether a handler must observe the changes that were committed through other hosts.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Consistency {
    /// The handler runs after this host has processed the notifications of all earlier commits, so
    /// a caller reads its own writes at any host.
    Synchronized,
    /// The handler runs immediately, and this host's caches may be stale.
    Eventual,
}

/// The handles that [`RoutePolicy::enforce`] uses.
pub(super) struct Authenticator {
    pub tokens: Arc<TokenService>,
    pub cluster: Arc<Cluster>,
    pub shutdown: Arc<Shutdown>,
}

/// An extractor for the grant of the token that satisfied the route's policy.
pub(super) struct Authenticated {
    pub grant: Arc<TokenGrant>,
}

impl RoutePolicy {
    /// Requires one of `scopes`, with [`Consistency::Synchronized`].
    pub(super) const fn require_scope(scopes: &'static [Scope]) -> Self {
        Self::Token { scopes, consistency: Consistency::Synchronized }
    }

    /// Requires one of `scopes`, with [`Consistency::Eventual`].
    pub(super) const fn require_scope_unsynchronized(scopes: &'static [Scope]) -> Self {
        Self::Token { scopes, consistency: Consistency::Eventual }
    }

    /// Appends the required scopes to the description of `operation`.
    pub(super) fn document_scopes(self, operation: &mut Operation) {
        if let Self::Token { scopes, .. } = self {
            let sentence = format!("\n\nThe token needs the scope {}.", format_scopes(scopes));
            operation.description.get_or_insert_default().push_str(&sentence);
        }
    }

    /// Calls `next` if `request` satisfies the policy, and otherwise responds with a problem.
    pub(super) async fn enforce(
        self,
        mut request: ServiceRequest,
        next: Next<BoxBody>,
    ) -> actix_web::Result<ServiceResponse> {
        let Self::Token { scopes, consistency } = self else { return next.call(request).await };
        let authenticator = request
            .app_data::<web::Data<Authenticator>>()
            .expect("`build_app` registers the authenticator");
        let _request_guard = authenticator.shutdown.track_request();
        match authenticator.authenticate_request(request.request(), scopes, consistency).await {
            Ok(grant) => {
                request.extensions_mut().insert(Authenticated { grant });
                next.call(request).await
            }
            Err(error) => {
                // An unread body closes the connection, and each refused call of a flood would
                // then cost the host a new handshake.
                if matches!(error, ServiceError::LimitExceeded { .. }) {
                    let payload = request.extract::<web::Payload>().await?;
                    read_body(request.request(), payload, MAX_DISCARDED_BODY_LEN).await.ok();
                }
                Ok(request.error_response(Problem::from(error)))
            }
        }
    }
}

impl Authenticator {
    async fn authenticate_request(
        &self,
        request: &HttpRequest,
        scopes: &'static [Scope],
        consistency: Consistency,
    ) -> service::Result<Arc<TokenGrant>> {
        let secret = parse_bearer_token(request).ok_or(ServiceError::Unauthenticated)?;
        let grant = self.tokens.authorize_call(secret, scopes).await?;
        if consistency == Consistency::Synchronized {
            self.cluster.synchronize().await?;
        }
        Ok(grant)
    }
}

impl Authenticated {
    /// Gives access to the caller's own sessions, and to those that `privileged_scopes` cover.
    pub(super) fn to_session_access(
        &self,
        privileged_scopes: &'static [Scope],
    ) -> SessionAccess<'_> {
        SessionAccess { grant: &self.grant, privileged_scopes }
    }
}

impl FromRequest for Authenticated {
    type Error = Problem;
    type Future = Ready<Result<Self, Problem>>;

    fn from_request(request: &HttpRequest, _: &mut Payload) -> Self::Future {
        let authenticated = request.extensions_mut().remove();
        ready(authenticated.ok_or_else(|| {
            Problem::new(ProblemType::OutOfScope, "the policy of this route accepts no scope")
        }))
    }
}

fn parse_bearer_token(request: &HttpRequest) -> Option<&str> {
    let value = request.headers().get(header::AUTHORIZATION)?.to_str().ok()?;
    let (scheme, token) = value.split_once(' ')?;
    scheme.eq_ignore_ascii_case("Bearer").then(|| token.trim())
}
