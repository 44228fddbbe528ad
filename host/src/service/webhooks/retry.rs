//! The retry policy: how a target's response determines the next state of the delivery and of the webhook.

use std::time::{Duration, SystemTime};

use actix_web::http::header::HttpDate;
use reqwest::StatusCode;

use crate::store::{DeliveryState, Suspension};

/// The delay after each failed attempt, in seconds. They total three days.
const RETRY_DELAYS: [u64; 10] = [5, 30, 300, 1800, 7200, 18_000, 36_000, 50_400, 72_000, 86_400];
/// The longest pause that a `Retry-After` header can cause.
const MAX_RETRY_AFTER: Duration = Duration::from_hours(24);
/// The pause after a status that signals overload, if the response has no usable `Retry-After`.
const OVERLOAD_PAUSE: Duration = Duration::from_secs(5);

pub(super) struct Response {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
}

#[derive(Debug, PartialEq)]
pub(super) struct RetryDecision {
    pub state: DeliveryState,
    /// The time until the next attempt, if `state` is pending.
    pub delay: Duration,
    /// Applies to all deliveries of the webhook.
    pub suspension: Option<Suspension>,
}

/// Parses a `Retry-After` value, which is a number of seconds or an HTTP date (RFC 9110, section 10.2.3), into the
/// time from `now`. Returns `None` for a malformed value or a date in the past.
pub(super) fn parse_retry_after(value: &str, now: SystemTime) -> Option<Duration> {
    let delay = match value.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => SystemTime::from(value.parse::<HttpDate>().ok()?).duration_since(now).ok()?,
    };
    Some(delay.min(MAX_RETRY_AFTER))
}

/// `response` is `None` if the request failed. `attempt_count` includes this attempt. `jitter` scales the delay
/// from the schedule.
pub(super) fn choose_disposition(
    response: Option<&Response>,
    attempt_count: u32,
    jitter: f64,
) -> RetryDecision {
    let without_delay =
        |state, suspension| RetryDecision { state, delay: Duration::ZERO, suspension };
    let pause = match response {
        Some(response) if response.status.is_success() => {
            return without_delay(DeliveryState::Delivered, None);
        }
        Some(Response { status: StatusCode::GONE, .. }) => {
            return without_delay(DeliveryState::Pending, Some(Suspension::Disable));
        }
        Some(Response { status, retry_after }) => {
            retry_after.or(matches!(status.as_u16(), 429 | 502 | 504).then_some(OVERLOAD_PAUSE))
        }
        None => None,
    };
    let suspension = pause.map(Suspension::Pause);
    match RETRY_DELAYS.get(attempt_count.saturating_sub(1) as usize) {
        Some(&seconds) => {
            let delay = Duration::from_secs(seconds).mul_f64(jitter).max(pause.unwrap_or_default());
            RetryDecision { state: DeliveryState::Pending, delay, suspension }
        }
        None => without_delay(DeliveryState::Failed, suspension),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parses_seconds_and_each_http_date_format() {
        // 1994-11-06T08:48:37Z
        let now = SystemTime::UNIX_EPOCH + Duration::from_secs(784_111_717);
        for (value, expected_seconds) in [
            ("120", Some(120)),
            ("18446744073709551615", Some(86_400)),
            ("Sun, 06 Nov 1994 08:49:37 GMT", Some(60)),
            ("Sunday, 06-Nov-94 08:49:37 GMT", Some(60)),
            ("Sun Nov  6 08:49:37 1994", Some(60)),
            ("Fri, 31 Dec 1999 23:59:59 GMT", Some(86_400)),
            ("Sun, 06 Nov 1994 08:00:00 GMT", None),
            ("-1", None),
            ("soon", None),
        ] {
            let expected = expected_seconds.map(Duration::from_secs);
            assert_eq!(parse_retry_after(value, now), expected, "{value}");
        }
    }

    #[test]
    fn keeps_minimum_delay_on_retry_after_and_delivery_pending_on_410() {
        use DeliveryState::{Delivered, Failed, Pending};
        let pause = |seconds| Some(Suspension::Pause(Duration::from_secs(seconds)));
        for (status, retry_after, attempt_count, state, delay, suspension) in [
            (204, Some(60), 1, Delivered, 0, None),
            (500, None, 2, Pending, 30, None),
            (503, Some(60), 1, Pending, 60, pause(60)),
            (503, Some(1), 3, Pending, 300, pause(1)),
            (429, None, 2, Pending, 30, pause(5)),
            (429, Some(60), 11, Failed, 0, pause(60)),
            (410, None, 11, Pending, 0, Some(Suspension::Disable)),
        ] {
            let response = Response {
                status: StatusCode::from_u16(status).unwrap(),
                retry_after: retry_after.map(Duration::from_secs),
            };
            let expected = RetryDecision { state, delay: Duration::from_secs(delay), suspension };
            assert_eq!(choose_disposition(Some(&response), attempt_count, 1.0), expected);
        }
    }
}
