//! A daemon that an amendment has removed. Until the daemon stores that amendment, a hostile host
//! could make it sign under the old charter, so administrators need its acknowledgement too.

use manyseal_identity::{CharterHash, Fingerprint, VerifyingKey};
use manyseal_wire::{DaemonToHost, HostToDaemon};

use super::socket::DaemonSocket;
use crate::{
    relay::{RelayError, RelayServer},
    store::CharterChain,
};

pub(super) struct RemovedDaemon {
    pub key: VerifyingKey,
    /// The successor of the last charter that lists the daemon.
    removed_by: CharterHash,
}

impl RemovedDaemon {
    /// Returns `None` if no charter lists `daemon`, or if the latest charter does.
    pub(super) fn find_in_charters(charters: &CharterChain, daemon: Fingerprint) -> Option<Self> {
        let versions = charters.list_versions();
        let index = versions.iter().rposition(|charter| charter.find_daemon(daemon).is_some())?;
        let (_, key) = versions[index].find_daemon(daemon)?;
        Some(Self { key: key.clone(), removed_by: versions.get(index + 1)?.hash() })
    }

    /// Sends the daemon the amendments up to its removal, unless it has already acknowledged the
    /// removal. The daemon is never attached to the relay. The caller must apply a timeout.
    pub(super) async fn collect_acknowledgement(
        &self,
        server: &RelayServer,
        socket: &mut DaemonSocket,
    ) -> Result<(), RelayError> {
        let daemon = self.key.fingerprint();
        let stored = server.store.list_acknowledgements(self.removed_by.to_digest()).await?;
        if stored.iter().any(|acknowledgement| acknowledgement.daemon == daemon) {
            return Ok(());
        }
        socket.send_frame(&HostToDaemon::LoginAccepted).await?;
        let mut sent_version = 0;
        loop {
            let DaemonToHost::Acknowledgement(acknowledgement) = socket.receive_frame().await?
            else {
                continue;
            };
            let acknowledged = CharterHash::from(acknowledgement.change.get_subject_hash());
            if acknowledged == self.removed_by {
                let recorder = server.to_acknowledgement_recorder();
                recorder.record_acknowledgement(daemon, &acknowledgement).await;
                return Ok(());
            }
            let successor = server.charters.find_successor(acknowledged);
            let Some(successor) = successor.filter(|charter| charter.version > sent_version) else {
                return Ok(());
            };
            sent_version = successor.version;
            socket.send_frame(&HostToDaemon::Amendment(successor.document().clone())).await?;
        }
    }
}
