//! The audit log, newest first.

use actix_web::web::Query;
use askama::Template;
use manyseal_api::LogHead;
use manyseal_audit::AuditEntry;
use manyseal_charter::{Cosignature, Name};
use manyseal_identity::Digest;
use serde::Deserialize;
use serde_json::Value;

use super::{HandlerResult, PageContext, render_page};
use crate::{
    AdminBackend,
    markup::{escape_untrusted, format_time},
    viewer::Viewer,
};

#[derive(Template)]
#[template(path = "audit.html")]
struct AuditPage<'a> {
    page_context: PageContext<'a>,
    head: LogHead,
    entries: Vec<AuditEntry>,
    alarms: Vec<String>,
}

#[derive(Deserialize)]
pub(crate) struct PageQuery {
    before: Option<u64>,
}

pub(crate) async fn show_audit_log<B: AdminBackend>(
    viewer: Viewer<B>,
    query: Query<PageQuery>,
) -> HandlerResult {
    let (head, entries) = viewer.backend.load_log_page(query.before.unwrap_or(u64::MAX)).await?;
    let alarms = viewer.backend.list_log_alarms();
    Ok(render_page(&AuditPage {
        page_context: viewer.build_page_context("audit"),
        head,
        entries,
        alarms,
    }))
}

impl AuditPage<'_> {
    fn iter_witnesses(&self) -> impl Iterator<Item = (&Name, Option<&Cosignature>)> {
        let find_cosignature =
            |daemon| self.head.cosignatures.iter().find(|cosignature| cosignature.daemon == daemon);
        self.page_context
            .terms
            .iter_daemons()
            .map(move |(name, key)| (name, find_cosignature(key.fingerprint())))
    }

    /// Returns the path of the page for the request or key that `entry` refers to.
    fn format_subject_path(entry: &AuditEntry) -> Option<String> {
        let parse_id = |field| entry.get_string(field)?.parse::<Digest>().ok();
        let session = parse_id("session").filter(|_| entry.kind != "session.refused");
        session
            .map(|id| format!("/requests/{id}"))
            .or_else(|| parse_id("key").map(|id| format!("/keys/{id}")))
    }

    fn summarize_entry(entry: &AuditEntry) -> String {
        let fields = [
            "requester",
            "request_id",
            "approver",
            "verdict",
            "name",
            "version",
            "epoch",
            "round",
            "item",
            "reason",
        ]
        .into_iter();
        let parts = fields.filter_map(|field| match entry.data.get(field)? {
            Value::String(text) => Some(text.clone()),
            other => Some(format!("{field} {other}")),
        });
        Vec::from_iter(parts).join(" · ")
    }
}
