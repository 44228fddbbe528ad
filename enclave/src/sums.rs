//! The enclave as an assisting node of private sums. `sums_disabled.rs` replaces this module in a build without the
//! `sums` feature.

use jiff::Timestamp;
use manyseal_identity::SigningKey;
use manyseal_sums::{Helper, NodeRole};
use manyseal_threshold::Randomness;
use manyseal_wire::{SumRequest, SumResponse};

pub(crate) struct SumNode(Helper);

impl SumNode {
    pub(crate) fn new(channel_key: SigningKey, rng: Randomness) -> Self {
        Self(Helper::new(channel_key, NodeRole::Enclave, rng))
    }

    pub(crate) fn handle_request(&mut self, request: SumRequest, now: Timestamp) -> SumResponse {
        let output = self.0.handle_encoded_request(&request.payload, now);
        SumResponse { id: request.id, payload: Ok(output.response.to_bytes().into()) }
    }

    pub(crate) fn expire_rounds(&mut self, now: Timestamp) {
        self.0.expire_rounds(now);
    }
}
