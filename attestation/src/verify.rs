//! The quote verifier that daemons, auditors and the host share, for real and simulated quotes.

use dcap_qvl::{
    QuoteClaims, QuotePolicy,
    quote::{EnclaveReport, Quote},
    verify::QuoteVerifier,
};
use jiff::Timestamp;
use manyseal_identity::{Digest, Fingerprint};
use scale::Encode;
use serde::Serialize;
use sgx_isa::AttributesFlags;

use crate::{
    Binding, CheckOutcome, CheckSubject, Checklist, Evidence, Policy, SIMULATED_SIGNER,
    SignerIdentity, TcbStatus, collateral::Collateral,
};

/// Expected values in addition to the policy. A value that is `None` is reported but not checked.
#[derive(Clone, Copy, Default)]
pub struct ExpectedClaims {
    pub binding: Option<Binding>,
    pub signer: Option<SignerIdentity>,
    /// Refuses a test root even if the policy names one.
    pub requires_real_hardware: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Appraisal {
    pub simulated: bool,
    /// Present if the quote is genuine, even if the enclave is not acceptable.
    pub enclave: Option<Report>,
    pub checks: Checklist,
}

/// The claims in a quote whose signatures are valid.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    pub mrenclave: Digest,
    #[serde(flatten)]
    pub signer: SignerIdentity,
    pub status: String,
    pub advisories: Vec<String>,
    /// Those of `advisories` that the enclave does not mitigate and the policy does not accept.
    pub refused_advisories: Vec<String>,
    /// The expiry time of the earliest-expiring collateral item, and therefore of this report.
    pub valid_until: Timestamp,
}

/// Proof that an accepted enclave holds `channel_key`, verified with a fresh nonce.
#[derive(Debug)]
pub struct AttestedEnclave {
    channel_key: Fingerprint,
    report: Report,
}

/// Whether an advisory that the policy does not accept fails the TCB check.
#[derive(Clone, Copy, PartialEq)]
enum AdvisoryMode {
    Enforce,
    ReportOnly,
}

impl Appraisal {
    /// Returns the enclave's report if the enclave is accepted, and otherwise every reason for the
    /// refusal. Acceptance requires that no check failed, and that the measurement was compared
    /// with an expected value.
    pub fn get_accepted_report(&self) -> Result<&Report, String> {
        match (
            self.checks.describe_failures(),
            &self.enclave,
            self.checks.get_outcome(CheckSubject::Mrenclave),
        ) {
            (Some(failures), ..) => Err(failures),
            (None, Some(report), CheckOutcome::Passed) => Ok(report),
            (None, ..) => Err("no measurement is expected, so this could be any enclave".into()),
        }
    }
}

impl Policy {
    /// Verifies `evidence` against this policy and `binding`. The error lists every failed check.
    pub fn attest_enclave(
        &self,
        evidence: &Evidence,
        binding: Binding,
        now: Timestamp,
    ) -> Result<AttestedEnclave, String> {
        let report = self.verify_bound_quote(evidence, binding, now, AdvisoryMode::Enforce)?;
        Ok(AttestedEnclave { channel_key: binding.channel_key, report })
    }

    /// Verifies a quote that was recorded at `quoted_at`, as in a receipt. Makes the checks of
    /// [`Self::attest_enclave`], except that the caller must report [`Report::refused_advisories`]:
    /// an advisory lets the host read an enclave's memory, but does not invalidate the record of a
    /// past signature.
    pub fn verify_recorded_quote(
        &self,
        evidence: &Evidence,
        binding: Binding,
        quoted_at: Timestamp,
    ) -> Result<Report, String> {
        self.verify_bound_quote(evidence, binding, quoted_at, AdvisoryMode::ReportOnly)
    }

    fn verify_bound_quote(
        &self,
        evidence: &Evidence,
        binding: Binding,
        now: Timestamp,
        advisory_mode: AdvisoryMode,
    ) -> Result<Report, String> {
        let expected = ExpectedClaims { binding: Some(binding), ..ExpectedClaims::default() };
        self.run_checks(evidence, expected, now, advisory_mode).get_accepted_report().cloned()
    }

    /// Runs every check on `evidence`, and returns each check's result.
    pub fn appraise_evidence(
        &self,
        evidence: &Evidence,
        expected: ExpectedClaims,
        now: Timestamp,
    ) -> Appraisal {
        self.run_checks(evidence, expected, now, AdvisoryMode::Enforce)
    }

