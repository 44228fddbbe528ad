//! Query strings. [`web::Query`] deserializes them, and this module names the parameter that
//! caused a failure, which serde's errors do not expose.

use std::{fmt::Display, str::FromStr};

use actix_web::{HttpRequest, error::QueryPayloadError, web};
use serde::{
    Deserialize, Deserializer,
    de::{DeserializeOwned, Error as _},
};

use super::problem::{Problem, Result};

/// The maximum lengths, in characters, of the client-supplied text that a problem quotes.
const MAX_QUOTED_NAME_LEN: usize = 64;
const MAX_QUOTED_ERROR_LEN: usize = 256;

/// A parameter that is parsed with [`FromStr`] and may contain no control character.
pub(super) struct ParsedParameter<T>(pub T);

/// The default and the maximum of an endpoint's `limit` parameter.
pub(super) struct PageLimits {
    pub default_len: usize,
    pub max_len: usize,
}

impl<'de, T: FromStr<Err: Display>> Deserialize<'de> for ParsedParameter<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        if text.contains(char::is_control) {
            return Err(D::Error::custom("the value contains a control character"));
        }
        text.parse().map(Self).map_err(D::Error::custom)
    }
}

impl PageLimits {
    /// Returns the page length for the value of the `limit` parameter.
    pub(super) fn resolve_len(&self, limit: Option<usize>) -> Result<usize> {
        let page_len = limit.unwrap_or(self.default_len);
        if !(1..=self.max_len).contains(&page_len) {
            let detail = format!("`limit` must be from 1 to {}, not {page_len}", self.max_len);
            return Err(Problem::new_invalid_request(detail).with_field("limit"));
        }
        Ok(page_len)
    }
}

/// Deserializes the query string of `request`. `T` must have `#[serde(deny_unknown_fields)]` and
/// only optional fields. An unknown, repeated or malformed parameter is an error.
pub(super) fn parse_query<T: DeserializeOwned>(request: &HttpRequest) -> Result<T> {
    let query = request.query_string();
    web::Query::from_query(query).map(web::Query::into_inner).map_err(|error| {
        let name = find_invalid_parameter::<T>(query).unwrap_or_default();
        let name = String::from_iter(name.escape_debug().take(MAX_QUOTED_NAME_LEN));
        let cause = match error {
            QueryPayloadError::Deserialize(cause) => cause.to_string(),
            error => error.to_string(),
        };
        let printable = cause.chars().filter(|character| !character.is_control());
        let cause = String::from_iter(printable.take(MAX_QUOTED_ERROR_LEN));
        Problem::new_invalid_request(format!("the query parameter `{name}` is invalid: {cause}"))
            .with_field(&name)
    })
}

/// Returns the name of the last parameter in the shortest prefix of `query` that `T` rejects. `T`
/// rejects unknown and repeated parameters, so its number of fields bounds the iterations.
fn find_invalid_parameter<T: DeserializeOwned>(query: &str) -> Option<String> {
    let mut prefix = String::new();
    let invalid_pair = query.split('&').filter(|pair| !pair.is_empty()).find(|pair| {
        prefix.extend([pair, "&"]);
        web::Query::<T>::from_query(&prefix).is_err()
    })?;
    let (name, _) = url::form_urlencoded::parse(invalid_pair.as_bytes()).next()?;
    Some(name.into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    #[expect(dead_code, reason = "the test checks only whether deserialization fails")]
    struct TestQuery {
        limit: Option<usize>,
        text: Option<ParsedParameter<String>>,
    }

    #[test]
    fn finds_first_unknown_repeated_or_malformed_parameter() {
        for (query, expected) in [
            ("", None),
            ("limit=1&&text=a+b&", None),
            ("limit=x", Some("limit")),
            ("limit=1&limit=2", Some("limit")),
            ("limit=1&text=%00", Some("text")),
            ("text=a&%69d=1&limit=x", Some("id")),
            ("flag", Some("flag")),
        ] {
            assert_eq!(find_invalid_parameter::<TestQuery>(query).as_deref(), expected, "{query}");
        }
    }

    #[test]
    fn refuses_page_length_outside_limits() {
        let limits = PageLimits { default_len: 50, max_len: 200 };
        for (limit, expected) in
            [(None, Some(50)), (Some(0), None), (Some(200), Some(200)), (Some(201), None)]
        {
            assert_eq!(limits.resolve_len(limit).ok(), expected, "{limit:?}");
        }
    }
}
