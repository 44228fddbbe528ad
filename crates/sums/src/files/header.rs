//! Decides whether a numeric first line is a header or data.

use super::{ParseHints, VectorParseError, table};
use crate::Amount;

const YEARS: std::ops::RangeInclusive<u32> = 1900..=2100;

/// The interpretation of a numeric first line.
#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum FirstLine {
    Header,
    Value,
}

/// Reads the values of `text`, and decides from `hints` whether a numeric first line is one of them.
pub(super) fn read_values(text: &str, hints: ParseHints) -> Result<Vec<Amount>, VectorParseError> {
    let (delimiter, text) = table::split_delimiter_declaration(text);
    let (first_line, rest) = split_first_line(text);
    let read_with_first_line = || table::parse_values(text, delimiter, hints);
    let read_without_first_line = || table::parse_values(rest, delimiter, hints);
    let column_count = match (hints.first_line, count_column_labels(first_line, rest)) {
        (Some(FirstLine::Header), _) => return read_without_first_line(),
        (Some(FirstLine::Value), _) | (None, None) => return read_with_first_line(),
        (None, Some(column_count)) => column_count,
    };

    let has_expected_length =
        |values: &Vec<Amount>| hints.length.is_none_or(|length| values.len() == length);
    let as_values = read_with_first_line();
    let fits_as_values = as_values.as_ref().is_ok_and(has_expected_length);
    // Dropping the first line shortens a column, so a known length matches only one interpretation.
    if column_count == 1 && hints.length.is_some() && fits_as_values {
        return as_values;
    }
    let as_header = read_without_first_line();
    let fits_as_header = as_header.as_ref().is_ok_and(|values| {
        has_expected_length(values) && (column_count == 1 || values.len() == column_count)
    });
    match (fits_as_values, fits_as_header) {
        (true, _) => Err(VectorParseError::AmbiguousFirstLine { line: first_line.into() }),
        (false, true) => as_header,
        (false, false) => as_values,
    }
}

/// Returns the first line of `text` if it is an integer above two or more values that all have a decimal mark.
///
/// Hand-written columns can have this form, so it indicates a header only if several files begin
/// with the same line.
pub(super) fn find_integer_above_fractions(text: &str) -> Option<&str> {
    let (first_line, rest) = split_first_line(table::split_delimiter_declaration(text).1);
    let mut lines = list_lines(rest);
    let is_candidate = parse_label(first_line).is_some()
        && lines.clone().nth(1).is_some()
        && lines.all(|line| line.contains(['.', ',']));
    is_candidate.then_some(first_line)
}

/// Returns the number of cells in `first_line` if they are usual numeric column labels: the indices 0, 1, 2, … that
/// pandas writes for unnamed columns, or consecutive years.
fn count_column_labels(first_line: &str, rest: &str) -> Option<usize> {
    let labels: Vec<u32> =
        first_line.split(is_delimiter).map(parse_label).collect::<Option<_>>()?;
    let is_indices = labels.iter().copied().eq(0..labels.len() as u32);
    let is_years = labels.iter().all(|label| YEARS.contains(label))
        && labels.array_windows().all(|[a, b]| a.abs_diff(*b) == 1);
    // A vector is one column or one row.
    let fits_shape = match list_lines(rest).take(2).count() {
        0 => false,
        row_count => row_count == 1 || labels.len() == 1,
    };
    ((is_indices || is_years) && fits_shape).then_some(labels.len())
}

fn parse_label(cell: &str) -> Option<u32> {
    let digits = cell.trim().trim_matches('"');
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

/// Returns the first line that has a cell, without its trailing delimiters, and the text after that line.
fn split_first_line(text: &str) -> (&str, &str) {
    let first_cell = text.find(|c| !is_padding(c)).unwrap_or(text.len());
    let start = text[..first_cell].rfind(['\n', '\r']).map_or(0, |index| index + 1);
    let (line, rest) = text[start..].split_once(['\n', '\r']).unwrap_or((&text[start..], ""));
    (line.trim_start().trim_end_matches(is_padding), rest)
}

fn list_lines(text: &str) -> impl Iterator<Item = &str> + Clone {
    text.split(['\n', '\r'])
        .map(|line| line.trim_matches(is_padding))
        .filter(|line| !line.is_empty())
}

fn is_delimiter(character: char) -> bool {
    matches!(character, ',' | ';' | '\t')
}

fn is_padding(character: char) -> bool {
    character.is_whitespace() || is_delimiter(character)
}
