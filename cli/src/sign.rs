//! `manyseal sign`.

use std::{
    io::{self, Write},
    iter,
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use manyseal_charter::{MAX_BATCH_LEN, MAX_MESSAGE_LEN, Payloads};
use manyseal_client::Error;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::RequestId;
use manyseal_mldsa::{Level, PublicKey};

use crate::{
    confirm::AcknowledgementWaiter,
    message::{MessageArgs, PayloadForm, is_standard_stream},
    requester::{self, Requester, describe_signing},
    settings::Settings,
    terminal::{FormatArgs, print_json, print_notice},
};

#[derive(clap::Args)]
pub struct SignArgs {
    #[command(flatten)]
    message: MessageArgs,
    /// Further files, to be signed as one batch under one approval
    #[arg(value_name = "MORE", conflicts_with = "out")]
    more: Vec<PathBuf>,
    /// Where to write the signature, or - for standard output [default: FILE.sig]
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Send only the file's μ, as is always done for a file over 1 MiB
    #[arg(long)]
    mu: bool,
    #[command(flatten)]
    request: requester::RequestArgs,
    #[command(flatten)]
    format: FormatArgs,
}

pub fn run_command(options: SignArgs, settings: &Settings) -> anyhow::Result<()> {
    let additional_messages =
        options.more.iter().map(|file| options.message.with_file(file.clone()));
    let messages = Vec::from_iter(iter::once(options.message.clone()).chain(additional_messages));
    let output_paths = resolve_output_paths(&messages, options.out)?;
    let requester = Requester::new(&options.request, settings)?;
    let payloads =
        read_payloads(&messages, &requester.public_key, PayloadForm::from_mu_flag(options.mu))?;
    let mu_suffix = if payloads.has_mu() { " through μ" } else { "" };
    let (session, signatures) = requester.sign_payloads(payloads).map_err(|error| match error.downcast_ref() {
        Some(Error::Refused(problem)) if problem.field.as_deref() == Some("mu") && !options.mu => {
            anyhow::anyhow!(
                "a file over 1 MiB is signed through its μ, and this key's policy does not allow that"
            )
        }
        _ => error,
    })?;

    for (out, signature) in output_paths.iter().zip(&signatures) {
        let write_result = match out {
            Some(out) => files::replace_file(out, signature, FileAccess::Everyone),
            // The session's JSON contains the signature.
            None if options.format.json => Ok(()),
            None => io::stdout().write_all(signature).and_then(|()| io::stdout().flush()),
        };
        write_result.with_context(|| {
            format!("session {} has the signature, but it cannot be written", session.id)
        })?;
    }
    if options.format.json {
        return Ok(print_json(&session)?);
    }
    let location = match &output_paths[..] {
        [None] => "The signature is in standard output".into(),
        [Some(out)] => format!("The signature is in {}", out.display()),
        all => {
            format!("The {} signatures are at their files' paths, with .sig appended", all.len())
        }
    };
    print_notice(format_args!("{}{mu_suffix}. {location}.", describe_signing(&session)));
    Ok(())
}

/// Returns the signature path for each of `messages`. `None` means standard output.
fn resolve_output_paths(
    messages: &[MessageArgs],
    out: Option<PathBuf>,
) -> anyhow::Result<Vec<Option<PathBuf>>> {
    ensure!(messages.len() <= MAX_BATCH_LEN, "a batch is limited to {MAX_BATCH_LEN} files");
    let inputs =
        Vec::from_iter(messages.iter().filter_map(|message| message.file.canonicalize().ok()));
    let output_paths = messages.iter().map(|message| {
        let out = out
            .clone()
            .or(message.get_default_signature_path())
            .filter(|out| !is_standard_stream(out));
        match &out {
            None => ensure!(messages.len() == 1, "standard input cannot be part of a batch"),
            Some(out) => check_output_replaceable(out, &inputs)?,
        }
        Ok(out)
    });
    output_paths.collect()
}

fn read_payloads(
    messages: &[MessageArgs],
    key: &PublicKey,
    form: PayloadForm,
) -> anyhow::Result<Payloads> {
    if let [message] = messages {
        return Ok(message.read_payload(key, form)?.into());
    }
    let mut len = 0;
    let items = messages.iter().map(|message| {
        let payload = message.read_payload(key, form)?;
        len += payload.message_len();
        ensure!(
            len <= MAX_MESSAGE_LEN,
            "the files have over 1 MiB together; sign fewer at once, or give --mu"
        );
        Ok(payload)
    });
    items.collect::<anyhow::Result<_>>().map(Payloads::Batch)
}

pub fn cancel_session(id: RequestId, settings: &Settings) -> anyhow::Result<()> {
    let client = settings.get_client()?;
    let session = client.cancel_session(id)?;
    let charter = settings.fetch_latest_charter().context(
        "the cancellation is sent, but the daemons' acknowledgements cannot be verified",
    )?;
    print_notice(AcknowledgementWaiter::new(client).confirm_cancellation(
        id,
        session.key,
        &charter,
    )?);
    Ok(())
}

/// Checks that `out` is absent, or is an empty or signature-sized file that is not in `inputs`, so
/// that a mistyped `--out` cannot overwrite another file.
fn check_output_replaceable(out: &Path, inputs: &[PathBuf]) -> anyhow::Result<()> {
    crate::output::require_parent_directory(out)?;
    let Ok(existing) = out.symlink_metadata() else { return Ok(()) };
    ensure!(
        !out.canonicalize().is_ok_and(|out| inputs.contains(&out)),
        "{} is a file to be signed, and would be replaced by a signature",
        out.display()
    );
    let mut lengths = Level::ALL.map(Level::signature_len).into_iter().chain([0]);
    ensure!(
        existing.is_file() && lengths.any(|len| len as u64 == existing.len()),
        "{} exists and is not a signature, so it is not replaced",
        out.display()
    );
    Ok(())
}