    fn run_checks(
        &self,
        evidence: &Evidence,
        expected: ExpectedClaims,
        now: Timestamp,
        advisory_mode: AdvisoryMode,
    ) -> Appraisal {
        let quote = &evidence.quote.0;
        let mut checks = Checklist::new();
        let unverified_report = parse_quote(quote, &mut checks);
        let collateral = parse_collateral(&evidence.collateral, now, &mut checks);
        let enclave = unverified_report.zip(collateral).and_then(|(report, collateral)| {
            let claims = self.check_signatures(quote, collateral, now, &mut checks)?;
            Some(self.check_enclave(&report, claims, expected, advisory_mode, &mut checks))
        });
        if expected.requires_real_hardware && self.is_simulated() {
            checks.record_result(
                CheckSubject::Chain,
                CheckOutcome::Failed,
                "the charter's SIMULATED test root cannot attest a real enclave",
            );
        }
        let simulated = self.is_simulated()
            || unverified_report.is_some_and(|report| report.mr_signer == SIMULATED_SIGNER);
        Appraisal { simulated, enclave, checks }
    }

    /// Verifies all signatures with one `dcap-qvl` call. The text of its error selects only which
    /// checklist entry reports the failure.
    fn check_signatures(
        &self,
        quote: &[u8],
        collateral: Collateral,
        now: Timestamp,
        checks: &mut Checklist,
    ) -> Option<QuoteClaims> {
        let (verifier, root) = match &self.test_root {
            Some(root) => (QuoteVerifier::new(root.0.clone()), "the charter's SIMULATED test root"),
            None => (QuoteVerifier::new_prod(), "Intel's SGX root"),
        };
        let seconds = now.as_second().try_into().unwrap_or(0);
        // `check_enclave` checks the debug flag as a separate checklist entry.
        let verifier = verifier.allow_debug(true);
        match verifier.verify_with_policy(
            quote,
            collateral.parts,
            seconds,
            &QuotePolicy::claims_only(seconds),
        ) {
            Ok(claims) => {
                checks.record_result(
                    CheckSubject::Chain,
                    CheckOutcome::Passed,
                    format_args!("the quote and the collateral are signed under {root}"),
                );
                checks.record_result(
                    CheckSubject::Revocation,
                    CheckOutcome::Passed,
                    "no certificate is on either CRL",
                );
                let svn = claims.qe.report.isv_svn;
                checks.record_result(
                    CheckSubject::QuotingEnclave,
                    CheckOutcome::Passed,
                    format_args!("the quoting enclave has the published identity, at SVN {svn}"),
                );
                Some(claims)
            }
            Err(error) => {
                let error = format!("{error:#}");
                let subject = classify_verification_error(&error);
                let detail = match subject {
                    CheckSubject::Chain => {
                        format!("the quote does not verify under {root}: {error}")
                    }
                    _ => error,
                };
                checks.record_result(subject, CheckOutcome::Failed, detail);
                None
            }
        }
    }

    /// Checks the platform's `status` and `advisories`. Returns the advisories that this policy
    /// refuses.
    fn check_tcb(
        &self,
        status: &str,
        advisories: &[String],
        advisory_mode: AdvisoryMode,
        checks: &mut Checklist,
    ) -> Vec<String> {
        let known_status = status.parse::<TcbStatus>().ok();
        let refused = known_status.map_or_else(
            || advisories.to_vec(),
            |status| self.find_refused_advisories(status, advisories),
        );
        let mut failure_reasons = String::new();
        if !known_status.is_some_and(|status| self.statuses.contains(&status)) {
            let accepted = Vec::from_iter(self.statuses.iter().map(ToString::to_string));
            failure_reasons += &format!(", and the policy accepts only {}", accepted.join(" or "));
        }
        if !refused.is_empty() && advisory_mode == AdvisoryMode::Enforce {
            failure_reasons +=
                &format!(", and the enclave does not mitigate {}", refused.join(" or "));
        }
        let advisory_list =
            if advisories.is_empty() { "no advisories".into() } else { advisories.join(", ") };
        let detail = format_args!("{status} ({advisory_list}){failure_reasons}");
        checks.record_result(CheckSubject::TcbStatus, failure_reasons.is_empty().into(), detail);
        refused
    }

