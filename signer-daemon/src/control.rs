//! The control socket, through which the owner's commands reach a running daemon.
//!
//! The daemon listens on a local socket outside its directory, whose path may be too long for a
//! socket address. Both sides encrypt their messages under a key that is stored in the directory,
//! so no other user can send, forge or read a message.

use std::{
    io::{self, Write},
    path::{Path, PathBuf},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use interprocess::local_socket::{GenericNamespaced, ListenerOptions, Name, Stream, prelude::*};
use manyseal_charter::Approval;
use manyseal_files::{self as files, FileAccess};
use manyseal_framing::Framing;
use manyseal_identity::{Digest, RequestId};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use zeroize::Zeroizing;

use crate::{
    health::{self, HealthReport},
    run::DaemonProcess,
    sealing::SealingKey,
};

const MAX_CLIENTS: usize = 16;
const RECEIVE_TIMEOUT: Duration = Duration::from_secs(30);
const ACCEPT_RETRY_DELAY: Duration = Duration::from_secs(1);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// The contents of `control.json`, which the daemon regenerates at each start.
#[derive(Clone, Copy, Serialize, Deserialize)]
struct ControlAddress {
    #[serde(rename = "socket")]
    socket_id: u64,
    key: Digest,
}

impl ControlAddress {
    fn to_socket_name(self) -> io::Result<Name<'static>> {
        format!("manyseal-{:016x}", self.socket_id).to_ns_name::<GenericNamespaced>()
    }
}

/// The JSON of a request must not change, because an upgraded command can reach an older daemon.
#[derive(Serialize, Deserialize)]
enum ControlRequest {
    Health,
    Unlock(Zeroizing<String>),
    AcceptLog,
    #[serde(rename = "SubmitVerdict")]
    SubmitVote(RequestId, Approval),
    Stop,
}

/// The encoding of a response, which has a report only for `ControlRequest::Health`.
type ControlResponse = Result<Option<HealthReport>, String>;

/// The result of a request that did not fail.
enum ControlOutcome {
    /// No daemon runs in the directory.
    NotRunning,
    Completed,
    Health(HealthReport),
}

fn get_address_path(directory: &Path) -> PathBuf {
    directory.join("control.json")
}

/// Returns the health report of the daemon in `directory`, or `None` if no daemon runs there.
pub fn query_health(directory: &Path) -> anyhow::Result<Option<HealthReport>> {
    Ok(match send_request(directory, &ControlRequest::Health)? {
        ControlOutcome::Health(report) => Some(report),
        ControlOutcome::NotRunning | ControlOutcome::Completed => None,
    })
}

pub fn unlock_daemon(directory: &Path, passphrase: Zeroizing<String>) -> anyhow::Result<()> {
    send_command(directory, &ControlRequest::Unlock(passphrase))
}

pub fn accept_new_log(directory: &Path) -> anyhow::Result<()> {
    send_command(directory, &ControlRequest::AcceptLog)
}

/// Makes the daemon in `directory` store a vote on the request `id`, without involving a host.
pub fn submit_vote(directory: &Path, id: RequestId, approval: Approval) -> anyhow::Result<()> {
    send_command(directory, &ControlRequest::SubmitVote(id, approval))
}

/// Stops the daemon in `directory`, if one runs, and waits until it releases the directory lock.
pub fn stop_daemon(directory: &Path) -> anyhow::Result<()> {
    // A daemon that is already exiting may not reply, so the directory's lock decides the result.
    if let Ok(ControlOutcome::NotRunning) = send_request(directory, &ControlRequest::Stop) {
        return Ok(());
    }
    let deadline = Instant::now() + STOP_TIMEOUT;
    while files::lock_directory(directory)
        .is_err_and(|error| error.kind() == io::ErrorKind::ResourceBusy)
    {
        ensure!(
            Instant::now() < deadline,
            "the daemon in {} did not stop within {STOP_TIMEOUT:?}; end its process",
            directory.display()
        );
        thread::sleep(Duration::from_millis(50));
    }
    Ok(())
}

/// Sends `request`, and fails if no daemon runs in `directory`.
fn send_command(directory: &Path, request: &ControlRequest) -> anyhow::Result<()> {
    if let ControlOutcome::NotRunning = send_request(directory, request)? {
        bail!("the daemon is not running; see `manyseal signer status`");
    }
    Ok(())
}

fn send_request(directory: &Path, request: &ControlRequest) -> anyhow::Result<ControlOutcome> {
    let Ok(address) = files::parse_file(&get_address_path(directory), |json| {
        serde_json::from_slice::<ControlAddress>(json)
    }) else {
        return Ok(ControlOutcome::NotRunning);
    };
    let Ok(stream) = Stream::connect(address.to_socket_name()?) else {
        return Ok(ControlOutcome::NotRunning);
    };
    let mut channel = ControlChannel::new(stream, address, directory)?;
    channel.send_message("call", request)?;
    let response = channel
        .receive_message::<ControlResponse>("reply")
        .context("the daemon does not respond on its control socket")?;
    match response {
        // A response under another key is from the daemon of the directory that `directory` was
        // copied from.
        None => Ok(ControlOutcome::NotRunning),
        Some(Ok(None)) => Ok(ControlOutcome::Completed),
        Some(Ok(Some(report))) => Ok(ControlOutcome::Health(report)),
        Some(Err(error)) => bail!(error),
    }
}

