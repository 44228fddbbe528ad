//! Conversions from records and reports to REST bodies. The console uses the same bodies.

use manyseal_api as api;
use manyseal_charter::VoteChoice;
use manyseal_identity::base64::Base64;
use manyseal_policy::{Vote, VoteRecord};

use crate::{
    service::{
        audit::LogHead,
        ceremonies::CeremonyReport,
        invitations::InvitationLink,
        keys::{KeyPage, KeyReport, MemberStatus, PartyStatus},
        sessions::{DryRunReport, SessionReport},
        status::{DaemonStatus, PeerStatus, StatusReport},
        sums::AuditReport,
        tokens::IssuedToken,
        webhooks::WebhookStatus,
    },
    store::{
        CohortRecord, DeliveryRecord, DeliveryState, JobState, PairingRecord, RoundRecord,
        RoundState, SessionPhase, SessionRecord, StoredKey, TokenRecord,
    },
};

/// Converts each of `items` to its REST body.
pub(super) fn convert_all<T: Into<Body>, Body>(items: Vec<T>) -> Vec<Body> {
    items.into_iter().map(Into::into).collect()
}

impl From<JobState> for api::SessionState {
    fn from(state: JobState) -> Self {
        match state {
            JobState::Pending => Self::Pending,
            JobState::Signed => Self::Signed,
            JobState::Rejected => Self::Rejected,
            JobState::Cancelled => Self::Cancelled,
            JobState::Expired => Self::Expired,
            JobState::Failed => Self::Failed,
        }
    }
}

impl From<api::SessionState> for JobState {
    fn from(state: api::SessionState) -> Self {
        match state {
            // The database stores a session that is being signed as pending.
            api::SessionState::Pending | api::SessionState::Signing => Self::Pending,
            api::SessionState::Signed => Self::Signed,
            api::SessionState::Rejected => Self::Rejected,
            api::SessionState::Cancelled => Self::Cancelled,
            api::SessionState::Expired => Self::Expired,
            api::SessionState::Failed => Self::Failed,
        }
    }
}

impl From<SessionRecord> for api::Session {
    fn from(record: SessionRecord) -> Self {
        let approvals =
            record.requires_approval().then(|| record.votes().iter().map(convert_vote).collect());
        let mut session = Self {
            id: record.id,
            state: record.state().into(),
            requester: record.requester,
            request_id: record.request_id,
            key: record.key_id,
            created_at: record.created_at,
            expires_at: record.expires_at,
            signature: None,
            batch_size: record.batch_size,
            signatures: Vec::new(),
            signers: Vec::new(),
            waiting_for: None,
            reason: None,
            approvals,
            input_shares: None,
        };
        match record.phase {
            SessionPhase::AwaitingApproval { unmet_rules } => {
                session.waiting_for =
                    Some(api::WaitReason { rules: Some(unmet_rules), ..Default::default() });
            }
            SessionPhase::Ready => {}
            SessionPhase::Signed { signature, signers } => {
                session.signature = signature.map(Base64);
                session.signers = signers;
            }
            SessionPhase::Terminated(state) => session.reason = Some(state.reason().into()),
        }
        session
    }
}

impl From<SessionReport> for api::Session {
    fn from(report: SessionReport) -> Self {
        let mut session = Self::from(report.session);
        session.signatures = report.batch_signatures.into_iter().map(Base64).collect();
        if let Some(progress) = report.progress {
            session.input_shares = progress.input_shares;
            if let Some(signing) = progress.signing {
                session.state = signing.state;
                session.waiting_for = signing.waiting_for;
            }
        }
        session
    }
}

fn convert_vote(record: &VoteRecord) -> api::VoteSummary {
    api::VoteSummary {
        approver: record.approver.to_string(),
        vote: if record.vote == Vote::Rejected { VoteChoice::Reject } else { VoteChoice::Approve },
        reason: record.reason.clone(),
        at: record.received_at,
    }
}

