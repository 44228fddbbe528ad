//! Tests of how a daemon verifies and stores an untrusted host's updates of a request.

use std::sync::Arc;

use jiff::SignedDuration;
use manyseal_charter::{
    Payload, VoteChoice,
    fixture::{Fixture, assign_daemons, parse_name},
};
use manyseal_console::OutcomeSource;
use manyseal_identity::{KeyId, RequestId};
use manyseal_policy::PolicySet;
use manyseal_signer::{PendingRequestStore, Protection, Store, load_request_details};
use manyseal_wire::{FinalState, PendingRequest, ReceivedApproval, SignedBody, TerminalState};
use tempfile::TempDir;

const RULES: &str = r#"permit (principal, action, resource)
    when { context.approvals.everyone >= 2 && context.window <= duration("1h") };"#;

struct TestContext {
    fixture: Fixture,
    store: Store,
    directory: TempDir,
    update: PendingRequest,
}

fn create_terminal_state(state: FinalState) -> Option<TerminalState> {
    Some(TerminalState::new(state))
}

impl TestContext {
    fn new(window: SignedDuration) -> (Self, PendingRequestStore) {
        Self::with_rules(RULES, window)
    }

    /// The daemon is `member-1`, and `approver-1` owns it.
    fn with_rules(rules: &str, window: SignedDuration) -> (Self, PendingRequestStore) {
        let directory = TempDir::new().unwrap();
        let store = Store::create(
            directory.path(),
            &Protection::Passphrase(String::from("a long passphrase").into()),
        )
        .unwrap();
        let fixture = Fixture::without_enclave(2).with_rules(rules, |terms| {
            terms.members.insert(parse_name("member-1"), store.identity().verifying_key().clone());
            assign_daemons(terms);
        });
        let mut params = fixture.build_request_params(
            KeyId([7; 32]),
            Payload::Message { message: b"pay 5".into(), context: vec![] },
        );
        params.expires_at = fixture.now + window;
        let signed = params.sign_request(&fixture.requesters[0]);
        let update = PendingRequest {
            id: RequestId::from_body(&signed.body),
            request: Some(SignedBody { body: signed.body, signature: signed.signature }),
            policy: parse_name("open"),
            created_at: fixture.now,
            approvals: vec![],
            no_vetoes: vec![],
            input_shares: None,
            terminal_state: None,
        };
        let context = Self { fixture, store, directory, update };
        let requests = context.reopen_request_store();
        (context, requests)
    }

    fn with_stored_request() -> (Self, PendingRequestStore) {
        let (context, mut requests) = Self::new(SignedDuration::from_hours(1));
        assert!(
            requests
                .apply_host_update(context.update.clone(), context.fixture.now)
                .unwrap()
                .awaits_owner
        );
        (context, requests)
    }

    fn reopen_request_store(&self) -> PendingRequestStore {
        PendingRequestStore::open(
            self.store.clone(),
            Arc::new(PolicySet::new(self.fixture.charter.clone())),
            self.fixture.now,
        )
        .unwrap()
    }
}

#[test]
fn refuses_request_with_invalid_signature_or_wrong_hash() {
    let (TestContext { fixture, update, .. }, mut requests) =
        TestContext::new(SignedDuration::from_hours(1));
    let SignedBody { body, signature } = update.request.clone().unwrap();
    let altered = bytes::Bytes::from([&body[..], b" "].concat());
    for forged in [
        PendingRequest {
            id: RequestId::from_body(&altered),
            request: Some(SignedBody { body: altered, signature }),
            ..update.clone()
        },
        PendingRequest { id: RequestId([1; 32]), ..update },
    ] {
        let id = forged.id;
        assert!(requests.apply_host_update(forged, fixture.now).is_err());
        assert!(load_request_details(&requests, id, fixture.now).unwrap().is_none());
    }
}

