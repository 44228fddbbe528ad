//! `manyseal audit`.

mod export;
mod journals;
mod verify;

use std::path::PathBuf;

use manyseal_api::{LogHead, MAX_ENTRIES};
use manyseal_client::Client;
use manyseal_files::{self as files, FileAccess};

use self::export::ExportHeader;
use crate::{settings::Settings, terminal::print_notice};

#[derive(clap::Subcommand)]
pub enum AuditCommand {
    /// Write the whole audit log to a file
    Export {
        /// The output file: JSON Lines, which `audit verify` reads, or CSV if the name ends in .csv
        #[arg(long, short, value_name = "FILE")]
        out: PathBuf,
    },
    /// Verify the log against the daemons' co-signatures
    Verify(verify::AuditVerifyArgs),
}

pub fn run_command(command: AuditCommand, settings: &Settings) -> anyhow::Result<()> {
    match command {
        AuditCommand::Verify(options) => verify::run_command(&options, settings),
        AuditCommand::Export { out } => {
            crate::output::require_new_file(&out)?;
            let client = settings.get_client()?;
            let head = client.fetch_log_head()?;
            let is_csv =
                out.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("csv"));
            // Excel needs the byte order mark to read UTF-8.
            let header = if is_csv {
                "\u{feff}".into()
            } else {
                serde_json::to_string(&ExportHeader::fetch_from_host(client, head.clone())?)? + "\n"
            };
            files::create_file_with(&out, FileAccess::Owner, |file| {
                file.write_all(header.as_bytes())?;
                for page in fetch_log_pages(client, &head, if is_csv { "csv" } else { "jsonl" }) {
                    file.write_all(&page?)?;
                }
                anyhow::Ok(())
            })?;
            print_notice(format_args!("Wrote {} entries to {}.", head.size, out.display()));
            Ok(())
        }
    }
}

fn fetch_log_pages(
    client: &Client,
    head: &LogHead,
    format: &str,
) -> impl Iterator<Item = manyseal_client::Result<Vec<u8>>> {
    (0..head.size)
        .step_by(MAX_ENTRIES as usize)
        .map(move |from| client.fetch_log_entries(from, MAX_ENTRIES.min(head.size - from), format))
}