impl From<DryRunReport> for api::DryRunResult {
    fn from(report: DryRunReport) -> Self {
        Self { id: report.id, waiting_for: report.waiting_for }
    }
}

impl From<CeremonyReport> for api::Ceremony {
    fn from(report: CeremonyReport) -> Self {
        let record = report.ceremony;
        let mut ceremony = Self {
            id: record.id,
            kind: record.proposal.ceremony.to_string(),
            scheduled: record.is_scheduled(),
            epoch: record.proposal.epoch,
            proposal: record.document,
            state: record.state.into(),
            created_at: record.created_at,
            expires_at: record.expires_at,
            key: record.key_id,
            stored_by: Vec::new(),
            waiting_for: None,
            reason: record.reason,
            record: record.encoded_record.map(Base64),
            certificate: record.certificate,
        };
        if let Some(live) = report.progress {
            ceremony.state = live.progress.state;
            ceremony.waiting_for = live.progress.waiting_for;
            ceremony.stored_by = live.stored_by;
        }
        ceremony
    }
}

impl From<KeyPage> for api::KeyPage {
    fn from(page: KeyPage) -> Self {
        Self { keys: convert_all(page.keys), next: page.next_cursor }
    }
}

impl From<StoredKey> for api::KeySummary {
    fn from(key: StoredKey) -> Self {
        Self {
            id: key.id,
            algorithm: key.record.level,
            profile: key.record.scheme.profile(),
            policy: key.record.policy.to_string(),
            threshold: key.record.threshold,
            member_count: key.record.members.len(),
            retired: key.is_retired(),
        }
    }
}

impl From<KeyReport> for api::Key {
    fn from(report: KeyReport) -> Self {
        let key = report.key;
        let public_key = key.public_key();
        Self {
            id: key.id,
            algorithm: key.record.level,
            public_key_pem: public_key.to_pem(),
            public_key_der: Base64(public_key.to_der()),
            public_key_jwk: public_key.into(),
            epoch: key.record.epoch,
            profile: key.record.scheme.profile(),
            policy: key.record.policy.to_string(),
            threshold: key.record.threshold,
            members: convert_all(report.members),
            committee: convert_all(report.committee),
            signatures_ready: report.ready_signature_count,
            proposal: report.proposal,
            record: Base64(key.encoded_record.to_vec()),
            certificate: report.certificate,
            retired: key.is_retired(),
            unconfirmed_daemons: report.unacknowledged_daemons,
        }
    }
}

impl From<MemberStatus> for api::KeyMember {
    fn from(member: MemberStatus) -> Self {
        Self {
            name: member.party.name,
            online: member.party.is_available,
            is_faulty: member.is_faulty,
            suspected: member.is_suspected,
        }
    }
}

impl From<PartyStatus> for api::KeyParty {
    fn from(party: PartyStatus) -> Self {
        Self { name: party.name, online: party.is_available }
    }
}

impl From<StatusReport> for api::ApplianceStatus {
    fn from(report: StatusReport) -> Self {
        let charter = report.charter;
        let enclave = report.enclave_report;
        Self {
            charter: charter.hash(),
            charter_version: charter.version,
            charter_expires_at: charter.expires_at,
            enclave: api::EnclaveStatus {
                online: report.is_enclave_connected,
                simulated: charter.enclave.is_simulated(),
                mrenclave: enclave.as_ref().map(|enclave| enclave.mrenclave),
                collateral_expires_at: enclave.as_ref().map(|enclave| enclave.valid_until),
                tcb_status: enclave.map(|enclave| enclave.status),
            },
            signers: convert_all(report.members),
            parties: convert_all(report.parties),
            host: report.host_number.0,
            other_hosts: convert_all(report.peers),
            warnings: report.warnings,
        }
    }
}

