//! The progress of pending jobs, which depends on state that the database does not hold.

use manyseal_api::{InputShareStatus, SessionState, UnavailableDaemon, WaitReason};
use manyseal_charter::Ceremony;
use manyseal_identity::{Fingerprint, JobId, Party, ProposalId, RequestId};

use super::{Scheduler, context::Context, outcome::Exclusions, requirements::RequiredParties};
use crate::{
    cluster::{Capability, JobStatus},
    store::{self, CeremonyRecord, SessionRecord, StoredKey},
};

/// The progress of a pending job that no rule delays.
pub(crate) struct Progress {
    /// Either `Pending` or `Signing`.
    pub state: SessionState,
    /// The parties whose absence or refusal blocks the job.
    pub waiting_for: Option<WaitReason>,
}

pub(crate) struct SessionProgress {
    /// `None` while the key's rules are unmet.
    pub signing: Option<Progress>,
    /// `None` unless a committee signs with the key.
    pub input_shares: Option<InputShareStatus>,
}

pub(crate) struct CeremonyProgress {
    pub progress: Progress,
    /// The names of the members that have stored their shares.
    pub stored_by: Vec<String>,
}

impl Scheduler {
    /// Returns `None` if `session` is final or its key is unknown.
    pub(crate) async fn get_session_progress(
        &self,
        session: &SessionRecord,
    ) -> store::Result<Option<SessionProgress>> {
        get_session_progress(&self.context, session).await
    }

    /// Returns `None` if `ceremony` is final.
    pub(crate) async fn get_ceremony_progress(
        &self,
        ceremony: &CeremonyRecord,
    ) -> store::Result<Option<CeremonyProgress>> {
        get_ceremony_progress(&self.context, ceremony).await
    }

    /// Returns the progress that session `id` would have if the rules of `key` were met.
    pub(crate) fn get_signing_progress(&self, id: RequestId, key: &StoredKey) -> Progress {
        let status = get_session_status(&self.context, id);
        compute_progress(&self.context, &status, RequiredParties::for_signing(key))
    }

    /// Returns true if `key` is not retired, and this host has the parties that it needs.
    pub(crate) fn can_sign_with_key(&self, key: &StoredKey) -> bool {
        !key.is_retired()
            && self.context.relay.lock().get_presence().get_capability(key) == Capability::CanSign
    }

    /// Returns true if `party` can take part in signing with `key` at this host.
    pub(crate) fn is_party_available(&self, party: Party, key: &StoredKey) -> bool {
        self.context.relay.lock().is_available(party, RequiredParties::for_signing(key).enclave)
    }
}

async fn get_session_progress(
    context: &Context,
    session: &SessionRecord,
) -> store::Result<Option<SessionProgress>> {
    if session.is_final() {
        return Ok(None);
    }
    let Some(key) = context.store.get_key(session.key_id).await? else { return Ok(None) };
    let requirements = RequiredParties::for_signing(&key);
    let status = get_session_status(context, session.id);
    Ok(Some(SessionProgress {
        signing: session.is_ready().then(|| compute_progress(context, &status, requirements)),
        input_shares: requirements
            .committee
            .map(|_| describe_input_shares(context, session, &key, &status)),
    }))
}

/// Returns the rules or the parties that the open `session` waits for.
pub(super) async fn find_session_blockers(
    context: &Context,
    session: &SessionRecord,
) -> store::Result<Option<WaitReason>> {
    if let Some(rules) = session.unmet_rules() {
        return Ok(Some(WaitReason { rules: Some(rules.into()), ..WaitReason::default() }));
    }
    let progress = get_session_progress(context, session).await?;
    Ok(progress.and_then(|progress| progress.signing?.waiting_for))
}

pub(super) async fn get_ceremony_progress(
    context: &Context,
    ceremony: &CeremonyRecord,
) -> store::Result<Option<CeremonyProgress>> {
    if ceremony.state.is_final() {
        return Ok(None);
    }
    let status = get_ceremony_status(context, ceremony.id);
    let requirements = RequiredParties::for_ceremony(&ceremony.proposal);
    let mut progress = compute_progress(context, &status, requirements);
    // The dealers of a reshare need not be among its new members.
    if progress.state == SessionState::Pending
        && progress.waiting_for.is_none()
        && let Ceremony::Reshare { key: key_id, .. } = ceremony.proposal.ceremony
        && let Some(key) = context.store.get_key(key_id).await?
    {
        let dealers = RequiredParties::for_dealing(&key);
        progress.waiting_for =
            compute_progress(context, &JobStatus::default(), dealers).waiting_for;
    }
    let charter = context.charters.latest();
    let stored_by =
        status.responded.iter().map(|&member| charter.get_daemon_name(member)).collect();
    Ok(Some(CeremonyProgress { progress, stored_by }))
}