#[test]
fn counts_only_valid_approvals() {
    let (TestContext { fixture, mut update, directory: _directory, .. }, mut requests) =
        TestContext::with_stored_request();
    let approvals = [
        fixture.sign_vote(1, update.id, VoteChoice::Approve),
        fixture.sign_vote(2, RequestId([1; 32]), VoteChoice::Approve),
    ];
    update.approvals =
        approvals.map(|approval| ReceivedApproval { approval, received_at: fixture.now }).into();
    requests.apply_host_update(update.clone(), fixture.now).unwrap();
    let status = load_request_details(&requests, update.id, fixture.now)
        .unwrap()
        .unwrap()
        .summary
        .approval_status
        .unwrap();
    assert_eq!(status.describe_unmet_rules().unwrap(), "approval by 1 of approver-2, approver-3");
}

#[test]
fn retains_rejection_and_terminal_state_that_host_later_omits() {
    let (context, mut requests) = TestContext::with_stored_request();
    let id = context.update.id;
    let now = context.fixture.now;
    let rejection = context.fixture.sign_vote(1, id, VoteChoice::Reject);
    requests
        .apply_host_update(
            PendingRequest {
                approvals: vec![ReceivedApproval { approval: rejection.clone(), received_at: now }],
                ..context.update.clone()
            },
            now,
        )
        .unwrap();
    requests.apply_host_update(context.update.clone(), now).unwrap();
    assert_eq!(context.reopen_request_store().get_local_state(id).unwrap().rejections, [rejection]);

    requests
        .apply_host_update(
            PendingRequest {
                terminal_state: create_terminal_state(FinalState::Cancelled),
                ..context.update.clone()
            },
            now,
        )
        .unwrap();
    requests.apply_host_update(context.update.clone(), now).unwrap();
    assert!(context.reopen_request_store().get_local_state(id).unwrap().has_ended);
}

#[test]
fn starts_no_waiting_time_without_key_share() {
    let (context, requests) = TestContext::with_stored_request();
    assert_eq!(requests.get_local_state(context.update.id).unwrap().first_seen, None);
}

#[test]
fn keeps_vote_undelivered_until_host_confirms_it() {
    let (context, mut requests) = TestContext::with_stored_request();
    let id = context.update.id;
    let now = context.fixture.now;
    let approval = context.fixture.sign_vote(1, id, VoteChoice::Approve);
    requests.record_vote(id, approval.clone(), now).unwrap();
    assert_eq!(
        Vec::from_iter(context.reopen_request_store().iter_undelivered_votes(now)),
        [(id, &approval)]
    );
    requests
        .apply_host_update(
            PendingRequest {
                approvals: vec![ReceivedApproval { approval, received_at: now }],
                ..context.update
            },
            now,
        )
        .unwrap();
    assert_eq!(requests.iter_undelivered_votes(now).count(), 0);
}

#[test]
fn refuses_owner_approval_when_window_exceeds_rule_limit() {
    let (context, mut requests) = TestContext::new(SignedDuration::from_hours(24));
    let id = context.update.id;
    let now = context.fixture.now;
    let shortly_before_expiry = now + SignedDuration::from_hours(23);
    requests
        .apply_host_update(
            PendingRequest { created_at: shortly_before_expiry, ..context.update.clone() },
            now,
        )
        .unwrap();
    let refused =
        requests.record_vote(id, context.fixture.sign_vote(1, id, VoteChoice::Approve), now);
    assert!(refused.unwrap_err().to_string().contains("context.window"));
    requests.record_vote(id, context.fixture.sign_vote(1, id, VoteChoice::Reject), now).unwrap();
}

#[test]
fn removes_request_after_retention_period() {
    let (context, mut requests) = TestContext::with_stored_request();
    requests
        .apply_host_update(
            PendingRequest {
                terminal_state: create_terminal_state(FinalState::Expired),
                ..context.update.clone()
            },
            context.fixture.now,
        )
        .unwrap();
    let count_files =
        || std::fs::read_dir(context.directory.path().join("requests")).unwrap().count();
    requests.remove_expired_entries(context.fixture.now + SignedDuration::from_hours(2));
    assert_eq!(count_files(), 2);
    requests.remove_expired_entries(context.fixture.now + SignedDuration::from_hours(3));
    assert_eq!((count_files(), requests.get_local_state(context.update.id).is_none()), (0, true));
}

