//! Co-signing of the host's audit log, for as long as the log remains append-only.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex, mpsc},
    thread,
};

use jiff::Timestamp;
use manyseal_charter::{CharterVersion, Checkpoint};
use manyseal_wire::{CheckpointUpdate, HEARTBEAT_INTERVAL, WitnessResponse};
use serde::{Deserialize, Serialize};

use crate::{Store, journal::JournalEvent, lock_mutex, shared_state::SharedState};

pub(crate) const CHECKPOINT_FILE: &str = "checkpoint";
/// Covers the few seconds that an honest host takes to respond, while seven other hosts send
/// updates at the maximum rate.
const MAX_RECENT_CHECKPOINTS: usize = 128;

/// The contents of `CHECKPOINT_FILE`.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct CheckpointFile {
    cosigned: Option<Checkpoint>,
    /// The host's checkpoint that does not extend a co-signed one.
    alarm: Option<Checkpoint>,
}

/// The last two states are alarms, which persist until the owner accepts a new log.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum WitnessState {
    /// The daemon has co-signed nothing, and accepts any log.
    Empty,
    Cosigned(Checkpoint),
    /// A host has shown a checkpoint that does not extend a co-signed one.
    Inconsistent {
        cosigned: Checkpoint,
        shown: Checkpoint,
    },
    /// `CHECKPOINT_FILE` is damaged. Treating it as `Empty` would let the host replace the log.
    Damaged,
}

impl WitnessState {
    pub(crate) fn has_alarm(self) -> bool {
        matches!(self, Self::Inconsistent { .. } | Self::Damaged)
    }
}

impl From<CheckpointFile> for WitnessState {
    fn from(file: CheckpointFile) -> Self {
        match (file.cosigned, file.alarm) {
            (None, None) => Self::Empty,
            (Some(cosigned), None) => Self::Cosigned(cosigned),
            (Some(cosigned), Some(shown)) => Self::Inconsistent { cosigned, shown },
            (None, Some(_)) => Self::Damaged,
        }
    }
}

pub(crate) struct Witness {
    store: Store,
    state: Mutex<WitnessState>,
    /// The previously co-signed checkpoints, newest first. A host's consistency proof may start
    /// from any of them, if another host has advanced the witness in the meantime.
    recent_checkpoints: Mutex<VecDeque<Checkpoint>>,
}

impl Witness {
    pub(crate) fn from_store(store: Store) -> io::Result<Self> {
        let state = match store.read_value::<CheckpointFile>(CHECKPOINT_FILE) {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => WitnessState::Damaged,
            result => result?.unwrap_or_default().into(),
        };
        Ok(Self { store, state: state.into(), recent_checkpoints: Mutex::default() })
    }

    pub(crate) fn get_state(&self) -> WitnessState {
        *lock_mutex(&self.state)
    }

    pub(crate) fn build_initial_response(&self) -> WitnessResponse {
        match self.get_state() {
            WitnessState::Empty => WitnessResponse::Seen(0),
            WitnessState::Cosigned(cosigned) => WitnessResponse::Seen(cosigned.size),
            WitnessState::Inconsistent { .. } | WitnessState::Damaged => WitnessResponse::Alarm,
        }
    }

    /// Verifies that `log` extends the co-signed checkpoint, and co-signs it. The checkpoint is
    /// stored before it is signed, because otherwise the daemon could sign a fork after a restart.
    /// `charter` is the daemon's charter at the time that the host sent `log`.
    pub(crate) fn verify_and_cosign(
        &self,
        CheckpointUpdate { previous_size, log, proof }: &CheckpointUpdate,
        charter: CharterVersion,
        now: Timestamp,
    ) -> io::Result<WitnessResponse> {
        let mut state = lock_mutex(&self.state);
        let cosigned = match *state {
            WitnessState::Empty => None,
            WitnessState::Cosigned(cosigned) => Some(cosigned),
            WitnessState::Inconsistent { .. } | WitnessState::Damaged => {
                return Ok(WitnessResponse::Alarm);
            }
        };
        let cosigned_size = cosigned.map_or(0, |cosigned| cosigned.size);
        if log.size == 0 {
            return Ok(WitnessResponse::Seen(cosigned_size));
        }
        let mut recent_checkpoints = lock_mutex(&self.recent_checkpoints);
        let previous = cosigned
            .iter()
            .chain(&*recent_checkpoints)
            .copied()
            .find(|known| known.size == *previous_size);
        if let Some(seen) = previous
            && seen != *log
            && !manyseal_audit::verify_consistency(seen, *log, proof)
        {
            let file = CheckpointFile { cosigned, alarm: Some(*log) };
            *state = file.into();
            tracing::error!(%seen, shown = %log, "the audit log has forked or been rolled back");
            self.store.record_event(JournalEvent::Alarm { seen, shown: *log });
            if let Err(error) = self.write_state(file) {
                tracing::error!(%error, "cannot store the alarm");
            }
            return Ok(WitnessResponse::Alarm);
        }
        if *previous_size != cosigned_size {
            return Ok(WitnessResponse::Seen(cosigned_size));
        }
        if previous != Some(*log) {
            *state = self.write_state(CheckpointFile { cosigned: Some(*log), alarm: None })?;
            if let Some(previous) = previous {
                recent_checkpoints.push_front(previous);
                recent_checkpoints.truncate(MAX_RECENT_CHECKPOINTS);
            }
        }
        Ok(WitnessResponse::Cosigned(
            log.create_cosignature(self.store.identity(), charter, now).into(),
        ))
    }

