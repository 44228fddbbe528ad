//! The `Prefer` request header (RFC 7240).

use std::time::Duration;

use crate::MAX_WAIT_SECONDS;

/// Returns the `wait` preference in the values of a request's `Prefer` headers, up to [`MAX_WAIT_SECONDS`].
///
/// Only the first `wait` counts. If its value is not a decimal number of seconds, it is ignored and the result
/// is `None`, because RFC 7240 forbids an error for a preference that the server does not understand.
pub fn parse_wait_preference<'a>(values: impl IntoIterator<Item = &'a str>) -> Option<Duration> {
    let mut preferences = values.into_iter().flat_map(split_preferences).map(|preference| {
        // Parameters follow the first semicolon, and a number of seconds contains none.
        let preference = preference.split_once(';').map_or(preference, |(first, _)| first);
        preference.split_once('=').unwrap_or((preference, ""))
    });
    let (_, value) = preferences.find(|(name, _)| name.trim().eq_ignore_ascii_case("wait"))?;
    let value = value.trim().trim_matches('"');
    // `f64` would also parse signs, exponents, `inf` and `NaN`.
    if !value.bytes().all(|byte| byte.is_ascii_digit() || byte == b'.') {
        return None;
    }
    let seconds: f64 = value.parse().ok()?;
    Some(Duration::from_secs_f64(seconds.min(MAX_WAIT_SECONDS as f64)))
}

/// Splits a header value at the commas that are outside quoted strings.
fn split_preferences(value: &str) -> impl Iterator<Item = &str> {
    let mut is_quoted = false;
    let mut is_escaped = false;
    value.split(move |character| {
        match character {
            _ if is_escaped => is_escaped = false,
            '\\' => is_escaped = is_quoted,
            '"' => is_quoted = !is_quoted,
            ',' => return !is_quoted,
            _ => {}
        }
        false
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_first_wait_preference_and_ignores_malformed_values() {
        for (header, expected_milliseconds) in [
            ("wait=5", Some(5_000)),
            ("wait=1.5", Some(1_500)),
            ("respond-async, WAIT = \"2\"; unit=s", Some(2_000)),
            ("wait=3, wait=4", Some(3_000)),
            ("wait=99999999999999999999999", Some(300_000)),
            (r#"note="a\", wait=9", wait=1"#, Some(1_000)),
            ("handling=lenient; wait=9", None),
            ("wait=soon, wait=4", None),
            ("wait=-1", None),
            ("wait=NaN", None),
            ("wait=1.2.3", None),
            ("wait=", None),
            ("wait", None),
        ] {
            let expected = expected_milliseconds.map(Duration::from_millis);
            assert_eq!(parse_wait_preference([header]), expected, "{header}");
        }
        let second_header = parse_wait_preference(["return=minimal", "wait=7"]);
        assert_eq!(second_header, Some(Duration::from_secs(7)));
    }
}
