//! `manyseal receipt`, and `manyseal verify --receipt`.

use std::{
    io::Read,
    path::{Path, PathBuf},
};

use anyhow::Context;
use manyseal_api::Receipt;
use manyseal_audit::{RECEIPT_FORMAT, VerifiedReceipt, check_receipt};
use manyseal_charter::strip_byte_order_mark;
use manyseal_client::MAX_RESPONSE_LEN;
use manyseal_content::format_list;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{CharterHash, RequestId};
use manyseal_policy::BoundedDuration;

use crate::{settings::Settings, terminal::print_notice};

#[derive(clap::Args)]
pub struct ReceiptArgs {
    /// The session's id
    id: RequestId,
    /// The output file for the receipt
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
    /// How long to wait for the daemons to co-sign the audit log
    #[arg(long, default_value = "30s")]
    wait: BoundedDuration,
    /// The number of members that must have co-signed. Give your keys' highest threshold, here and
    /// to `verify` [default: all members]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    witnesses: Option<u16>,
}

/// Fetches and saves a receipt. If a charter is configured, the receipt is verified first.
pub fn run_command(
    ReceiptArgs { id, out, wait, witnesses }: &ReceiptArgs,
    settings: &Settings,
) -> anyhow::Result<()> {
    let client = settings.get_client()?;
    let witness_count = witnesses.map(usize::from);
    let receipt = match witness_count {
        Some(count) => client.fetch_receipt_with_witnesses(*id, count, wait.0)?,
        None => client.fetch_receipt(*id, wait.0)?,
    };
    anyhow::ensure!(
        receipt.format == RECEIPT_FORMAT,
        "the host sent a receipt of format {}, and format {RECEIPT_FORMAT} is required",
        receipt.format
    );
    anyhow::ensure!(
        RequestId::from_body(&receipt.request.0) == *id,
        "the host sent another session's receipt"
    );
    match settings.read_optional_charter()? {
        Some(charter) => {
            _ = check_receipt(&receipt, charter.hash(), witness_count)
                .context("the host's receipt is not valid")?
        }
        None => print_notice("Without --charter, the receipt is not checked."),
    }
    files::create_file(out, &serde_json::to_vec_pretty(&receipt)?, FileAccess::Owner)?;
    print_notice(format_args!("The receipt is in {}.", out.display()));
    Ok(())
}

pub fn read_and_verify_receipt(
    path: &Path,
    trusted_charter_hash: CharterHash,
    witness_count: Option<usize>,
) -> anyhow::Result<(Receipt, VerifiedReceipt)> {
    let mut json = Vec::new();
    fs_err::File::open(path)?.take(2 * MAX_RESPONSE_LEN).read_to_end(&mut json)?;
    let receipt = serde_json::from_slice(strip_byte_order_mark(&json));
    let receipt =
        receipt.with_context(|| format!("{} is not a receipt in UTF-8", path.display()))?;
    let verified = check_receipt(&receipt, trusted_charter_hash, witness_count)
        .with_context(|| format!("{} is NOT valid", path.display()))?;
    Ok((receipt, verified))
}

pub fn describe_receipt(verified: &VerifiedReceipt) -> String {
    let mut enclave = verified.mrenclave.map_or("(none)".into(), |mrenclave| mrenclave.to_string());
    if !verified.refused_advisories.is_empty() {
        enclave +=
            &format!(", REFUSED by signers for {}", format_list(&verified.refused_advisories));
    }
    [
        "The receipt is valid.".into(),
        format!("Session    {}", verified.session),
        format!("Request    {:?}, from {}", verified.request_id, verified.requester),
        format!("Message    {}", manyseal_policy::summarize_payloads(&verified.request)),
        format!("Key        {}, epoch {}", verified.key, verified.epoch),
        format!("Charter    {}, version {}", verified.charter, verified.charter_version),
        format!("Approvers  {}", format_list(&verified.approvers)),
        format!("Signers    {}, at {:.0}", format_list(&verified.signers), verified.signed_at),
        format!("Enclave    {enclave}{}", if verified.simulated { ", SIMULATED" } else { "" }),
        format!(
            "Audit log  entry {}, co-signed by {}",
            verified.log_index,
            format_list(&verified.witnesses)
        ),
        "The epoch, the signers and the time are reported by the host, and not verified.".into(),
    ]
    .into_iter()
    .chain(describe_charter_evidence(verified))
    .chain(describe_missing_witnesses(verified))
    .collect::<Vec<_>>()
    .join("\n")
}

fn describe_charter_evidence(verified: &VerifiedReceipt) -> Option<String> {
    match (verified.witnessed_charter_version, verified.refused_by_version) {
        (Some(_), None) => None,
        (Some(_), Some(version)) => Some(format!(
            "Version {version} of the charter would NOT allow this. The witnesses saw the signature before they adopted that version."
        )),
        (None, None) => Some(
            "Not every member has co-signed with its charter's version, so only the host reports the version.".into(),
        ),
        (None, Some(version)) => Some(format!(
            "Version {version} of the charter would NOT allow this. Only the host reports that the signature precedes that version."
        )),
    }
}

fn describe_missing_witnesses(verified: &VerifiedReceipt) -> Option<String> {
    (!verified.missing_witnesses.is_empty()).then(|| {
        format!(
            "The receipt lacks the co-signatures of {}, so its log entry is proven only if one of its witnesses was honest. \
             Fetch the receipt again, or require a count with --witnesses.",
            format_list(&verified.missing_witnesses)
        )
    })
}
