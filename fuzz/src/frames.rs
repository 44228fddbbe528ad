//! Fuzz targets for host frames, which are delivered to a daemon and an enclave that hold a key,
//! and for the messages inside their channels.

use std::{cell::RefCell, rc::Rc};

use manyseal_charter::Payload;
use manyseal_mldsa::Level;
use manyseal_testbed::{
    HostFrame, InProcessAppliance, connect_daemons, create_disconnected_appliance, inject_frame,
};
use manyseal_threshold::{Envelope, ToEnclave, ToMember, ToPeer};
use manyseal_wire::{
    DaemonToHost, EnclaveToHost, HostToDaemon, PendingRequest, decode_frame, encode_frame,
};

use crate::Parser;

thread_local! {
    /// An appliance with a key, and the encoded frames that the host sent during its setup.
    static APPLIANCE: RefCell<(InProcessAppliance, Vec<Vec<u8>>)> = RefCell::new(record_setup());
}

fn record_setup() -> (InProcessAppliance, Vec<Vec<u8>>) {
    let mut appliance = create_disconnected_appliance(2, 0);
    let frames = Rc::new(RefCell::new(Vec::new()));
    let recorded = frames.clone();
    let enclave_index = appliance.get_enclave_index();
    appliance.set_filter(move |packet| {
        let frame = packet.message.clone();
        recorded.borrow_mut().push(if packet.to == enclave_index {
            encode_frame(&frame.into_enclave_frame())
        } else {
            encode_frame(&frame.into_daemon_frame())
        });
        true
    });
    connect_daemons(&mut appliance);
    let record = appliance.create_key(appliance.fixture.build_proposal(Level::MlDsa44, 2));
    let job = appliance.create_job(&record, Payload::Mu([1; 64]));
    appliance.enqueue_job(job);
    appliance.collect_reports(1);
    appliance.clear_interceptor();
    (appliance, frames.take())
}

pub const FRAME: Parser = Parser {
    name: "frame",
    parse: |bytes| {
        let is_for_host = decode_frame::<DaemonToHost>(bytes).is_ok()
            | decode_frame::<EnclaveToHost>(bytes).is_ok();
        let to_daemon = decode_frame::<HostToDaemon>(bytes).map(HostFrame::ToDaemon);
        let frames = Vec::from_iter(
            to_daemon.into_iter().chain(decode_frame(bytes).map(HostFrame::ToEnclave)),
        );
        let is_frame =
            is_for_host | decode_frame::<PendingRequest>(bytes).is_ok() | !frames.is_empty();
        APPLIANCE.with_borrow_mut(|(appliance, _)| {
            frames.into_iter().for_each(|frame| inject_frame(appliance, frame))
        });
        is_frame.then_some(())
    },
    create_samples: || APPLIANCE.with_borrow(|(_, frames)| frames.clone()),
};

pub const MESSAGE: Parser = Parser {
    name: "message",
    parse: |bytes| {
        let parse_results = [
            decode_frame::<Envelope<ToMember>>(bytes).is_ok(),
            decode_frame::<Envelope<ToEnclave>>(bytes).is_ok(),
            decode_frame::<Envelope<ToPeer>>(bytes).is_ok(),
        ];
        parse_results.contains(&true).then_some(())
    },
    // The samples are an offer of half a pairwise seed, and a share to enrol.
    create_samples: || {
        vec![
            [&[0][..], &[7; 64], &[1]].concat(),
            [&[1, 4][..], &[7; 32], &[1, 0x80, 6], &[1; 768]].concat(),
        ]
    },
};
