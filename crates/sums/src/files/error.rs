//! The reasons why a file does not hold a vector.

use std::io;

use crate::MAX_LENGTH;

const DECIMAL_MARK_HINT: &str = "say which with --decimal-mark";

/// Lines, columns and positions count from 1.
#[derive(Debug, thiserror::Error)]
pub enum VectorParseError {
    #[error("the file is over 512 MiB")]
    FileTooLong,
    #[error("the file is a workbook or an archive; save it as CSV or .npy")]
    ZipArchive,
    #[error("the file is not UTF-8; save it as CSV in UTF-8")]
    NotUtf8,
    #[error("the file has no values")]
    NoValues,
    #[error("the file has over {MAX_LENGTH} values")]
    TooManyValues,

    #[error("the .npy file is damaged or cut short")]
    InvalidNpyHeader,
    #[error("the .npy file is damaged or cut short: {0}")]
    InvalidNpyData(io::Error),
    #[error("the file is not a plain array of numbers")]
    NotAPlainArray,
    #[error("the array's shape is {0:?}; flatten it into one vector")]
    MultidimensionalArray(Vec<u64>),
    #[error("the array's type is {0}; save it as integers, float32 or float64")]
    UnsupportedDtype(String),

    #[error("{0}")]
    InvalidCsv(csv::Error),
    #[error(
        "line {line_number} has the currency sign or unit `{}`; a vector has no unit, \
         so save its cells as plain numbers",
        unit.escape_debug()
    )]
    UnitInValue { line_number: usize, unit: String },
    #[error("there is a blank line after value {position}; remove it, or write 0")]
    BlankLine { position: usize },
    #[error("value {position} is empty; remove its cell, or write 0")]
    EmptyCell { position: usize },
    #[error("value {position}, `{excerpt}`, is not a number, or not written as the others are")]
    NotANumber { position: usize, excerpt: String },
    #[error("the file has several rows, and {column_count} columns; keep one column or one row")]
    MultipleRowsAndColumns { column_count: usize },
    #[error("the header has {header_width} columns, and the values have {value_width}")]
    HeaderWidthMismatch { header_width: usize, value_width: usize },
    #[error(
        "column {column} is `{actual:.40}`, and an earlier file has `{expected:.40}` there; \
         values are summed by position, so put the columns in the same order"
    )]
    ColumnOrderMismatch { column: usize, actual: String, expected: String },

    #[error("`{cell}` could have a decimal mark or a thousands separator; {DECIMAL_MARK_HINT}")]
    AmbiguousSeparator { cell: String },
    #[error("`{line:.40}` could be two values, or one with a decimal comma; {DECIMAL_MARK_HINT}")]
    AmbiguousComma { line: String },
    #[error(
        "the file could be numbered rows, or a column with decimal commas; {DECIMAL_MARK_HINT}"
    )]
    AmbiguousRowNumbers,
    #[error(
        "the first line, `{line:.40}`, could be a numeric header or a value; say which with `--first-line header` or `--first-line value`"
    )]
    AmbiguousFirstLine { line: String },
}
