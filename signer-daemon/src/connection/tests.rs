//! Tests of a restored daemon's connection, with frames passed directly instead of over a socket.

use std::sync::mpsc::{Receiver, sync_channel};

use jiff::SignedDuration;
use manyseal_charter::{Document, StoredChange};
use manyseal_identity::RequestId;
use manyseal_threshold::{KeyStore, Member, create_system_rng};
use manyseal_wire::{FinalState, PendingRequest, ReceivedApproval, SignedBody, TerminalState};

use super::*;
use crate::{
    HostRoute, PendingRequestStore, Restoration,
    notification::Notifier,
    pending_requests::{REQUESTS_DIRECTORY, StoredRequest},
    restoration::RESTORATION_FILE,
    test_support::RestoredSnapshot,
    witness::Witness,
};

/// The snapshot's request that lacks only no-veto statements, after a waiting time of 2 s.
const APPROVED_REQUEST: &str = "274386cecbd3c1ac2b5f0f5fb924d5b9050a98bb1f6c648c3d6ddc7c22949ea5";
const CANCELLED_REQUEST: &str = "7daf82f0d0b055332d53ce8fa74aec7f8478bde28e175d4b648b7698a861677f";

/// The snapshot's daemon without its requests, as if it had been restored with the hash of
/// `amendment` as `--expect`. The stored charter alone would allow every statement.
struct RestoredDaemon {
    connection: HostConnection,
    cancellations: Receiver<PendingAcknowledgement>,
    amendment: Document,
    /// The host's updates of `APPROVED_REQUEST` and `CANCELLED_REQUEST`.
    updates: [PendingRequest; 2],
    now: Timestamp,
    _snapshot: RestoredSnapshot,
}

fn load_update(store: &Store, id: &str, now: Timestamp) -> PendingRequest {
    let id = id.parse().unwrap();
    let StoredRequest { request, signature } = StoredRequest::read_file(store, id).unwrap();
    let json = store.read_file(&format!("{REQUESTS_DIRECTORY}/{id}.json")).unwrap().unwrap();
    let entry: serde_json::Value = serde_json::from_slice(&json).unwrap();
    let votes = entry["verdicts"].as_array().unwrap().iter();
    let approvals = votes.map(|vote| serde_json::from_value(vote["approval"].clone()).unwrap());
    PendingRequest {
        id,
        request: Some(SignedBody { body: request.bytes().clone(), signature }),
        policy: "payments".parse().unwrap(),
        created_at: now,
        approvals: approvals
            .map(|approval| ReceivedApproval { approval, received_at: now })
            .collect(),
        no_vetoes: Vec::new(),
        input_shares: None,
        terminal_state: None,
    }
}

impl RestoredDaemon {
    fn new() -> Self {
        let snapshot = RestoredSnapshot::open();
        let store = &snapshot.store;
        let restored_at = store.load_restoration().unwrap().unwrap().restored_at;
        let now = restored_at + SignedDuration::from_mins(1);

        let share = store.load_share(store.list_share_proposals().unwrap()[0]).unwrap().unwrap();
        let mut cancellation = load_update(store, CANCELLED_REQUEST, now);
        cancellation.terminal_state = Some(TerminalState {
            record: share.record.to_bytes().into(),
            needs_acknowledgement: true,
            ..TerminalState::new(FinalState::Cancelled)
        });
        let updates = [load_update(store, APPROVED_REQUEST, now), cancellation];
        fs_err::remove_dir_all(snapshot.directory().join(REQUESTS_DIRECTORY)).unwrap();
        let amendment =
            Document::from_json(include_bytes!("../../tests/format-1-restored.amendment.json"))
                .unwrap();
        let restoration = Restoration::new(amendment.charter_hash(), restored_at);
        store.replace_file(RESTORATION_FILE, &serde_json::to_vec(&restoration).unwrap()).unwrap();

        let charter = store.load_required_charter().unwrap();
        let member =
            Member::new(store.identity().clone(), charter, store.clone(), create_system_rng());
        let requests =
            PendingRequestStore::open(store.clone(), member.charter().clone(), now).unwrap();
        let route =
            HostRoute { host: "http://localhost".parse().unwrap(), proxy: None, private_ca: None };
        let (host, outgoing_frames) = HostHandle::new(route);
        let witness = Witness::from_store(store.clone()).unwrap();
        let shared_state =
            SharedState::new(requests, witness, Notifier::disconnected(), None, vec![host]);
        let (cancellation_sender, cancellations) = sync_channel(8);
        let connection = HostConnection {
            host: HostIndex::FIRST,
            daemon: Rc::new(RefCell::new(Daemon::new(member).unwrap())),
            shared_state: shared_state.into(),
            outgoing_frames,
            checkpoint_updates: sync_channel(1).0,
            cancellations: cancellation_sender,
            directory: snapshot.directory().into(),
            restoration_gate: RestoredCharterGuard::from_store(store).unwrap().into(),
        };
        Self { connection, cancellations, amendment, updates, now, _snapshot: snapshot }
    }

    fn receive_frame(&mut self, frame: HostToDaemon) {
        self.connection.handle_frame(Some(frame), &mut BytesMut::new(), self.now).unwrap();
    }

    /// Delivers both updates, and ticks until the waiting time has elapsed.
    fn deliver_requests(&mut self) {
        for update in self.updates.clone() {
            let mut encoded = Vec::new();
            manyseal_wire::write_delimited(&update, &mut encoded);
            self.receive_frame(HostToDaemon::PendingRequests(encoded.into()));
        }
        for _ in 0..4 {
            self.connection.handle_tick(self.now);
            self.now += SignedDuration::from_secs(1);
        }
    }

    /// Returns the requests for which the daemon has queued a no-veto statement.
    fn take_no_veto_requests(&mut self) -> Vec<RequestId> {
        let mut requests = Vec::new();
        while let Ok(frame) = self.connection.outgoing_frames.try_recv() {
            if let DaemonToHost::NoVeto { request, .. } = frame {
                requests.push(request);
            }
        }
        requests.dedup();
        requests
    }
}

#[test]
fn withholds_no_vetoes_and_acknowledgements_until_it_holds_expected_charter() {
    let mut daemon = RestoredDaemon::new();
    daemon.receive_frame(HostToDaemon::LoginAccepted);
    daemon.deliver_requests();
    assert_eq!(daemon.take_no_veto_requests(), []);
    assert!(daemon.cancellations.try_recv().is_err());

    daemon.receive_frame(HostToDaemon::Amendment(daemon.amendment.clone()));
    daemon.deliver_requests();
    assert_eq!(daemon.take_no_veto_requests(), [APPROVED_REQUEST.parse().unwrap()]);
    let change = daemon.cancellations.try_recv().unwrap().change;
    assert!(
        matches!(change, StoredChange::Cancellation { request, .. } if request.to_string() == CANCELLED_REQUEST)
    );
}