#[test]
fn ignores_backdated_created_at_when_evaluating_request() {
    let (context, mut requests) = TestContext::new(SignedDuration::from_hours(1));
    let backdated = PendingRequest {
        created_at: context.fixture.now - SignedDuration::from_hours(5),
        ..context.update.clone()
    };
    requests.apply_host_update(backdated, context.fixture.now).unwrap();
    let summary = load_request_details(&requests, context.update.id, context.fixture.now)
        .unwrap()
        .unwrap()
        .summary;
    assert!(summary.approval_status.unwrap().describe_unmet_rules().is_some());
}

#[test]
fn evicts_signed_requests_but_keeps_rejected_request_at_byte_limit() {
    let (context, mut requests) = TestContext::with_stored_request();
    let fixture = &context.fixture;
    let signed = create_terminal_state(FinalState::Signed);
    let approvals = vec![ReceivedApproval {
        approval: fixture.sign_vote(1, context.update.id, VoteChoice::Reject),
        received_at: fixture.now,
    }];
    requests
        .apply_host_update(
            PendingRequest { approvals, terminal_state: signed.clone(), ..context.update.clone() },
            fixture.now,
        )
        .unwrap();
    let request_ids = Vec::from_iter((1..=45).map(|n| {
        let body =
            [&context.update.request.as_ref().unwrap().body[..], &vec![b' '; (3 << 20) - 1000 + n]]
                .concat();
        let id = RequestId::from_body(&body);
        let signature = fixture.requesters[0].sign_message(&body);
        let update = PendingRequest {
            id,
            request: Some(SignedBody { body: body.into(), signature: signature.into() }),
            terminal_state: signed.clone(),
            ..context.update.clone()
        };
        let later = fixture.now + SignedDuration::from_secs(1);
        requests.apply_host_update(PendingRequest { created_at: later, ..update }, later).unwrap();
        id
    }));
    assert_eq!(
        request_ids.iter().filter(|id| requests.get_local_state(**id).is_some()).count(),
        42
    );
    assert_eq!(requests.get_local_state(context.update.id).unwrap().rejections.len(), 1);
}

#[test]
fn reports_missed_outcome_as_unknown_and_queries_host() {
    let (context, mut requests) = TestContext::with_stored_request();
    let id = context.update.id;
    let later = context.fixture.now + SignedDuration::from_hours(48);
    requests.remove_expired_entries(later);
    let details = load_request_details(&requests, id, later).unwrap().unwrap();
    assert_eq!((details.outcome_source, details.summary.reason), (OutcomeSource::Unknown, None));
    assert_eq!(requests.take_outcome_queries(8, later), [id]);
    assert_eq!(requests.take_outcome_queries(8, later), [], "the retry interval has not elapsed");

    requests
        .apply_host_update(
            PendingRequest {
                request: None,
                terminal_state: create_terminal_state(FinalState::Signed),
                ..context.update
            },
            later,
        )
        .unwrap();
    requests.remove_expired_entries(later);
    let details = load_request_details(&requests, id, later).unwrap().unwrap();
    assert_eq!(
        (details.outcome_source, details.summary.state),
        (OutcomeSource::Host, manyseal_api::SessionState::Signed)
    );
}

#[test]
fn adds_caveats_for_rejection_of_signed_request() {
    let (context, mut requests) = TestContext::with_stored_request();
    let id = context.update.id;
    let now = context.fixture.now;
    requests.record_vote(id, context.fixture.sign_vote(1, id, VoteChoice::Reject), now).unwrap();
    requests
        .apply_host_update(
            PendingRequest {
                terminal_state: create_terminal_state(FinalState::Signed),
                ..context.update.clone()
            },
            now,
        )
        .unwrap();
    let caveats = load_request_details(&context.reopen_request_store(), id, now)
        .unwrap()
        .unwrap()
        .caveats
        .concat();
    assert!(
        caveats
            .contains("rejection by approver-1 was stored here, but the host never confirmed it")
    );
    assert!(caveats.contains("did not stop the request"));
}

const VETO_RULES: &str = r#"
    permit (principal, action, resource)
    when { context.local_approvals["approver-3"] >= 1 && context.waited >= duration("10m") };
    forbid (principal, action, resource) when { context.rejections["approver-1"] > 0 };"#;

