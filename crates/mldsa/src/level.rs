//! The three parameter sets (FIPS 204, Table 1).

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use crate::field::Q;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Level {
    #[serde(rename = "ML-DSA-44")]
    MlDsa44,
    #[serde(rename = "ML-DSA-65")]
    MlDsa65,
    #[serde(rename = "ML-DSA-87")]
    MlDsa87,
}

impl Level {
    pub const ALL: [Self; 3] = [Self::MlDsa44, Self::MlDsa65, Self::MlDsa87];

    const fn select_parameter<T: Copy>(self, values: [T; 3]) -> T {
        values[self as usize]
    }

    /// Returns the number of polynomials in t and w.
    pub const fn k(self) -> usize {
        self.select_parameter([4, 6, 8])
    }

    /// Returns the number of polynomials in s1, y and z.
    pub const fn l(self) -> usize {
        self.select_parameter([4, 5, 7])
    }

    pub const fn eta(self) -> i32 {
        self.select_parameter([2, 4, 2])
    }

    pub(crate) const fn tau(self) -> usize {
        self.select_parameter([39, 49, 60])
    }

    pub const fn beta(self) -> i32 {
        self.tau() as i32 * self.eta()
    }

    pub const fn gamma1(self) -> i32 {
        self.select_parameter([1 << 17, 1 << 19, 1 << 19])
    }

    pub const fn gamma2(self) -> i32 {
        self.select_parameter([(Q - 1) / 88, (Q - 1) / 32, (Q - 1) / 32])
    }

    /// Returns δ, the number of possible values of a coefficient of w1.
    pub const fn delta(self) -> i32 {
        (Q - 1) / (2 * self.gamma2())
    }

    /// Returns the exclusive upper bound on the infinity norm of an accepted z.
    pub const fn z_bound(self) -> i32 {
        self.gamma1() - self.beta()
    }

    /// Returns the exclusive upper bound on the infinity norm of an accepted r0.
    pub const fn r0_bound(self) -> i32 {
        self.gamma2() - self.beta()
    }

    pub(crate) const fn omega(self) -> usize {
        self.select_parameter([80, 55, 75])
    }

    pub const fn signature_len(self) -> usize {
        self.select_parameter([2420, 3309, 4627])
    }

    /// Returns the length of c̃ in bytes.
    pub const fn challenge_len(self) -> usize {
        self.select_parameter([32, 48, 64])
    }
}

impl fmt::Display for Level {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.select_parameter(["ML-DSA-44", "ML-DSA-65", "ML-DSA-87"]))
    }
}

impl FromStr for Level {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.strip_prefix("ML-DSA-").unwrap_or(text) {
            "44" => Ok(Self::MlDsa44),
            "65" => Ok(Self::MlDsa65),
            "87" => Ok(Self::MlDsa87),
            _ => Err("the level is 44, 65 or 87"),
        }
    }
}
