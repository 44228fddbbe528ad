//! Every request, newest first.

use std::{fmt::Display, str::FromStr};

use actix_web::web::Query;
use askama::Template;
use jiff::{SignedDuration, Timestamp};
use manyseal_api::{KeySummary, SessionState};
use serde::Deserialize;
use strum::VariantArray;
use url::form_urlencoded::Serializer;

use super::{HandlerResult, PageContext, render_page};
use crate::{
    AdminBackend, ConsoleError, PAGE_LEN, RequestFilter, RequestSummary,
    markup::{abbreviate_id, escape_untrusted, format_time},
    viewer::Viewer,
};

#[derive(Template)]
#[template(path = "history.html")]
struct HistoryPage<'a> {
    page_context: PageContext<'a>,
    form: &'a FilterForm,
    states: &'static [SessionState],
    keys: Vec<KeySummary>,
    summaries: Vec<RequestSummary>,
    /// The query string of the next page, if there is one.
    next_page_query: Option<String>,
}

/// The filter form as the browser submits it, with an empty string for each unset field.
#[derive(Default, PartialEq, Deserialize)]
#[serde(default)]
pub(crate) struct FilterForm {
    state: String,
    requester: String,
    key: String,
    id: String,
    from: String,
    to: String,
    before: String,
    before_id: String,
}

pub(crate) async fn show_history<B: AdminBackend>(
    viewer: Viewer<B>,
    form: Query<FilterForm>,
) -> HandlerResult {
    let mut summaries = viewer.backend.list_requests(&form.to_filter()?).await?;
    let next_page_query =
        summaries.get(PAGE_LEN).map(|_| form.format_next_page_query(&summaries[PAGE_LEN - 1]));
    summaries.truncate(PAGE_LEN);
    let keys = viewer.backend.list_keys(None).await?.keys;
    Ok(render_page(&HistoryPage {
        page_context: viewer.build_page_context("history"),
        form: &form,
        states: SessionState::VARIANTS,
        keys,
        summaries,
        next_page_query,
    }))
}

impl FilterForm {
    fn to_filter(&self) -> Result<RequestFilter, ConsoleError> {
        let parse_day_start = |name, day: &str| match day {
            "" => Ok(None),
            day => parse_filter_field::<Timestamp>(name, &format!("{day}T00:00:00Z")),
        };
        let id = parse_filter_field::<String>("id", &self.id)?;
        if id.as_ref().is_some_and(|id| id.contains(char::is_control)) {
            return Err(ConsoleError::new_bad_request(
                "the filter `id` must not contain a control character",
            ));
        }
        Ok(RequestFilter {
            state: parse_filter_field("state", &self.state)?,
            requester: parse_filter_field("requester", &self.requester)?,
            key: parse_filter_field("key", &self.key)?,
            id,
            from: parse_day_start("from", &self.from)?,
            until: parse_day_start("to", &self.to)?
                .and_then(|day| day.checked_add(SignedDuration::from_hours(24)).ok()),
            before: parse_filter_field("before", &self.before)?
                .zip(parse_filter_field("before_id", &self.before_id)?),
        })
    }

    fn is_empty(&self) -> bool {
        *self == Self::default()
    }

    fn format_next_page_query(&self, last: &RequestSummary) -> String {
        let Self { state, requester, key, id, from, to, .. } = self;
        let before = &last.created_at.to_string();
        let before_id = &last.id.to_string();
        let names = ["state", "requester", "key", "id", "from", "to", "before", "before_id"];
        let pairs = names.into_iter().zip([state, requester, key, id, from, to, before, before_id]);
        Serializer::new(String::new())
            .extend_pairs(pairs.filter(|(_, value)| !value.is_empty()))
            .finish()
    }
}

fn parse_filter_field<T: FromStr<Err: Display>>(
    name: &str,
    text: &str,
) -> Result<Option<T>, ConsoleError> {
    let parsed = Some(text.trim()).filter(|text| !text.is_empty()).map(str::parse).transpose();
    parsed.map_err(|error| {
        ConsoleError::new_bad_request(format!("the filter `{name}` is invalid: {error}"))
    })
}
