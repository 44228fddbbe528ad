//! The daemon's state machine, which consumes frames from a host and produces frames for it.

mod attestation;
mod packets;

use std::{mem, sync::Arc};

pub(crate) use attestation::EnclaveStatus;
use attestation::QUOTE_RETRY_TICKS;
use jiff::Timestamp;
use manyseal_attestation::AttestedEnclave;
use manyseal_channel::{ChannelError, Channels};
use manyseal_charter::{CharterTerms, Document, StoredChange};
use manyseal_identity::{CharterHash, Digest, Party, Statement};
use manyseal_policy::PolicySet;
use manyseal_sums::{Helper, NodeRole};
use manyseal_threshold::{Envelope, HostIndex, KeyStore, Member, ToPeer, create_system_rng};
use manyseal_wire::{DaemonToHost, HostToDaemon, SumRequest, SumResponse, VERSION};

pub struct Daemon<V> {
    member: Member<V>,
    /// Indexed by [`HostIndex`].
    host_states: Vec<PerHostState>,
}

/// A daemon's interface to one host. It cannot reach the channels of another host.
pub struct HostEndpoint<'a, V> {
    host: HostIndex,
    host_state: &'a mut PerHostState,
    member: &'a mut Member<V>,
}

/// The state of the connection to one host.
struct PerHostState {
    channels: Channels,
    /// The helper for private sums. Its rounds persist across reconnections.
    sum_helper: Helper,
    /// The hash of the charter under which the enclave was attested, as reported to the host.
    charter_hash: CharterHash,
    /// The enclave at the other end of the channel, and the time of its last attestation.
    enclave: Option<(AttestedEnclave, Timestamp)>,
    /// The reason for which the last quote was refused.
    attestation_error: Option<String>,
    /// The nonce of the outstanding quote request.
    quote_nonce: Option<Digest>,
    /// Ticks until the next request for a quote, if one is needed by then.
    ticks_until_quote: u32,
    is_logged_in: bool,
    outgoing_frames: Vec<DaemonToHost>,
}

impl<V: KeyStore> Daemon<V> {
    pub fn new(member: Member<V>) -> Result<Self, ChannelError> {
        let create_host_state = |_| {
            Ok(PerHostState {
                channels: Channels::new(member.identity(), rand::random())?,
                sum_helper: Helper::new(
                    member.identity().clone(),
                    NodeRole::Daemon,
                    create_system_rng(),
                ),
                charter_hash: member.charter().hash(),
                enclave: None,
                attestation_error: None,
                quote_nonce: None,
                ticks_until_quote: QUOTE_RETRY_TICKS,
                is_logged_in: false,
                outgoing_frames: Vec::new(),
            })
        };
        Ok(Self {
            host_states: (0..member.get_host_count())
                .map(create_host_state)
                .collect::<Result<_, ChannelError>>()?,
            member,
        })
    }

    /// Returns the endpoint for `host`, after applying any charter change that arrived through
    /// another host.
    pub fn get_endpoint(&mut self, host: HostIndex, now: Timestamp) -> HostEndpoint<'_, V> {
        let mut endpoint = HostEndpoint {
            host,
            host_state: &mut self.host_states[host.0],
            member: &mut self.member,
        };
        endpoint.apply_charter_change(now);
        endpoint
    }

    pub fn charter(&self) -> &Arc<PolicySet> {
        self.member.charter()
    }
}

