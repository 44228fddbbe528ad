//! Describes what the verification of a total has established, and under which assumptions. The CLI
//! and the Python module print these descriptions.

use std::fmt;

use crate::{Cohort, NoiseMode};

/// The check that this process has performed on a total. Its `Display` is a statement for the user.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum TotalVerification {
    /// The protocol is `assisted`, with a proof.
    Commitments {
        node_count: usize,
        has_central_noise: bool,
        /// Whether enough contributors remain for a second total in the same round.
        allows_second_total: bool,
    },
    /// The protocol is `assisted`, without a proof. The values are unverified.
    ContributorsOnly,
    /// The protocol is `ramp`.
    FixedShares { share_count: usize, colluder_count: usize },
    /// A `ramp` proof of format 1, in a cohort that allows dropouts.
    HostSelectedShares { share_count: usize },
    /// The protocol is `homomorphic`.
    Unanimous,
}

impl TotalVerification {
    /// Describes an `assisted` total of `contributor_count` contributors and `node_count` nodes.
    pub(crate) fn for_commitments(
        cohort: &Cohort,
        contributor_count: usize,
        node_count: usize,
    ) -> Self {
        let available_count = cohort.contributors.len() - contributor_count + cohort.colluder_count;
        Self::Commitments {
            node_count,
            has_central_noise: cohort.has_noise(NoiseMode::Central),
            allows_second_total: available_count >= cohort.minimum,
        }
    }

    pub(crate) fn for_fixed_shares(cohort: &Cohort) -> Self {
        Self::FixedShares { share_count: cohort.minimum, colluder_count: cohort.colluder_count }
    }

    /// Returns true if the check holds against the host together with the colluders that the cohort tolerates.
    /// A total with central noise also relies on the enclave.
    pub fn is_proven(self) -> bool {
        !matches!(self, Self::ContributorsOnly | Self::HostSelectedShares { .. })
    }
}

impl fmt::Display for TotalVerification {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Commitments { node_count, has_central_noise, allows_second_total } => {
                write!(
                    f,
                    "This client verified that the total opens the commitments that its contributors signed. \
                     That holds if at least one of the round's {node_count} assisting nodes is honest."
                )?;
                if has_central_noise {
                    f.write_str(" The enclave chose the total's noise, so the total is correct only if the enclave is honest.")?;
                }
                if allows_second_total {
                    f.write_str(
                        " The cohort's `minimum` lets a hostile host obtain a second total for this round, \
                         from other contributors.",
                    )?;
                }
            }
            Self::ContributorsOnly => {
                return f.write_str(
                    "This client verified only the list of contributors. The cohort has `proof = false`, \
                     so the values are as the host reports them, and the host could have altered them.",
                );
            }
            Self::FixedShares { share_count, colluder_count } => write!(
                f,
                "This client computed the total from {share_count} signed shares, which the contributors had \
                 fixed before any was revealed. That holds if at most {colluder_count} of the cohort's \
                 contributors collude with the host."
            )?,
            Self::HostSelectedShares { share_count } => write!(
                f,
                "This client computed the total from {share_count} signed shares. The proof has format 1 and \
                 the cohort allows dropouts, so it shows only that the host alone did not alter the total. \
                 The host and one contributor could have steered the total after seeing the shares."
            )?,
            Self::Unanimous => f.write_str(
                "This client verified the host's masked total against the contributors' signed tags, and that \
                 every contributor signed the same masked total before it could be unmasked.",
            )?,
        }
        f.write_str(" The check covers this round only: it does not show that a contributor's own values are true, or that \
             they were chosen without knowledge of an earlier round's total.")
    }
}

impl Cohort {
    /// Returns a sentence that names the largest coalition against which a contributor's vector stays private.
    pub fn describe_tolerated_coalition(&self) -> String {
        let nodes = self.as_assisted().map_or_else(String::new, |assisted| {
            let node_count = assisted.get_required_node_count();
            format!(" and {} of a round's {node_count} assisting nodes", node_count - 1)
        });
        format!(
            "A vector stays private against the host together with at most {} of the {} contributors{nodes}.",
            self.colluder_count,
            self.contributors.len()
        )
    }
}
