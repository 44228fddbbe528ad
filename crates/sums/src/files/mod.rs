//! Parses vectors from CSV and NumPy files.

mod currency;
mod error;
mod header;
mod npy;
mod number;
mod table;

use std::collections::{BTreeMap, BTreeSet};

pub use error::VectorParseError;
pub use header::FirstLine;
pub use npy::write_npy;
pub use number::DecimalMark;

use crate::{Amount, MAX_LENGTH};

pub const MAX_FILE_LEN: usize = 512 << 20;

/// Options that resolve ambiguous text input.
#[derive(Clone, Copy, Default)]
pub struct ParseHints {
    pub length: Option<usize>,
    pub decimal_mark: Option<DecimalMark>,
    pub first_line: Option<FirstLine>,
}

/// Parses a NumPy `.npy` file, or one column or one row of CSV.
pub fn parse_vector(bytes: &[u8], hints: ParseHints) -> Result<Vec<Amount>, VectorParseError> {
    let amounts = match bytes {
        _ if bytes.len() > MAX_FILE_LEN => Err(VectorParseError::FileTooLong),
        [0x93, b'N', b'U', b'M', b'P', b'Y', ..] => npy::parse_npy(bytes),
        [b'P', b'K', 3, 4, ..] => Err(VectorParseError::ZipArchive),
        _ => match decode_text(bytes) {
            Some(text) => header::read_values(text, hints),
            None => Err(VectorParseError::NotUtf8),
        },
    }?;
    if amounts.is_empty() {
        return Err(VectorParseError::NoValues);
    }
    Ok(amounts)
}

/// Parses vectors that should all have the same length, which is not known in advance. The
/// unambiguous files determine that length, which then resolves the ambiguous files.
///
/// An error comes with the index of its file. The caller compares the lengths of the vectors.
pub fn parse_vectors(
    files: &[Vec<u8>],
    hints: ParseHints,
) -> Result<Vec<Vec<Amount>>, (usize, VectorParseError)> {
    if let (None, Some(first_line)) = (hints.first_line, find_common_integer_header(files)) {
        return Err((0, VectorParseError::AmbiguousFirstLine { line: first_line.into() }));
    }
    check_column_order(files)?;
    let results = Vec::from_iter(files.iter().map(|bytes| parse_vector(bytes, hints)));
    let length = results.iter().flatten().map(Vec::len).next();
    let length = length.or_else(|| infer_length_from_line_counts(files, hints));
    let reread = |bytes: &[u8]| {
        let amounts = parse_vector(bytes, ParseHints { length: Some(length?), ..hints }).ok()?;
        (Some(amounts.len()) == length).then_some(amounts)
    };
    let results = results.into_iter().zip(files).enumerate();
    results
        .map(|(index, (result, bytes))| result.or_else(|error| reread(bytes).ok_or((index, error))))
        .collect()
}

/// Values are summed by position, so two files with the same column labels must have them in the same order.
fn check_column_order(files: &[Vec<u8>]) -> Result<(), (usize, VectorParseError)> {
    let mut first_orders = BTreeMap::new();
    for (index, bytes) in files.iter().enumerate() {
        let labels = decode_text(bytes).map(table::list_column_labels).unwrap_or_default();
        let label_set = BTreeSet::from_iter(labels.iter().cloned());
        let expected = first_orders.entry(label_set).or_insert_with(|| labels.clone());
        if let Some((column, (actual, expected))) =
            (1..).zip(labels.iter().zip(&*expected)).find(|(_, (a, b))| a != b)
        {
            let error = VectorParseError::ColumnOrderMismatch {
                column,
                actual: actual.clone(),
                expected: expected.clone(),
            };
            return Err((index, error));
        }
    }
    Ok(())
}

/// If every first line is ambiguous but some files have one more line, those are the files with a header.
fn infer_length_from_line_counts(files: &[Vec<u8>], hints: ParseHints) -> Option<usize> {
    let hints = ParseHints { first_line: hints.first_line.or(Some(FirstLine::Value)), ..hints };
    let lengths = files.iter().map(|bytes| Some(parse_vector(bytes, hints).ok()?.len()));
    let lengths: BTreeSet<usize> = lengths.collect::<Option<_>>()?;
    lengths.first().copied().filter(|_| lengths.len() > 1)
}

/// Returns the integer with which all `files` begin, if their other values all have a decimal mark.
fn find_common_integer_header(files: &[Vec<u8>]) -> Option<&str> {
    let mut first_lines =
        files.iter().map(|bytes| header::find_integer_above_fractions(decode_text(bytes)?));
    let first_line = first_lines.next()??;
    first_lines.all(|other| other == Some(first_line)).then_some(first_line)
}

fn decode_text(bytes: &[u8]) -> Option<&str> {
    let text = str::from_utf8(manyseal_charter::strip_byte_order_mark(bytes)).ok()?;
    (!text.contains('\0')).then_some(text)
}

fn check_value_count(value_count: usize) -> Result<(), VectorParseError> {
    if value_count > MAX_LENGTH {
        return Err(VectorParseError::TooManyValues);
    }
    Ok(())
}
