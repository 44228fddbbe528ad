//! The page for one request: its payloads, its approval status, and the viewer's vote.

use actix_web::{
    HttpResponse,
    http::header::{ContentDisposition, ContentType},
    web::{Json, Path, Query},
};
use askama::Template;
use manyseal_api::SessionState;
use manyseal_charter::{Approval, MAX_REASON_LEN, Payload, Payloads};
use manyseal_identity::RequestId;
use manyseal_policy::{PolicyDecision, Vote};
use serde::Deserialize;

use super::{HandlerResult, PageContext, render_page, vote_options::VoteOptions};
use crate::{
    ApprovalBackend, ConsoleError, OutcomeSource, RequestDetails,
    markup::{abbreviate_id, escape_untrusted, format_countdown, format_list, format_time},
    message::{PayloadLayout, PayloadView, SigningContext},
    viewer::Viewer,
};

#[derive(Template)]
#[template(path = "request.html")]
struct RequestPage<'a> {
    page_context: PageContext<'a>,
    details: &'a RequestDetails,
    /// `None` when the page only refreshes its live sections.
    layout: Option<PayloadLayout<'a>>,
    vote_options: VoteOptions<'a>,
}

#[derive(Deserialize)]
pub(crate) struct ViewQuery {
    all: Option<String>,
    live: Option<String>,
}

pub(crate) async fn show_request<B: ApprovalBackend>(
    viewer: Viewer<B>,
    id: Path<RequestId>,
    query: Query<ViewQuery>,
) -> HandlerResult {
    let details = load_request(&viewer, *id).await?;
    let view = if query.all.is_some() { PayloadView::Full } else { PayloadView::Preview };
    let layout = match query.live {
        None => Some(PayloadLayout::new(&details.request.payloads, view)),
        Some(_) => None,
    };
    let is_open = !details.summary.state.is_final();
    let page_context = viewer.build_page_context(if is_open { "inbox" } else { "history" });
    let vote_options = details.summary.approval_status.as_ref().filter(|_| is_open);
    let vote_options = vote_options.map(|status| {
        VoteOptions::new(&page_context, &viewer.name, &details.summary.requester, status)
    });
    Ok(render_page(&RequestPage {
        page_context,
        details: &details,
        layout,
        vote_options: vote_options.unwrap_or_default(),
    }))
}

pub(crate) async fn download_message<B: ApprovalBackend>(
    viewer: Viewer<B>,
    id: Path<RequestId>,
) -> HandlerResult {
    let details = load_request(&viewer, *id).await?;
    let (name, bytes) = match &details.request.payloads {
        Payloads::Single(Payload::Message { message, .. }) => {
            (format!("message-{}.bin", abbreviate_id(&*id)), message.clone().into())
        }
        Payloads::Single(Payload::Mu(_)) => return Err(ConsoleError::new_page_not_found().into()),
        Payloads::Batch(_) => {
            (format!("batch-{}.json", abbreviate_id(&*id)), details.request.bytes().clone())
        }
    };
    let name = ContentDisposition::attachment(name);
    Ok(HttpResponse::Ok().content_type(ContentType::octet_stream()).insert_header(name).body(bytes))
}

pub(crate) async fn submit_vote<B: ApprovalBackend>(
    viewer: Viewer<B>,
    id: Path<RequestId>,
    approval: Json<Approval>,
) -> HandlerResult {
    viewer
        .backend
        .submit_vote(*id, approval.into_inner())
        .await
        .map_err(ConsoleError::into_json_error)?;
    Ok(HttpResponse::Ok().json(()))
}

async fn load_request<B: ApprovalBackend>(
    viewer: &Viewer<B>,
    id: RequestId,
) -> Result<RequestDetails, ConsoleError> {
    let not_found_message = match viewer.backend.get_site().daemon {
        Some(_) => {
            "this daemon has no such request; it keeps only those that need approval, until their window closes"
        }
        None => "there is no request with this id",
    };
    viewer
        .backend
        .load_request(id)
        .await?
        .ok_or_else(|| ConsoleError::new_not_found(not_found_message))
}

impl RequestPage<'_> {
    /// Returns true on a daemon's console if the committee has received that daemon's input share.
    fn has_sent_input_share(&self) -> bool {
        let mut senders =
            self.details.input_shares.iter().flat_map(|input_shares| &input_shares.received);
        self.page_context.daemon.is_some_and(|daemon| senders.any(|name| name == daemon))
    }

    fn get_pending_decision(&self) -> Option<&PolicyDecision> {
        let unready_status = self
            .details
            .summary
            .approval_status
            .as_ref()
            .filter(|status| !status.is_ready(self.page_context.now));
        unready_status.map(|status| &status.decision)
    }
}
