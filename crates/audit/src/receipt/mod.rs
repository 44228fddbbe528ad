//! Verification of a receipt, with the hash of a charter as the only trust anchor.

mod authorization;
mod cosignatures;

use anyhow::{Context, bail, ensure};
pub use authorization::{RecordedRequest, authorize_recorded_request};
use cosignatures::VerifiedCosignatures;
use jiff::Timestamp;
use manyseal_api::Receipt;
use manyseal_charter::{Charter, CharterTerms, Name, Proposal, Request};
use manyseal_identity::{CharterHash, Digest, Fingerprint, KeyId, RequestId};
use manyseal_threshold::{Certificate, KeyRecord};
use serde::{Deserialize, Serialize};

use crate::{AuditEntry, WitnessQuorum};

pub const RECEIPT_FORMAT: u32 = 2;

/// The claims that a valid receipt establishes.
#[derive(Serialize)]
pub struct VerifiedReceipt {
    #[serde(skip)]
    pub request: Request,
    pub session: RequestId,
    pub requester: Name,
    pub request_id: String,
    pub key: KeyId,
    pub charter: Name,
    pub charter_version: u32,
    /// All members saw the signature in the log before they adopted any version after this one.
    /// Every version from `charter_version` to this one allows the request. `None` if the
    /// co-signatures do not show that.
    pub witnessed_charter_version: Option<u32>,
    /// A later version in the receipt that would not allow the request.
    pub refused_by_version: Option<u32>,
    pub epoch: u32,
    pub approvers: Vec<Name>,
    /// `signers` and `signed_at` are reported by the host. The co-signatures prove only that they
    /// have not changed since.
    pub signers: Vec<Name>,
    pub signed_at: Timestamp,
    pub mrenclave: Option<Digest>,
    /// The advisories for which `attest` and the daemons refuse the platform of the receipt's quote.
    pub refused_advisories: Vec<String>,
    pub simulated: bool,
    pub log_index: u64,
    pub witnesses: Vec<String>,
    /// The number of `witnesses` that are members.
    #[serde(rename = "member_witnesses")]
    pub member_witness_count: usize,
    /// The members that a receipt of format 1 lacks for a quorum. Empty if there is a quorum.
    pub missing_witnesses: Vec<Name>,
}

/// The data of a `session.signed` entry.
#[derive(Deserialize)]
struct SignedEventData {
    session: RequestId,
    requested_at: Timestamp,
    signers: Vec<Name>,
    signature_sha256: Digest,
}

/// The parts of a receipt whose signatures and hashes are valid. The number of witnesses and the
/// request's authorization are checked afterwards.
struct AuthenticatedReceipt<'a> {
    receipt: &'a Receipt,
    trusted_charter: CharterHash,
    highest_threshold: Option<usize>,
    /// The chain of charter versions, oldest first.
    charters: Vec<Charter>,
    record: KeyRecord,
    request: Request,
    log_index: u64,
    signed_at: Timestamp,
    event: SignedEventData,
    witnesses: VerifiedCosignatures<'a>,
}

/// Verifies `receipt`. `trusted_charter` is the hash of any version of the charter in the receipt.
/// `highest_threshold` is passed to [`WitnessQuorum::new`].
pub fn check_receipt(
    receipt: &Receipt,
    trusted_charter: CharterHash,
    highest_threshold: Option<usize>,
) -> anyhow::Result<VerifiedReceipt> {
    let receipt = AuthenticatedReceipt::new(receipt, trusted_charter, highest_threshold)?;
    receipt.check_not_downgraded()?;
    let latest = receipt.charters.last().context("the receipt has no charter")?;
    let missing_witnesses = receipt.check_witness_quorum(latest)?;
    let authorization = receipt.check_authorization()?;
    let charter = authorization.charter;
    receipt.check_signers(charter)?;

    let daemons = receipt.witnesses.collect_daemons();
    let request = &receipt.request;
    Ok(VerifiedReceipt {
        session: request.hash(),
        requester: request.requester.clone(),
        request_id: request.id.clone(),
        key: request.key,
        charter: charter.name.clone(),
        charter_version: charter.version,
        witnessed_charter_version: authorization.witnessed_charter_version,
        refused_by_version: authorization.refused_by_version,
        epoch: receipt.record.epoch,
        approvers: authorization.approvers,

        signed_at: receipt.signed_at,
        mrenclave: authorization.enclave.as_ref().map(|enclave| enclave.mrenclave),
        refused_advisories: authorization
            .enclave
            .map(|enclave| enclave.refused_advisories)
            .unwrap_or_default(),
        simulated: charter.enclave.is_simulated(),
        log_index: receipt.log_index,
        member_witness_count: daemons
            .iter()
            .filter(|&&daemon| latest.find_member(daemon).is_some())
            .count(),
        witnesses: daemons
            .iter()
            .map(|&daemon| find_daemon_name(&receipt.charters, daemon))
            .collect(),
        missing_witnesses,
        signers: receipt.event.signers,
        request: receipt.request,
    })
}

