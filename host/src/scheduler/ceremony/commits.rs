//! Sending each daemon a key's new record or its retirement until the daemon acknowledges it. A
//! daemon may be offline for weeks.

use std::collections::{HashMap, hash_map::Entry};

use manyseal_charter::Acknowledgement;
use manyseal_identity::{Fingerprint, KeyId, Party};
use manyseal_threshold::{Certificate, committee::HostCommand};
use tokio::task::spawn_local;

use super::CeremonyBackend;
use crate::{
    relay::{AcknowledgementRecorder, EnclaveRequirement, Generation, Relay},
    scheduler::context::Context,
    store::{self, CeremonyRecord, PendingAcknowledgement, StoredKey},
};

/// The approximate size of one signature in a certificate.
const CERTIFICATE_SIGNATURE_LEN: usize = 4096;

/// The unacknowledged commits that have been sent, by daemon and key.
#[derive(Default)]
pub(super) struct SentCommits(HashMap<(Fingerprint, KeyId), SentCommit>);

#[derive(PartialEq)]
struct SentCommit {
    /// The daemon's generation when the commit was sent.
    generation: Generation,
    epoch: u32,
}

/// The command that reports a completed ceremony.
struct CommitCommand {
    command: HostCommand,
    /// The approximate size of `command` in bytes.
    len: usize,
}

impl SentCommits {
    fn contains(&self, pending: PendingAcknowledgement, generation: Generation) -> bool {
        let expected = SentCommit { generation, epoch: pending.epoch };
        self.0.get(&(pending.daemon, pending.key_id)) == Some(&expected)
    }

    fn insert(&mut self, pending: PendingAcknowledgement, generation: Generation) {
        let commit = SentCommit { generation, epoch: pending.epoch };
        self.0.insert((pending.daemon, pending.key_id), commit);
    }

    /// Returns true if the daemon had been sent a commit for the key.
    fn remove(&mut self, pending: PendingAcknowledgement) -> bool {
        self.0.remove(&(pending.daemon, pending.key_id)).is_some()
    }
}

impl From<CeremonyRecord> for CommitCommand {
    fn from(ceremony: CeremonyRecord) -> Self {
        let CeremonyRecord { document, encoded_record, certificate, .. } = ceremony;
        let document_len = document.to_json().len();
        let Some(record) = encoded_record else {
            return Self { command: HostCommand::Retire(document), len: document_len };
        };
        let len = document_len + record.len() + CERTIFICATE_SIGNATURE_LEN * certificate.len();
        let certificate = Certificate(certificate);
        let command =
            HostCommand::Commit { proposal: document, record: record.into(), certificate };
        Self { command, len }
    }
}

impl CommitCommand {
    /// Returns true if the command was queued.
    fn send_to(&self, recipient: Party, relay: &Relay) -> bool {
        relay.lock().send_command(recipient, self.command.clone(), self.len)
    }
}

impl CeremonyBackend {
    /// Sends each available daemon the commits that it has not acknowledged, once per generation.
    pub(super) async fn send_pending_commits(&self) -> store::Result<()> {
        let Context { store, relay, ceremonies, .. } = &*self.context;
        let generations = self.get_daemon_generations();
        let daemons = Vec::from_iter(generations.keys().copied());
        let mut commands = HashMap::new();
        for pending in store.list_pending_acknowledgements(&daemons).await? {
            let PendingAcknowledgement { daemon, key_id, epoch } = pending;
            let Some(&generation) = generations.get(&daemon) else { continue };
            if ceremonies.lock().sent_commits.contains(pending, generation) {
                continue;
            }
            let command = match commands.entry((key_id, epoch)) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    // A former member needs the ceremony that removed it, not the latest ceremony.
                    let ceremony = store.get_completed_ceremony(key_id, epoch).await?;
                    let command = ceremony.map(CommitCommand::from);
                    if let Some(command) = &command {
                        command.send_to(Party::Enclave, relay);
                    }
                    entry.insert(command)
                }
            };
            if let Some(command) = command
                && command.send_to(Party::Daemon(daemon), relay)
            {
                ceremonies.lock().sent_commits.insert(pending, generation);
            }
        }
        Ok(())
    }

    /// Returns the generation of each connected daemon that has the latest charter.
    fn get_daemon_generations(&self) -> HashMap<Fingerprint, Generation> {
        let charter = self.context.charters.latest();
        let connections = self.context.relay.lock();
        let enclave = EnclaveRequirement::NotRequired;
        let daemons = charter.iter_daemons().map(|(_, key)| key.fingerprint());
        daemons
            .filter_map(|daemon| {
                let party = Party::Daemon(daemon);
                Some((daemon, connections.get_generation(party, charter.hash(), enclave)?))
            })
            .collect()
    }

    /// Sends this host's enclave the result of another host's ceremony for `key`. All daemons may
    /// acknowledge that result before this host polls, so a poll might never send it.
    pub(in crate::scheduler) async fn send_commit_to_enclave(
        &self,
        key: &StoredKey,
    ) -> store::Result<()> {
        let store = &self.context.store;
        let ceremony = match key.retired_by {
            Some(ceremony_id) => store.get_ceremony(ceremony_id).await?,
            None => store.get_completed_ceremony(key.id, key.record.epoch).await?,
        };
        if let Some(ceremony) = ceremony {
            CommitCommand::from(ceremony).send_to(Party::Enclave, &self.context.relay);
        }
        Ok(())
    }

    /// Stores a daemon's `acknowledgement` of a commit. An acknowledgement that the host has not
    /// requested is dropped, so that no daemon can overload the database.
    pub(in crate::scheduler) fn handle_acknowledgement(
        &self,
        pending: PendingAcknowledgement,
        acknowledgement: Acknowledgement,
    ) {
        let daemon = pending.daemon;
        if !self.context.ceremonies.lock().sent_commits.remove(pending) {
            return tracing::debug!(%daemon, "dropped an acknowledgement that was not requested");
        }
        let context = self.context.clone();
        spawn_local(async move {
            let Context { store, charters, relay, .. } = &*context;
            let recorder = AcknowledgementRecorder { store, charters, relay };
            if recorder.record_acknowledgement(daemon, &acknowledgement).await
                && store.clear_pending_acknowledgement(pending).await.is_ok()
            {
                relay.notify_change();
            }
        });
    }
}
