//! The file format of `manyseal signer records`.

use anyhow::Context;
use manyseal_api::KeyPublication;
use manyseal_charter::{CeremonySummary, Document};
use manyseal_identity::KeyId;
use serde::{Deserialize, Serialize};

/// One line of the file that `signer records` writes and `key republish` reads. The charters come
/// first.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum RecordLine {
    Charter(Document),
    /// A ceremony that the daemon took part in and holds no certificate for. `--abandon` can name it.
    Unconfirmed {
        key: KeyId,
        ceremony: CeremonySummary,
    },
    Key(KeyPublication),
}

impl RecordLine {
    pub fn parse_line(line: &[u8]) -> anyhow::Result<Self> {
        serde_json::from_slice(line)
            .context("the line is not in the format of `manyseal signer records`")
    }
}
