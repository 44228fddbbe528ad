//! The first line of an export in JSON Lines.

use anyhow::{Context, ensure};
use manyseal_api::LogHead;
use manyseal_charter::{Charter, CharterTerms, Cosignature, Document};
use manyseal_client::Client;
use serde::{Deserialize, Serialize};

const FORMAT: u32 = 2;
/// Half the length of the longest line that `audit verify` reads. The oldest charter versions that
/// exceed this limit are omitted.
const MAX_CHARTERS_LEN: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub(super) struct ExportHeader {
    /// Absent in format 1, which also has no `charters`.
    format: Option<u32>,
    #[serde(flatten)]
    pub head: LogHead,
    /// The amendments up to the latest version that a co-signature names, oldest first, for offline verification.
    #[serde(default)]
    charters: Vec<Document>,
}

impl ExportHeader {
    pub(super) fn fetch_from_host(client: &Client, head: LogHead) -> anyhow::Result<Self> {
        let latest_version = head.cosignatures.iter().map(Cosignature::get_charter_version).max();
        let mut charters = Vec::new();
        let mut total_len = 0;
        for version in (2..=latest_version.unwrap_or(0)).rev() {
            let document = client.fetch_charter_document(version.into())?;
            let document = document
                .with_context(|| format!("the host withholds version {version} of the charter"))?;
            total_len += document.to_json().len();
            if total_len > MAX_CHARTERS_LEN {
                break;
            }
            charters.push(document);
        }
        charters.reverse();
        Ok(Self { format: Some(FORMAT), head, charters })
    }

    pub(super) fn parse_line(line: &[u8]) -> anyhow::Result<Self> {
        let header: Self =
            serde_json::from_slice(line).context("the file is not an export in JSON Lines")?;
        let format = header.format.unwrap_or(1);
        ensure!(
            format <= FORMAT,
            "the export has format {format}, and this release reads formats 1 to {FORMAT}"
        );
        Ok(header)
    }

    /// Returns the last of the export's amendments that descends from `trusted`, or else `trusted`.
    pub(super) fn follow_amendments(&self, trusted: Charter) -> anyhow::Result<Charter> {
        self.charters.iter().try_fold(trusted, |charter, document| {
            if CharterTerms::from_document(document)?.previous == Some(charter.hash()) {
                charter.apply_amendment(document).context("the export's amendments")
            } else {
                Ok(charter)
            }
        })
    }
}
