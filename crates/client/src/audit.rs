//! The endpoints for auditors. The responses are not verified here: `manyseal-audit` verifies them.

use std::time::Duration;

use manyseal_api::{LogHead, Receipt};
use manyseal_identity::RequestId;

use crate::{Client, Result};

impl Client {
    pub fn fetch_log_head(&self) -> Result<LogHead> {
        self.http.get_json("/v1/audit/head", Duration::ZERO)
    }

    /// Fetches up to `limit` entries, starting at index `from`. `format` is `jsonl` or `csv`.
    pub fn fetch_log_entries(&self, from: u64, limit: u64, format: &str) -> Result<Vec<u8>> {
        self.http.get_bytes(
            &format!("/v1/audit/entries?from={from}&limit={limit}&format={format}"),
            Duration::ZERO,
        )
    }

    /// Waits up to `wait` for every member to co-sign the signature's log entry.
    pub fn fetch_receipt(&self, session: RequestId, wait: Duration) -> Result<Receipt> {
        self.http.get_json(&format!("/v1/sessions/{session}/receipt"), wait)
    }

    /// Like [`Self::fetch_receipt`], but waits for only `witness_count` members.
    pub fn fetch_receipt_with_witnesses(
        &self,
        session: RequestId,
        witness_count: usize,
        wait: Duration,
    ) -> Result<Receipt> {
        self.http
            .get_json(&format!("/v1/sessions/{session}/receipt?witnesses={witness_count}"), wait)
    }
}
