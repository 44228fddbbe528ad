//! Replaces `sums.rs` in a build without the `sums` feature.

use jiff::Timestamp;
use manyseal_identity::SigningKey;
use manyseal_threshold::Randomness;
use manyseal_wire::{SumRequest, SumResponse, SumsUnsupported};

pub(crate) struct SumNode;

impl SumNode {
    pub(crate) fn new(_channel_key: SigningKey, _rng: Randomness) -> Self {
        Self
    }

    /// Refuses `request` with a response, so that the host selects another node without waiting for a timeout.
    pub(crate) fn handle_request(&mut self, request: SumRequest, _now: Timestamp) -> SumResponse {
        tracing::warn!(reason = %SumsUnsupported, "refused a request for a private sum");
        SumResponse { id: request.id, payload: Err(SumsUnsupported) }
    }

    pub(crate) fn expire_rounds(&mut self, _now: Timestamp) {}
}