pub(crate) fn spawn_server(process: Arc<DaemonProcess>) -> anyhow::Result<()> {
    let address = ControlAddress { socket_id: rand::random(), key: Digest(rand::random()) };
    let listener = ListenerOptions::new().name(address.to_socket_name()?).create_sync()?;
    files::replace_file(
        &get_address_path(&process.directory),
        &serde_json::to_vec(&address)?,
        FileAccess::Owner,
    )?;
    thread::spawn(move || {
        let client_counter = Arc::new(());
        for stream in listener.incoming() {
            let Ok(stream) = stream else {
                thread::sleep(ACCEPT_RETRY_DELAY);
                continue;
            };
            if Arc::strong_count(&client_counter) <= MAX_CLIENTS
                && !is_other_user(&stream, &process.directory)
            {
                let process = process.clone();
                let client_guard = client_counter.clone();
                thread::Builder::new()
                    .spawn(move || {
                        handle_client(stream, address, &process).ok();
                        drop(client_guard);
                    })
                    .ok();
            }
        }
    });
    Ok(())
}

/// Returns true if the peer is neither root nor the owner of `control.json`, so that another user
/// cannot exhaust `MAX_CLIENTS`. On Windows, only the owner of a named pipe can write to it.
#[cfg_attr(windows, expect(unused_variables))]
fn is_other_user(stream: &Stream, directory: &Path) -> bool {
    #[cfg(unix)]
    if let Some(peer_uid) =
        stream.peer_creds().ok().and_then(|peer| peer.euid()).filter(|&uid| uid != 0)
    {
        use std::os::unix::fs::MetadataExt;
        return !get_address_path(directory).metadata().is_ok_and(|file| file.uid() == peer_uid);
    }
    false
}

fn handle_client(
    stream: Stream,
    address: ControlAddress,
    process: &DaemonProcess,
) -> anyhow::Result<()> {
    let mut channel = ControlChannel::new(stream, address, &process.directory)?;
    let reply = match channel.receive_message("call")? {
        None => Ok(None),
        Some(ControlRequest::Health) => Ok(Some(health::run_health_checks(process))),
        Some(ControlRequest::Stop) => {
            tracing::info!("stopping at the owner's request");
            channel.send_message::<ControlResponse>("reply", &Ok(None)).ok();
            // Every write to the store is atomic, so exiting here is as safe as the signal that
            // stops a service on Unix.
            std::process::exit(0)
        }
        Some(ControlRequest::AcceptLog) => process.accept_new_log().map(|()| None),
        Some(ControlRequest::SubmitVote(id, approval)) => {
            process.submit_vote(id, approval).map(|()| None)
        }
        Some(ControlRequest::Unlock(passphrase)) => {
            process.unlock_store(&passphrase).map(|()| None)
        }
    };
    channel.send_message::<ControlResponse>("reply", &reply.map_err(|error| format!("{error:#}")))
}

/// An encrypted stream that carries one request and one response.
struct ControlChannel {
    stream: Stream,
    key: SealingKey,
}

impl ControlChannel {
    fn new(stream: Stream, address: ControlAddress, directory: &Path) -> anyhow::Result<Self> {
        // Named pipes do not support a receive timeout, so the error is ignored.
        stream.set_recv_timeout(Some(RECEIVE_TIMEOUT)).ok();
        let directory = fs_err::canonicalize(directory)?;
        let key = Digest::compute_tagged_digest(
            "control",
            &[&address.key.0, directory.as_os_str().as_encoded_bytes()],
        );
        Ok(Self { stream, key: SealingKey::new(&key.0)? })
    }

    fn send_message<M: Serialize>(&mut self, label: &str, message: &M) -> anyhow::Result<()> {
        let mut plaintext = Zeroizing::new(Vec::with_capacity(4 << 10));
        serde_json::to_writer(&mut *plaintext, message)?;
        let sealed = self.key.seal_data(label, &plaintext);
        let mut frame = Vec::new();
        Framing::U16.write_frame(&sealed, &mut frame)?;
        Ok(self.stream.write_all(&frame)?)
    }

    /// Returns `None` if the message is sealed under another key.
    fn receive_message<M: DeserializeOwned>(&mut self, label: &str) -> anyhow::Result<Option<M>> {
        let sealed = Framing::U16.read_frame(&mut self.stream)?;
        Ok(self
            .key
            .unseal_data(label, &sealed)
            .map(|json| serde_json::from_slice(&json))
            .transpose()?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_format_1_address() {
        let path = get_address_path(Path::new("tests/format-1-restored"));
        let stored = fs_err::read_to_string(path).unwrap();
        let address: ControlAddress = serde_json::from_str(&stored).unwrap();
        assert_eq!(address.socket_id, 14_854_439_689_109_579_683);
        assert_eq!(serde_json::to_string(&address).unwrap(), stored);
    }
}
