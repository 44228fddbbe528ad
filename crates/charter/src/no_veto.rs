//! The statement that ends a waiting time. A host can withhold a veto, so signers wait for this
//! statement from the daemon of each approver who may veto.

use manyseal_identity::{RequestId, SigningKey, Statement, base64::Base64};
use serde::{Deserialize, Serialize};

use crate::{CharterTerms, Name};

/// A statement that the daemon of `approver` has displayed a request for `waited_seconds`, and
/// holds no rejection by that approver.
///
/// Signers compare `waited_seconds` with their own rules, so a host gains nothing by showing the
/// daemon a policy with a shorter waiting time.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoVeto {
    pub approver: Name,
    pub waited_seconds: u32,
    pub signature: Base64,
}

impl NoVeto {
    pub fn sign_statement(
        daemon: &SigningKey,
        request: RequestId,
        approver: Name,
        waited_seconds: u32,
    ) -> Self {
        let statement = Statement::NoVeto { request, approver: approver.as_str(), waited_seconds };
        let signature = Base64(daemon.sign_statement(statement));
        Self { approver, waited_seconds, signature }
    }

    /// Returns true if the approver's daemon in `charter` signed this statement for `request`.
    #[must_use]
    pub fn verify_signature(&self, request: RequestId, charter: &CharterTerms) -> bool {
        let Self { approver, waited_seconds, signature } = self;
        let statement = Statement::NoVeto {
            request,
            approver: approver.as_str(),
            waited_seconds: *waited_seconds,
        };
        let daemon = charter.approvers.get(approver).and_then(|approver| approver.daemon.as_ref());
        daemon
            .and_then(|daemon| charter.members.get(daemon))
            .is_some_and(|key| key.verify_statement(statement, &signature.0))
    }
}
