//! Verification that the charter allowed a signed request, in every version that may have been in
//! force when it was signed.

use anyhow::{Context, ensure};
use jiff::{SignedDuration, Timestamp};
use manyseal_attestation::{Binding, Evidence, Report};
use manyseal_charter::{Approval, Charter, CharterTerms, Name, Refusal, Request};
use manyseal_policy::PolicySet;
use manyseal_threshold::KeyRecord;

use super::AuthenticatedReceipt;
use crate::WitnessQuorum;

/// A request that has been signed, as the host has recorded it.
#[derive(Clone, Copy)]
pub struct RecordedRequest<'a> {
    pub request: &'a Request,
    /// The requester's signature.
    pub signature: &'a [u8],
    pub approvals: &'a [Approval],
    pub requested_at: Timestamp,
    pub signed_at: Timestamp,
}

/// The result of authorizing a receipt's request. [`super::VerifiedReceipt`] describes the fields.
pub(super) struct Authorization<'a> {
    /// The version under which the receipt claims that the request was signed.
    pub charter: &'a Charter,
    pub approvers: Vec<Name>,
    /// `None` if the key needs no enclave.
    pub enclave: Option<Report>,
    pub witnessed_charter_version: Option<u32>,
    pub refused_by_version: Option<u32>,
}

/// Authorizes `recorded` under `charter`, and returns the approvers who were counted. The host's
/// `requested_at` and `signed_at` are not from the signers' clocks, so a request that is refused at
/// `signed_at` is evaluated again at the end of its window.
pub fn authorize_recorded_request(
    charter: &PolicySet,
    record: &KeyRecord,
    recorded: RecordedRequest,
) -> Result<Vec<Name>, Refusal> {
    let RecordedRequest { request, signature, approvals, requested_at, signed_at } = recorded;
    let authorize_at = |now| {
        let mut review = charter.start_review(
            request,
            signature,
            record.compute_key_id(),
            &record.policy,
            requested_at,
            now,
        )?;
        review.count_votes(approvals.iter().map(|approval| (approval, now)));
        review.assume_no_veto();
        let approvers = review.list_approvers();
        review.authorize_request().map(|_| approvers)
    };
    let window_end =
        request.expires_at.min(charter.expires_at).checked_sub(SignedDuration::from_nanos(1));
    authorize_at(signed_at).or_else(|refusal| authorize_at(window_end.map_err(|_| refusal)?))
}

impl AuthenticatedReceipt<'_> {
    /// Checks the request and the quote under the claimed charter version, and under each later
    /// version that the witnesses may have adopted before they saw the log entry.
    pub(super) fn check_authorization(&self) -> anyhow::Result<Authorization<'_>> {
        let Self { charters, witnesses, .. } = self;
        let claimed_index =
            charters.iter().position(|charter| charter.version == self.receipt.charter_version);
        let claimed_index =
            claimed_index.context("the receipt lacks the charter that it was signed under")?;
        let charter = &charters[claimed_index];
        let later_versions = &charters[claimed_index + 1..];
        let names_charters = witnesses.has_charter_in_every_cosignature();
        ensure!(
            !names_charters || witnesses.find_highest_charter_version() >= charter.version,
            "the receipt claims version {} of the charter, which none of its witnesses had adopted",
            charter.version
        );
        let in_force = witnesses
            .find_charter_in_force(charters, charter.version, |terms| self.create_quorum(terms));
        // Only a receipt of format 1 can lack a quorum.
        let in_force_version = in_force.unwrap_or(charter).version;

        let approvers =
            self.authorize_request(charter).context("the charter does not allow the request")?;
        let enclave = self.check_enclave(charter)?;
        for later in later_versions.iter().take_while(|later| later.version <= in_force_version) {
            self.check_later_version(charter, later)?;
        }
        let is_refused_by = |later: &Charter| {
            self.authorize_request(later).is_err()
                || (names_charters && self.check_enclave(later).is_err())
        };
        let refused_by_version = later_versions
            .iter()
            .find(|later| later.version > in_force_version && is_refused_by(later))
            .map(|later| later.version);
        // The host can withhold an amendment from exactly `highest_threshold` members, so only the
        // co-signatures of all members establish the charter version at the time of signing.
        let witnessed_charter_version = witnesses
            .find_charter_in_force(charters, charter.version, |terms| {
                WitnessQuorum::new(terms, None)
            })
            .map(|witnessed| witnessed.version)
            .filter(|&version| {
                names_charters && refused_by_version.is_none_or(|refusing| version < refusing)
            });
        if let (Some(version), None) = (refused_by_version, witnessed_charter_version) {
            ensure!(
                self.trusted_charter == charter.hash(),
                "version {version} of the charter does NOT allow it, and the co-signatures do not show that every member \
                 saw it before that version. If you know that version {} was in force, check against that version, {}",
                charter.version,
                charter.hash()
            );
        }
        Ok(Authorization {
            charter,
            approvers,
            enclave,
            witnessed_charter_version,
            refused_by_version,
        })
    }

    /// Checks the request and the quote under `later`, which may have replaced `claimed` before the
    /// request was signed.
    fn check_later_version(&self, claimed: &Charter, later: &Charter) -> anyhow::Result<()> {
        let describe_refusal = || {
            format!(
                "version {} of the charter does NOT allow it, and the witnesses do not show that it was signed before that version. \
                 If a member was lost or offline at the time, give --witnesses and check against version {}, {}",
                later.version,
                claimed.version,
                claimed.hash()
            )
        };
        self.authorize_request(later).with_context(describe_refusal)?;
        self.check_enclave(later).with_context(describe_refusal)?;
        Ok(())
    }

    fn authorize_request(&self, charter: &Charter) -> Result<Vec<Name>, Refusal> {
        let recorded = RecordedRequest {
            request: &self.request,
            signature: &self.receipt.request_signature.0,
            approvals: &self.receipt.approvals,
            requested_at: self.event.requested_at,
            signed_at: self.signed_at,
        };
        authorize_recorded_request(&PolicySet::new(charter.clone()), &self.record, recorded)
    }

    /// Verifies the receipt's quote under `charter`. Returns `None` if the key needs no enclave.
    fn check_enclave(&self, charter: &CharterTerms) -> anyhow::Result<Option<Report>> {
        if !self.record.scheme.needs_enclave() {
            return Ok(None);
        }
        let quoted = self.receipt.enclave.as_ref().context("the receipt has no quote")?;
        let attestation = quoted.attestation.clone();
        let nonce = quoted.nonce;
        let evidence = Evidence { quote: attestation.quote, collateral: attestation.collateral };
        let binding = Binding { channel_key: attestation.channel_key, nonce };
        // Only a release that enforces advisories signs a request with `issued_at`, which the host
        // cannot remove.
        let enclave = if self.request.issued_at.is_some() {
            charter
                .enclave
                .attest_enclave(&evidence, binding, quoted.at)
                .map(|enclave| enclave.report().clone())
        } else {
            charter.enclave.verify_recorded_quote(&evidence, binding, quoted.at)
        };
        Ok(Some(enclave.map_err(anyhow::Error::msg).context("the receipt's quote")?))
    }
}
