//! Detects keys of one JSON object that some parsers would treat as equal.

use std::collections::HashMap;

use unicode_normalization::UnicodeNormalization;

use crate::{Ambiguity, display::quote_text};

pub(super) fn check_keys<'a>(
    keys: impl ExactSizeIterator<Item = &'a str>,
) -> Result<(), Ambiguity> {
    let mut seen_keys = HashMap::with_capacity(keys.len());
    for key in keys {
        if key.contains('\0') {
            return Err(Ambiguity(format!("the key {} contains a NUL", quote_text(key))));
        }
        match seen_keys.insert(fold_key(key), key) {
            None => {}
            Some(earlier) if earlier == key => {
                return Err(Ambiguity(format!("the key {} appears twice", quote_text(key))));
            }
            Some(earlier) => {
                let earlier = quote_text(earlier);
                let key = quote_text(key);
                return Err(Ambiguity(format!(
                    "some programs would take the key {key} for {earlier}"
                )));
            }
        }
    }
    Ok(())
}

/// Returns a form of `key` that is equal for keys that differ only by case or by Unicode
/// compatibility forms.
fn fold_key(key: &str) -> String {
    if key.is_ascii() {
        return key.to_ascii_uppercase();
    }
    let mut folded = String::with_capacity(key.len());
    for character in key.nfkd() {
        if character.is_lowercase() || character.is_uppercase() {
            // Both case conversions are needed: `ẞ` is already upper case, and `ı` lower case.
            folded.extend(character.to_lowercase().flat_map(char::to_uppercase));
        } else {
            folded.push(character);
        }
    }
    // Java treats the Turkish `İ` as equal to `i`.
    folded.replace("I\u{307}", "I")
}
