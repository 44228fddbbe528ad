//! `manyseal approve`. Every request detail that the command prints is verified against the
//! charter.

use std::{path::PathBuf, time::Duration};

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use manyseal_api::{Session, SessionState};
use manyseal_charter::{Approval, Name, Request, VoteChoice};
use manyseal_client::{Client, Error};
use manyseal_content::escape_text;
use manyseal_identity::{RequestId, SigningKey};
use manyseal_policy::{PolicyDecision, PolicySet, RequestReview};

use crate::{
    confirm::AcknowledgementWaiter,
    rendering,
    settings::Settings,
    terminal::{print_line, print_notice, require_confirmation},
};

#[derive(clap::Args)]
pub struct ApproveArgs {
    /// The session's id. If omitted, list the requests that wait for your approval
    id: Option<RequestId>,
    /// The approver's private key
    #[arg(long, value_name = "FILE")]
    identity: PathBuf,
    /// Reject the request. For a veto, the exit status is 1 until enough daemons acknowledge the
    /// veto
    #[arg(long, requires = "id", requires = "reason")]
    reject: bool,
    /// The reason for your vote, which the requester and the other approvers can read
    #[arg(long, value_name = "TEXT", requires = "id")]
    reason: Option<String>,
    /// The directory of your own daemon, which gets a rejection directly [default: as for `manyseal signer`]
    #[arg(long, env = "MANYSEAL_SIGNER_DIR", value_name = "DIR")]
    signer_dir: Option<PathBuf>,
    /// Do not ask for confirmation
    #[arg(long, requires = "id")]
    yes: bool,
}

/// The inputs for one approver's vote on the session `id`.
struct VoteContext<'a> {
    options: &'a ApproveArgs,
    client: &'a Client,
    charter: &'a PolicySet,
    approver: &'a Name,
    key: &'a SigningKey,
    id: RequestId,
}

pub fn run_command(options: ApproveArgs, settings: &Settings) -> anyhow::Result<()> {
    let client = settings.get_client()?;
    let key = settings.read_private_key(&options.identity)?;
    let charter = PolicySet::new(match settings.fetch_latest_charter() {
        // An error from the host must not prevent a rejection from reaching the approver's own
        // daemon.
        Err(_) if options.reject => settings.read_charter()?,
        latest => latest?,
    });
    let mut approvers = charter.approvers.iter();
    let approver = approvers
        .find(|(_, approver)| approver.iter_fingerprints().any(|known| known == key.fingerprint()));
    let (approver, _) = approver
        .with_context(|| format!("{} is not the key of an approver", options.identity.display()))?;
    let Some(id) = options.id else { return list_pending_sessions(client, approver) };
    let context =
        VoteContext { options: &options, client, charter: &charter, approver, key: &key, id };
    if options.reject { context.reject_request() } else { context.approve_request() }
}

impl<'a> VoteContext<'a> {
    fn approve_request(&self) -> anyhow::Result<()> {
        let session = self.client.fetch_session(self.id, Duration::ZERO)?;
        ensure!(
            !session.state.is_final(),
            "the host reports that the session is {} already",
            session.state
        );
        let mut review = self.show_request(&session)?;
        if let PolicyDecision::Denied(_) = review.compute_status().decision {
            bail!(
                "the rules refuse this request, even with an approval; reject the request to prevent any later signature"
            );
        }
        let approval = self.sign_vote(VoteChoice::Approve);
        review.count_vote(&approval, Timestamp::now())?;
        self.confirm_vote("Approve")?;
        report_progress(self.client.submit_vote(self.id, &approval)?);
        Ok(())
    }

