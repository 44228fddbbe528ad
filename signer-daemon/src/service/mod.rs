//! Registers a daemon with the operating system, which starts it at login and restarts it on exit.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod system;

use std::path::{Path, PathBuf};

use anyhow::Context;
use manyseal_identity::Digest;

use crate::{control, get_default_directory};

pub struct DaemonService {
    /// The service name, which is unique to the directory.
    pub name: String,
    directory: String,
}

impl DaemonService {
    pub fn from_directory(directory: &Path) -> anyhow::Result<Self> {
        let directory = PathBuf::from_iter(std::path::absolute(directory)?.components());
        let suffix = if get_default_directory().as_ref() == Some(&directory) {
            String::new()
        } else {
            format!("-{:.8}", Digest::compute(directory.as_os_str().as_encoded_bytes()))
        };
        Ok(Self {
            name: format!("manyseal-signer{suffix}"),
            directory: convert_path_to_string(&directory)?,
        })
    }

    /// Installs and starts the service, replacing any previous installation.
    pub fn install_and_start(&self) -> anyhow::Result<()> {
        if system::uninstall_service(&self.name).is_ok() {
            self.stop_daemon()?;
        }
        let program = convert_path_to_string(&std::env::current_exe()?)?;
        let log_file = convert_path_to_string(&Path::new(&self.directory).join("signer.log"))?;
        let mut command =
            vec![&program[..], "signer", "run", "--unattended", "--dir", &self.directory];
        // Only systemd captures a service's standard error.
        if cfg!(any(target_os = "macos", windows)) {
            command.extend(["--log-file", &log_file]);
        }
        system::install_service(&self.name, &command).context(
            "cannot install the service; `manyseal signer run` starts the daemon without one",
        )
    }

    /// Removes the service and stops its daemon.
    pub fn uninstall_and_stop(&self) -> anyhow::Result<()> {
        system::uninstall_service(&self.name)
            .with_context(|| format!("cannot remove the service {}", self.name))?;
        self.stop_daemon()
    }

    /// Stops the daemon, which keeps running on Windows after its task is removed. Must be called
    /// after the removal, so that the service manager does not restart the daemon.
    fn stop_daemon(&self) -> anyhow::Result<()> {
        control::stop_daemon(Path::new(&self.directory))
    }
}

fn convert_path_to_string(path: &Path) -> anyhow::Result<String> {
    let text = path.to_str().filter(|text| !text.contains(char::is_control));
    text.map(String::from).with_context(|| {
        format!("the service's path {path:?} must be UTF-8 without control characters")
    })
}
