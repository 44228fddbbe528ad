//! Input amounts, and their encoding as the fixed-point integers that are summed.

use manyseal_identity::CohortId;
use manyseal_secret::SecretBuffer;
use rust_decimal::Decimal;

use crate::{Clip, Cohort, MAX_DECIMALS};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Amount {
    Decimal(Decimal),
    /// A float has no exact number of decimal places, so it is always rounded to the nearest unit.
    Float(f64),
}

/// One contributor's values, checked against a cohort.
pub struct EncodedVector {
    pub(crate) cohort_hash: CohortId,
    pub(crate) units: SecretBuffer<i64>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Total {
    /// The values, in units of 10^−`decimals`.
    pub units: Vec<i64>,
    pub decimals: u32,
}

/// The reason that a vector cannot be encoded for a cohort. Positions count from 1.
#[derive(Debug, PartialEq, thiserror::Error)]
pub enum InvalidVector {
    #[error("the vector has {actual} values, and the cohort's vectors have {expected}")]
    WrongLength { actual: usize, expected: usize },
    #[error("value {0} is NaN or infinite")]
    NotFinite(usize),
    #[error("value {position} is past the cohort's bound of ±{bound}")]
    OutOfBounds { position: usize, bound: Decimal },
    #[error(
        "value {position} has more than the cohort's {decimals} decimal places, and the cohort does not round"
    )]
    TooPrecise { position: usize, decimals: u32 },
}

impl Amount {
    /// Converts the amount to units of 10^−`decimals`, with saturation and with ties rounded away
    /// from zero. Also returns true if no decimal digit was lost.
    #[inline(always)]
    pub(crate) fn to_units(self, decimals: u32) -> (i128, bool) {
        match self {
            Self::Float(value) => {
                // Avoid `round` and the conversion to `i128` where possible: both are slow calls.
                let scaled = value * 10_u64.pow(decimals) as f64;
                let scaled = scaled + 0.5_f64.next_down().copysign(scaled);
                (if scaled.abs() < 9e18 { (scaled as i64).into() } else { scaled as i128 }, true)
            }
            Self::Decimal(value) => match decimals.checked_sub(value.scale()) {
                Some(0) => (value.mantissa(), true),
                Some(extra_decimals) => {
                    (value.mantissa().saturating_mul(10_i128.pow(extra_decimals)), true)
                }
                None => {
                    let digits = value.mantissa();
                    let unit = 10_i128.pow(value.scale() - decimals);
                    let units = (digits + digits.signum() * (unit / 2)) / unit;
                    let rounding_error = (digits - units * unit).abs();
                    // Tolerate float representation error, such as 0.30000000000000004 for 0.3.
                    let is_float_error = rounding_error < unit / 1_000_000
                        && rounding_error <= digits.abs() / 10_i128.pow(15);
                    (units, rounding_error == 0 || is_float_error)
                }
            },
        }
    }

    /// Returns the number of decimal places that the amount needs, and at least `min_decimals`.
    /// Returns `MAX_DECIMALS + 1` if `MAX_DECIMALS` is not enough.
    pub fn count_decimal_places(self, min_decimals: u32) -> u32 {
        let is_sufficient = |&decimals: &u32| match (self, self.to_units(decimals)) {
            (Self::Float(value), (units, _)) => {
                !value.is_finite() || units as f64 / 10_u64.pow(decimals) as f64 == value
            }
            (_, (_, is_exact)) => is_exact,
        };
        (min_decimals..=MAX_DECIMALS).find(is_sufficient).unwrap_or(MAX_DECIMALS + 1)
    }

    pub fn to_float(self) -> f64 {
        match self {
            Self::Decimal(value) => value.as_f64(),
            Self::Float(value) => value,
        }
    }
}

impl Cohort {
    pub fn encode_vector(
        &self,
        amounts: impl ExactSizeIterator<Item = Amount> + Clone,
    ) -> Result<EncodedVector, InvalidVector> {
        if amounts.len() != self.length {
            return Err(InvalidVector::WrongLength {
                actual: amounts.len(),
                expected: self.length,
            });
        }
        let limit = i128::from(self.limit);
        let clip_factor = self.compute_clip_factor(amounts.clone());
        let mut units = SecretBuffer::zero(self.length);
        let decimals = self.decimals;
        for ((position, amount), unit) in (1..).zip(amounts).zip(units.iter_mut()) {
            let (value, is_exact) = amount.to_units(decimals);
            *unit = match (amount, clip_factor) {
                (Amount::Float(float), _) if !float.is_finite() => {
                    return Err(InvalidVector::NotFinite(position));
                }
                _ if !is_exact && !self.rounding => {
                    return Err(InvalidVector::TooPrecise { position, decimals });
                }
                (_, Some(factor)) => (value as f64 * factor) as i64,
                _ if value.saturating_abs() > limit && self.clip.is_none() => {
                    return Err(InvalidVector::OutOfBounds { position, bound: self.bound });
                }
                _ => value.clamp(-limit, limit) as i64,
            };
        }
        Ok(EncodedVector { cohort_hash: self.hash(), units })
    }

    /// Returns the scale factor for a vector whose L2 norm exceeds the bound under [`Clip::Norm`].
    /// The factor is reduced by 10⁻⁸, which is more than the floating-point error.
    fn compute_clip_factor(&self, amounts: impl Iterator<Item = Amount>) -> Option<f64> {
        self.clip.filter(|clip| *clip == Clip::Norm)?;
        let mut exact_square_sum = 0_i128;
        let mut float_square_sum = 0.0;
        for (value, _) in amounts.map(|amount| amount.to_units(self.decimals)) {
            exact_square_sum = exact_square_sum.saturating_add(value.saturating_mul(value));
            float_square_sum += (value as f64).powi(2);
        }
        (exact_square_sum > i128::from(self.limit).pow(2))
            .then(|| self.limit as f64 / float_square_sum.sqrt() * (1.0 - 1e-8))
    }

    pub(crate) fn build_total(&self, units: Vec<i64>) -> Total {
        Total { units, decimals: self.decimals }
    }
}

impl Total {
    pub fn to_decimals(&self) -> impl Iterator<Item = Decimal> {
        self.units.iter().map(|&units| Decimal::new(units, self.decimals))
    }

    pub fn to_floats(&self) -> impl Iterator<Item = f64> {
        let unit = 10_u64.pow(self.decimals) as f64;
        self.units.iter().map(move |&units| units as f64 / unit)
    }
}
