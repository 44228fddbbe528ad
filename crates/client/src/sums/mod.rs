//! Private sums.

mod contributor;
mod draft;
mod nodes;
mod transport;

use std::{sync::Arc, time::Duration};

pub use contributor::{ContributionError, ContributorClient};
pub use draft::{CohortDraft, ProtocolKind};
use manyseal_api::{
    CohortList, CohortSummary, OpenRoundRequest, Round, RoundList, TotalAuditRequest,
    TotalAuditResponse,
};
use manyseal_identity::{CohortId, KeyId};
use manyseal_random::create_system_rng;
use manyseal_sums::{Cohort, RoundId, RoundResult, VerifiedTotal};
use transport::HttpRoundTransport;
pub use transport::InterruptCheck;

use crate::{Client, Error, Result, to_invalid_error, to_untrusted_error};

/// The warning that is shown when fetching a round's total fails.
pub const RESEND_WARNING: &str = "The host or a colluder may know this round's total all the same, so contributors must not send the same vectors to another round";

fn format_round_path(RoundId { cohort, number }: RoundId, suffix: &str) -> String {
    format!("/v1/cohorts/{cohort}/rounds/{number}{suffix}")
}

impl Client {
    pub fn create_cohort(&self, cohort: &Cohort) -> Result<CohortSummary> {
        self.http.post_body("/v1/cohorts", cohort.to_json().as_bytes(), None, Duration::ZERO)
    }

    /// Returns the cohorts that the host lists. The response is not verified.
    pub fn list_cohorts(&self) -> Result<Vec<CohortSummary>> {
        Ok(self.http.get_json::<CohortList>("/v1/cohorts", Duration::ZERO)?.cohorts)
    }

    /// Fetches the cohort whose hash is `id`, and checks that hash.
    pub fn fetch_cohort(&self, id: CohortId) -> Result<Cohort> {
        let json = self.http.get_bytes(&format!("/v1/cohorts/{id}"), Duration::ZERO)?;
        let cohort = Cohort::from_json(&json).ok().filter(|cohort| cohort.hash() == id);
        cohort.ok_or_else(|| to_untrusted_error(format!("the body is not cohort {id}")))
    }

    /// Returns the latest rounds of `cohort`. The response is not verified.
    pub fn list_rounds(&self, cohort: CohortId) -> Result<Vec<Round>> {
        Ok(self
            .http
            .get_json::<RoundList>(&format!("/v1/cohorts/{cohort}/rounds"), Duration::ZERO)?
            .rounds)
    }

    pub fn open_round(&self, cohort: CohortId, round: OpenRoundRequest) -> Result<Round> {
        self.http.post_json(&format!("/v1/cohorts/{cohort}/rounds"), &round)
    }

    /// Fetches the round `id`, with a long-poll timeout of `wait`. The response is not verified.
    pub fn fetch_round(&self, id: RoundId, wait: Duration) -> Result<Round> {
        self.http.get_json(&format_round_path(id, ""), wait)
    }

    pub fn close_round(&self, id: RoundId) -> Result<Round> {
        self.http.post_json(&format_round_path(id, "/close"), &())
    }

    /// Waits until round `number` has ended, and verifies its total.
    pub fn fetch_verified_total(
        &self,
        cohort: &Arc<Cohort>,
        number: u32,
    ) -> Result<(VerifiedTotal, RoundResult)> {
        if matches!(cohort.protocol, manyseal_sums::Protocol::Homomorphic) {
            return Err(Error::Invalid(
                "in `homomorphic` only contributors get the total, as they contribute".into(),
            ));
        }
        let round_result = self.fetch_round_result(RoundId { cohort: cohort.hash(), number })?;
        let verified = round_result
            .verify_total(cohort, number, &mut create_system_rng())
            .map_err(to_untrusted_error)?;
        Ok((verified, round_result))
    }

    fn fetch_round_result(&self, id: RoundId) -> Result<RoundResult> {
        let transport = HttpRoundTransport { client: self, round: id, is_interrupted: None };
        RoundResult::from_bytes(transport.send_with_retries("/outcome", None)?.into())
            .map_err(to_untrusted_error)
    }

    /// Asks the members of `key` to verify the proof of the round's total.
    pub fn audit_total(&self, id: RoundId, key: KeyId) -> Result<TotalAuditResponse> {
        let body = serde_json::to_vec(&TotalAuditRequest { key })
            .expect("the request body has only string keys");
        self.http.post_body(
            &format_round_path(id, "/audits"),
            &body,
            None,
            Duration::from_secs(300),
        )
    }
}