    pub(crate) fn accept_new_log(&self) -> anyhow::Result<()> {
        let mut state = lock_mutex(&self.state);
        anyhow::ensure!(state.has_alarm(), "this daemon has raised no alarm");
        *state = self.write_state(CheckpointFile::default())?;
        lock_mutex(&self.recent_checkpoints).clear();
        self.store.record_event(JournalEvent::Accepted);
        Ok(())
    }

    /// Stores `file` durably, and returns the state that it encodes.
    fn write_state(&self, file: CheckpointFile) -> io::Result<WitnessState> {
        self.store.write_value(CHECKPOINT_FILE, &file)?;
        Ok(file.into())
    }
}

/// A host's checkpoint update, with the daemon's charter at the time that it arrived.
pub(crate) struct WitnessTask {
    pub update: CheckpointUpdate,
    pub charter: CharterVersion,
}

/// Spawns the thread that co-signs the checkpoints of the host at `host_index`, so that signing
/// never waits for the witness's disk writes.
pub(crate) fn spawn_witness_thread(
    shared_state: Arc<SharedState>,
    host_index: usize,
) -> mpsc::SyncSender<WitnessTask> {
    let (sender, updates) = mpsc::sync_channel(1);
    thread::spawn(move || {
        for WitnessTask { update, charter } in updates {
            shared_state.handle_checkpoint_update(host_index, &update, charter);
            thread::sleep(HEARTBEAT_INTERVAL / 2);
        }
    });
    sender
}

#[cfg(test)]
mod tests {
    use manyseal_audit::PartialMerkleTree;
    use manyseal_identity::{CharterHash, Digest};

    use super::*;
    use crate::test_support::RestoredSnapshot;

    fn build_update(entries: &[&str], previous_size: u64) -> CheckpointUpdate {
        let mut nodes = PartialMerkleTree::default();
        let mut frontier = PartialMerkleTree::default();
        let size = entries.len() as u64;
        for (index, entry) in (0..).zip(entries) {
            nodes.insert_stored_hashes(
                index,
                &frontier.append_entry(index, entry.as_bytes()).unwrap(),
            );
        }
        CheckpointUpdate {
            previous_size,
            log: nodes.compute_checkpoint(size).unwrap(),
            proof: nodes.prove_consistency(previous_size, size).unwrap_or_default(),
        }
    }

    #[test]
    fn detects_fork_from_older_checkpoint_after_another_host_advances_witness() {
        let directory = tempfile::tempdir().unwrap();
        let protection =
            crate::Protection::Passphrase(String::from("a long enough passphrase").into());
        let witness = Witness::from_store(
            Store::create(&directory.path().join("signer"), &protection).unwrap(),
        )
        .unwrap();
        let charter = CharterVersion { version: 1, hash: CharterHash([1; 32]) };
        let submit_log = |entries, previous_size| {
            witness
                .verify_and_cosign(
                    &build_update(entries, previous_size),
                    charter,
                    Timestamp::UNIX_EPOCH,
                )
                .unwrap()
        };
        assert!(matches!(submit_log(&["a", "b"], 0), WitnessResponse::Cosigned(_)));
        assert!(matches!(submit_log(&["a", "b", "c", "d"], 2), WitnessResponse::Cosigned(_)));
        assert!(matches!(submit_log(&["a", "b", "c"], 2), WitnessResponse::Seen(4)));
        assert!(matches!(submit_log(&["a", "x", "y"], 2), WitnessResponse::Alarm));
    }

    #[test]
    fn reads_format_1() {
        let stored = [&[1, 0xac, 0x02][..], &[7; 32], &[0]].concat();
        let CheckpointFile { cosigned, alarm } = postcard::from_bytes(&stored).unwrap();
        assert_eq!(
            (cosigned, alarm),
            (Some(Checkpoint { size: 300, root: Digest([7; 32]) }), None)
        );
    }

    #[test]
    fn round_trips_format_1_alarm() {
        let stored = [&[1, 0xac, 0x02][..], &[7; 32], &[1, 5], &[8; 32]].concat();
        let file: CheckpointFile = postcard::from_bytes(&stored).unwrap();
        let cosigned = Checkpoint { size: 300, root: Digest([7; 32]) };
        let shown = Checkpoint { size: 5, root: Digest([8; 32]) };
        assert_eq!(WitnessState::from(file), WitnessState::Inconsistent { cosigned, shown });
        assert_eq!(postcard::to_vec(&file).unwrap(), stored);
    }

    #[test]
    fn round_trips_checkpoint_of_format_1_store() {
        let snapshot = RestoredSnapshot::open();
        let witness = Witness::from_store(snapshot.store.clone()).unwrap();
        let WitnessState::Cosigned(cosigned) = witness.get_state() else {
            panic!("expected a checkpoint")
        };
        assert_eq!(cosigned.size, 30);
        snapshot.assert_rewrites_file(CHECKPOINT_FILE, || {
            witness.write_state(CheckpointFile { cosigned: Some(cosigned), alarm: None }).unwrap();
        });
    }

    #[test]
    fn refuses_to_cosign_with_damaged_checkpoint_until_owner_accepts_log() {
        let snapshot = RestoredSnapshot::open();
        fs_err::write(snapshot.directory().join(CHECKPOINT_FILE), [0; 64]).unwrap();
        let witness = Witness::from_store(snapshot.store.clone()).unwrap();
        let charter = CharterVersion { version: 1, hash: CharterHash([1; 32]) };
        let submit_log = || {
            witness
                .verify_and_cosign(&build_update(&["a"], 0), charter, Timestamp::UNIX_EPOCH)
                .unwrap()
        };
        assert!(matches!(submit_log(), WitnessResponse::Alarm));
        witness.accept_new_log().unwrap();
        assert!(matches!(submit_log(), WitnessResponse::Cosigned(_)));
    }
}
