//! `manyseal key republish`.

use std::path::Path;

use anyhow::ensure;
use manyseal_charter::CharterTerms;
use manyseal_client::Client;

use crate::{
    records::RecordLine,
    settings::Settings,
    terminal::{print_line, print_notice},
};

/// Submits each line of `path` to the host. The host verifies each record, and every client
/// verifies it again when it fetches the key. A refused record does not block the remaining lines.
pub fn run_command(path: &Path, settings: &Settings) -> anyhow::Result<()> {
    let client = settings.get_client()?;
    let known_version = client.fetch_status()?.charter_version;
    let mut refused_count = 0;
    manyseal_files::for_each_line(path, |line| {
        let record = RecordLine::parse_line(line)?;
        if let Err(error) = submit_record(record, client, known_version) {
            print_notice(format_args!("{error:#}"));
            refused_count += 1;
        }
        anyhow::Ok(())
    })?;
    ensure!(refused_count == 0, "the host has refused {refused_count} of the lines");
    Ok(())
}

fn submit_record(record: RecordLine, client: &Client, known_version: u32) -> anyhow::Result<()> {
    match record {
        RecordLine::Charter(document) => {
            let version = CharterTerms::from_document(&document)?.version;
            if version > known_version {
                client.amend_charter(&document)?;
                print_line(format_args!("charter  version {version}"))?;
            }
        }
        RecordLine::Unconfirmed { .. } => {}
        RecordLine::Key(publication) => {
            let key = client.republish_record(&publication)?;
            print_line(format_args!("key      {}  epoch {}", key.id, key.epoch))?;
        }
    }
    Ok(())
}
