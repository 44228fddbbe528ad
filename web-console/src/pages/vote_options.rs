//! The choices that a request's vote form offers to the viewer.

use manyseal_charter::Name;
use manyseal_identity::{Passkey, base64};
use manyseal_policy::{ApprovalStatus, PolicyDecision, Vote, VoteRight};

use super::PageContext;

/// The votes and credentials that are available to the viewer for this request.
#[derive(Default)]
pub(super) struct VoteOptions<'a> {
    pub can_approve: bool,
    pub can_reject: bool,
    pub hint: &'static str,
    /// The viewer's passkeys for this console.
    pub passkeys: Vec<&'a Passkey>,
    pub has_key_file: bool,
    /// The origin of the viewer's daemon console, if the viewer should vote there instead.
    pub daemon_origin: Option<&'a str>,
}

/// The action that the form offers in addition to a rejection.
#[derive(Clone, Copy, PartialEq)]
enum PrimaryAction {
    None,
    Approve,
    /// Links to the request on the viewer's own daemon.
    OpenDaemon,
}

impl<'a> VoteOptions<'a> {
    pub(super) fn new(
        page_context: &PageContext<'a>,
        viewer: &Name,
        requester: &str,
        status: &ApprovalStatus,
    ) -> Self {
        let (Some(approver), Some(&right)) =
            (page_context.terms.approvers.get(viewer), status.rights.get(viewer))
        else {
            let hint = if viewer.as_str().eq_ignore_ascii_case(requester) {
                "You made this request, so others must decide on it."
            } else {
                "This key's rules do not let you vote on this request."
            };
            return Self { hint, ..Self::default() };
        };
        let vote = status.get_vote(viewer);
        let is_local = page_context.daemon.is_some();
        let (action, hint) = match (vote, right) {
            (Some(Vote::Rejected), _) => (PrimaryAction::None, "You have rejected this request."),
            (Some(Vote::ApprovedAtHost), _) if status.needs_approval_from(viewer) => (
                if is_local { PrimaryAction::Approve } else { PrimaryAction::OpenDaemon },
                "You have approved at the host. The rules also count approvals made on your own workstation.",
            ),
            (Some(_), _) => (
                PrimaryAction::None,
                "You have approved. You can still reject it until it is signed.",
            ),
            (None, _) if matches!(status.decision, PolicyDecision::Denied(_)) => {
                (PrimaryAction::None, "To be sure that it is never signed, reject it.")
            }
            (None, VoteRight::Reject) if !is_local && approver.daemon.is_some() => (
                PrimaryAction::OpenDaemon,
                "You may veto this request. Do so on your own workstation, because the host can withhold a veto that you make here.",
            ),
            (None, VoteRight::Reject) => {
                (PrimaryAction::None, "You may veto this request. It does not need your approval.")
            }
            (None, VoteRight::ApproveLocally) if !is_local => (
                PrimaryAction::OpenDaemon,
                "Your approval counts only from your own workstation, where the host cannot alter what you see.",
            ),
            (None, _) => (PrimaryAction::Approve, ""),
        };
        let at_daemon = approver
            .passkeys
            .iter()
            .rfind(|passkey| passkey.at_daemon && action == PrimaryAction::OpenDaemon);
        Self {
            can_approve: action == PrimaryAction::Approve,
            can_reject: vote != Some(Vote::Rejected),
            hint,
            passkeys: approver
                .passkeys
                .iter()
                .filter(|passkey| passkey.origin == page_context.origin)
                .collect(),
            has_key_file: approver.key.is_some(),
            daemon_origin: at_daemon.map(|passkey| passkey.origin.as_str()),
        }
    }

    /// Returns the space-separated credential ids of the passkeys on authenticators.
    pub(super) fn format_passkey_ids(&self) -> String {
        join_credential_ids(self.passkeys.iter().copied().filter(|passkey| !passkey.in_browser))
    }

    /// Returns the space-separated credential ids of the demo's browser keys.
    pub(super) fn format_browser_key_ids(&self) -> String {
        join_credential_ids(self.passkeys.iter().copied().filter(|passkey| passkey.in_browser))
    }
}

fn join_credential_ids<'a>(passkeys: impl Iterator<Item = &'a Passkey>) -> String {
    Vec::from_iter(passkeys.map(|passkey| base64::encode_bytes(&passkey.id.0))).join(" ")
}
