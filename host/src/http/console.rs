//! The host's implementation of the web console's backend traits.

use std::sync::Arc;

use jiff::Timestamp;
use manyseal_api::{
    ApplianceStatus, Ceremony, InvitationRequest, Key, KeyPage, LogHead, OneTimeLink, Round,
    Session,
};
use manyseal_attestation::Appraisal;
use manyseal_audit::AuditEntry;
use manyseal_charter::{Approval, Confirmation, Document, Invitation, Name};
use manyseal_console::{
    AdminBackend, ApprovalBackend, ConsoleError, ConsoleSite, Inbox, OutcomeSource, PAGE_LEN,
    RequestDetails, RequestFilter, RequestSummary,
};
use manyseal_identity::{Digest, KeyId, Passkey, ProposalId, RequestId};
use manyseal_policy::PolicySet;

use super::bodies::convert_all;
use crate::{
    relay::ChangeListener,
    service::{ServiceError, Services, sessions::SessionOverview},
    store::{InboxFilter, SessionCursor, SessionFilter, SessionSummary},
};

type Result<T> = std::result::Result<T, ConsoleError>;

/// The console detects a further page from one additional row.
const PAGE_QUERY_LEN: usize = PAGE_LEN + 1;

pub(super) struct ConsoleBackend {
    pub site: Arc<ConsoleSite>,
    pub services: Services,
}

impl ConsoleBackend {
    async fn list_inbox_page(
        &self,
        filter: InboxFilter<'_>,
        offset: usize,
    ) -> Result<Vec<RequestSummary>> {
        let range = offset..offset + PAGE_QUERY_LEN;
        self.convert_summaries(self.services.sessions.list_inbox(filter, range).await?).await
    }

    async fn convert_summaries(
        &self,
        summaries: Vec<SessionSummary>,
    ) -> Result<Vec<RequestSummary>> {
        Ok(convert_all(self.services.sessions.build_overviews(summaries).await?))
    }
}

impl ApprovalBackend for ConsoleBackend {
    fn get_site(&self) -> &ConsoleSite {
        &self.site
    }

    fn get_charter(&self) -> Arc<PolicySet> {
        self.services.charters.get_latest_charter()
    }

    fn is_disconnected(&self) -> bool {
        false
    }

    async fn load_inbox(&self, viewer: &Name, offset: usize) -> Result<Inbox> {
        Ok(Inbox {
            awaiting_viewer: self.list_inbox_page(InboxFilter::Awaiting(viewer), offset).await?,
            others: self.list_inbox_page(InboxFilter::NotAwaiting(viewer), offset).await?,
        })
    }

    async fn load_request(&self, id: RequestId) -> Result<Option<RequestDetails>> {
        let Services { sessions, acknowledgements, .. } = &self.services;
        let Some(overview) = sessions.find_overview(id).await? else { return Ok(None) };
        let Some((request, report)) = sessions.find_verified_request(id).await? else {
            return Ok(None);
        };
        let confirmation = acknowledgements.count_session_acknowledgements(&report.session).await?;
        let session = Session::from(report);
        Ok(Some(RequestDetails {
            summary: overview.into(),
            request,
            signers: session.signers,
            waiting_for: session.waiting_for,
            input_shares: session.input_shares,
            caveats: Vec::new(),
            outcome_source: OutcomeSource::Host,
            confirmation,
        }))
    }

    async fn submit_vote(&self, id: RequestId, approval: Approval) -> Result<()> {
        self.services.approvals.submit_approval(id, &approval).await?;
        Ok(())
    }

    async fn resolve_invitation(
        &self,
        token: Digest,
        passkey: Option<Passkey>,
    ) -> Result<Invitation> {
        Ok(self.services.invitations.resolve_invitation(token, None, passkey).await?)
    }
}

