//! Kills each component at each step of each ceremony. A step is one chunk of data that the TCP
//! proxy forwards on one connection.

use std::{
    fs,
    process::Stdio,
    sync::{Arc, Mutex},
};

use manyseal_api::SessionState;
use manyseal_charter::Document;
use manyseal_identity::KeyId;
use manyseal_testbed::{Demo, send_signal, start_filter_proxy, wait_until};
use manyseal_threshold::KeyStore;
use nix::sys::signal::Signal::SIGKILL;

use crate::{
    create_payload, open_store, split_arguments, start_demo_with_profile, submit_request,
    wait_for_signature,
};

/// The minimum length of a chunk that counts as a step, in bytes. Heartbeats are shorter.
const MIN_STEP_LEN: usize = 60;

#[derive(Clone, Copy, Debug, PartialEq)]
enum CrashTarget {
    Host,
    Enclave,
    Member,
    Party,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum CeremonyKind {
    Generate,
    Import,
    Refresh,
    Reshare,
    Retire,
}

struct CrashFixture {
    demo: Demo,
    profile: &'static str,
    target_pid: i32,
    target_arguments: Vec<String>,
    /// `None` while no kill is scheduled.
    kill_countdown: Arc<Mutex<Option<KillCountdown>>>,
}

struct KillCountdown {
    remaining_steps: usize,
    pid: i32,
}

impl CrashFixture {
    /// Routes the target's connection through a proxy that counts steps. If `target` is the host,
    /// the proxy counts the steps on a member's connection.
    fn new(profile: &'static str, target: CrashTarget) -> Self {
        let mut demo = start_demo_with_profile(profile, 0);
        let kill_countdown = Arc::new(Mutex::new(None::<KillCountdown>));
        let mut arguments = demo.kill_process(match target {
            CrashTarget::Enclave => demo.summary.pids.enclave,
            CrashTarget::Party => demo.summary.pids.parties[0],
            CrashTarget::Host | CrashTarget::Member => demo.summary.pids.signers[0],
        });
        let address =
            arguments.iter_mut().skip_while(|argument| *argument != "--host").nth(1).unwrap();
        let (host, port) = address.rsplit_once(':').unwrap();
        let shared_countdown = kill_countdown.clone();
        let port = start_filter_proxy(port.parse().unwrap(), move |_, bytes| {
            let mut kill_countdown = shared_countdown.lock().unwrap();
            let Some(countdown) = kill_countdown.as_mut() else { return true };
            countdown.remaining_steps -= usize::from(bytes.len() >= MIN_STEP_LEN);
            if countdown.remaining_steps > 0 {
                return true;
            }
            send_signal(countdown.pid, SIGKILL);
            *kill_countdown = None;
            false
        });
        *address = format!("{host}:{port}");
        let mut target_pid = demo.spawn_process(&arguments);
        if target == CrashTarget::Host {
            target_pid = demo.summary.pids.host;
            arguments = Demo::read_process_arguments(target_pid);
        }
        Self { demo, profile, target_pid, target_arguments: arguments, kill_countdown }
    }

    /// Writes and endorses a proposal for `ceremony`. Returns the command line that executes it.
    fn propose_ceremony(&self, ceremony: CeremonyKind) -> String {
        let demo = &self.demo;
        let key = self.demo.summary.key;
        fs::remove_file(demo.resolve_path("next.json")).ok();
        let new_key_options =
            format!("propose --threshold 2 --policy demo --profile {}", self.profile);
        let (proposal, source) = match ceremony {
            CeremonyKind::Generate => (new_key_options, ""),
            CeremonyKind::Import => {
                for file in ["owned.key", "owned.pub"].iter() {
                    _ = fs::remove_file(demo.resolve_path(file));
                }
                demo.run_command_expecting_success(&["identity", "owned", "--unencrypted"]);
                (new_key_options, " --import owned.key")
            }
            CeremonyKind::Refresh => (format!("refresh {key}"), ""),
            CeremonyKind::Reshare if self.profile == "p2" => {
                (format!("reshare {key} --members signer-3,signer-1,signer-2"), "")
            }
            CeremonyKind::Reshare => (
                format!(
                    "reshare {key} --threshold {}",
                    5 - demo.client.fetch_key(key).unwrap().record.threshold
                ),
                "",
            ),
            CeremonyKind::Retire => {
                let key_to_retire = demo.run_command_expecting_success(&split_arguments(
                    &self.propose_ceremony(CeremonyKind::Generate),
                ));
                fs::remove_file(demo.resolve_path("next.json")).unwrap();
                (format!("retire {}", key_to_retire.trim()), "")
            }
        };
        demo.run_command_expecting_success(&split_arguments(&format!(
            "key {proposal}{source} --out next.json"
        )));
        demo.run_command_expecting_success(&split_arguments(
            "endorse next.json --identity admin.key --yes",
        ));
        format!("key create next.json{source}")
    }

