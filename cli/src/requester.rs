//! The code shared by all commands that request a signature: opening a session and polling it.

use anyhow::Context;
use jiff::Timestamp;
use manyseal_api::{Session, WaitReason};
use manyseal_charter::{Name, Payload, Payloads, RequestParams};
use manyseal_client::Client;
use manyseal_identity::{KeyId, SigningKey};
use manyseal_mldsa::PublicKey;
use manyseal_policy::BoundedDuration;

use crate::{
    settings::{Settings, resolve_key_id},
    terminal::print_notice,
};

#[derive(clap::Args)]
#[group(id = "request")]
pub struct RequestArgs {
    /// The key's id [default: `key` in the client's settings]
    #[arg(long)]
    key: Option<KeyId>,
    /// How long approvers and signers may take, such as 90s, 2h or 7d
    #[arg(long, default_value = "5m")]
    window: BoundedDuration,
    /// A note for the approvers. The key does not sign it
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Your own unique id for this request [default: random]
    #[arg(long)]
    pub id: Option<String>,
}

pub struct Requester<'a> {
    pub public_key: PublicKey,
    pub key: KeyId,
    name: Name,
    identity: SigningKey,
    client: &'a Client,
    url: String,
    options: &'a RequestArgs,
}

impl<'a> Requester<'a> {
    pub fn new(options: &'a RequestArgs, settings: &'a Settings) -> anyhow::Result<Self> {
        let config = settings.get_config()?;
        let (name, key_file) = (config.requester.clone().zip(config.requester_key.as_ref()))
            .context("set `requester` and `requester_key` in the client's settings")?;
        let identity = settings.read_private_key(key_file)?;
        let client = settings.get_client()?;
        let key = resolve_key_id(options.key, config)?;
        let public_key = client.fetch_key(key)?.public_key;
        Ok(Self { public_key, key, name, identity, client, url: config.url.to_string(), options })
    }

    /// Requests signatures on `payloads`, and returns the session and the verified signatures.
    pub fn sign_payloads(&self, payloads: Payloads) -> anyhow::Result<(Session, Vec<Vec<u8>>)> {
        let RequestArgs { id, window, .. } = self.options;
        let issued_at = Timestamp::now();
        let params = RequestParams {
            id: id.clone().unwrap_or_else(|| format!("cli-{:016x}", rand::random::<u64>())),
            requester: self.name.clone(),
            key: self.key,
            payloads,
            issued_at: Some(issued_at),
            expires_at: issued_at.checked_add(window.0)?,
            note: self.options.note.clone(),
        };
        let mut has_printed_link = false;
        let on_wait = |id, wait_reason: &WaitReason| {
            if wait_reason.rules.is_some() && !has_printed_link {
                has_printed_link = true;
                let url = self.url.trim_end_matches('/');
                print_notice(format_args!(
                    "Approvers can review the request at {url}/requests/{id}"
                ));
            }
            print_notice(format_args!("The host reports that the session is {wait_reason}."));
        };
        Ok(self.client.request_signatures(&params, &self.identity, &self.public_key, on_wait)?)
    }

    /// Requests a signature on `message` with the empty context, which X.509 and JOSE require.
    pub fn sign_message(&self, message: Vec<u8>) -> anyhow::Result<Vec<u8>> {
        let (session, mut signatures) =
            self.sign_payloads(Payload::Message { message, context: vec![] }.into())?;
        print_notice(format_args!("{} in session {}.", describe_signing(&session), session.id));
        Ok(signatures.remove(0))
    }
}

/// Describes the signers of `session`. A signature does not identify its signers, so the names are
/// attributed to the host.
pub fn describe_signing(session: &Session) -> String {
    format!("Signed by {} (as the host reports) and verified", session.signers.join(", "))
}
