//! Runs `manyseal demo` as a subprocess, and controls it through the CLI and the REST API.

use std::{
    fs,
    path::{Path, PathBuf},
    process::{Child, Command, Output, Stdio},
    thread,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use manyseal_charter::{Payloads, RequestParams};
use manyseal_client::Client;
use manyseal_identity::{KeyId, RequestId, SigningKey, base64};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use serde::Deserialize;
use serde_json::Value;
use tempfile::TempDir;

#[derive(Deserialize)]
pub struct ProcessIds {
    pub host: i32,
    pub enclave: i32,
    pub signers: Vec<i32>,
    pub parties: Vec<i32>,
}

#[derive(Deserialize)]
pub struct AdditionalHost {
    pub url: String,
    pub host: i32,
    pub enclave: i32,
}

/// The contents of `demo.json`.
#[derive(Deserialize)]
pub struct DemoSummary {
    pub url: String,
    pub token: String,
    pub requester: String,
    pub requester_key: PathBuf,
    pub key: KeyId,
    pub database_url: String,
    pub pids: ProcessIds,
    pub other_hosts: Vec<AdditionalHost>,
    pub second_key: KeyId,
    pub waiting_session: RequestId,
}

pub struct Demo {
    pub summary: DemoSummary,
    pub client: Client,
    pub requester: SigningKey,
    pub process: Child,
    program: PathBuf,
    /// Processes that the test has started, which are killed when the demo is dropped.
    child_processes: Vec<Child>,
    directory: TempDir,
}

pub struct HttpResponse {
    pub status: u16,
    pub content_type: String,
    pub body: Value,
}

/// Calls `poll` every 20 ms until it returns `Some`. Panics with `description` after 120 s.
#[track_caller]
pub fn wait_until<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    let start_time = Instant::now();
    loop {
        if let Some(value) = poll() {
            return value;
        }
        assert!(
            start_time.elapsed() < Duration::from_secs(120),
            "timed out after 120 s waiting until {description}"
        );
        thread::sleep(Duration::from_millis(20));
    }
}

pub fn send_signal(pid: i32, signal: Signal) {
    kill(Pid::from_raw(pid), signal).unwrap();
}

/// Returns true if process `pid` is running. A zombie counts as exited once its other threads have
/// ended and closed its files.
pub fn is_running(pid: i32) -> bool {
    let has_ended = |status: &str| status.contains("State:\tZ") && status.contains("Threads:\t1\n");
    fs::read_to_string(format!("/proc/{pid}/status")).is_ok_and(|status| !has_ended(&status))
}

impl Demo {
    /// Starts a demo in a new temporary directory, on a free port.
    pub fn start(program: impl Into<PathBuf>, arguments: &[&str]) -> Self {
        Self::start_in(Self::create_temp_directory(), program, arguments, None)
    }

    pub fn create_temp_directory() -> TempDir {
        TempDir::with_prefix("manyseal demo ").unwrap()
    }

    /// Starts a demo in `directory`. `log_level` sets `MANYSEAL_LOG` for all of its processes.
    pub fn start_in(
        directory: TempDir,
        program: impl Into<PathBuf>,
        arguments: &[&str],
        log_level: Option<&str>,
    ) -> Self {
        let program = program.into();
        let (process, summary) = launch_demo(&program, directory.path(), arguments, log_level);
        Self {
            client: Client::new(&summary.url, &summary.token).unwrap(),
            requester: SigningKey::from_pem(&fs::read(&summary.requester_key).unwrap()).unwrap(),
            summary,
            process,
            program,
            child_processes: Vec::new(),
            directory,
        }
    }

    /// Waits for the demo to exit, and starts it again in the same directory.
    pub fn restart(&mut self) {
        self.process.wait().unwrap();
        fs::remove_file(self.resolve_path("demo.json")).ok();
        (self.process, self.summary) = launch_demo(&self.program, self.directory.path(), &[], None);
        self.client = Client::new(&self.summary.url, &self.summary.token).unwrap();
    }

    /// Returns a client that connects only to host `host_number`, counted from 1.
    pub fn create_host_client(&self, host_number: usize) -> Client {
        let DemoSummary { url, other_hosts, token, .. } = &self.summary;
        Client::new(host_number.checked_sub(2).map_or(url, |other| &other_hosts[other].url), token)
            .unwrap()
    }

    pub fn resolve_path(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Builds a `manyseal` command that runs in the demo's directory with its `client.toml`.
    pub fn build_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(["--config", "client.toml"])
            .args(arguments)
            .current_dir(self.directory.path());
        command
    }

    pub fn run_command(&self, arguments: &[&str]) -> Output {
        self.build_command(arguments).output().unwrap()
    }

