//! One entry of the audit log, which is also the body of a webhook.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

/// The fields of `data` that get their own CSV column. The others follow as one JSON column.
const CSV_COLUMNS: [&str; 6] = ["session", "key", "requester", "request_id", "approver", "reason"];

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    pub index: u64,
    #[serde(rename = "type")]
    pub kind: String,
    pub timestamp: Timestamp,
    pub data: Map<String, Value>,
}

impl AuditEntry {
    pub fn get_string(&self, field: &str) -> Option<&str> {
        self.data.get(field)?.as_str()
    }
}

/// Selects whether [`format_csv`] writes the row of column names.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum CsvHeader {
    Include,
    Omit,
}

pub fn format_csv(
    entries: impl IntoIterator<Item = AuditEntry>,
    header: CsvHeader,
) -> csv::Result<Vec<u8>> {
    let mut builder = csv::WriterBuilder::new();
    let mut writer = builder
        .quote_style(csv::QuoteStyle::Always)
        .terminator(csv::Terminator::CRLF)
        .from_writer(Vec::new());
    if header == CsvHeader::Include {
        writer.write_record(
            ["index", "timestamp", "type"].iter().chain(&CSV_COLUMNS).chain(&["more"]),
        )?;
    }
    for AuditEntry { index, kind, timestamp, mut data } in entries {
        let columns = CSV_COLUMNS.map(|name| {
            data.remove(name).as_ref().and_then(Value::as_str).unwrap_or_default().to_owned()
        });
        let cells = [index.to_string(), timestamp.to_string(), kind].into_iter().chain(columns);
        writer.write_record(
            cells.chain([Value::Object(data).to_string()]).map(|cell| escape_formulas(&cell)),
        )?;
    }
    Ok(writer.into_inner().map_err(|error| error.into_error())?)
}

/// Inserts an apostrophe before each character that would start a formula. A spreadsheet
/// that splits on semicolons ignores the CSV quotes, so its cells can also begin inside `cell`.
fn escape_formulas(cell: &str) -> String {
    let mut text = String::with_capacity(cell.len());
    let mut is_at_start = true;
    for c in cell.chars() {
        if is_at_start && "=+-@＝＋－＠".contains(c) {
            text.push('\'');
        }
        is_at_start = ";\t\r\n".contains(c) || (is_at_start && (c.is_whitespace() || c == '"'));
        text.push(c);
    }
    text
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_formula_characters_at_every_possible_cell_start() {
        let cells = ["=1+1", " @SUM(A1)", "a;\"-2", "a\n+1", "＝1", "a-b=c"];
        assert_eq!(
            cells.map(super::escape_formulas),
            ["'=1+1", " '@SUM(A1)", "a;\"'-2", "a\n'+1", "'＝1", "a-b=c"]
        );
    }
}
