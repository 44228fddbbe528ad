//! Parses one column or one row of CSV. Ambiguous text is refused.

use csv::{ReaderBuilder, StringRecord, Trim};

use super::{
    DecimalMark::{self, Comma, Point},
    ParseHints, VectorParseError, currency, number,
};
use crate::Amount;

/// Removes the `sep=;` with which Excel declares a delimiter, and returns that delimiter with the rest of `text`.
pub(super) fn split_delimiter_declaration(text: &str) -> (Option<u8>, &str) {
    match text.strip_prefix("sep=").and_then(|rest| rest.split_at_checked(1)) {
        Some((delimiter, rest)) => (delimiter.bytes().next(), rest),
        None => (None, text),
    }
}

/// Parses the values of `text`. If `delimiter` is `None`, the delimiter is inferred.
pub(super) fn parse_values(
    text: &str,
    delimiter: Option<u8>,
    hints: ParseHints,
) -> Result<Vec<Amount>, VectorParseError> {
    // A unit also breaks delimiter inference, so report the unit instead of the resulting error.
    parse_table(text, delimiter, hints).map_err(|error| find_unit_error(text).unwrap_or(error))
}

/// Returns an error for the first value that has a currency sign or a unit.
fn find_unit_error(text: &str) -> Option<VectorParseError> {
    let lines = (1_usize..).zip(text.lines());
    let mut value_lines = lines.filter(|(_, line)| !is_label(line.trim_start_matches([' ', '"'])));
    value_lines.find_map(|(line_number, line)| {
        let unit = line.split([',', ';', '\t', '\r', '"']).find_map(currency::find_unit)?;
        Some(VectorParseError::UnitInValue { line_number, unit: unit.into() })
    })
}

fn parse_table(
    text: &str,
    delimiter: Option<u8>,
    hints: ParseHints,
) -> Result<Vec<Amount>, VectorParseError> {
    let lines = text.split(['\n', '\r']).map(str::trim).filter(|line| !line.is_empty());
    let delimiter = match delimiter {
        Some(declared) => declared,
        _ if text.contains(';') => b';',
        _ if lines.clone().any(|line| line.contains('\t')) => b'\t',
        _ if has_decimal_commas(lines, hints)? => b';',
        _ => b',',
    };
    // A blank line in a column may be a missing value, which only a known length could detect.
    let from_first_value =
        text.trim_end().lines().map(str::trim).skip_while(|line| line.is_empty() || is_label(line));
    if let Some(position) =
        from_first_value.filter(|_| hints.length.is_none()).position(str::is_empty)
    {
        return Err(VectorParseError::BlankLine { position });
    }
    let mut cells = extract_value_cells(text, delimiter)?;
    // Empty cells before the first value are padding if they exceed the expected length.
    let surplus_count = hints.length.map_or(0, |length| cells.len().saturating_sub(length));
    if surplus_count > 0 && cells.iter().take(surplus_count).all(str::is_empty) {
        cells = cells.iter().skip(surplus_count).collect();
    }
    let parse = |mark: DecimalMark| {
        let mut buffer = String::new();
        let amounts = cells.iter().map(|cell| number::parse_amount(cell, mark, &mut buffer));
        (0_usize..).zip(amounts).map(|(n, amount)| amount.ok_or(n)).collect::<Result<Vec<_>, _>>()
    };
    let has_commas = cells.as_slice().contains(',');
    let result = match hints.decimal_mark {
        Some(mark) => parse(mark),
        None if !has_commas && !(text.contains(';') && cells.as_slice().contains('.')) => {
            parse(Point)
        }
        None => match (parse(Point), parse(Comma)) {
            (Ok(_), Ok(_)) => {
                let cell = cells.iter().find(|cell| cell.contains([',', '.'])).unwrap_or_default();
                return Err(VectorParseError::AmbiguousSeparator { cell: cell.into() });
            }
            (Err(a), Err(b)) => Err(a.max(b)),
            (point, comma) => point.or(comma),
        },
    };
    result.map_err(|n| match &cells[n] {
        "" => VectorParseError::EmptyCell { position: n + 1 },
        cell => {
            let excerpt = String::from_iter(cell.escape_debug().take(40));
            VectorParseError::NotANumber { position: n + 1, excerpt }
        }
    })
}

/// Returns true if the commas in `lines` are decimal marks. A single column has no other delimiter
/// that would show this.
fn has_decimal_commas<'a>(
    lines: impl Iterator<Item = &'a str> + Clone,
    hints: ParseHints,
) -> Result<bool, VectorParseError> {
    let first_line = lines.clone().next().unwrap_or_default();
    let has_header = is_label(first_line.trim_start_matches(['"', ',']));
    let values = lines.skip(has_header.into());
    let is_single_number =
        |line: &str| number::parse_amount(line, Comma, &mut String::new()).is_some();
    if (has_header && first_line.contains(','))
        || first_line.starts_with(',')
        || !values.clone().any(|line| line.contains(','))
        || !values.clone().all(|line| is_single_number(line) || !line.contains(','))
    {
        return Ok(false);
    }
    let first_fields = values.clone().map(|line| line.split_once(',')?.0.parse::<usize>().ok());
    let is_numbered = first_fields
        .clone()
        .zip(first_fields.skip(1))
        .all(|(a, b)| b.is_some() && a.and_then(|a| a.checked_add(1)) == b);
    match (hints.decimal_mark, values.clone().count(), hints.length) {
        (Some(mark), 1, _) => Ok(mark == Comma),
        (Some(_), ..) => Ok(true),
        _ if has_header => Ok(true),
        (_, 1, Some(length)) => Ok(length == 1),
        (_, 1, None) => Err(VectorParseError::AmbiguousComma { line: first_line.into() }),
        _ if is_numbered => Err(VectorParseError::AmbiguousRowNumbers),
        _ => Ok(true),
    }
}

