//! The demo's state directory and stored parameters.

use std::{
    fs::File,
    io,
    path::PathBuf,
    time::{Duration, Instant},
};

use anyhow::ensure;
use manyseal_charter::{MAX_MEMBERS, Profile};
use manyseal_files::{self as files, FileAccess};
use manyseal_mldsa::Level;
use serde::{Deserialize, Serialize};

use super::DemoArgs;

const PARAMETERS_FILE: &str = "shape.toml";
/// The files that the demo would overwrite or reuse in a directory that it did not create.
const RESERVED_FILE_NAMES: [&str; 16] = [
    "admin.key",
    "demo.key",
    "charter.json",
    "charter.toml",
    "proposal.json",
    "client.toml",
    "host.toml",
    "token",
    "enclave.token",
    "platform.json",
    "sample.txt",
    "payment.json",
    "payments-proposal.json",
    "approver-1.key",
    "signers",
    "postgres",
];

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct DemoParameters {
    pub threshold: usize,
    #[serde(rename = "signers")]
    pub signer_count: usize,
    pub level: Level,
    #[serde(default)]
    #[serde(rename = "approvals")]
    pub approval_count: u8,
    #[serde(default)]
    pub profile: Profile,
}

impl DemoParameters {
    pub fn iter_signer_names(self) -> impl Iterator<Item = String> {
        let width = self.signer_count.to_string().len();
        (1..=self.signer_count).map(move |n| format!("signer-{n:0width$}"))
    }

    pub fn iter_party_names(self) -> impl Iterator<Item = String> {
        (1..=if self.profile == Profile::P3 { 2 } else { 0 }).map(|n| format!("party-{n}"))
    }

    /// Iterates over the names of the signers, followed by those of the computation parties.
    pub fn iter_daemon_names(self) -> impl Iterator<Item = String> {
        self.iter_signer_names().chain(self.iter_party_names())
    }

    /// Iterates over the names of the approvers that have a key file.
    pub fn iter_approver_names(self) -> impl Iterator<Item = String> {
        (1..=self.approval_count.max(2)).map(|n| format!("approver-{n}"))
    }

    fn choose_defaults(options: &DemoArgs) -> Self {
        let has_approvals = options.approvals.is_some_and(|approvals| approvals > 0);
        let profile =
            options.profile.unwrap_or(if has_approvals { Profile::P3 } else { Profile::P1 });
        let (threshold, signer_count) = if profile == Profile::P2 { (2, 3) } else { (3, 5) };
        Self { threshold, signer_count, level: Level::MlDsa65, approval_count: 0, profile }
    }

    fn with_overrides(self, options: &DemoArgs) -> Self {
        let signer_count = options.signers.unwrap_or(self.signer_count);
        let threshold = options.threshold.unwrap_or(self.threshold.min(signer_count));
        let approval_count = options.approvals.unwrap_or(self.approval_count);
        let level = options.level.unwrap_or(self.level);
        let profile = options.profile.unwrap_or(self.profile);
        Self { threshold, signer_count, level, approval_count, profile }
    }
}

pub struct DemoDirectory {
    root: PathBuf,
    pub lock: File,
}

impl DemoDirectory {
    /// Locks the directory, and returns it with the stored parameters or, for a new demo, the
    /// parameters from `options`.
    pub fn open_and_lock(options: &DemoArgs) -> anyhow::Result<(Self, DemoParameters)> {
        let root = std::path::absolute(&options.dir)?;
        let parameters_path = root.join(PARAMETERS_FILE);
        let stored: Option<DemoParameters> =
            if parameters_path.exists() { Some(files::read_toml(&parameters_path)?) } else { None };
        let parameters = stored
            .unwrap_or_else(|| DemoParameters::choose_defaults(options))
            .with_overrides(options);
        if let Some(
            stored @ DemoParameters { threshold, signer_count, level, approval_count, profile },
        ) = stored
        {
            let root = root.display();
            ensure!(
                parameters == stored,
                "{root} holds a {threshold}-of-{signer_count} {level} demo with --approvals {approval_count}, in profile {profile}; use another --dir"
            );
        } else if let Some(name) = RESERVED_FILE_NAMES.iter().find(|name| root.join(name).exists())
        {
            anyhow::bail!(
                "{} has a {name} that is not the demo's; use another --dir",
                root.display()
            );
        }
        ensure!(
            (2..=parameters.signer_count).contains(&parameters.threshold)
                && parameters.signer_count <= MAX_MEMBERS,
            "{} of {} is outside 2 ≤ --threshold ≤ --signers ≤ {MAX_MEMBERS}",
            parameters.threshold,
            parameters.signer_count,
        );
        ensure!(
            parameters.profile != Profile::P2
                || (parameters.threshold, parameters.signer_count) == (2, 3),
            "--profile p2 is 2 of 3; p3 takes any --threshold and --signers"
        );
        files::create_private_directory(&root)?;

        // The database of a demo that was killed holds the lock until it has shut down.
        let started_at = Instant::now();
        let lock = loop {
            match files::lock_directory(&root) {
                Err(_) if started_at.elapsed() < Duration::from_secs(3) => {
                    std::thread::sleep(Duration::from_millis(50))
                }
                lock => break lock?,
            }
        };
        let directory = Self { root, lock };
        directory.remove_file("demo.json")?;
        directory.write_toml(PARAMETERS_FILE, &parameters)?;
        Ok((directory, parameters))
    }

    pub fn get_path(&self, name: &str) -> PathBuf {
        self.root.join(name)
    }

    pub fn has_file(&self, name: &str) -> bool {
        self.get_path(name).exists()
    }

    pub fn remove_file(&self, name: &str) -> io::Result<()> {
        if self.has_file(name) { fs_err::remove_file(self.get_path(name)) } else { Ok(()) }
    }

    pub fn write_toml(&self, name: &str, value: &impl Serialize) -> anyhow::Result<()> {
        Ok(files::replace_file(
            &self.get_path(name),
            toml::to_string(value)?.as_bytes(),
            FileAccess::Owner,
        )?)
    }

    /// Returns the random token or passphrase in the file `name`, and generates it on first use.
    pub fn read_or_create_secret(&self, name: &str) -> io::Result<String> {
        if !self.has_file(name) {
            files::create_file(
                &self.get_path(name),
                hex::encode(rand::random::<[u8; 24]>()).as_bytes(),
                FileAccess::Owner,
            )?;
        }
        Ok(files::read_secret(&self.get_path(name))?.to_string())
    }
}
