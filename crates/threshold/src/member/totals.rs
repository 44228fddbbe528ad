//! The totals of private sums that a member has verified, and will therefore sign.

use std::collections::VecDeque;

use manyseal_charter::{Charter, Name, Payload, Refusal, Request, TOTAL_CONTEXT};
use manyseal_identity::Digest;

const MAX_VERIFIED_TOTALS: usize = 1024;

#[derive(Default)]
pub struct VerifiedTotals(VecDeque<Digest>);

impl VerifiedTotals {
    /// Records `summary`, the message that identifies a total whose proof has been verified.
    pub fn mark_verified(&mut self, summary: &[u8]) {
        self.0.truncate(MAX_VERIFIED_TOTALS - 1);
        self.0.push_front(Digest::compute(summary));
    }

    pub(super) fn check_request(
        &self,
        request: &Request,
        charter: &Charter,
        policy: &Name,
    ) -> Result<(), Refusal> {
        request.payloads.iter().try_for_each(|payload| match payload {
            Payload::Message { message, context } if context == TOTAL_CONTEXT => {
                // With `allow_mu`, the policy's requesters could have any message signed in this
                // context.
                if charter.find_allowing_policy(request, policy)?.allow_mu {
                    return Err(Refusal::TotalWithMuAllowed);
                }
                self.0
                    .contains(&Digest::compute(message))
                    .then_some(())
                    .ok_or(Refusal::UncheckedTotal)
            }
            _ => Ok(()),
        })
    }
}
