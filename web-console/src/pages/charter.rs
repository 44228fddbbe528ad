//! The pages for the charter's roles and its pending amendments.
//!
//! Endorsing is available only on the command line. The host generates these pages, so a page that
//! could collect an endorsement could collect it for a charter that the host chose.

use actix_web::web::{Json, Path};
use askama::Template;
use manyseal_api::{InvitationRequest, OneTimeLink};
use manyseal_charter::{CharterTerms, Confirmation, Document, QuorumStatus};
use manyseal_identity::CharterHash;
use manyseal_policy::{DiffLine, DiffLineKind, DiffSummary};

use super::{HandlerResult, PageContext, render_page};
use crate::{
    AdminBackend, ConsoleError,
    error::HandlerError,
    markup::{self, abbreviate_id, format_time},
    viewer::Viewer,
};

/// The most changed lines on an amendment's card. The amendment's own page shows all of them.
const MAX_CARD_CHANGES: usize = 12;

#[derive(Template)]
#[template(path = "charter.html")]
struct CharterPage<'a> {
    page_context: PageContext<'a>,
    hash: CharterHash,
    amendments: Vec<PendingAmendment>,
    can_invite: bool,
    confirmation: Confirmation,
}

#[derive(Template)]
#[template(path = "amendment.html")]
struct AmendmentPage<'a> {
    page_context: PageContext<'a>,
    amendment: PendingAmendment,
}

struct PendingAmendment {
    hash: CharterHash,
    version: u32,
    changes: Vec<DiffLine>,
    quorums: Vec<QuorumStatus>,
}

impl PendingAmendment {
    fn new(current_terms: &CharterTerms, document: &Document) -> Option<Self> {
        let next = CharterTerms::from_document(document).ok()?;
        let quorums = QuorumStatus::for_amendment(current_terms, &next, document);
        let changes = manyseal_policy::diff_charters(current_terms, &next);
        Some(Self { hash: document.charter_hash(), version: next.version, changes, quorums })
    }

    fn summarize_changes(&self) -> DiffSummary<'_> {
        DiffSummary::new(&self.changes, MAX_CARD_CHANGES)
    }

    fn list_relevant_changes(&self) -> Vec<&DiffLine> {
        self.changes.iter().filter(|change| change.is_relevant).collect()
    }
}

pub(crate) async fn show_charter<B: AdminBackend>(viewer: Viewer<B>) -> HandlerResult {
    let documents = viewer.backend.list_amendments().await?;
    Ok(render_page(&CharterPage {
        page_context: viewer.build_page_context("charter"),
        hash: viewer.charter.hash(),
        confirmation: viewer.backend.count_charter_acknowledgements().await?,
        amendments: documents
            .iter()
            .filter_map(|document| PendingAmendment::new(&viewer.charter, document))
            .collect(),
        can_invite: viewer.charter.administrators.contains_key(&viewer.name),
    }))
}

pub(crate) async fn show_amendment<B: AdminBackend>(
    viewer: Viewer<B>,
    hash: Path<CharterHash>,
) -> HandlerResult {
    if viewer.charter.hash() == *hash {
        return Err(HandlerError::Redirect("/charter".into()));
    }
    let document = viewer
        .backend
        .list_amendments()
        .await?
        .into_iter()
        .find(|document| document.charter_hash() == *hash);
    let amendment = document.and_then(|document| PendingAmendment::new(&viewer.charter, &document));
    let amendment = amendment.ok_or_else(|| {
        ConsoleError::new_not_found(
            "this change is not pending; the charter may have been amended since",
        )
    })?;
    Ok(render_page(&AmendmentPage {
        page_context: viewer.build_page_context("charter"),
        amendment,
    }))
}

pub(crate) async fn create_invitation<B: AdminBackend>(
    viewer: Viewer<B>,
    invite: Json<InvitationRequest>,
) -> Result<Json<OneTimeLink>, HandlerError> {
    if !viewer.charter.administrators.contains_key(&viewer.name) {
        return Err(ConsoleError::new_forbidden("only administrators can invite").into_json_error());
    }
    viewer
        .backend
        .create_invitation(invite.into_inner())
        .await
        .map(Json)
        .map_err(ConsoleError::into_json_error)
}