impl AdminBackend for ConsoleBackend {
    async fn list_requests(&self, filter: &RequestFilter) -> Result<Vec<RequestSummary>> {
        let summaries =
            self.services.sessions.search_history(&filter.into(), PAGE_QUERY_LEN).await?;
        self.convert_summaries(summaries).await
    }

    async fn list_keys(&self, after: Option<KeyId>) -> Result<KeyPage> {
        Ok(self.services.keys.list_keys(after).await?.into())
    }

    async fn load_key(&self, id: KeyId) -> Result<Key> {
        Ok(self.services.keys.describe_key(id).await?.into())
    }

    async fn list_ceremonies(&self, key_id: KeyId) -> Result<Vec<Ceremony>> {
        Ok(convert_all(self.services.ceremonies.list_ceremonies(key_id).await?))
    }

    async fn count_key_acknowledgements(
        &self,
        key_id: KeyId,
    ) -> Result<Option<(ProposalId, Confirmation)>> {
        Ok(self.services.acknowledgements.count_key_acknowledgements(key_id).await?)
    }

    async fn count_charter_acknowledgements(&self) -> Result<Confirmation> {
        Ok(self.services.acknowledgements.count_charter_acknowledgements().await?)
    }

    async fn load_log_page(&self, before_index: u64) -> Result<(LogHead, Vec<AuditEntry>)> {
        let audit = &self.services.audit;
        let head = audit.get_log_head().await.map_err(ServiceError::from)?;
        let end = before_index.min(head.size);
        let range = end.saturating_sub(PAGE_LEN as u64)..end;
        let lines = audit.list_entries(range).await.map_err(ServiceError::from)?;
        let entries = lines
            .iter()
            .rev()
            .map(|line| serde_json::from_str(line).map_err(ConsoleError::new_unavailable));
        Ok((head.into(), entries.collect::<Result<_>>()?))
    }

    async fn list_rounds(&self, offset: usize) -> Result<Vec<Round>> {
        Ok(convert_all(self.services.sums.list_latest_rounds(offset, PAGE_QUERY_LEN).await?))
    }

    fn list_log_alarms(&self) -> Vec<String> {
        self.services.audit.list_warnings()
    }

    fn get_status(&self) -> ApplianceStatus {
        self.services.status.get_status().into()
    }

    fn get_last_appraisal(&self) -> Option<(Appraisal, Timestamp)> {
        self.services.attestation.get_last_appraisal()
    }

    async fn list_amendments(&self) -> Result<Vec<Document>> {
        Ok(self.services.charters.list_amendments().await?)
    }

    async fn create_invitation(&self, invite: InvitationRequest) -> Result<OneTimeLink> {
        let InvitationRequest { name, groups, daemon, daemon_port } = invite;
        let invitation = Invitation { name, groups, daemon };
        Ok(self.services.invitations.create_invitation(&invitation, daemon_port).await?.into())
    }
}

/// Makes every open console page reload after a change.
impl ChangeListener for ConsoleSite {
    fn handle_change(&self) {
        self.increment_revision();
    }
}

impl From<SessionOverview> for RequestSummary {
    fn from(overview: SessionOverview) -> Self {
        let SessionSummary { session, synopsis } = overview.summary;
        Self {
            id: session.id,
            state: session.state().into(),
            reason: session.reason().map(Into::into),
            requester: session.requester,
            request_id: session.request_id,
            key: session.key_id,
            policy: overview.policy,
            created_at: session.created_at,
            expires_at: session.expires_at,
            synopsis,
            approval_status: session.approval_status,
        }
    }
}

impl From<&RequestFilter> for SessionFilter {
    fn from(filter: &RequestFilter) -> Self {
        Self {
            state: filter.state.map(Into::into),
            requester: filter.requester.clone(),
            key_id: filter.key,
            id: filter.id.clone(),
            from: filter.from,
            until: filter.until,
            before: filter.before.map(|(created_at, id)| SessionCursor { created_at, id }),
        }
    }
}
