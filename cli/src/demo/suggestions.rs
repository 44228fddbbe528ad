//! The commands that the demo suggests after it has started.

use std::path::PathBuf;

use super::{
    approvals::ApprovalWalkthrough,
    directory::{DemoDirectory, DemoParameters},
};
use crate::terminal::print_line;

pub fn print_suggestions(
    directory: &DemoDirectory,
    parameters: DemoParameters,
    url: &str,
    signer_pid: u32,
    walkthrough: Option<&ApprovalWalkthrough>,
) -> anyhow::Result<()> {
    let quote_path = |path: PathBuf| shlex::try_quote(&path.to_string_lossy()).map(String::from);
    let quote_file = |name| quote_path(directory.get_path(name));
    let program = quote_path(std::env::current_exe()?)?;
    let config = quote_file("client.toml")?;
    let sample = quote_file("sample.txt")?;
    let approver = quote_file("approver-1.key")?;
    let admin = quote_file("admin.key")?;
    let approval_comment = match parameters.approval_count {
        0 => String::new(),
        count => format!("    # waits for {count} of the approvers"),
    };
    print_line(format_args!(
        "The enclave is SIMULATED and the passphrases are stored with the shares: do not use these keys in production.

Try this in another terminal:

  alias manyseal={program}
  export MANYSEAL_CONFIG={config}
  manyseal sign {sample}{approval_comment}
  manyseal verify {sample}
  manyseal approve --identity {approver}
  manyseal console --identity {admin}
  manyseal attest
  kill {signer_pid}    # a signer
  manyseal status

The REST API is described at {url}/v1/openapi.json, and demo.json has its token."
    ))?;
    if let Some(ApprovalWalkthrough { second_key, invitation_url, daemon_invitation_url, .. }) =
        walkthrough
    {
        let payment = quote_file("payment.json")?;
        print_line(format_args!(
            "
A payment is waiting under a second key. Open this link to approve it, with or without a passkey:

  {invitation_url}

Or approve it on the pages of a signer's own daemon, which the host cannot alter:

  {daemon_invitation_url}

For another, run: manyseal sign {payment} --key {second_key}"
        ))?;
    }
    Ok(print_line("Ctrl-C stops everything.")?)
}
