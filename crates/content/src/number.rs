//! JSON numbers, stored as their literal text and never rounded.

use std::fmt;

/// The largest interoperable integer (RFC 7493, section 2.2).
const MAX_MAGNITUDE: f64 = ((1u64 << 53) - 1) as f64;
/// Enough characters for any double written in full. Some parsers truncate longer literals.
const MAX_LITERAL_LEN: usize = 400;
/// Cedar's decimals are 64-bit counts of ten-thousandths.
const DECIMAL_PLACES: u32 = 4;

/// A number literal. Equality compares the text, so `5` differs from `5.0`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Number(Box<str>);

impl Number {
    /// Accepts the valid JSON number `literal`, unless a parser that uses doubles would decode a
    /// different value.
    pub(crate) fn parse_portable(literal: &str) -> Option<Self> {
        let exact = ExactDecimal::from_literal(literal)?;
        let double = literal.parse::<f64>().ok()?;
        // A normal double round-trips every short number, so most numbers need no formatting here.
        let is_short = double.is_normal() && exact.digits.unsigned_abs() < 10u64.pow(f64::DIGITS);
        let is_lossless = is_short
            || exact.digits == 0
            || ExactDecimal::from_literal(&format!("{double:e}")) == Some(exact);
        let is_within_limits = double.abs() <= MAX_MAGNITUDE && literal.len() <= MAX_LITERAL_LEN;
        (is_lossless && is_within_limits).then(|| Self(literal.into()))
    }

    /// Returns the value if it is an integer that fits in `i64`. `5`, `5.0` and `5e0` all give 5.
    pub fn to_integer(&self) -> Option<i64> {
        self.to_scaled_integer(0)
    }

    /// Returns the number in Cedar's decimal syntax, if a Cedar decimal represents it exactly.
    pub fn to_decimal(&self) -> Option<String> {
        let scaled = self.to_scaled_integer(DECIMAL_PLACES)?;
        let sign = if scaled < 0 { "-" } else { "" };
        let magnitude = scaled.unsigned_abs();
        let scale_factor = 10u64.pow(DECIMAL_PLACES);
        let fraction = format!("{:01$}", magnitude % scale_factor, DECIMAL_PLACES as usize);
        Some(format!("{sign}{}.{:0<1}", magnitude / scale_factor, fraction.trim_end_matches('0')))
    }

    /// Returns the number multiplied by 10^`places`, if the product is an integer that fits `i64`.
    fn to_scaled_integer(&self, places: u32) -> Option<i64> {
        let ExactDecimal { digits, exponent } = ExactDecimal::from_literal(&self.0)?;
        let exponent = u32::try_from(exponent.checked_add(places.into())?).ok()?;
        digits.checked_mul(10i64.checked_pow(exponent)?)
    }
}

impl From<u32> for Number {
    fn from(number: u32) -> Self {
        Self(number.to_string().into())
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

/// The value `digits` × 10^`exponent`. `digits` has no trailing zero, so the form is canonical.
#[derive(Clone, Copy, PartialEq)]
struct ExactDecimal {
    digits: i64,
    exponent: i64,
}

impl ExactDecimal {
    /// Returns `None` if the significant digits of `literal` overflow `i64`. No double has so many.
    fn from_literal(literal: &str) -> Option<Self> {
        let (mantissa, exponent) = literal.split_once(['e', 'E']).unwrap_or((literal, "0"));
        let significant = mantissa.trim_end_matches(['0', '.']);
        let digits = significant
            .bytes()
            .filter(u8::is_ascii_digit)
            .try_fold(0i64, |sum, digit| sum.checked_mul(10)?.checked_add((digit - b'0').into()))?;
        if digits == 0 {
            return Some(Self { digits, exponent: 0 });
        }
        let point_index = mantissa.bytes().position(|byte| byte == b'.').unwrap_or(mantissa.len());
        let shift = point_index as i64 - significant.len() as i64
            + i64::from(point_index < significant.len());
        Some(Self {
            digits: if literal.starts_with('-') { -digits } else { digits },
            exponent: exponent.parse::<i64>().ok()?.checked_add(shift)?,
        })
    }
}
