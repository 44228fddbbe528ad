//! The list of open requests, and the long poll that tells a page to refresh.

use std::time::Duration;

use actix_web::{
    HttpRequest, HttpResponse,
    web::{Data, Query},
};
use askama::Template;
use serde::Deserialize;

use super::{HandlerResult, PageContext, render_page};
use crate::{
    ApprovalBackend, Inbox, PAGE_LEN,
    markup::{escape_untrusted, format_countdown},
    viewer::{self, Viewer},
};

/// Shorter than the usual idle timeout of a proxy.
const LONG_POLL_TIMEOUT: Duration = Duration::from_secs(25);

#[derive(Template)]
#[template(path = "inbox.html")]
struct InboxPage<'a> {
    page_context: PageContext<'a>,
    inbox: Inbox,
    page: u16,
}

#[derive(Deserialize)]
pub(crate) struct PageQuery {
    #[serde(default)]
    page: u16,
}

#[derive(Deserialize)]
pub(crate) struct RevisionQuery {
    revision: u32,
}

pub(crate) async fn show_inbox<B: ApprovalBackend>(
    viewer: Viewer<B>,
    Query(PageQuery { page }): Query<PageQuery>,
) -> HandlerResult {
    let inbox = viewer.backend.load_inbox(&viewer.name, usize::from(page) * PAGE_LEN).await?;
    Ok(render_page(&InboxPage { page_context: viewer.build_page_context("inbox"), inbox, page }))
}

/// Responds when the console's revision differs from `query.revision`, or after
/// `LONG_POLL_TIMEOUT`. A caller who is not signed in gets an immediate response.
pub(crate) async fn poll_changes<B: ApprovalBackend>(
    backend: Data<B>,
    request: HttpRequest,
    query: Query<RevisionQuery>,
) -> HttpResponse {
    if viewer::find_login(backend.get_site(), &backend.get_charter(), &request).is_some() {
        tokio::time::timeout(LONG_POLL_TIMEOUT, backend.get_site().wait_for_change(query.revision))
            .await
            .ok();
    }
    HttpResponse::NoContent().finish()
}
