//! The verifier's results, with one entry for each check.

use std::fmt;

use serde::Serialize;
use strum::VariantArray;

/// The subject of one check. `Display` writes the check's title.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display, VariantArray)]
#[serde(rename_all = "snake_case")]
pub enum CheckSubject {
    Format,
    Collateral,
    #[strum(to_string = "Chain to the root")]
    Chain,
    Revocation,
    #[strum(to_string = "Quoting enclave")]
    QuotingEnclave,
    #[strum(to_string = "TCB status")]
    TcbStatus,
    #[strum(to_string = "Debug flag")]
    Debug,
    #[strum(to_string = "MRENCLAVE")]
    Mrenclave,
    #[strum(to_string = "MRSIGNER")]
    Mrsigner,
    #[strum(to_string = "Product and SVN")]
    Svn,
    #[strum(to_string = "Nonce and channel key")]
    Binding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum CheckOutcome {
    Passed,
    Failed,
    /// An earlier check failed, or no expected value was supplied.
    NotChecked,
}

#[derive(Clone, Debug, Serialize)]
pub struct CheckResult {
    pub subject: CheckSubject,
    pub outcome: CheckOutcome,
    pub detail: String,
}

/// Contains one result for each [`CheckSubject`], in declaration order.
#[derive(Clone, Debug, Serialize)]
pub struct Checklist(Vec<CheckResult>);

impl Checklist {
    pub(crate) fn new() -> Self {
        let create_unchecked = |&subject| CheckResult {
            subject,
            outcome: CheckOutcome::NotChecked,
            detail: String::new(),
        };
        Self(CheckSubject::VARIANTS.iter().map(create_unchecked).collect())
    }

    pub(crate) fn record_result(
        &mut self,
        subject: CheckSubject,
        outcome: CheckOutcome,
        detail: impl ToString,
    ) {
        let index = self.find_index(subject);
        self.0[index] = CheckResult { subject, outcome, detail: detail.to_string() };
    }

    fn find_index(&self, subject: CheckSubject) -> usize {
        self.0
            .iter()
            .position(|check| check.subject == subject)
            .expect("the checklist has every subject")
    }

    pub fn iter(&self) -> impl Iterator<Item = &CheckResult> {
        self.0.iter()
    }

    pub fn get_outcome(&self, subject: CheckSubject) -> CheckOutcome {
        self.0[self.find_index(subject)].outcome
    }

    /// Returns the failed checks as one line, or `None` if no check failed.
    pub fn describe_failures(&self) -> Option<String> {
        let failed = self.0.iter().filter(|check| check.outcome == CheckOutcome::Failed);
        let failed: Vec<_> =
            failed.map(|check| format!("{}: {}", check.subject, check.detail)).collect();
        (!failed.is_empty()).then(|| failed.join("; "))
    }
}

/// Converts whether a check's condition holds.
impl From<bool> for CheckOutcome {
    fn from(has_passed: bool) -> Self {
        if has_passed { Self::Passed } else { Self::Failed }
    }
}

impl fmt::Display for Checklist {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|CheckResult { subject, outcome, detail }| {
            let label = match outcome {
                CheckOutcome::Passed => "ok",
                CheckOutcome::Failed => "FAILED",
                CheckOutcome::NotChecked => "not checked",
            };
            writeln!(f, "{}", format!("{label:<12} {subject:<22} {detail}").trim_end())
        })
    }
}
