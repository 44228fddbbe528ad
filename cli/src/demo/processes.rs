//! The demo's child processes, which all terminate when the demo exits, even abnormally.

use std::{
    convert::Infallible,
    io::{Read, Seek},
    os::unix::process::CommandExt,
    path::PathBuf,
    process::{Child, Command, ExitStatus, Stdio},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use nix::{
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::directory::DemoDirectory;

const WAIT_TIMEOUT: Duration = Duration::from_secs(120);
const POLL_INTERVAL: Duration = Duration::from_millis(10);

/// The user has asked the demo to stop.
#[derive(Debug, thiserror::Error)]
#[error("stopped")]
pub struct StopRequested;

pub struct ProcessSupervisor {
    program: PathBuf,
    directory: PathBuf,
    is_stop_requested: Arc<AtomicBool>,
    /// The leader of the children's process group. It sends SIGINT to the group when its standard
    /// input closes, which happens even if the demo receives SIGKILL.
    watchdog: Child,
    servers: Vec<Server>,
}

struct Server {
    name: String,
    process: Child,
}

impl ProcessSupervisor {
    pub fn new(directory: &DemoDirectory) -> anyhow::Result<Self> {
        let is_stop_requested = Arc::new(AtomicBool::new(false));
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, is_stop_requested.clone())?;
        }
        manyseal_files::create_private_directory(&directory.get_path("logs"))?;
        let mut watchdog = Command::new("sh");
        watchdog.args(["-c", "read -r _; kill -INT 0"]).process_group(0);
        let watchdog =
            watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn()?;
        Ok(Self {
            program: std::env::current_exe()?,
            directory: directory.get_path(""),
            is_stop_requested,
            watchdog,
            servers: Vec::new(),
        })
    }

    /// Returns a `manyseal` command with `arguments` that runs in the demo's directory and ignores
    /// the user's `MANYSEAL_CONFIG`.
    pub fn build_command<const N: usize>(&self, arguments: [&str; N]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(arguments)
            .current_dir(&self.directory)
            .env_remove("MANYSEAL_CONFIG")
            .stdin(Stdio::null());
        command
    }

    /// Starts a server, which logs to `logs/<name>.log`, and returns its process id.
    pub fn start_server(&mut self, name: &str, command: &mut Command) -> anyhow::Result<u32> {
        let log = fs_err::OpenOptions::new()
            .create(true)
            .append(true)
            .open(self.get_log_path(name))?
            .into_file();
        let child = self.spawn_child(command.stdout(log.try_clone()?).stderr(log))?;
        let id = child.id();
        self.servers.push(Server { name: name.into(), process: child });
        Ok(id)
    }

    /// Runs `command` until it exits, and returns its standard output.
    pub fn run_to_completion(&mut self, command: &mut Command) -> anyhow::Result<String> {
        self.run_concurrently(std::slice::from_mut(command), || ())
    }

    /// Runs `commands` concurrently, calls `on_poll` until all have exited, and returns their
    /// combined standard output.
    pub fn run_concurrently(
        &mut self,
        commands: &mut [Command],
        mut on_poll: impl FnMut(),
    ) -> anyhow::Result<String> {
        let mut outputs = [tempfile::tempfile()?, tempfile::tempfile()?];
        let mut children = Vec::new();
        for command in commands.iter_mut() {
            children.push(self.spawn_child(
                command.stdout(outputs[0].try_clone()?).stderr(outputs[1].try_clone()?),
            )?);
        }
        let description = format!("{:?}", commands[0]);
        self.wait_until(&description, || {
            on_poll();
            children.iter_mut().all(|child| !matches!(child.try_wait(), Ok(None)))
        })?;
        let mut texts = [String::new(), String::new()];
        for (output, text) in outputs.iter_mut().zip(&mut texts) {
            output.rewind()?;
            output.read_to_string(text)?;
        }
        let [stdout, stderr] = texts;
        for (command, child) in commands.iter().zip(&mut children) {
            ensure!(child.wait()?.success(), "{command:?} failed:\n{}", stderr.trim_end());
        }
        Ok(stdout)
    }

    /// Polls until `predicate` returns true. Fails as soon as any server exits, or after
    /// `WAIT_TIMEOUT`.
    pub fn wait_until(
        &mut self,
        description: &str,
        mut predicate: impl FnMut() -> bool,
    ) -> anyhow::Result<()> {
        let started_at = Instant::now();
        while !predicate() {
            if let Some((name, status)) = self.reap_exited_server()? {
                let log = fs_err::read_to_string(self.get_log_path(&name))?;
                let last_lines = Vec::from_iter(log.lines().rev().take(5));
                bail!(
                    "{name} exited ({status}):\n{}",
                    Vec::from_iter(last_lines.into_iter().rev()).join("\n")
                );
            }
            ensure!(
                started_at.elapsed() < WAIT_TIMEOUT,
                "timed out waiting for {description}; see {}",
                self.directory.join("logs").display()
            );
            thread::sleep(POLL_INTERVAL);
        }
        Ok(())
    }

    /// Calls `report` for each server that exits, until the user stops the demo.
    pub fn monitor_servers(
        &mut self,
        report: impl Fn(&str, ExitStatus),
    ) -> anyhow::Result<Infallible> {
        loop {
            while let Some((name, status)) = self.reap_exited_server()? {
                report(&name, status);
            }
            thread::sleep(10 * POLL_INTERVAL);
        }
    }

    fn reap_exited_server(&mut self) -> anyhow::Result<Option<(String, ExitStatus)>> {
        ensure!(!self.is_stop_requested.load(Ordering::Relaxed), StopRequested);
        for index in 0..self.servers.len() {
            if let Some(status) = self.servers[index].process.try_wait()? {
                return Ok(Some((self.servers.remove(index).name, status)));
            }
        }
        Ok(None)
    }

    fn spawn_child(&self, command: &mut Command) -> anyhow::Result<Child> {
        let spawned = command.process_group(self.watchdog.id() as i32).spawn();
        spawned.with_context(|| format!("cannot run {}", command.get_program().display()))
    }

    fn get_log_path(&self, name: &str) -> PathBuf {
        self.directory.join(format!("logs/{name}.log"))
    }
}

impl Drop for ProcessSupervisor {
    /// SIGINT triggers PostgreSQL's fast shutdown, and terminates the other processes immediately.
    fn drop(&mut self) {
        let group = Pid::from_raw(self.watchdog.id() as i32);
        for signal in [Signal::SIGINT, Signal::SIGCONT] {
            _ = killpg(group, signal);
        }
        let started_at = Instant::now();
        while !self.servers.is_empty() && started_at.elapsed() < Duration::from_secs(20) {
            self.servers.retain_mut(|server| matches!(server.process.try_wait(), Ok(None)));
            thread::sleep(POLL_INTERVAL);
        }
        killpg(group, Signal::SIGKILL).ok();
        self.watchdog.wait().ok();
    }
}