    /// Signs and submits a rejection. The approver's own daemon receives the rejection regardless
    /// of the host's responses.
    fn reject_request(&self) -> anyhow::Result<()> {
        let rejection = self.sign_vote(VoteChoice::Reject);
        let fetch_and_review = || {
            let session = self.client.fetch_session(self.id, Duration::ZERO)?;
            let mut review = self.show_request(&session)?;
            review.count_vote(&rejection, Timestamp::now())?;
            anyhow::Ok((session.key, review.is_unsatisfiable()))
        };
        let has_daemon = self.charter.approvers[self.approver].daemon.is_some();
        let reviewed = match fetch_and_review() {
            Err(error) if !has_daemon => return Err(error),
            reviewed => reviewed,
        };
        self.confirm_vote("Reject")?;
        if has_daemon {
            self.send_to_own_daemon(&rejection);
        }
        let (key_id, is_veto) = reviewed.context("the rejection is not sent to the host")?;

        let session = match self.client.submit_vote(self.id, &rejection) {
            Err(Error::Refused(problem)) if problem.status == 409 => {
                let session = self.client.fetch_session(self.id, Duration::ZERO)?;
                ensure!(
                    is_veto && session.is_cancelled_or_vetoed(),
                    "the host reports that the session is {} already",
                    session.state
                );
                session
            }
            result => result?,
        };
        if is_veto {
            print_notice(AcknowledgementWaiter::new(self.client).confirm_cancellation(
                self.id,
                key_id,
                self.charter,
            )?);
        } else {
            report_progress(session);
            print_notice("Under these rules, this rejection does not stop the request by itself.");
        }
        Ok(())
    }

    fn send_to_own_daemon(&self, rejection: &Approval) {
        let directory =
            self.options.signer_dir.clone().or_else(manyseal_signer::get_default_directory);
        let result = directory.context("give --signer-dir").and_then(|directory| {
            manyseal_signer::control::submit_vote(&directory, self.id, rejection.clone())
        });
        match result {
            Ok(()) => print_notice("The daemon on this machine has stored the rejection."),
            Err(error) => print_notice(format_args!(
                "The rejection did not reach your daemon directly, so the host can withhold it: {error:#}"
            )),
        }
    }

    /// Fetches and verifies the request, prints it, and returns its review.
    fn show_request(&self, session: &Session) -> anyhow::Result<RequestReview<'a>> {
        let signed = self.client.fetch_signed_request(self.id)?;
        let request = Request::parse(signed.body)?;
        let signing_key = self.client.fetch_key(request.key)?;
        self.client.verify_key_origin(&signing_key, self.charter)?;
        // If the host reports an earlier `created_at`, the window only appears longer.
        let policy = &signing_key.record.policy;
        let now = Timestamp::now();
        let mut review = self.charter.start_review(
            &request,
            &signed.signature,
            request.key,
            policy,
            session.created_at.min(now),
            now,
        )?;
        review.count_votes(signed.approvals.iter().map(|approval| (approval, now)));
        review.count_no_vetoes(&signed.no_vetoes);

        if let Some(note) = &request.note {
            print_line(format_args!(
                "Note from {}, which is neither verified nor signed by the key:",
                request.requester
            ))?;
            rendering::print_quoted_text(note)?;
        }
        rendering::print_payloads(&request.payloads)?;
        print_line(format_args!(
            "Requested by {}, as {}",
            request.requester,
            escape_text(&request.id)
        ))?;
        print_line(format_args!("Key {}, under policy {policy}", request.key))?;
        print_line(format_args!("The window closes at {:.0}", request.expires_at))?;
        rendering::print_approval_status(&review.compute_status())?;
        Ok(review)
    }

    fn sign_vote(&self, vote: VoteChoice) -> Approval {
        let reason = self.options.reason.clone().unwrap_or_default();
        Approval::from_key_file(self.approver.clone(), self.key, self.id, vote, reason)
    }

    fn confirm_vote(&self, verb: &str) -> anyhow::Result<()> {
        if self.options.yes {
            return Ok(());
        }
        require_confirmation(format_args!("{verb} this request as {}?", self.approver))
    }
}

fn report_progress(session: Session) {
    let progress = match (session.state, session.waiting_for) {
        (SessionState::Pending, Some(wait_reason)) => wait_reason.to_string(),
        (SessionState::Pending | SessionState::Signing, _) => "being signed".into(),
        (state, _) => state.to_string(),
    };
    print_notice(format_args!("Sent. The host reports that the session is {progress}."));
}

fn list_pending_sessions(client: &Client, approver: &Name) -> anyhow::Result<()> {
    let sessions = client.fetch_inbox(Some(approver))?;
    match sessions.len() {
        0 => print_notice(format_args!("The host reports that no request waits for {approver}.")),
        _ => {
            print_notice(format_args!("The host reports that these requests wait for {approver}."))
        }
    }
    for session in sessions {
        let id = session.id;
        let expires_at = session.expires_at;
        let description = format!("{}: {}", session.requester, session.request_id);
        print_line(format_args!(
            "{id}  until {expires_at:.0}  from {}",
            escape_text(&description)
        ))?;
    }
    Ok(())
}