/// Returns the status of session `id` from whichever host has the session.
pub(super) fn get_session_status(context: &Context, id: RequestId) -> JobStatus {
    let committee_status = context.committees.lock().get_status(id);
    let local = committee_status.or_else(|| context.p1.lock().get_status(id));
    select_status(context, id.into(), local)
}

fn get_ceremony_status(context: &Context, id: ProposalId) -> JobStatus {
    let local = context.ceremonies.lock().get_status(id);
    select_status(context, id.into(), local)
}

/// Prefers another host's status of job `id` to `local`, unless the job is running at this host.
fn select_status(context: &Context, id: JobId, local: Option<JobStatus>) -> JobStatus {
    match local {
        Some(local) if local.is_running => local,
        _ => context.cluster.find_job_status(id).or(local).unwrap_or_default(),
    }
}

fn compute_progress(
    context: &Context,
    status: &JobStatus,
    requirements: RequiredParties<'_>,
) -> Progress {
    let signers: Vec<_> = requirements
        .iter_members()
        .filter(|member| !status.responded.contains(member))
        .filter_map(|member| {
            explain_unavailable_daemons(context, member, requirements, &status.exclusions)
        })
        .collect();
    let parties: Vec<_> = requirements
        .iter_committee_daemons()
        .filter_map(|party| {
            explain_unavailable_daemons(context, party, requirements, &status.party_exclusions)
        })
        .collect();
    let needed_count =
        (requirements.required_count + signers.len()).saturating_sub(requirements.members.len());
    let lacks_enclave = requirements.needs_enclave() && !context.relay.lock().has_enclave();
    if lacks_enclave || needed_count > 0 || !parties.is_empty() {
        let waiting_for =
            WaitReason { rules: None, enclave: lacks_enclave, parties, needed_count, signers };
        return Progress { state: SessionState::Pending, waiting_for: Some(waiting_for) };
    }
    let state = if status.is_running { SessionState::Signing } else { SessionState::Pending };
    Progress { state, waiting_for: None }
}

/// Lists the members whose input shares the committee holds, and why it lacks the others.
fn describe_input_shares(
    context: &Context,
    session: &SessionRecord,
    key: &StoredKey,
    status: &JobStatus,
) -> InputShareStatus {
    let requirements = RequiredParties::for_signing(key);
    let charter = context.charters.latest();
    let allows_early_shares = charter.allows_early_input_shares(&key.record.policy);
    let explain_pending = |member| {
        let reason = match charter.find_daemon_owners(member).next() {
            _ if session.is_ready() => "the member's input share has been requested".into(),
            Some(owner) if allows_early_shares => {
                format!("the member sends its input share once {owner} approves")
            }
            _ => "the member sends its input share once the rules are met".into(),
        };
        UnavailableDaemon { name: charter.get_daemon_name(member), reason }
    };
    let mut received = Vec::new();
    let mut missing = Vec::new();
    for member in requirements.iter_members() {
        if status.responded.contains(&member) {
            received.push(charter.get_daemon_name(member));
        } else {
            let unavailable =
                explain_unavailable_daemons(context, member, requirements, &status.exclusions);
            missing.push(unavailable.unwrap_or_else(|| explain_pending(member)));
        }
    }
    InputShareStatus { threshold: requirements.required_count, received, missing }
}

/// Returns the reason why `daemon` cannot take part in a job, or `None` if it can. A missing
/// enclave is reported separately, and is not attributed to any daemon.
fn explain_unavailable_daemons(
    context: &Context,
    daemon: Fingerprint,
    requirements: RequiredParties<'_>,
    exclusions: &Exclusions,
) -> Option<UnavailableDaemon> {
    let connections = context.relay.lock();
    let reason = if !connections.is_connected(daemon) {
        "offline".into()
    } else if requirements.needs_enclave() && !connections.has_enclave() {
        return None;
    } else if requirements.needs_enclave() && !connections.is_online(daemon) {
        "the daemon has not accepted the enclave".into()
    } else {
        exclusions.get(&daemon)?.to_string()
    };
    Some(UnavailableDaemon { name: context.charters.latest().get_daemon_name(daemon), reason })
}
