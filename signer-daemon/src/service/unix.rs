//! The service as a systemd user unit or a launchd agent.

use service_manager::{
    LaunchdServiceManager, RestartPolicy, ServiceInstallCtx, ServiceLabel, ServiceManager,
    ServiceStartCtx, ServiceStopCtx, ServiceUninstallCtx, SystemdServiceManager,
};

const IS_LAUNCHD: bool = cfg!(target_os = "macos");

fn create_service_manager() -> Box<dyn ServiceManager> {
    if IS_LAUNCHD {
        Box::new(LaunchdServiceManager::user())
    } else {
        Box::new(SystemdServiceManager::user())
    }
}

fn create_label(name: &str) -> ServiceLabel {
    ServiceLabel { qualifier: None, organization: None, application: name.into() }
}

pub(super) fn install_service(name: &str, command: &[&str]) -> anyhow::Result<()> {
    create_service_manager().install(ServiceInstallCtx {
        label: create_label(name),
        program: command[0].into(),
        args: command[1..].iter().map(Into::into).collect(),
        contents: (!IS_LAUNCHD).then(|| format_systemd_unit(command)),
        username: None,
        working_directory: None,
        environment: None,
        autostart: true,
        restart_policy: RestartPolicy::Always { delay_secs: None },
    })?;
    Ok(create_service_manager().start(ServiceStartCtx { label: create_label(name) })?)
}

pub(super) fn uninstall_service(name: &str) -> anyhow::Result<()> {
    create_service_manager().stop(ServiceStopCtx { label: create_label(name) })?;
    Ok(create_service_manager().uninstall(ServiceUninstallCtx { label: create_label(name) })?)
}

/// Returns the systemd unit for `command`, whose arguments the library would not quote. The colon
/// after `ExecStart=` disables variable substitution: see systemd.service(5).
fn format_systemd_unit(command: &[&str]) -> String {
    let quote = |argument: &str| {
        format!("\"{}\"", argument.replace('\\', r"\\").replace('"', r#"\""#).replace('%', "%%"))
    };
    format!(
        "[Unit]\nDescription=Manyseal signer\nStartLimitIntervalSec=0\n\n\
         [Service]\nExecStart=:{}\nRestart=always\nRestartSec=5\nLimitCORE=0\nUMask=0077\nNoNewPrivileges=yes\n\n\
         [Install]\nWantedBy=default.target\n",
        Vec::from_iter(command.iter().copied().map(quote)).join(" ")
    )
}