#[test]
fn signs_no_veto_after_wait_and_approvals_until_host_confirms() {
    let (TestContext { fixture, mut update, directory: _directory, .. }, mut requests) =
        TestContext::with_rules(VETO_RULES, SignedDuration::from_hours(1));
    let after = |minutes| fixture.now + SignedDuration::from_mins(minutes);
    // The host's `created_at` does not count towards the waiting time.
    update.created_at = after(-30);
    requests.apply_host_update(update.clone(), fixture.now).unwrap();
    assert_eq!(requests.sign_no_vetoes(8, after(10)), [], "the approval is missing");
    update.approvals = vec![ReceivedApproval {
        approval: fixture.sign_vote(3, update.id, VoteChoice::Approve),
        received_at: fixture.now,
    }];
    requests.apply_host_update(update.clone(), after(1)).unwrap();
    assert_eq!(requests.sign_no_vetoes(8, after(9)), []);

    let [(request, statement)] = requests.sign_no_vetoes(8, after(10)).try_into().unwrap();
    assert!(
        statement.verify_signature(request, &fixture.charter) && statement.waited_seconds == 600
    );
    requests
        .apply_host_update(PendingRequest { no_vetoes: vec![statement], ..update }, after(10))
        .unwrap();
    assert_eq!(requests.sign_no_vetoes(8, after(11)), []);
}

#[test]
fn refuses_to_sign_no_veto_after_owner_rejection() {
    let (mut context, mut requests) =
        TestContext::with_rules(VETO_RULES, SignedDuration::from_hours(1));
    let id = context.update.id;
    let now = context.fixture.now;
    context.update.approvals = vec![ReceivedApproval {
        approval: context.fixture.sign_vote(3, id, VoteChoice::Approve),
        received_at: now,
    }];
    requests.apply_host_update(context.update.clone(), now).unwrap();
    let after_wait = now + SignedDuration::from_mins(10);
    assert_eq!(context.reopen_request_store().sign_no_vetoes(8, after_wait).len(), 1);
    requests.record_vote(id, context.fixture.sign_vote(1, id, VoteChoice::Reject), now).unwrap();
    assert_eq!(context.reopen_request_store().sign_no_vetoes(8, after_wait), []);
}

#[test]
fn refuses_to_sign_no_veto_for_request_delivered_after_rejection() {
    let (mut context, mut requests) =
        TestContext::with_rules(VETO_RULES, SignedDuration::from_hours(1));
    let id = context.update.id;
    let now = context.fixture.now;
    assert!(
        requests
            .record_vote(id, context.fixture.sign_vote(2, id, VoteChoice::Reject), now)
            .is_err(),
        "approver-2 does not own the daemon"
    );
    requests.record_vote(id, context.fixture.sign_vote(1, id, VoteChoice::Reject), now).unwrap();

    let mut requests = context.reopen_request_store();
    context.update.approvals = vec![ReceivedApproval {
        approval: context.fixture.sign_vote(3, id, VoteChoice::Approve),
        received_at: now,
    }];
    requests.apply_host_update(context.update.clone(), now).unwrap();
    assert_eq!(requests.sign_no_vetoes(8, now + SignedDuration::from_mins(10)), []);
    assert_eq!(requests.iter_undelivered_votes(now).count(), 1);
    assert!(
        load_request_details(&requests, id, now)
            .unwrap()
            .unwrap()
            .caveats
            .concat()
            .contains("may still be signed")
    );
}

#[test]
fn repeats_notification_and_delays_no_veto_after_heartbeat_gap() {
    let (mut context, mut requests) =
        TestContext::with_rules(VETO_RULES, SignedDuration::from_hours(1));
    let id = context.update.id;
    let now = context.fixture.now;
    let after = |minutes| now + SignedDuration::from_mins(minutes);
    context.update.approvals = vec![ReceivedApproval {
        approval: context.fixture.sign_vote(3, id, VoteChoice::Approve),
        received_at: now,
    }];
    requests.record_heartbeat(now);
    requests.apply_host_update(context.update.clone(), now).unwrap();
    assert_eq!(requests.record_heartbeat(now + SignedDuration::from_secs(1)).len(), 0);
    assert_eq!(requests.record_heartbeat(after(20)).len(), 1);
    assert_eq!(requests.sign_no_vetoes(8, after(29)), []);
    assert_eq!(requests.sign_no_vetoes(8, after(30)).len(), 1);
}
