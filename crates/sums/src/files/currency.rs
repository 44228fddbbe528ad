//! Amounts that have a currency sign or a unit. They are refused, because a cohort records no unit and so nothing
//! could detect contributors who use different ones.

use icu_properties::{CodePointMapData, props::GeneralCategory};

/// The longest sign or unit, such as `MOP$`, in characters.
const MAX_UNIT_LEN: usize = 4;
/// Currency abbreviations that precede an amount. Other words before a number are labels, as in `Week 12`.
const CURRENCY_PREFIXES: [&str; 20] = [
    "kr", "dkr", "nkr", "skr", "kč", "zł", "ft", "lei", "fr", "sfr", "r", "rs", "rp", "rm", "s/",
    "usd", "eur", "gbp", "chf", "jpy",
];

pub(super) fn is_currency_symbol(character: char) -> bool {
    CodePointMapData::<GeneralCategory>::new().get(character) == GeneralCategory::CurrencySymbol
}

/// Returns the currency sign or unit, if `cell` is a number with one before or after it.
pub(super) fn find_unit(cell: &str) -> Option<&str> {
    let start = cell.find(|c: char| c.is_ascii_digit())?;
    let end = cell.rfind(|c: char| c.is_ascii_digit())? + 1;
    let is_punctuation = |c: char| c.is_whitespace() || "+-−().,'’".contains(c);
    let unit = match [&cell[..start], &cell[end..]].map(|affix| affix.trim_matches(is_punctuation))
    {
        ["", unit] | [unit, ""] => unit,
        _ => return None,
    };
    let is_number = cell[start..end].chars().all(|c| c.is_ascii_digit() || is_punctuation(c));
    let is_unit = unit.chars().count() <= MAX_UNIT_LEN
        && unit.contains(|c: char| c.is_alphabetic() || c == '%' || is_currency_symbol(c));
    (is_number && is_unit).then_some(unit)
}

/// Returns true if `cell` is an amount of money, such as `R$ 5` or `kr 100`, and so cannot be a header.
pub(super) fn is_currency_amount(cell: &str) -> bool {
    find_unit(cell).is_some_and(|unit| {
        unit.contains(is_currency_symbol) || CURRENCY_PREFIXES.contains(&&*unit.to_lowercase())
    })
}
