//! The signer daemon, which holds one member's shares, connects to the hosts, and authorizes each
//! request independently.

mod backup;
mod cancellation;
mod connection;
mod console;
pub mod control;
mod daemon;
pub mod health;
mod host_handle;
pub mod journal;
mod notification;
pub mod owner;
pub mod pairing;
pub mod pause;
mod pending_requests;
mod restoration;
mod route;
mod run;
mod sealing;
pub mod service;
mod settings;
mod shared_state;
mod socket;
mod store;
#[cfg(test)]
mod test_support;
mod witness;

pub use backup::{Backup, BackupEncryption};
pub use console::load_request_details;
pub use daemon::{Daemon, HostEndpoint};
pub use pending_requests::{PendingRequestStore, StoredSummary, UpdateEffects, VoteError};
pub use restoration::Restoration;
pub use route::{HostList, HostRoute, ProxyUrl};
pub use run::run_daemon;
pub use sealing::{Argon2idParams, SealingKey};
pub use settings::{Settings, get_default_directory};
pub use store::{LockedStore, Protection, Store};

fn lock_mutex<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().expect("no thread panics while holding a lock")
}
