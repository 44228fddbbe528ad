//! Daemon startup: locking the directory, waiting for the passphrase, and creating the components.

use std::{
    cell::RefCell,
    convert::Infallible,
    path::{Path, PathBuf},
    rc::Rc,
    sync::{Arc, Mutex, OnceLock, mpsc},
    thread,
    time::Duration,
};

use anyhow::Context;
use jiff::Timestamp;
use manyseal_charter::Approval;
use manyseal_console::ConsoleSite;
use manyseal_files as files;
use manyseal_identity::RequestId;
use manyseal_threshold::{HostIndex, Member, create_system_rng};
use zeroize::Zeroizing;

use crate::{
    Daemon, LockedStore, PendingRequestStore, Settings, Store,
    cancellation::spawn_acknowledgement_thread,
    connection::{self, HostConnection},
    console, control,
    host_handle::HostHandle,
    lock_mutex,
    notification::Notifier,
    restoration::RestoredCharterGuard,
    shared_state::SharedState,
    witness::{self, Witness},
};

/// The seconds between keyring attempts. They increase, because each attempt may show a dialog.
const KEYRING_RETRY_SECONDS: [u64; 6] = [2, 5, 30, 120, 600, 3600];

/// The state of the daemon's process on which the control socket's commands operate.
pub(crate) struct DaemonProcess {
    pub directory: PathBuf,
    /// The error of the last attempt to unlock the store through the keyring.
    pub keyring_error: Mutex<Option<String>>,
    pub unlocked: OnceLock<UnlockedState>,
    store_sender: mpsc::SyncSender<Store>,
}

/// The state that exists once the passphrase has unlocked the store.
pub(crate) struct UnlockedState {
    pub store: Store,
    pub shared_state: Arc<SharedState>,
}

impl DaemonProcess {
    pub(crate) fn unlock_store(&self, passphrase: &str) -> anyhow::Result<()> {
        self.store_sender.try_send(Store::open(&self.directory, passphrase)?).ok();
        Ok(())
    }

    pub(crate) fn accept_new_log(&self) -> anyhow::Result<()> {
        let shared_state = self.get_shared_state()?;
        shared_state.witness.accept_new_log()?;
        shared_state.broadcast_witness_state();
        Ok(())
    }

    pub(crate) fn submit_vote(&self, id: RequestId, approval: Approval) -> anyhow::Result<()> {
        let shared_state = self.get_shared_state()?;
        Ok(shared_state.submit_vote(id, approval)?)
    }

    fn get_shared_state(&self) -> anyhow::Result<&SharedState> {
        let unlocked =
            self.unlocked.get().context("the daemon is locked; run `manyseal signer unlock`")?;
        Ok(&unlocked.shared_state)
    }

    /// Retries the keyring's passphrase until the store is unlocked, by it or by the owner.
    fn unlock_with_keyring(&self, locked_store: &LockedStore) {
        let [.., max_seconds] = KEYRING_RETRY_SECONDS;
        for seconds in KEYRING_RETRY_SECONDS.into_iter().chain(std::iter::repeat(max_seconds)) {
            if self.unlocked.get().is_some() {
                return;
            }
            let Some(passphrase) = locked_store.read_keyring_passphrase() else { return };
            let Err(error) = passphrase.and_then(|passphrase| self.unlock_store(&passphrase))
            else {
                return;
            };
            tracing::warn!("still locked: {error:#}");
            *lock_mutex(&self.keyring_error) = Some(format!("{error:#}"));
            thread::sleep(Duration::from_secs(seconds));
        }
    }
}

/// Runs the daemon in `directory`. If `read_passphrase` returns `None`, the daemon stays locked
/// until the keyring or `manyseal signer unlock` supplies the passphrase.
pub fn run_daemon(
    directory: &Path,
    settings: &Settings,
    read_passphrase: impl FnOnce(&LockedStore) -> anyhow::Result<Option<Zeroizing<String>>>,
) -> anyhow::Result<Infallible> {
    let locked_store = LockedStore::from_directory(directory)?;
    let routes = settings.build_routes(directory)?;
    Store::require_charter(directory)?;
    let _directory_lock = files::lock_directory(directory)?;
    // A leftover temporary file could hold a share, which no erasure would find.
    files::remove_temporary_files(directory)?;
    let listeners =
        settings.console_port.map(|port| console::bind_listeners(port.get())).transpose()?;

    let (store_sender, store_receiver) = mpsc::sync_channel(1);
    let process = Arc::new(DaemonProcess {
        directory: directory.into(),
        keyring_error: Mutex::default(),
        unlocked: OnceLock::new(),
        store_sender,
    });
    control::spawn_server(process.clone())?;
    match read_passphrase(&locked_store)? {
        Some(passphrase) => process.unlock_store(&passphrase)?,
        None if locked_store.has_keyring_account() => {
            let process = process.clone();
            thread::spawn(move || process.unlock_with_keyring(&locked_store));
        }
        None => tracing::warn!("locked; run `manyseal signer unlock`"),
    }
    let store = store_receiver.recv()?;
    drop(store_receiver);

    let identity = store.identity().clone();
    let charter = store.load_required_charter()?;
    let key = identity.fingerprint();
    let restoration_gate = Arc::new(RestoredCharterGuard::from_store(&store)?);
    let mut member = Member::new(identity, charter, store.clone(), create_system_rng());
    let requests =
        PendingRequestStore::open(store.clone(), member.charter().clone(), Timestamp::now())?;
    let site = settings.console_port.map(|port| {
        Arc::new(ConsoleSite::new(ConsoleSite::build_localhost_url(port.get()), Some(key)))
    });
    let (hosts, frame_receivers): (Vec<_>, Vec<_>) =
        routes.into_iter().map(HostHandle::new).unzip();
    let shared_state = SharedState::new(
        requests,
        Witness::from_store(store.clone())?,
        Notifier::default(),
        site.clone(),
        hosts,
    );
    let shared_state = Arc::new(shared_state);
    if let Some((listeners, site)) = listeners.zip(site) {
        console::spawn_server(listeners, site, shared_state.clone(), restoration_gate.clone());
    }
    process
        .unlocked
        .get_or_init(|| UnlockedState { store: store.clone(), shared_state: shared_state.clone() });
    let request_source = shared_state.clone();
    member.set_request_state_lookup(move |request| {
        request_source.lock_requests().get_local_state(request)
    });
    let daemon = Rc::new(RefCell::new(Daemon::new(member.with_host_count(frame_receivers.len()))?));
    let create_connection = |(host_index, outgoing_frames)| HostConnection {
        host: HostIndex(host_index),
        daemon: daemon.clone(),
        shared_state: shared_state.clone(),
        outgoing_frames,
        checkpoint_updates: witness::spawn_witness_thread(shared_state.clone(), host_index),
        cancellations: spawn_acknowledgement_thread(
            shared_state.clone(),
            host_index,
            store.identity().clone(),
            directory.into(),
        ),
        directory: directory.into(),
        restoration_gate: restoration_gate.clone(),
    };
    connection::run_connections(
        frame_receivers.into_iter().enumerate().map(create_connection).collect(),
    )
}
