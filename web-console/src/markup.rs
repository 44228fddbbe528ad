//! HTML formatting helpers that the templates share.

use std::fmt::{self, Display};

use askama::filters::{Html, HtmlSafe, escape};
use jiff::Timestamp;
use manyseal_charter::Name;
pub(crate) use manyseal_content::format_list;
use manyseal_content::{TextSegment, split_segments};

/// Untrusted text, rendered with invisible characters marked and its text direction isolated.
pub(crate) struct UntrustedText<'a>(&'a str);

/// A `<time>` element, which the page's script converts to the local time zone or a countdown.
pub(crate) struct TimeElement {
    time: Timestamp,
    class: &'static str,
}

pub(crate) fn escape_untrusted(text: &str) -> UntrustedText<'_> {
    UntrustedText(text)
}

pub(crate) fn format_time(time: &Timestamp) -> TimeElement {
    TimeElement { time: *time, class: "local" }
}

pub(crate) fn format_countdown(time: &Timestamp) -> TimeElement {
    TimeElement { time: *time, class: "countdown" }
}

/// Formats `text`, which is written to follow a colon, as a sentence. The first word is capitalized
/// unless it is an identifier: one of `names`, or anything but a word of lowercase letters.
pub(crate) fn format_sentence<'a>(text: &str, mut names: impl Iterator<Item = &'a Name>) -> String {
    let mut sentence = text.trim_end_matches('.').to_owned() + ".";
    let first_word =
        text.split([' ', '\'']).next().unwrap_or_default().trim_end_matches([',', ':', ';', '.']);
    let is_plain_word =
        !first_word.is_empty() && first_word.bytes().all(|byte| byte.is_ascii_lowercase());
    if is_plain_word && !names.any(|name| name.as_str() == first_word) {
        sentence[..1].make_ascii_uppercase();
    }
    sentence
}

pub(crate) fn abbreviate_id(id: &impl Display) -> String {
    format!("{id:.12}")
}

impl Display for UntrustedText<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<bdi dir=\"ltr\">")?;
        split_segments(self.0).try_for_each(|segment| match segment {
            TextSegment::Plain(text) => {
                write!(f, "{}", escape(text, Html).map_err(|_| fmt::Error)?)
            }
            TextSegment::Hidden(c) => write!(f, "<mark>U+{:04X}</mark>", u32::from(c)),
        })?;
        f.write_str("</bdi>")
    }
}

impl Display for TimeElement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { time, class } = self;
        write!(
            f,
            "<time class=\"{class}\" datetime=\"{time:.3}\">{}</time>",
            time.strftime("%F %T UTC")
        )
    }
}

impl HtmlSafe for UntrustedText<'_> {}
impl HtmlSafe for TimeElement {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn capitalizes_first_word_unless_it_is_an_identifier() {
        let names: [Name; 1] = ["alice".parse().unwrap()];
        for (text, expected) in [
            ("request expired", "Request expired."),
            ("offline.", "Offline."),
            ("alice rejected it", "alice rejected it."),
            ("alice's daemon is offline", "alice's daemon is offline."),
            ("signer-1 is offline", "signer-1 is offline."),
            ("`reason` is too long", "`reason` is too long."),
            ("μ is refused", "μ is refused."),
            ("", "."),
        ] {
            assert_eq!(format_sentence(text, names.iter()), expected);
        }
    }
}