    fn check_enclave(
        &self,
        report: &EnclaveReport,
        claims: QuoteClaims,
        expected: ExpectedClaims,
        advisory_mode: AdvisoryMode,
        checks: &mut Checklist,
    ) -> Report {
        let status = claims.tcb.status.to_string();
        let advisories = claims.tcb.advisory_ids;
        let refused_advisories = self.check_tcb(&status, &advisories, advisory_mode, checks);

        let is_debug = AttributesFlags::from_bits_truncate(report.attributes[0].into())
            .contains(AttributesFlags::DEBUG);
        checks.record_result(
            CheckSubject::Debug,
            (!is_debug).into(),
            if is_debug { "a debug enclave, whose memory the host can read" } else { "off" },
        );

        let mrenclave = Digest(report.mr_enclave);
        let is_listed =
            (!self.measurements.is_empty()).then(|| self.measurements.contains(&mrenclave));
        record_comparison(checks, CheckSubject::Mrenclave, mrenclave, is_listed);

        let signer = SignerIdentity {
            mrsigner: Digest(report.mr_signer),
            product: report.isv_prod_id,
            svn: report.isv_svn,
        };
        let is_match = expected.signer.map(|expected| expected.mrsigner == signer.mrsigner);
        record_comparison(checks, CheckSubject::Mrsigner, signer.mrsigner, is_match);
        let is_match = expected
            .signer
            .map(|expected| (expected.product, expected.svn) == (signer.product, signer.svn));
        let version = format_args!("product {}, SVN {}", signer.product, signer.svn);
        record_comparison(checks, CheckSubject::Svn, version, is_match);

        match expected.binding {
            Some(binding) if binding.to_report_data() == report.report_data => {
                checks.record_result(
                    CheckSubject::Binding,
                    CheckOutcome::Passed,
                    format_args!("made for this nonce, by the holder of {}", binding.channel_key),
                );
            }
            Some(_) => checks.record_result(
                CheckSubject::Binding,
                CheckOutcome::Failed,
                "the quote is for another nonce or another channel key",
            ),
            None => checks.record_result(
                CheckSubject::Binding,
                CheckOutcome::NotChecked,
                "no nonce and channel key were given, so the quote may be old",
            ),
        }
        let valid_until = Timestamp::from_second(claims.earliest_expiration_date as i64)
            .unwrap_or(Timestamp::MIN);
        Report { mrenclave, signer, status, advisories, refused_advisories, valid_until }
    }
}

/// Returns the check that the `dcap-qvl` message `error` belongs to.
fn classify_verification_error(error: &str) -> CheckSubject {
    if error.contains("CertRevoked") {
        CheckSubject::Revocation
    } else if error.starts_with("QE ") {
        CheckSubject::QuotingEnclave
    } else if error.contains("TCB status") || error.contains("TCB level") {
        CheckSubject::TcbStatus
    } else {
        CheckSubject::Chain
    }
}

/// Records whether `actual` is the expected value. `is_match` is `None` if no value is expected.
fn record_comparison(
    checks: &mut Checklist,
    subject: CheckSubject,
    actual: impl std::fmt::Display,
    is_match: Option<bool>,
) {
    let outcome = is_match.map_or(CheckOutcome::NotChecked, CheckOutcome::from);
    let suffix = if outcome == CheckOutcome::Failed { " is not what was expected" } else { "" };
    checks.record_result(subject, outcome, format_args!("{actual}{suffix}"));
}

fn parse_quote(bytes: &[u8], checks: &mut Checklist) -> Option<EnclaveReport> {
    // `dcap-qvl` would ignore bytes after the quote.
    let quote = Quote::parse(bytes)
        .ok()
        .filter(|quote| quote.header.version == 3 && quote.encode() == bytes);
    let report = quote.and_then(|quote| quote.report.as_sgx().copied());
    let detail = match report {
        Some(_) => "an SGX DCAP quote, version 3",
        None => "not the raw bytes of exactly one SGX DCAP quote of version 3",
    };
    checks.record_result(CheckSubject::Format, report.is_some().into(), detail);
    report
}

fn parse_collateral(json: &str, now: Timestamp, checks: &mut Checklist) -> Option<Collateral> {
    let collateral = Collateral::from_json(json)
        .map_err(|error| {
            checks.record_result(CheckSubject::Collateral, CheckOutcome::Failed, error)
        })
        .ok()?;
    let validity_errors = collateral.list_validity_errors(now);
    if !validity_errors.is_empty() {
        checks.record_result(
            CheckSubject::Collateral,
            CheckOutcome::Failed,
            format_args!("{}, and the time is {now:.0}", validity_errors.join(", ")),
        );
        return None;
    }
    let (item, expires_at) = collateral.find_earliest_expiry();
    checks.record_result(
        CheckSubject::Collateral,
        CheckOutcome::Passed,
        format_args!("current until {item} expires at {expires_at}"),
    );
    Some(collateral)
}

impl AttestedEnclave {
    pub fn channel_key(&self) -> Fingerprint {
        self.channel_key
    }

    pub fn report(&self) -> &Report {
        &self.report
    }
}
