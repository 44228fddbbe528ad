//! Deciding which of the signatures that parties report need their own entry in the audit log.
//!
//! All three parties report each signature, and the last two reports usually arrive after the
//! session is complete. A cache recognises those reports without a query.

use std::{
    collections::{HashMap, HashSet},
    mem,
    time::Instant,
};

use bytes::Bytes;
use manyseal_identity::{Digest, Party, RequestId};
use manyseal_threshold::committee::Progress;

use super::job::{CommitteeJob, SignatureClass};
use crate::rate_limit::RateLimiter;

/// The cache holds at least this many of the latest signatures.
const CACHE_CAPACITY: usize = 2048;

/// A signature that a party has reported. It may be invalid.
#[derive(Debug, PartialEq)]
pub(super) struct ReportedSignature {
    pub session_id: RequestId,
    pub item_index: usize,
    pub signature: Bytes,
}

/// The database work that a reported signature requires.
#[derive(Debug, PartialEq)]
pub(super) enum ReleaseEffect {
    /// The signature is valid, and must be logged.
    Log(ReportedSignature),
    /// The session's request is not in memory, so the signature must be verified against the stored
    /// request before it is logged.
    VerifyAndLog(ReportedSignature),
}

#[derive(Default)]
pub(super) struct ReleaseTracker {
    /// The hashes of the latest valid reports.
    current: HashSet<Digest>,
    /// The contents of `current` when it was last full.
    previous: HashSet<Digest>,
    /// Limits each party's reports for sessions that have ended, each of which costs a query.
    query_limiters: HashMap<Party, RateLimiter<20>>,
}

impl ReportedSignature {
    pub(super) fn from_progress(session_id: RequestId, progress: &Progress) -> Option<Self> {
        let Progress::Signed { item, signature, .. } = progress else { return None };
        Some(Self { session_id, item_index: *item, signature: signature.clone() })
    }

    pub(super) fn compute_hash(&self) -> Digest {
        let item_index = (self.item_index as u64).to_be_bytes();
        let fields = [self.session_id.as_bytes(), &item_index[..], &self.signature];
        Digest::compute_tagged_digest("released signature", &fields)
    }
}

impl ReleaseTracker {
    /// Returns `None` if `report` is invalid, is a duplicate, or completes a request of one item.
    /// The session's `job`, if there is one, must already have handled the report.
    pub(super) fn track_report(
        &mut self,
        sender: Party,
        report: ReportedSignature,
        job: Option<&mut CommitteeJob>,
        now: Instant,
    ) -> Option<ReleaseEffect> {
        let hash = report.compute_hash();
        if self.current.contains(&hash) || self.previous.contains(&hash) {
            return None;
        }
        let class = job
            .and_then(|job| job.classify_signature(sender, report.item_index, &report.signature));
        match class {
            Some(SignatureClass::Invalid) => None,
            Some(SignatureClass::SessionOutcome) => {
                self.mark_verified(hash);
                None
            }
            Some(SignatureClass::SeparateRelease) => {
                self.mark_verified(hash);
                Some(ReleaseEffect::Log(report))
            }
            None if self.query_limiters.entry(sender).or_default().try_acquire(1, now) => {
                Some(ReleaseEffect::VerifyAndLog(report))
            }
            None => {
                tracing::debug!(?sender, "dropped a late signature that exceeds the rate limit");
                None
            }
        }
    }

    /// Adds the `hash` of a valid report to the cache.
    pub(super) fn mark_verified(&mut self, hash: Digest) {
        if self.current.len() == CACHE_CAPACITY {
            self.previous = mem::take(&mut self.current);
        }
        self.current.insert(hash);
    }
}