impl From<DaemonStatus> for api::SignerStatus {
    fn from(daemon: DaemonStatus) -> Self {
        Self {
            name: daemon.name.to_string(),
            connected: daemon.is_connected,
            online: daemon.is_online,
            charter_version: daemon.charter_version,
        }
    }
}

impl From<PeerStatus> for api::HostStatus {
    fn from(peer: PeerStatus) -> Self {
        Self {
            number: peer.number.0,
            address: peer.address,
            has_enclave: peer.has_enclave,
            not_connected: peer.disconnected_daemons.iter().map(ToString::to_string).collect(),
        }
    }
}

impl From<IssuedToken> for api::Token {
    fn from(token: IssuedToken) -> Self {
        Self { grant: token.grant, revoked: false, secret: Some(token.secret) }
    }
}

impl From<TokenRecord> for api::Token {
    fn from(token: TokenRecord) -> Self {
        Self { grant: token.grant, revoked: token.is_revoked, secret: None }
    }
}

impl From<InvitationLink> for api::OneTimeLink {
    fn from(link: InvitationLink) -> Self {
        Self { url: link.url, expires_at: link.expires_at }
    }
}

impl From<PairingRecord> for api::Pairing {
    fn from(pairing: PairingRecord) -> Self {
        Self { expires_at: pairing.expires_at, application: pairing.application.map(Base64) }
    }
}

impl From<LogHead> for api::LogHead {
    fn from(head: LogHead) -> Self {
        Self { size: head.size, cosignatures: head.cosignatures }
    }
}

impl From<WebhookStatus> for api::Webhook {
    fn from(status: WebhookStatus) -> Self {
        Self {
            name: status.name,
            origin: status.origin,
            events: status.events,
            requester: status.requester,
            pending_count: status.pending_count,
            failed_count: status.failed_count,
            disabled_at: status.disabled_at,
            paused_until: status.paused_until,
        }
    }
}

impl From<DeliveryState> for api::DeliveryState {
    fn from(state: DeliveryState) -> Self {
        match state {
            DeliveryState::Pending => Self::Pending,
            DeliveryState::Delivered => Self::Delivered,
            DeliveryState::Failed => Self::Failed,
        }
    }
}

impl From<api::DeliveryState> for DeliveryState {
    fn from(state: api::DeliveryState) -> Self {
        match state {
            api::DeliveryState::Pending => Self::Pending,
            api::DeliveryState::Delivered => Self::Delivered,
            api::DeliveryState::Failed => Self::Failed,
        }
    }
}

impl From<DeliveryRecord> for api::Delivery {
    fn from(delivery: DeliveryRecord) -> Self {
        Self {
            index: delivery.index,
            kind: delivery.event_type,
            state: delivery.state.into(),
            attempt_count: delivery.attempt_count,
            last_result: delivery.last_result,
            at: delivery.at,
        }
    }
}

impl From<CohortRecord> for api::CohortSummary {
    fn from(cohort: CohortRecord) -> Self {
        Self {
            id: cohort.id,
            name: cohort.name,
            protocol: cohort.protocol,
            contributor_count: cohort.contributor_count,
            minimum: cohort.min_contributors,
            length: cohort.vector_len,
        }
    }
}

impl From<RoundRecord> for api::Round {
    fn from(round: RoundRecord) -> Self {
        Self {
            cohort: round.cohort.into(),
            number: round.number,
            state: match round.state {
                RoundState::Open => api::RoundState::Open,
                RoundState::Summed => api::RoundState::Summed,
                RoundState::Failed => api::RoundState::Failed,
            },
            step: round.step,
            posted_count: round.message_count,
            nodes: round.nodes,
            opened_at: round.opened_at,
            closes_at: round.closes_at,
            reason: round.reason,
        }
    }
}

impl From<AuditReport> for api::TotalAuditResponse {
    fn from(report: AuditReport) -> Self {
        Self { checked_by: report.verified_by, problems: report.failures }
    }
}
