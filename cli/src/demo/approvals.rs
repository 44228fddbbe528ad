//! The demo's approvers with key files, and its invitations for new approvers.

use std::{thread, time::Duration};

use jiff::Timestamp;
use manyseal_api::InvitationRequest;
use manyseal_charter::{Approval, Charter, CharterTerms, Name, Payload, RequestParams, VoteChoice};
use manyseal_client::{Client, Config};
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{KeyId, RequestId};
use manyseal_keyfile::KeyReader;
use serde::Serialize;

use super::{
    directory::{DemoDirectory, DemoParameters},
    setup::{APPROVER_GROUP, REQUESTER, parse_name},
};
use crate::terminal::print_notice;

const PAYMENT: &str = r#"{
  "type": "payment",
  "amount": 250000,
  "currency": "EUR",
  "beneficiary": {"name": "Example Supplies Ltd", "iban": "DE00 1234 5678 0000 0000 00"},
  "reference": "Invoice 1042"
}
"#;
const POLL_INTERVAL: Duration = Duration::from_millis(400);

/// Submits the required approvals for the request with `request_id`, if that request is waiting.
pub fn approve_sample(
    directory: &DemoDirectory,
    parameters: DemoParameters,
    client: &Client,
    request_id: &str,
) -> anyhow::Result<()> {
    for session in
        client.fetch_inbox(None)?.iter().filter(|session| session.request_id == request_id)
    {
        for approver in parameters.iter_approver_names().take(parameters.approval_count.into()) {
            let key = KeyReader::default()
                .read_signing_key(&directory.get_path(&format!("{approver}.key")))?;
            let reason = "The demo approves its own sample.".into();
            client.submit_vote(
                session.id,
                &Approval::from_key_file(
                    parse_name(&approver),
                    &key,
                    session.id,
                    VoteChoice::Approve,
                    reason,
                ),
            )?;
        }
    }
    Ok(())
}

/// A pending request and two invitation links, with which a new user can try an approval.
#[derive(Serialize)]
pub struct ApprovalWalkthrough {
    pub second_key: KeyId,
    waiting_session: RequestId,
    pub invitation_url: String,
    pub daemon_invitation_url: String,
}

/// The console that one of the demo's daemons serves.
pub struct DaemonConsole {
    pub member: Name,
    pub port: u16,
}

impl ApprovalWalkthrough {
    /// Creates the pending request under `second_key`, and the invitations.
    pub fn create(
        directory: &DemoDirectory,
        config: &Config,
        charter: &Charter,
        second_key: KeyId,
        console: DaemonConsole,
    ) -> anyhow::Result<Self> {
        let waiting_session =
            ensure_pending_request(directory, &config.create_client()?, second_key)?;
        let [invitation_url, daemon_invitation_url] =
            create_invitations(directory, config.create_client()?, charter, console)?;
        Ok(Self { second_key, waiting_session, invitation_url, daemon_invitation_url })
    }
}

/// Returns the id of a pending session under `key`, and opens a session if there is none.
fn ensure_pending_request(
    directory: &DemoDirectory,
    client: &Client,
    key: KeyId,
) -> anyhow::Result<RequestId> {
    files::replace_file(
        &directory.get_path("payment.json"),
        PAYMENT.as_bytes(),
        FileAccess::Everyone,
    )?;
    if let Some(session) = client.fetch_inbox(None)?.iter().rfind(|session| session.key == key) {
        return Ok(session.id);
    }
    let issued_at = Timestamp::now();
    let params = RequestParams {
        id: format!("payment-{:08x}", rand::random::<u32>()),
        requester: parse_name(REQUESTER),
        key,
        payloads: Payload::Message { message: PAYMENT.into(), context: b"payments".into() }.into(),
        issued_at: Some(issued_at),
        expires_at: issued_at + Duration::from_hours(24),
        note: Some("A sample, so that there is something to approve. No money moves.".into()),
    };
    let requester =
        KeyReader::default().read_signing_key(&directory.get_path(&format!("{REQUESTER}.key")))?;
    Ok(client.submit_request(&params.sign_request(&requester), Duration::ZERO)?.id)
}

/// Invites one new approver at the host and another at a daemon, and returns their links. A
/// background thread endorses these two amendments as the demo's administrator, and no others.
fn create_invitations(
    directory: &DemoDirectory,
    client: Client,
    charter: &Charter,
    DaemonConsole { member, port }: DaemonConsole,
) -> anyhow::Result<[String; 2]> {
    let administrator = KeyReader::default().read_signing_key(&directory.get_path("admin.key"))?;
    let names = ["newcomer", "operator"].map(|role| {
        let numbered =
            (2..=charter.approvers.len() + 1).map(|n| parse_name(&format!("{role}-{n}")));
        let mut names = [parse_name(role)].into_iter().chain(numbered);
        names.find(|name| !charter.approvers.contains_key(name)).expect("more names than approvers")
    });
    let create_link = |name: &Name, daemon, daemon_port| {
        client.create_invitation(&InvitationRequest {
            name: name.clone(),
            groups: [parse_name(APPROVER_GROUP)].into(),
            daemon,
            daemon_port,
        })
    };
    let links = [
        create_link(&names[0], None, None)?.url,
        create_link(&names[1], Some(member), Some(port))?.url,
    ];

    let mut pending_names = Vec::from(names);
    thread::spawn(move || {
        while !pending_names.is_empty() {
            thread::sleep(POLL_INTERVAL);
            // A user's draft has its author's endorsement, whereas the host's amendment for an
            // invitation has no endorsement.
            let pending = client.list_amendments().unwrap_or_default().into_iter();
            for mut document in pending.filter(|document| document.endorsements.is_empty()) {
                let Ok(terms) = CharterTerms::from_document(&document) else { continue };
                let Some(index) =
                    pending_names.iter().position(|name| terms.approvers.contains_key(name))
                else {
                    continue;
                };
                document.add_endorsement(&administrator);
                if client.amend_charter(&document).is_ok() {
                    print_notice(format_args!(
                        "The demo's administrator has endorsed {}.",
                        pending_names.remove(index)
                    ));
                    break;
                }
            }
        }
    });
    Ok(links)
}
