//! Parses one number in the formats that spreadsheets export.

use rust_decimal::Decimal;

use crate::Amount;

const GROUP_SEPARATORS: [char; 7] = [',', '.', ' ', '\u{a0}', '\u{202f}', '\'', '’'];

#[derive(Clone, Copy, Debug, PartialEq, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum DecimalMark {
    Point,
    Comma,
}

/// Parses `cell` with the decimal mark `mark`. `buffer` is scratch space.
pub(super) fn parse_amount(cell: &str, mark: DecimalMark, buffer: &mut String) -> Option<Amount> {
    let (number, exponent) = cell.split_at(cell.find(['e', 'E']).unwrap_or(cell.len()));
    let (is_negative, unsigned) = split_sign(number);
    let mark = if mark == DecimalMark::Point { '.' } else { ',' };
    let (integer_part, fraction) = unsigned.split_once(mark).unwrap_or((unsigned, ""));
    let is_digits = |text: &str| text.bytes().all(|byte| byte.is_ascii_digit());
    let mut groups = integer_part.split(GROUP_SEPARATORS);
    let first_group = groups.next()?;
    let is_grouped = || {
        (1..=3).contains(&first_group.len())
            && !first_group.starts_with('0')
            && groups.all(|group| group.len() == 3 && is_digits(group))
    };
    if !(is_digits(first_group)
        && is_digits(fraction)
        && (first_group == integer_part || { is_grouped }()))
        || integer_part.len() + fraction.len() == 0
    {
        let is_special =
            ["nan", "inf", "infinity"].iter().any(|keyword| unsigned.eq_ignore_ascii_case(keyword));
        return is_special.then_some(Amount::Float(f64::NAN));
    }
    buffer.clear();
    buffer.extend(is_negative.then_some('-'));
    buffer.extend(["0"].into_iter().chain(integer_part.split(GROUP_SEPARATORS)));
    if !fraction.is_empty() {
        buffer.extend([".", fraction]);
    }
    buffer.push_str(exponent);
    let decimal = match exponent {
        "" => buffer.parse().ok(),
        // `numpy.savetxt` prints floats with this many digits, so parse the cell as a float.
        _ if fraction.len() > 16 => None,
        _ => Decimal::from_scientific(buffer).ok(),
    };
    decimal.map(Amount::Decimal).or_else(|| buffer.parse().ok().map(Amount::Float))
}

/// Returns whether `number` is negative, and its text without the sign. Accounting software writes `(5)` or `5-`.
fn split_sign(number: &str) -> (bool, &str) {
    let parenthesized = || number.strip_prefix('(')?.strip_suffix(')');
    // `5.-` and `5,-` are positive amounts without cents, so a digit must precede the sign.
    let with_trailing_sign = || {
        let digits = number.strip_suffix(['-', '−'])?;
        digits.ends_with(|c: char| c.is_ascii_digit()).then_some(digits)
    };
    match number.strip_prefix(['-', '−']).or_else(parenthesized).or_else(with_trailing_sign) {
        Some(unsigned) => (true, unsigned),
        None => (false, number.strip_prefix('+').unwrap_or(number)),
    }
}