impl<'a> AuthenticatedReceipt<'a> {
    /// Verifies the charters, the key record, the signatures, the log entry and the co-signatures.
    fn new(
        receipt: &'a Receipt,
        trusted_charter: CharterHash,
        highest_threshold: Option<usize>,
    ) -> anyhow::Result<Self> {
        let format = receipt.format;
        ensure!(
            (1..=RECEIPT_FORMAT).contains(&format),
            "the receipt has format {format}, and this release reads formats 1 to {RECEIPT_FORMAT}"
        );
        let charters = verify_charter_chain(receipt, trusted_charter)?;
        let record = check_key(receipt, &charters)?;
        let request =
            Request::parse(receipt.request.0.clone().into()).context("the receipt's request")?;
        let key = record.to_public_key();
        let mus = request.payloads.compute_mus(&key)?;
        let signatures = receipt.signatures.iter().map(|signature| &signature.0[..]);
        ensure!(
            key.verify_signatures(&mus, signatures.clone()),
            "a signature is not valid for the key and the requested payload"
        );

        let entry: AuditEntry =
            serde_json::from_str(&receipt.entry).context("the receipt's log entry")?;
        let event: SignedEventData =
            serde_json::from_value(entry.data.into()).context("the receipt's log entry")?;
        ensure!(
            entry.kind == "session.signed"
                && event.session == request.hash()
                && event.signature_sha256 == Digest::compute(&Vec::from_iter(signatures).concat()),
            "the receipt's log entry is for another request or signature"
        );
        let witnesses = VerifiedCosignatures::from_receipt(receipt, entry.index, &charters)?;
        Ok(Self {
            receipt,
            trusted_charter,
            highest_threshold,
            charters,
            record,
            request,
            log_index: entry.index,
            signed_at: entry.timestamp,
            event,
            witnesses,
        })
    }

    /// Fails if the receipt or a co-signature has format 1, although its contents are newer.
    fn check_not_downgraded(&self) -> anyhow::Result<()> {
        let format = self.receipt.format;
        ensure!(
            format > 1 || self.witnesses.find_highest_charter_version() == 0,
            "the receipt has been DOWNGRADED: it claims format 1, but its co-signatures name a charter"
        );
        // A release that wrote format 1 refused requests with `issued_at`, and the host cannot
        // remove that field.
        ensure!(
            self.request.issued_at.is_none() || self.witnesses.has_charter_in_every_cosignature(),
            "the receipt has been DOWNGRADED: its request has `issued_at`, so every co-signature must name a charter"
        );
        // Format 1 needs fewer witnesses, and its release wrote neither a proof of possession nor
        // `legacy_keys`.
        let is_from_later_release = self.record.proof.is_some()
            || self.charters.iter().any(|charter| charter.legacy_keys.is_some());
        ensure!(
            format > 1 || !is_from_later_release,
            "the receipt has been DOWNGRADED: its key record or charter is newer than format 1"
        );
        Ok(())
    }

    fn create_quorum<'c>(&self, charter: &'c CharterTerms) -> WitnessQuorum<'c> {
        WitnessQuorum::new(charter, self.highest_threshold).with_minimum(self.record.threshold)
    }

    /// Checks that a quorum under the `latest` charter has co-signed. Returns the missing members
    /// if the receipt has format 1 and meets only the weaker quorum of that format.
    fn check_witness_quorum(&self, latest: &Charter) -> anyhow::Result<Vec<Name>> {
        let daemons = self.witnesses.collect_daemons();
        let accepts_format_1 = self.receipt.format == 1
            && self.highest_threshold.is_none()
            && self.witnesses.has_format_1_quorum(&self.record, latest);
        match self.create_quorum(latest).check_cosignatures(|daemon| daemons.contains(&daemon)) {
            Ok(()) => Ok(Vec::new()),
            Err(error) if accepts_format_1 => Ok(error.missing),
            Err(error) => bail!("too few daemons have co-signed the receipt's log entry: {error}"),
        }
    }

    /// Checks that the log entry lists only members of the key as signers, each of them once.
    fn check_signers(&self, charter: &Charter) -> anyhow::Result<()> {
        let signers = &self.event.signers;
        let members = self
            .record
            .members
            .iter()
            .filter_map(|participant| charter.find_member(participant.key));
        ensure!(
            members.filter(|(name, _)| signers.contains(name)).count() == signers.len(),
            "the receipt lists a signer that is not a member of the key"
        );
        Ok(())
    }
}

/// Returns the daemon's name in the latest of `charters` that lists it.
fn find_daemon_name(charters: &[Charter], daemon: Fingerprint) -> String {
    let listed = charters.iter().rev().find_map(|charter| charter.find_daemon(daemon));
    listed.map_or_else(|| daemon.to_string(), |(name, _)| name.to_string())
}

/// Verifies the receipt's chain of charters. The versions before `trusted_charter` are
/// authenticated by their hashes, and those after it by their endorsements.
fn verify_charter_chain(
    receipt: &Receipt,
    trusted_charter: CharterHash,
) -> anyhow::Result<Vec<Charter>> {
    let is_trusted =
        receipt.charters.iter().any(|document| document.charter_hash() == trusted_charter);
    ensure!(is_trusted, "the receipt does not descend from charter {trusted_charter}");
    let mut charters: Vec<Charter> = Vec::new();
    for document in &receipt.charters {
        let next = Charter::verify_next_in_chain(charters.last(), document);
        charters.push(next.context("the receipt's charters")?);
    }
    Ok(charters)
}

/// Verifies that an endorsed proposal made the key and all members certified its record.
fn check_key(Receipt { key, .. }: &Receipt, charters: &[Charter]) -> anyhow::Result<KeyRecord> {
    let record = KeyRecord::from_bytes(&key.record.0)?;
    let charter_hash = Proposal::from_document(&key.proposal)?.charter;
    let charter = charters.iter().find(|charter| charter.hash() == charter_hash);
    let charter = charter.context("the receipt lacks the charter that its key was made under")?;
    let latest = charters.last().unwrap_or(charter);
    record.check_origin(&key.proposal, &Certificate(key.certificate.clone()), charter, latest)?;
    Ok(record)
}