    /// Runs `ceremony`, kills the target at `step`, and returns the ceremony's final state. Returns
    /// `None` if the ceremony ended before `step`.
    fn crash_at_step(&mut self, ceremony: CeremonyKind, step: usize) -> Option<SessionState> {
        self.demo.wait_for_online_signers(&[1, 2, 3]);
        let mut create =
            self.demo.build_command(&split_arguments(&self.propose_ceremony(ceremony)));
        let id = Document::from_json(fs::read(self.demo.resolve_path("next.json")).unwrap())
            .unwrap()
            .compute_hash();
        *self.kill_countdown.lock().unwrap() =
            Some(KillCountdown { remaining_steps: step, pid: self.target_pid });
        let mut create = create.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
        wait_until("the target is killed or the ceremony has ended", || {
            (self.kill_countdown.lock().unwrap().is_none() || create.try_wait().unwrap().is_some())
                .then_some(())
        });
        let was_killed = self.kill_countdown.lock().unwrap().take().is_none();
        if was_killed {
            wait_until("the target process has exited", || {
                (!manyseal_testbed::is_running(self.target_pid)).then_some(())
            });
            self.target_pid = self.demo.spawn_process(&self.target_arguments);
        }
        wait_until("the command has ended", || create.try_wait().unwrap());
        wait_until("the host responds", || self.demo.client.fetch_status().ok());
        // The command fails if the host is killed before its first reply, so a user would retry it.
        let retry_command = if ceremony == CeremonyKind::Import {
            "key create next.json --import owned.key"
        } else {
            "key create next.json"
        };
        self.demo.run_command(&split_arguments(retry_command));

        let ceremony_json =
            self.demo.send_http_request("GET", &format!("/v1/ceremonies/{id}"), &[], &[]).body;
        let state: SessionState = serde_json::from_value(ceremony_json["state"].clone()).unwrap();
        assert!(
            state == SessionState::Signed
                || (was_killed
                    && ceremony_json["reason"].as_str().unwrap().contains("make a new proposal")),
            "{ceremony:?} {step}: {ceremony_json}"
        );
        let key = ceremony_json["key"]
            .as_str()
            .filter(|_| state == SessionState::Signed)
            .map(|key| key.parse().unwrap());
        self.assert_key_consistent(ceremony, key);
        was_killed.then_some(state)
    }

    fn assert_key_consistent(&self, ceremony: CeremonyKind, key: Option<KeyId>) {
        let demo = &self.demo;
        let mut params = self.demo.build_request_params(create_payload("afterwards"));
        params.key = key.filter(|_| ceremony != CeremonyKind::Retire).unwrap_or(params.key);
        wait_for_signature(demo, &submit_request(demo, &params), &params);
        if let Some(key) = key {
            wait_until("every daemon has acknowledged the ceremony", || {
                demo.client
                    .fetch_key(key)
                    .ok()?
                    .description
                    .unconfirmed_daemons
                    .is_empty()
                    .then_some(())
            });
            let epochs = Vec::from_iter(
                open_store(demo, "signer-1")
                    .list_entries(key)
                    .unwrap()
                    .iter()
                    .map(|entry| entry.epoch),
            );
            let latest_epoch = (ceremony != CeremonyKind::Retire)
                .then(|| demo.client.fetch_key(key).unwrap().record.epoch);
            assert!(
                epochs.iter().all(|&epoch| Some(epoch) == latest_epoch)
                    && epochs.is_empty() == latest_epoch.is_none()
            );
        }
    }
}

/// Kills `target` at successive steps of each of `ceremonies`. A committee runs about 100 similar
/// rounds, so the interval between tested steps increases.
fn kill_at_each_step(profile: &'static str, target: CrashTarget, ceremonies: &[CeremonyKind]) {
    let mut fixture = CrashFixture::new(profile, target);
    for &ceremony in ceremonies {
        let steps = std::iter::successors(Some(1), |step| Some(step + 1 + step / 12 * 3));
        let states = Vec::from_iter(steps.map_while(|step| fixture.crash_at_step(ceremony, step)));
        let completed_count = states.iter().filter(|&&state| state == SessionState::Signed).count();
        println!(
            "{profile} {ceremony:?}, {target:?}: {} kills, {completed_count} ceremonies completed",
            states.len()
        );
        assert!(!states.is_empty());
    }
}

#[test]
fn signs_after_member_crash_at_each_reshare_step() {
    kill_at_each_step("p1", CrashTarget::Member, &[CeremonyKind::Reshare]);
}

#[test]
fn signs_after_enclave_or_host_crash_at_each_refresh_step() {
    for target in [CrashTarget::Enclave, CrashTarget::Host] {
        kill_at_each_step("p1", target, &[CeremonyKind::Refresh]);
    }
}

fn kill_in_every_ceremony(scenarios: &[(&'static str, CrashTarget)]) {
    std::thread::scope(|scope| {
        for &(profile, target) in scenarios {
            for ceremonies in [
                &[CeremonyKind::Generate, CeremonyKind::Retire][..],
                &[CeremonyKind::Import],
                &[CeremonyKind::Refresh, CeremonyKind::Reshare],
            ] {
                scope.spawn(move || kill_at_each_step(profile, target, ceremonies));
            }
        }
    });
}

#[test]
#[ignore = "takes about 15 minutes"]
fn signs_after_host_or_enclave_crash_at_each_ceremony_step() {
    kill_in_every_ceremony(&["p1", "p3", "p2"].map(|profile| (profile, CrashTarget::Host)));
    kill_in_every_ceremony(&["p1", "p3"].map(|profile| (profile, CrashTarget::Enclave)));
}

#[test]
#[ignore = "takes about 15 minutes"]
fn signs_after_daemon_crash_at_each_ceremony_step() {
    kill_in_every_ceremony(&[
        ("p3", CrashTarget::Member),
        ("p3", CrashTarget::Party),
        ("p2", CrashTarget::Member),
    ]);
    kill_in_every_ceremony(&[("p1", CrashTarget::Member)]);
}
