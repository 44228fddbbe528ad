//! Warning the operator of attestation problems before they stop the signing.

use jiff::{SignedDuration, Timestamp};
use manyseal_attestation::{
    Appraisal, CheckOutcome, CheckSubject, Evidence, ExpectedClaims, Report, collateral::Collateral,
};
use manyseal_charter::Charter;

use super::CollectedEvidence;
use crate::relay::RelayError;

/// Intel's collateral is valid for a month, so collateral that expires within this period should
/// already have been replaced.
pub(super) const EXPIRY_WARNING_PERIOD: SignedDuration = SignedDuration::from_hours(7 * 24);
/// The interval at which unchanged warnings are logged again.
const LOG_INTERVAL: SignedDuration = SignedDuration::from_mins(30);

/// The result of appraising the latest quote. Every daemon requests a quote each hour.
#[derive(Clone, Default)]
pub(crate) struct AttestationHealth {
    /// The latest appraisal, and the time at which it was made.
    pub last_appraisal: Option<(Appraisal, Timestamp)>,
    pub warnings: Vec<String>,
    logged_at: Timestamp,
}

impl AttestationHealth {
    /// Returns the enclave's report from the latest appraisal.
    pub(crate) fn get_report(&self) -> Option<Report> {
        self.last_appraisal.as_ref().and_then(|(appraisal, _)| appraisal.enclave.clone())
    }

    /// Replaces the warnings with those for `result`, and logs them if they are new or due.
    pub(super) fn record_result(
        &mut self,
        charter: &Charter,
        result: &Result<CollectedEvidence, RelayError>,
        now: Timestamp,
    ) {
        let warnings = match result {
            Ok(collected) => self.appraise_evidence(charter, collected, now),
            Err(error) => vec![format!("signers cannot attest the enclave: {error}")],
        };
        if warnings.len() != self.warnings.len()
            || now.duration_since(self.logged_at) >= LOG_INTERVAL
        {
            for warning in &warnings {
                tracing::warn!(warning);
            }
            self.logged_at = now;
        }
        self.warnings = warnings;
    }

    /// Stores the appraisal of `collected`, and returns the warnings that follow from it.
    fn appraise_evidence(
        &mut self,
        charter: &Charter,
        collected: &CollectedEvidence,
        now: Timestamp,
    ) -> Vec<String> {
        let CollectedEvidence { binding, evidence, early_collateral } = collected;
        let expected = ExpectedClaims { binding: Some(*binding), ..ExpectedClaims::default() };
        let appraise =
            |evidence: &Evidence| charter.enclave.appraise_evidence(evidence, expected, now);
        let (appraisal, _) = self.last_appraisal.insert((appraise(evidence), now));
        if let Err(failures) = appraisal.get_accepted_report() {
            return vec![format!("signers refuse the enclave. {failures}")];
        }

        let mut warnings = Vec::new();
        if let Ok(collateral) = Collateral::from_json(&evidence.collateral)
            && let (item, expires_at) = collateral.find_earliest_expiry()
            && expires_at.duration_since(now) < EXPIRY_WARNING_PERIOD
        {
            warnings.push(format!(
                "signing stops at {expires_at}, when {item} expires; check `collateral_url`"
            ));
        }
        if let Some(collateral) = early_collateral.clone()
            && let checks = appraise(&Evidence { quote: evidence.quote.clone(), collateral }).checks
            && checks.get_outcome(CheckSubject::TcbStatus) == CheckOutcome::Failed
            && let Some(failures) = checks.describe_failures()
        {
            warnings.push(format!(
                "signing stops when Intel enforces the TCB level that it has announced; update \
                 the platform. {failures}"
            ));
        }
        warnings
    }
}
