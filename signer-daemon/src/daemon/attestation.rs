//! Attestation of the enclave behind one host, which precedes any channel to that enclave.

use jiff::{SignedDuration, Timestamp};
use manyseal_attestation::{AttestedEnclave, Binding, Report};
use manyseal_channel::ChannelError;
use manyseal_identity::{Digest, Party};
use manyseal_threshold::KeyStore;
use manyseal_wire::{Attestation, DaemonToHost};

use super::HostEndpoint;

/// The ticks before a quote is requested again: without a response, and after an invalid quote.
pub(super) const QUOTE_RETRY_TICKS: u32 = 5;
const INVALID_QUOTE_RETRY_TICKS: u32 = 10;
/// An open channel is attested again at this interval, so that Intel's collateral updates apply.
const REATTESTATION_INTERVAL: SignedDuration = SignedDuration::from_hours(1);

/// The result of attesting the enclave behind one host.
#[derive(Clone)]
pub(crate) enum EnclaveStatus {
    AwaitingQuote,
    /// The last quote was refused for this reason.
    Refused(String),
    /// The daemon has a channel to the enclave with this report.
    Attested(Report),
}

impl<V: KeyStore> HostEndpoint<'_, V> {
    /// Closes the channel if the enclave's collateral has expired, and requests a quote if one is due.
    pub(super) fn advance_attestation_timers(&mut self, now: Timestamp) {
        if let Some((enclave, _)) =
            self.host_state.enclave.take_if(|(enclave, _)| now >= enclave.report().valid_until)
        {
            tracing::warn!(at = %enclave.report().valid_until, "the enclave's collateral has expired");
            self.close_channel(Party::Enclave);
        }
        self.host_state.ticks_until_quote = self.host_state.ticks_until_quote.saturating_sub(1);
        if self.host_state.ticks_until_quote == 0 {
            self.request_quote(now);
        }
    }

    pub(crate) fn get_enclave_status(&self) -> EnclaveStatus {
        let state = &self.host_state;
        match (&state.enclave, &state.attestation_error) {
            (Some((enclave, _)), _) if state.channels.has_link(Party::Enclave) => {
                EnclaveStatus::Attested(enclave.report().clone())
            }
            (_, Some(error)) => EnclaveStatus::Refused(error.clone()),
            (_, None) => EnclaveStatus::AwaitingQuote,
        }
    }

    /// Requests a quote, unless the channel is open and was attested within `REATTESTATION_INTERVAL`.
    pub(super) fn request_quote(&mut self, now: Timestamp) {
        let is_fresh = self.host_state.enclave.as_ref().is_some_and(|(_, attested_at)| {
            now.duration_since(*attested_at).abs() < REATTESTATION_INTERVAL
        });
        if !is_fresh || !self.host_state.channels.has_link(Party::Enclave) {
            let nonce = Digest(rand::random());
            self.host_state.quote_nonce = Some(nonce);
            self.host_state.ticks_until_quote = QUOTE_RETRY_TICKS;
            self.host_state.outgoing_frames.push(DaemonToHost::Attest(nonce));
        }
    }

    pub(super) fn handle_evidence(
        &mut self,
        attestation: &Attestation,
        now: Timestamp,
    ) -> Result<(), ChannelError> {
        let Some(nonce) = self.host_state.quote_nonce.take_if(|nonce| *nonce == attestation.nonce)
        else {
            return Ok(());
        };
        let binding = Binding { channel_key: attestation.channel_key, nonce };
        match self.member.charter().enclave.attest_enclave(&attestation.evidence, binding, now) {
            Ok(enclave) => self.connect_to_enclave(enclave, now),
            Err(error) => {
                tracing::error!(error, "refused the enclave");
                self.close_channel(Party::Enclave);
                self.host_state.ticks_until_quote = INVALID_QUOTE_RETRY_TICKS;
                self.host_state.attestation_error = Some(error.to_string());
                Ok(())
            }
        }
    }

    /// Opens the channel to an attested enclave. No other code path opens a channel to the enclave.
    fn connect_to_enclave(
        &mut self,
        enclave: AttestedEnclave,
        now: Timestamp,
    ) -> Result<(), ChannelError> {
        let key = enclave.channel_key();
        let simulated = self.member.charter().enclave.is_simulated();
        // A valid quote from another enclave must not extend the life of the existing channel.
        if self.host_state.enclave.as_ref().is_none_or(|(current, _)| current.channel_key() != key)
        {
            tracing::info!(measurement = %enclave.report().mrenclave, simulated, "attested the enclave");
            self.close_channel(Party::Enclave);
        }
        self.host_state.enclave = Some((enclave, now));
        self.host_state.ticks_until_quote = 1;
        self.host_state.attestation_error = None;
        self.host_state.channels.dial_peer(Party::Enclave, key)
    }
}
