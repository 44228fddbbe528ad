//! The service as a Task Scheduler task. A Windows service would need administrator rights, and
//! could not access the user's credentials or desktop.

use std::process::Command;

use anyhow::ensure;
use manyseal_files::{self as files, FileAccess};
use quick_xml::escape::escape;

pub(super) fn install_service(name: &str, command: &[&str]) -> anyhow::Result<()> {
    // The scheduler would expand %NAME%, and a trailing backslash would escape the closing quote.
    ensure!(
        command.iter().all(|argument| !argument.contains('%') && !argument.ends_with('\\')),
        "no argument of the service's command may contain % or be a drive's root: {command:?}"
    );
    let command_line =
        Vec::from_iter(command.iter().map(|argument| format!("\"{argument}\""))).join(" ");
    let user = format!("{}\\{}", std::env::var("USERDOMAIN")?, std::env::var("USERNAME")?);
    let task =
        format!(include_str!("task.xml"), user = escape(user), command = escape(command_line));
    let path = std::env::temp_dir().join(format!("{name}.xml"));
    let utf16 = "\u{feff}".encode_utf16().chain(task.encode_utf16()).flat_map(u16::to_le_bytes);
    files::replace_file(&path, &Vec::from_iter(utf16), FileAccess::Owner)?;
    let created =
        run_schtasks(name, &["/Create", "/F", "/XML", &super::convert_path_to_string(&path)?]);
    fs_err::remove_file(path)?;
    created.and_then(|()| run_schtasks(name, &["/Run"]))
}

/// Deletes the task, and leaves the daemon running. `schtasks /End` would end only the daemon's
/// parent, `conhost.exe`, which exits when the daemon does.
pub(super) fn uninstall_service(name: &str) -> anyhow::Result<()> {
    run_schtasks(name, &["/Delete", "/F"])
}

fn run_schtasks(name: &str, arguments: &[&str]) -> anyhow::Result<()> {
    let output = Command::new("schtasks").args(arguments).args(["/TN", name]).output()?;
    ensure!(
        output.status.success(),
        "schtasks: {}",
        String::from_utf8_lossy(&output.stderr).trim()
    );
    Ok(())
}
