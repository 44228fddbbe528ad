//! Escapes a requester's text for display, so that no character is invisible or controls the
//! terminal.

use std::{fmt, iter};

use icu_properties::{
    CodePointMapData, CodePointSetData,
    props::{DefaultIgnorableCodePoint, GeneralCategory, GeneralCategoryGroup},
};

/// Starts the escape sequence of a hidden character. This character is itself escaped, so that text
/// cannot forge an escape sequence.
const ESCAPE_START: char = '⟨';
/// Angle brackets that fonts render like [`ESCAPE_START`].
const ESCAPE_START_HOMOGLYPHS: [char; 4] = ['\u{2329}', '\u{276C}', '\u{29FC}', '\u{3008}'];
/// Characters that render as blank although Unicode classifies them as neither spaces nor
/// ignorable: the Braille blank, the object replacement character, two Egyptian blanks, the Khitan
/// filler and the null notehead.
const BLANK_CHARACTERS: [char; 6] =
    ['\u{2800}', '\u{FFFC}', '\u{13441}', '\u{13442}', '\u{16FE4}', '\u{1D159}'];

const MAX_QUOTE_LEN: usize = 40;
const BYTES_PER_LINE: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TextSegment<'a> {
    /// Visible text, which may contain line feeds and tabs.
    Plain(&'a str),
    Hidden(char),
}

impl fmt::Display for TextSegment<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Plain(text) => f.write_str(text),
            Self::Hidden(hidden) => write!(f, "{ESCAPE_START}U+{:04X}⟩", u32::from(*hidden)),
        }
    }
}

/// Splits `text` into plain runs and hidden characters. Only the `\r` of a `\r\n` is omitted.
pub fn split_segments(mut text: &str) -> impl Iterator<Item = TextSegment<'_>> {
    iter::from_fn(move || {
        if text.starts_with("\r\n") {
            text = &text[1..];
        }
        let first = text.chars().next()?;
        let (segment, len) = match text.find(is_hidden).unwrap_or(text.len()) {
            0 => (TextSegment::Hidden(first), first.len_utf8()),
            len => (TextSegment::Plain(&text[..len]), len),
        };
        text = &text[len..];
        Some(segment)
    })
}

/// Returns `text` with each hidden character replaced by an escape sequence such as `⟨U+202E⟩`.
pub fn escape_text(text: &str) -> String {
    fmt::from_fn(|f| split_segments(text).try_for_each(|segment| write!(f, "{segment}")))
        .to_string()
}

/// Escapes `text` as a single line. Truncates the result to `limit` characters, and appends an
/// ellipsis if anything was removed.
pub(crate) fn format_excerpt(text: &str, mut limit: usize) -> String {
    let mut line = String::new();
    for character in text.chars() {
        let escaped_character = if character.is_control() || is_hidden(character) {
            TextSegment::Hidden(character).to_string()
        } else {
            character.to_string()
        };
        let Some(remaining_count) = limit.checked_sub(escaped_character.chars().count()) else {
            return line + "…";
        };
        limit = remaining_count;
        line += &escaped_character;
    }
    line
}

/// Returns a short escaped excerpt of `text` in backticks, for use in an error message.
pub(crate) fn quote_text(text: &str) -> String {
    format!("`{}`", format_excerpt(text, MAX_QUOTE_LEN))
}

pub fn format_list(items: impl IntoIterator<Item: ToString>) -> String {
    let items = Vec::from_iter(items.into_iter().map(|item| item.to_string()));
    if items.is_empty() { "(none)".into() } else { items.join(", ") }
}

/// Returns a hex dump of `bytes`. Each line has an offset and up to 16 bytes.
pub fn format_hex_lines(bytes: &[u8]) -> impl Iterator<Item = String> {
    bytes.chunks(BYTES_PER_LINE).enumerate().map(|(index, bytes)| {
        let hex_pairs =
            fmt::from_fn(|f| bytes.iter().try_for_each(|byte| write!(f, " {byte:02x}")));
        format!("{:08x} {hex_pairs}", index * BYTES_PER_LINE)
    })
}

fn is_hidden(character: char) -> bool {
    if character.is_ascii() {
        return character.is_ascii_control() && !matches!(character, '\n' | '\t');
    }
    let category = CodePointMapData::<GeneralCategory>::new().get(character);
    GeneralCategoryGroup::Other.union(GeneralCategoryGroup::Separator).contains(category)
        || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(character)
        || character == ESCAPE_START
        || ESCAPE_START_HOMOGLYPHS.contains(&character)
        || BLANK_CHARACTERS.contains(&character)
}
