//! TOML settings files. An error gives the line number but not the line's text, which may contain a
//! secret.

use std::{fmt::Display, io, path::Path};

use serde::de::DeserializeOwned;
use toml::de::DeTable;

use crate::{create_path_error, parse_text_file};

pub fn read_toml<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    parse_text_file(path, |text| {
        toml::from_str(text).map_err(|error| {
            let (line_number, line) = find_line(text, error.span().map_or(0, |span| span.start));
            let hint = match error.message() {
                message if message.starts_with("missing field") => "; add it",
                message if message.starts_with("invalid type: string") => {
                    "; write numbers, true and false without quotes"
                }
                _ if DeTable::parse(text).is_ok() => "",
                _ if line.contains(['“', '”', '‘', '’']) => {
                    "; use straight quotes, and save it as plain text"
                }
                _ if line.contains('\u{a0}') => "; replace the no-break space with a plain space",
                _ if line.contains('\\') => "; put text with a backslash in single quotes",
                _ if !line.contains(['=', '[']) => "; write each setting as name = \"value\"",
                _ => "",
            };
            format!("line {line_number}: {}{hint}", error.message())
        })
    })
}

/// Returns an error for the setting `name`, which is well formed but conflicts with other settings.
/// The error includes `path` and the setting's line number.
pub fn create_setting_error(path: &Path, name: &str, problem: impl Display) -> io::Error {
    let line = parse_text_file(path, |text| {
        let table = DeTable::parse(text).map_err(|error| error.message().to_owned())?;
        let start = table.get_ref().get(name).map_or(0, |value| value.span().start);
        Ok::<_, String>(find_line(text, start).0)
    });
    line.map_or_else(
        |error| error,
        |line| {
            create_path_error(path, io::ErrorKind::InvalidData, format!("line {line}: {problem}"))
        },
    )
}

fn find_line(text: &str, offset: usize) -> (usize, &str) {
    let newline_count = text.as_bytes()[..offset].iter().filter(|&&byte| byte == b'\n').count();
    (newline_count + 1, text.lines().nth(newline_count).unwrap_or_default())
}
