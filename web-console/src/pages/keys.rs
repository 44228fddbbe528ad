//! Keys and their policies.

use actix_web::web::{Path, Query};
use askama::Template;
use manyseal_api::{Ceremony, Key, KeyPage, SessionState};
use manyseal_charter::Confirmation;
use manyseal_identity::{KeyId, ProposalId};
use serde::Deserialize;

use super::{HandlerResult, PageContext, render_page};
use crate::{
    AdminBackend,
    markup::{self, abbreviate_id, escape_untrusted, format_time},
    viewer::Viewer,
};

#[derive(Template)]
#[template(path = "keys.html")]
struct KeyListPage<'a> {
    page_context: PageContext<'a>,
    page: KeyPage,
}

#[derive(Template)]
#[template(path = "key.html")]
struct KeyDetailsPage<'a> {
    page_context: PageContext<'a>,
    key: Key,
    ceremonies: Vec<Ceremony>,
    confirmation: Option<(ProposalId, Confirmation)>,
}

#[derive(Deserialize)]
pub(crate) struct PageQuery {
    after: Option<KeyId>,
}

pub(crate) async fn show_key_list<B: AdminBackend>(
    viewer: Viewer<B>,
    query: Query<PageQuery>,
) -> HandlerResult {
    let page = viewer.backend.list_keys(query.after).await?;
    Ok(render_page(&KeyListPage { page_context: viewer.build_page_context("keys"), page }))
}

pub(crate) async fn show_key<B: AdminBackend>(viewer: Viewer<B>, id: Path<KeyId>) -> HandlerResult {
    let key = viewer.backend.load_key(*id).await?;
    let ceremonies = viewer.backend.list_ceremonies(*id).await?;
    let confirmation = viewer.backend.count_key_acknowledgements(*id).await?;
    Ok(render_page(&KeyDetailsPage {
        page_context: viewer.build_page_context("keys"),
        key,
        ceremonies,
        confirmation,
    }))
}
