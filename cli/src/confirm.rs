//! `manyseal confirm`, and the wait for acknowledgements that other commands also use.

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::ensure;
use manyseal_backoff::{Backoff, BackoffPolicy};
use manyseal_charter::{Charter, Confirmation, Document, StoredChange};
use manyseal_client::{AmendmentTracker, Client};
use manyseal_identity::{CharterHash, KeyId, ProposalId, RequestId};
use manyseal_policy::BoundedDuration;

use crate::{settings::Settings, terminal::print_line};

pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_BACKOFF: BackoffPolicy = BackoffPolicy {
    initial_delay: Duration::from_millis(20),
    max_delay: Duration::from_millis(500),
};

#[derive(clap::Args)]
pub struct ConfirmArgs {
    #[command(subcommand)]
    change: ConfirmCommand,
    /// How long to wait for missing acknowledgements
    #[arg(long, global = true, value_name = "TIME", default_value_t = BoundedDuration(DEFAULT_TIMEOUT))]
    timeout: BoundedDuration,
}

#[derive(clap::Subcommand)]
enum ConfirmCommand {
    /// Verify that the daemons enforce a version of the charter, or a later version
    Charter {
        /// The version's hash [default: the latest version that the host serves]
        hash: Option<CharterHash>,
    },
    /// Verify that the daemons have erased the shares that a refresh, a reshare or a retirement
    /// made obsolete
    Ceremony {
        /// The proposal's hash
        hash: ProposalId,
    },
    /// Verify that the daemons have not signed a cancelled or vetoed request, and never will
    Session {
        /// The session's id
        id: RequestId,
    },
}

/// Waits for acknowledgements. Each method returns a report if enough verify, and otherwise fails with
/// the missing daemons and the command that resumes the wait.
pub struct AcknowledgementWaiter<'a> {
    pub client: &'a Client,
    pub timeout: Duration,
}

pub fn run_command(options: &ConfirmArgs, settings: &Settings) -> anyhow::Result<()> {
    let client = settings.get_client()?;
    let charter = settings.fetch_latest_charter()?;
    let confirmer = AcknowledgementWaiter { client, timeout: options.timeout.0 };
    let report = match options.change {
        ConfirmCommand::Charter { hash: None } => confirmer.confirm_amendment(&charter)?,
        ConfirmCommand::Charter { hash: Some(hash) } => {
            confirmer.confirm_amendment(&settings.find_charter_by_hash(hash)?)?
        }
        ConfirmCommand::Ceremony { hash } => {
            let proposal = client.fetch_ceremony(hash)?.proposal;
            ensure!(proposal.proposal_id() == hash, "the host serves another proposal as {hash}");
            confirmer.confirm_erasure(&proposal, &charter)?
        }
        ConfirmCommand::Session { id } => {
            let key = client.fetch_session(id, Duration::ZERO)?.key;
            confirmer.confirm_cancellation(id, key, &charter)?
        }
    };
    Ok(print_line(report)?)
}

impl<'a> AcknowledgementWaiter<'a> {
    pub fn new(client: &'a Client) -> Self {
        Self { client, timeout: DEFAULT_TIMEOUT }
    }

    pub fn confirm_amendment(&self, amendment: &Charter) -> anyhow::Result<String> {
        let version = amendment.version;
        let mut tracker = AmendmentTracker::new(amendment);
        let confirmation =
            self.poll_confirmation(|| self.client.confirm_amendment(&mut tracker))?;
        ensure!(
            confirmation.is_effective(),
            "version {version} of the charter is not confirmed, so the missing daemons may still enforce \
             an earlier one. {confirmation}\nResume with: manyseal confirm charter {}",
            amendment.hash()
        );
        Ok(format!("Version {version} of the charter is in force. {confirmation}"))
    }

    /// Waits for the erasure that `proposal`, a completed reshare or retirement, requires. `latest`
    /// is the latest charter.
    pub fn confirm_erasure(&self, proposal: &Document, latest: &Charter) -> anyhow::Result<String> {
        let erasure = self.client.fetch_required_erasure(proposal, latest)?;
        let confirmation = self.poll_confirmation(|| self.client.confirm_erasure(&erasure))?;
        let epoch = erasure.expected.epoch;
        let resume = format!("Resume with: manyseal confirm ceremony {}", proposal.compute_hash());
        if let StoredChange::Retirement(_) = erasure.expected.change {
            ensure!(
                confirmation.is_effective(),
                "the retirement is not confirmed, so the key may still sign. {confirmation}\n{resume}\n\
                 If the proposal has expired or the charter has changed, retire the key again. A daemon that \
                 lost its share in another way never acknowledges; check it with `manyseal signer keys`."
            );
            return Ok(format!(
                "The key is retired at epoch {epoch}. {confirmation} Destroy the backups of its shares."
            ));
        }
        ensure!(
            confirmation.is_effective(),
            "the erasure of older shares is not confirmed, so they may still reconstruct the key. {confirmation} \
             A party that has left the committee must acknowledge too, or be removed from the charter.\n{resume}"
        );
        Ok(format!("The shares of epoch {epoch} are erased. {confirmation}"))
    }

    /// Waits for the cancellation of `session`. `key_id` may come from the host unverified, because
    /// a daemon acknowledges only under a record of the request's key.
    pub fn confirm_cancellation(
        &self,
        session: RequestId,
        key_id: KeyId,
        charter: &Charter,
    ) -> anyhow::Result<String> {
        let key = self.client.fetch_key(key_id)?;
        self.client.verify_key_origin(&key, charter)?;
        let confirmation = self.poll_confirmation(|| {
            self.client.confirm_cancellation(session, &key.record, charter)
        })?;
        ensure!(
            confirmation.is_effective(),
            "request {session} is not confirmed as stopped, so it may be signed or have been signed. \
             {confirmation} A daemon does not acknowledge if it has contributed to a signature, or while a \
             reshare of the key is neither completed nor abandoned.\n\
             Resume with: manyseal confirm session {session}"
        );
        Ok(format!(
            "The request is stopped, and was not signed under epoch {}. {confirmation}",
            key.record.epoch
        ))
    }

    /// Calls `fetch_confirmation` until no further acknowledgement is needed or likely, or until
    /// the timeout.
    fn poll_confirmation(
        &self,
        mut fetch_confirmation: impl FnMut() -> manyseal_client::Result<Confirmation>,
    ) -> anyhow::Result<Confirmation> {
        let deadline = Instant::now() + self.timeout;
        let mut backoff = Backoff::new(POLL_BACKOFF);
        loop {
            let is_last_attempt = Instant::now() >= deadline;
            match fetch_confirmation() {
                Ok(confirmation) if is_last_attempt || self.can_stop_polling(&confirmation) => {
                    return Ok(confirmation);
                }
                Err(error) if is_last_attempt || !error.is_transient() => return Err(error.into()),
                _ => thread::sleep(backoff.delay()),
            }
            backoff.double_delay();
        }
    }

    /// Returns true if the change is effective and no missing daemon is connected. The host's list
    /// of connected daemons only affects how long to wait after the change is effective.
    fn can_stop_polling(&self, confirmation: &Confirmation) -> bool {
        let is_any_missing_connected = || {
            self.client.fetch_status().is_ok_and(|status| {
                let mut daemons = status.signers.iter().chain(&status.parties);
                daemons
                    .any(|daemon| daemon.connected && confirmation.missing.contains(&daemon.name))
            })
        };
        confirmation.is_effective()
            && (confirmation.missing.is_empty() || !is_any_missing_connected())
    }
}
