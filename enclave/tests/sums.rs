//! Tests the `sums` feature. Run it with and without `--no-default-features`.

use std::time::Duration;

use jiff::Timestamp;
use manyseal_enclave::{Clock, Enclave};
use manyseal_threshold::create_system_rng;
use manyseal_wire::{EnclaveToHost, HostToEnclave, SumRequest, SumResponse};

fn send_malformed_request() -> SumResponse {
    let mut enclave = Enclave::new(create_system_rng()).unwrap();
    let clock = Clock { uptime: Duration::ZERO, wall: Timestamp::UNIX_EPOCH };
    enclave.handle_frame(HostToEnclave::Sum(SumRequest { id: 7, payload: vec![1].into() }), clock);
    match &enclave.take_frames(clock)[..] {
        [EnclaveToHost::Sum(response)] if response.id == 7 => response.clone(),
        frames => panic!("expected one response with id 7, got {frames:?}"),
    }
}

#[test]
#[cfg(feature = "sums")]
fn refuses_malformed_sum_request() {
    use manyseal_sums::{ProtocolError, assisted::HelperResponse};

    let response = HelperResponse::from_bytes(&send_malformed_request().payload.unwrap()).unwrap();
    assert_eq!(response.result.unwrap_err(), ProtocolError::Malformed);
}

#[test]
#[cfg(not(feature = "sums"))]
fn refuses_sum_request_immediately_without_sums_feature() {
    assert_eq!(send_malformed_request().payload, Err(manyseal_wire::SumsUnsupported));
}
