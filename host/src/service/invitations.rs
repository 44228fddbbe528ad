//! Invitations of approvers. An accepted invitation becomes an amendment that adds a passkey.

use std::sync::Arc;

use futures_util::future::LocalBoxFuture;
use jiff::{SignedDuration, Timestamp};
use manyseal_api::DAEMON_CONSOLE_PORT;
use manyseal_charter::{Charter, Document, Invitation, Name};
use manyseal_console::ConsoleSite;
use manyseal_identity::{Digest, Passkey};

use super::{Result, ServiceError};
use crate::{
    relay::InvitationListener,
    store::{CharterChain, Store},
};

/// The time within which an invitation must be accepted.
const LINK_LIFETIME: SignedDuration = SignedDuration::from_hours(3 * 24);
/// The time within which the administrators must endorse an accepted invitation's passkey.
const ENDORSEMENT_TIMEOUT: SignedDuration = SignedDuration::from_hours(7 * 24);

pub(crate) struct InvitationService {
    pub store: Arc<Store>,
    pub charters: Arc<CharterChain>,
    pub site: Arc<ConsoleSite>,
}

/// The single-use URL at which an invitation is accepted.
pub(crate) struct InvitationLink {
    pub url: String,
    pub expires_at: Timestamp,
}

impl InvitationService {
    /// Stores `invitation`, and returns its link. If the invitation names a daemon, the link leads
    /// to that daemon's console on `daemon_port`, and otherwise to the host's console.
    pub(crate) async fn create_invitation(
        &self,
        invitation: &Invitation,
        daemon_port: Option<u16>,
    ) -> Result<InvitationLink> {
        let origin = match (&invitation.daemon, daemon_port) {
            (None, Some(_)) => {
                let message = "`daemon_port` needs `daemon`";
                return Err(ServiceError::new_invalid_field("daemon_port", message));
            }
            (None, None) => self.site.origin().into(),
            (Some(_), port) => {
                ConsoleSite::build_localhost_url(port.unwrap_or(DAEMON_CONSOLE_PORT))
                    .origin()
                    .ascii_serialization()
            }
        };
        draft_amendment(&self.charters.latest(), invitation, None)?;
        let token = Digest(rand::random());
        let expires_at = Timestamp::now() + LINK_LIFETIME;
        self.store.insert_invitation(token, invitation, expires_at).await?;
        Ok(InvitationLink { url: format!("{origin}/invitations/{token}"), expires_at })
    }

    /// Returns the unused invitation for `token`, and accepts it if `passkey` is present. `daemon`
    /// names the daemon whose console makes the call, and is `None` for the host's console.
    pub(crate) async fn resolve_invitation(
        &self,
        token: Digest,
        daemon: Option<&Name>,
        passkey: Option<Passkey>,
    ) -> Result<Invitation> {
        let now = Timestamp::now();
        let invitation = self.store.get_unused_invitation(token, now).await?;
        let invitation = invitation.ok_or_else(build_used_or_expired_error)?;
        if invitation.daemon.as_ref() != daemon
            || passkey.as_ref().is_some_and(|passkey| passkey.at_daemon != daemon.is_some())
        {
            return Err(ServiceError::new_not_allowed("this invitation is for another console"));
        }
        if let Some(passkey) = passkey {
            draft_amendment(&self.charters.latest(), &invitation, Some(passkey.clone()))?;
            if !self.store.accept_invitation(token, &passkey, now + ENDORSEMENT_TIMEOUT).await? {
                return Err(build_used_or_expired_error());
            }
            self.site.increment_revision();
        }
        Ok(invitation)
    }
}

impl InvitationListener for InvitationService {
    fn handle_invitation<'a>(
        &'a self,
        token: Digest,
        daemon: &'a Name,
        passkey: Option<Passkey>,
    ) -> LocalBoxFuture<'a, Result<Invitation, String>> {
        Box::pin(async move {
            self.resolve_invitation(token, Some(daemon), passkey)
                .await
                .inspect_err(ServiceError::log_database_failure)
                .map_err(|error| error.to_string())
        })
    }
}

/// Returns the unendorsed amendment that applies `invitation` and `passkey` to `charter`. Fails
/// if the resulting terms are invalid.
pub(super) fn draft_amendment(
    charter: &Charter,
    invitation: &Invitation,
    passkey: Option<Passkey>,
) -> Result<Document> {
    let mut terms = charter.create_next_terms();
    invitation.apply_to_terms(passkey, &mut terms);
    manyseal_policy::check_rules(&terms, Some(charter))
        .map_err(ServiceError::new_invalid_argument)?;
    terms.to_document().map_err(ServiceError::new_invalid_argument)
}

fn build_used_or_expired_error() -> ServiceError {
    ServiceError::new_not_found(
        "this invitation has been used or has expired; sign in, or ask for another",
    )
}