    /// Runs a command that must succeed, and returns its standard output.
    #[track_caller]
    pub fn run_command_expecting_success(&self, arguments: &[&str]) -> String {
        let output = self.run_command(arguments);
        assert!(
            output.status.success(),
            "{arguments:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap()
    }

    /// Executes `statements` in the demo's database, and returns the resulting rows.
    #[track_caller]
    pub fn execute_sql(&self, statements: &str) -> String {
        self.try_execute_sql(statements).unwrap()
    }

    pub fn try_execute_sql(&self, statements: &str) -> Result<String, Output> {
        let mut psql = Command::new("psql");
        psql.args(["--no-psqlrc", "--tuples-only", "--no-align", "--command", statements]);
        let output = psql.arg(&self.summary.database_url).output().unwrap();
        if output.status.success() {
            Ok(String::from_utf8(output.stdout).unwrap().trim().into())
        } else {
            Err(output)
        }
    }

    /// Returns the command-line arguments of process `pid`.
    pub fn read_process_arguments(pid: i32) -> Vec<String> {
        let command_line = fs::read_to_string(format!("/proc/{pid}/cmdline")).unwrap();
        command_line.split_terminator('\0').skip(1).map(Into::into).collect()
    }

    /// Kills process `pid`, and returns the arguments with which [`Self::spawn_process`] restarts
    /// it.
    pub fn kill_process(&self, pid: i32) -> Vec<String> {
        let arguments = Self::read_process_arguments(pid);
        send_signal(pid, Signal::SIGKILL);
        wait_until("the process has exited", || (!is_running(pid)).then_some(()));
        arguments
    }

    /// Starts `manyseal` with `arguments`, and returns its pid. The process is killed when the demo
    /// is dropped.
    pub fn spawn_process(&mut self, arguments: &[String]) -> i32 {
        let mut command = Command::new(&self.program);
        self.spawn_managed_process(command.args(arguments).stderr(Stdio::null()))
    }

    pub fn spawn_managed_process(&mut self, command: &mut Command) -> i32 {
        self.child_processes.push(command.spawn().unwrap());
        self.child_processes.last().unwrap().id() as i32
    }

    /// Waits until exactly the `expected` signers, counted from 1, are online.
    #[track_caller]
    pub fn wait_for_online_signers(&self, expected: &[usize]) {
        wait_until(&format!("signers {expected:?} are online"), || {
            let signers = (1..).zip(self.client.fetch_status().ok()?.signers);
            signers
                .filter(|(_, signer)| signer.online)
                .map(|(n, _)| n)
                .eq(expected.iter().copied())
                .then_some(())
        });
    }

    /// Waits until the committee has precomputed at least `signature_count` signatures for `key`.
    pub fn wait_for_pool(&self, key: KeyId, signature_count: usize) {
        wait_until("the pool is filled", || {
            (self.client.fetch_key(key).ok()?.description.signatures_ready? >= signature_count)
                .then_some(())
        });
    }

    /// Waits until the committee holds `share_count` input shares for `session`, and returns the
    /// names of their signers.
    #[track_caller]
    pub fn wait_for_input_shares(&self, session: RequestId, share_count: usize) -> Vec<String> {
        wait_until(&format!("{share_count} signers have sent input shares"), || {
            let signer_names =
                self.client.fetch_session(session, Duration::ZERO).ok()?.input_shares?.received;
            (signer_names.len() == share_count).then_some(signer_names)
        })
    }

    /// Returns request parameters for the demo's key, with a random id and an expiry in five minutes.
    pub fn build_request_params(&self, payloads: impl Into<Payloads>) -> RequestParams {
        RequestParams {
            id: format!("{:x}", rand::random::<u128>()),
            requester: self.summary.requester.parse().unwrap(),
            key: self.summary.key,
            payloads: payloads.into(),
            issued_at: Some(Timestamp::now()),
            expires_at: Timestamp::now() + Duration::from_secs(300),
            note: None,
        }
    }

    /// Posts `body` as a request that the demo's requester has signed, and waits for the result.
    pub fn post_request(&self, body: &[u8]) -> HttpResponse {
        let signature = base64::encode_bytes(&self.requester.sign_message(body));
        self.send_http_request(
            "POST",
            "/v1/sessions",
            &[("Manyseal-Signature", &signature), ("Prefer", "wait=60")],
            body,
        )
    }

    /// Sends an HTTP request to the host. Adds the demo's token unless `headers` has
    /// `Authorization`.
    pub fn send_http_request(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &[u8],
    ) -> HttpResponse {
        let mut request =
            ureq::http::Request::builder().method(method).uri(self.summary.url.clone() + path);
        if !headers.iter().any(|(name, _)| *name == "Authorization") {
            request = request.header("Authorization", format!("Bearer {}", self.summary.token));
        }
        let request =
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let agent = ureq::Agent::config_builder()
            .http_status_as_error(false)
            .proxy(None)
            .build()
            .new_agent();
        let mut response = agent.run(request.body(body).unwrap()).unwrap();
        let content_type = response.body().mime_type().unwrap_or_default().to_owned();
        let text = response.body_mut().read_to_string().unwrap();
        let body = if content_type.ends_with("json") {
            serde_json::from_str(&text).unwrap()
        } else {
            text.into()
        };
        HttpResponse { status: response.status().as_u16(), content_type, body }
    }
}

fn launch_demo(
    program: &Path,
    directory: &Path,
    arguments: &[&str],
    log_level: Option<&str>,
) -> (Child, DemoSummary) {
    let mut command = Command::new(program);
    command.args(["demo", "--port", "0", "--dir"]).arg(directory).args(arguments);
    command.envs(log_level.map(|level| ("MANYSEAL_LOG", level)));
    let mut process = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let summary = wait_until("the demo is ready", || {
        if process.try_wait().unwrap().is_some() {
            panic!("{}", std::io::read_to_string(process.stderr.take().unwrap()).unwrap());
        }
        fs::read(directory.join("demo.json")).ok()
    });
    (process, serde_json::from_slice(&summary).unwrap())
}

impl Drop for Demo {
    fn drop(&mut self) {
        for child in &mut self.child_processes {
            child.kill().and_then(|()| child.wait()).ok();
        }
        if let Ok(None) = self.process.try_wait() {
            send_signal(self.process.id() as i32, Signal::SIGTERM);
            self.process.wait().ok();
        }
        if thread::panicking() {
            for log in fs::read_dir(self.resolve_path("logs")).into_iter().flatten().flatten() {
                eprintln!(
                    "--- {:?}\n{}",
                    log.file_name(),
                    fs::read_to_string(log.path()).unwrap_or_default()
                );
            }
        }
    }
}