/// Returns the cells that hold values, without any header.
fn extract_value_cells(text: &str, delimiter: u8) -> Result<StringRecord, VectorParseError> {
    let mut reader = ReaderBuilder::new();
    reader.has_headers(false).flexible(true).trim(Trim::Fields).delimiter(delimiter);
    let mut reader = reader.from_reader(text.as_bytes());
    let mut record = StringRecord::new();
    let mut collector = CellCollector::default();
    while reader.read_record(&mut record).map_err(VectorParseError::InvalidCsv)? {
        collector.add_record(&record)?;
    }
    collector.into_cells()
}

/// Separates the value cells of a table from its headers and its empty rows.
#[derive(Default)]
struct CellCollector {
    cells: StringRecord,
    value_row_count: usize,
    /// The width of the widest row of values, without its trailing empty cells.
    value_width: usize,
    /// The number of empty rows that become empty cells if another value follows.
    pending_empty_count: usize,
    /// The width of the last header row.
    header_width: Option<usize>,
}

impl CellCollector {
    fn add_record(&mut self, record: &StringRecord) -> Result<(), VectorParseError> {
        let width = record.len() - record.iter().rev().take_while(|cell| cell.is_empty()).count();
        let label_count = self.count_leading_labels(record, width);
        if width == 0 {
            // Spreadsheets export empty rows before and after the data.
            if self.value_row_count > 0 || self.header_width.unwrap_or(1) == record.len() {
                self.pending_empty_count += 1;
            }
        } else if label_count == width {
            self.header_width = Some(width);
            self.pending_empty_count = 0;
        } else {
            let has_row_label = label_count == 1 && !record[0].is_empty();
            self.cells
                .extend(std::iter::repeat_n("", std::mem::take(&mut self.pending_empty_count)));
            self.cells.extend(record.iter().take(width).skip(has_row_label.into()));
            self.value_row_count += 1;
            self.value_width = self.value_width.max(width);
        }
        if self.value_row_count > 1 && self.value_width > 1 {
            return Err(VectorParseError::MultipleRowsAndColumns {
                column_count: self.value_width,
            });
        }
        super::check_value_count(self.cells.len())
    }

    /// Counts the empty cells and labels with which the first `width` cells of `record` begin. No label can follow a
    /// row of values.
    fn count_leading_labels(&self, record: &StringRecord, width: usize) -> usize {
        let is_value = self.header_width == Some(1)
            && width == 1
            && record[0].contains(|c: char| c.is_ascii_digit());
        if self.value_row_count > 0 || is_value {
            return 0;
        }
        record.iter().take(width).take_while(|cell| cell.is_empty() || is_label(cell)).count()
    }

    fn into_cells(self) -> Result<StringRecord, VectorParseError> {
        match self.header_width {
            Some(header_width) if self.value_row_count > 0 && header_width != self.value_width => {
                Err(VectorParseError::HeaderWidthMismatch {
                    header_width,
                    value_width: self.value_width,
                })
            }
            _ => Ok(self.cells),
        }
    }
}

/// Returns the cells of the last header line, in lower case.
pub(super) fn list_column_labels(text: &str) -> Vec<String> {
    let is_padding = |c: char| c.is_whitespace() || ",;\"".contains(c);
    let lines = text.split(['\n', '\r']).map(|line| line.trim_matches(is_padding));
    let header_line =
        lines.filter(|line| !line.is_empty()).take_while(|line| is_label(line)).last();
    let cells = header_line.into_iter().flat_map(|line| line.split([',', ';', '\t']));
    cells.map(|cell| cell.trim_matches(is_padding).to_lowercase()).collect()
}

/// Returns true if `cell` is a column label. A first value that is missing, mistyped or has a
/// currency must not be classified as a label.
fn is_label(cell: &str) -> bool {
    let is_missing =
        ["nan", "inf", "infinity", "na", "n/a", "null", "none", "#n/a", "true", "false"]
            .iter()
            .any(|word| {
                cell.split([',', '"'])
                    .next()
                    .is_some_and(|first_field| first_field.eq_ignore_ascii_case(word))
            });
    let rest = cell.trim_start_matches(|c: char| c.is_ascii_uppercase());
    let has_currency =
        cell.len() - rest.len() == 3 && rest.trim_start().starts_with(|c: char| c.is_ascii_digit());
    let has_amount = cell.split(' ').any(|word| word.contains('.') && word.parse::<f64>().is_ok());
    let is_error = cell.starts_with('#') && cell.ends_with(['!', '?']);
    let is_currency_heading = cell.starts_with(currency::is_currency_symbol)
        && !cell.contains(|c: char| c.is_ascii_digit());
    (is_currency_heading || cell.starts_with(|c: char| c.is_alphabetic() || "#_".contains(c)))
        && !currency::is_currency_amount(cell)
        && !is_missing
        && !has_currency
        && !has_amount
        && !is_error
}
