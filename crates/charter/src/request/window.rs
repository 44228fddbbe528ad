//! The period in which a request or a proposal is valid.

use jiff::{SignedDuration, Timestamp};

use crate::{MAX_WINDOW, Refusal};

/// The maximum time by which `issued_at` may be ahead of the verifier's clock.
pub const MAX_CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);

#[derive(Clone, Copy, Debug)]
pub(crate) struct ValidityWindow {
    pub issued_at: Option<Timestamp>,
    pub expires_at: Timestamp,
}

impl ValidityWindow {
    /// Checks that `now` is inside the window, and that the window is no longer than [`MAX_WINDOW`].
    ///
    /// With `issued_at`, the length does not depend on `now`, so a refusal for it is permanent.
    /// Without `issued_at`, the length is measured from `now`.
    pub(crate) fn check_time(self, now: Timestamp) -> Result<(), Refusal> {
        let Self { issued_at, expires_at } = self;
        if now >= expires_at {
            return Err(Refusal::Expired { expires_at, now });
        }
        match issued_at {
            None if expires_at.duration_since(now) > MAX_WINDOW => {
                Err(Refusal::WindowTooLong { expires_at, now })
            }
            Some(issued_at)
                if expires_at <= issued_at || expires_at.duration_since(issued_at) > MAX_WINDOW =>
            {
                Err(Refusal::InvalidWindow { issued_at, expires_at })
            }
            Some(issued_at) if issued_at.duration_since(now) > MAX_CLOCK_SKEW => {
                Err(Refusal::IssuedInFuture { issued_at, now })
            }
            _ => Ok(()),
        }
    }
}
