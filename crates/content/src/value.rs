//! The format-independent representation of a message's fields.

use std::iter;

use crate::Number;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Value {
    Null,
    Bool(bool),
    Number(Number),
    Text(String),
    List(Vec<Value>),
    /// The entries in message order. Keys are unique.
    Map(Vec<(String, Value)>),
}

/// One displayed line. A row has a depth and no path, so that a key `a.b` cannot imitate nesting.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Row<'a> {
    pub depth: usize,
    pub label: Label<'a>,
    pub value: &'a Value,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label<'a> {
    Key(&'a str),
    /// A zero-based list index.
    Index(usize),
}

impl Value {
    /// Iterates over this value's descendants in depth-first pre-order.
    pub fn iter_rows(&self) -> impl Iterator<Item = Row<'_>> {
        let mut stack = vec![(self, 0)];
        iter::from_fn(move || {
            loop {
                let (parent, next_index) = stack.last_mut()?;
                if let Some((label, value)) = parent.get_child(*next_index) {
                    *next_index += 1;
                    let depth = stack.len() - 1;
                    stack.push((value, 0));
                    return Some(Row { depth, label, value });
                }
                stack.pop();
            }
        })
    }

    /// Returns the value for `key`, or `None` if `self` is not a map or lacks `key`.
    pub fn get(&self, key: &str) -> Option<&Self> {
        let Self::Map(entries) = self else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, value)| value)
    }

    fn get_child(&self, index: usize) -> Option<(Label<'_>, &Self)> {
        match self {
            Self::List(items) => items.get(index).map(|item| (Label::Index(index), item)),
            Self::Map(entries) => entries.get(index).map(|(key, value)| (Label::Key(key), value)),
            _ => None,
        }
    }

    pub(crate) fn from_entries<'a>(entries: impl IntoIterator<Item = (&'a str, Self)>) -> Self {
        Self::Map(entries.into_iter().map(|(key, value)| (key.to_owned(), value)).collect())
    }

    pub(crate) fn from_text(text: impl ToString) -> Self {
        Self::Text(text.to_string())
    }

    pub(crate) fn from_bytes_as_hex(bytes: &[u8]) -> Self {
        Self::Text(hex::encode(bytes))
    }

    pub(crate) fn from_number(number: u32) -> Self {
        Self::Number(number.into())
    }
}

/// Formats the text next to a row's label. A container's children have their own rows.
impl std::fmt::Display for Value {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::Null => f.write_str("null"),
            Self::Bool(flag) => flag.fmt(f),
            Self::Number(number) => number.fmt(f),
            Self::Text(text) => f.write_str(&crate::escape_text(text)),
            Self::List(items) => write!(f, "list of {}", items.len()),
            Self::Map(fields) if fields.len() == 1 => f.write_str("1 field"),
            Self::Map(fields) => write!(f, "{} fields", fields.len()),
        }
    }
}
