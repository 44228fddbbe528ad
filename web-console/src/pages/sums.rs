//! The rounds of private sums, newest first.

use actix_web::web::Query;
use askama::Template;
use manyseal_api::{Round, RoundState};
use serde::Deserialize;

use super::{HandlerResult, PageContext, render_page};
use crate::{
    AdminBackend, PAGE_LEN,
    markup::{abbreviate_id, escape_untrusted, format_countdown, format_list, format_time},
    viewer::Viewer,
};

#[derive(Template)]
#[template(path = "sums.html")]
struct SumsPage<'a> {
    page_context: PageContext<'a>,
    rounds: Vec<Round>,
    /// The `skip` parameter of the next page, if there is one.
    next: Option<usize>,
}

#[derive(Deserialize)]
pub(crate) struct PageQuery {
    #[serde(default)]
    skip: u32,
}

pub(crate) async fn show_rounds<B: AdminBackend>(
    viewer: Viewer<B>,
    query: Query<PageQuery>,
) -> HandlerResult {
    let page_context = viewer.build_page_context("sums");
    let skip = query.skip as usize;
    let mut rounds = viewer.backend.list_rounds(skip).await?;
    let next = (rounds.len() > PAGE_LEN).then_some(skip + PAGE_LEN);
    rounds.truncate(PAGE_LEN);
    Ok(render_page(&SumsPage { page_context, rounds, next }))
}

impl SumsPage<'_> {
    /// Returns a past-tense phrase for the contributors who have completed the step of `round`.
    fn describe_step(round: &Round) -> &'static str {
        match &*round.step {
            "offer" | "keys" => "joined",
            "shares" => "dealt their shares",
            "masked-share" => "committed to their shares",
            "reveal" => "helped to unmask the total",
            "set" | "confirm" => "agreed",
            "pledge" | "ciphertext" | "switch" => "shared their seeds",
            _ => "contributed",
        }
    }
}