impl<V: KeyStore> HostEndpoint<'_, V> {
    /// Returns true if the host has accepted the daemon's login on this connection.
    pub(crate) fn is_logged_in(&self) -> bool {
        self.host_state.is_logged_in
    }

    /// Handles one frame from the host. On an error, the caller must close the connection.
    pub fn handle_frame(&mut self, frame: HostToDaemon, now: Timestamp) -> anyhow::Result<()> {
        match frame {
            HostToDaemon::Challenge { version, nonce } => {
                check_version(version)?;
                let identity = self.member.identity();
                let signature = identity.sign_statement(Statement::Login(nonce)).into();
                self.host_state
                    .outgoing_frames
                    .push(DaemonToHost::Login { member: identity.fingerprint(), signature });
            }
            HostToDaemon::LoginAccepted => {
                tracing::info!("connected to the host");
                self.host_state.is_logged_in = true;
                self.report_charter();
                self.request_quote(now);
            }
            HostToDaemon::Disconnect(reason) => return Err(reason.into()),
            HostToDaemon::Amendment(document) => self.apply_amendment(&document, now),
            HostToDaemon::EnclaveConnected => self.request_quote(now),
            HostToDaemon::Evidence(attestation) => self.handle_evidence(&attestation, now)?,
            HostToDaemon::Packet { peer, packet } => self.handle_packet(peer, packet, now)?,
            HostToDaemon::PeerDisconnected(peer) => self.close_channel(peer),
            HostToDaemon::Command(command) => self.member.handle_command(self.host, command, now),
            HostToDaemon::Sum(SumRequest { id, payload }) => {
                let output = self.host_state.sum_helper.handle_encoded_request(&payload, now);
                let payload = Ok(output.response.to_bytes().into());
                self.host_state
                    .outgoing_frames
                    .push(DaemonToHost::Sum(SumResponse { id, payload }));
                if let Some(summary) = output.proven_summary {
                    self.member.totals_mut().mark_verified(&summary.to_json());
                }
            }
            // The socket, the connection task or the pairing client handles these frames.
            HostToDaemon::Fragment(_)
            | HostToDaemon::PendingRequests(_)
            | HostToDaemon::Invitation { .. } => {}
            HostToDaemon::Heartbeat(_)
            | HostToDaemon::KeyInventory(_)
            | HostToDaemon::Paired(_)
            | HostToDaemon::CheckpointUpdate(_) => {}
        }
        Ok(())
    }

    /// Advances the timers and queues a heartbeat. Must be called once for each heartbeat interval.
    pub fn handle_tick(&mut self, now: Timestamp) {
        self.host_state.channels.advance_timers();
        self.member.advance_timers(self.host, now);
        self.host_state.sum_helper.expire_rounds(now);
        self.advance_attestation_timers(now);
        self.host_state.outgoing_frames.push(DaemonToHost::Heartbeat);
    }

    /// Erases the channels, queued frames and protocol state of the host's connection.
    pub fn handle_host_disconnect(&mut self, now: Timestamp) {
        self.host_state.channels.clear();
        self.member.handle_host_disconnect(self.host, now);
        self.host_state.outgoing_frames.clear();
        self.host_state.quote_nonce = None;
        self.host_state.ticks_until_quote = QUOTE_RETRY_TICKS;
        self.host_state.is_logged_in = false;
    }

    /// Precomputes one nonce share. Returns `false` if none is needed.
    pub fn precompute_nonce_share(&mut self) -> bool {
        self.member.precompute_nonce_share(self.host)
    }

    /// Returns the frames to send to the host. First advances the committee protocols, once for all
    /// the frames received since the previous call.
    pub fn take_frames(&mut self, now: Timestamp) -> Result<Vec<DaemonToHost>, ChannelError> {
        let output = self.member.process_pending_inputs(self.host, now);
        for report in &output.declines {
            report.write_to_log();
        }
        for (recipient, peer_message) in output.messages {
            self.send_message(recipient, &Envelope::<ToPeer>::Committee(peer_message))?;
        }
        let packets = self.host_state.channels.take_packets().into_iter();
        self.host_state
            .outgoing_frames
            .extend(packets.map(|(peer, packet)| DaemonToHost::Packet { peer, packet }));
        self.host_state.outgoing_frames.extend(output.events.into_iter().map(DaemonToHost::Event));
        Ok(mem::take(&mut self.host_state.outgoing_frames))
    }

    /// Closes the enclave channel if the charter has changed, through any host. The new charter may
    /// not accept the enclave that the previous one accepted.
    fn apply_charter_change(&mut self, now: Timestamp) {
        let charter = self.member.charter().hash();
        if mem::replace(&mut self.host_state.charter_hash, charter) == charter {
            return;
        }
        self.close_channel(Party::Enclave);
        if self.host_state.is_logged_in {
            self.report_charter();
            self.request_quote(now);
        }
    }

    /// Reports the current charter's hash to the host, and acknowledges that the charter is stored.
    fn report_charter(&mut self) {
        let charter = self.member.charter().hash();
        let acknowledgement =
            StoredChange::Charter(charter).sign_acknowledgement(self.member.identity());
        self.host_state.outgoing_frames.push(DaemonToHost::Charter(charter));
        self.host_state.outgoing_frames.push(DaemonToHost::Acknowledgement(acknowledgement));
    }

    fn apply_amendment(&mut self, document: &Document, now: Timestamp) {
        // Another host may already have delivered this version.
        let version = self.member.charter().version;
        let is_known_version =
            CharterTerms::from_document(document).is_ok_and(|terms| terms.version <= version);
        match self.member.apply_amendment(document) {
            Ok(()) => {
                let charter = self.member.charter();
                tracing::info!(version = charter.version, hash = %charter.hash(), "adopted a new charter");
                self.apply_charter_change(now);
            }
            Err(_) if is_known_version => {}
            Err(error) => tracing::error!(error = error.to_string(), "refused a new charter"),
        }
    }
}

pub(crate) fn check_version(host_version: u32) -> anyhow::Result<()> {
    anyhow::ensure!(
        host_version == VERSION,
        "the host uses protocol version {host_version}, not {VERSION}; install the same release as the host"
    );
    Ok(())
}
