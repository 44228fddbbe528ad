//! Verification of a receipt's co-signatures, which prove that the log contains the receipt's
//! entry, and under which charter version.

use std::collections::BTreeSet;

use anyhow::{Context, ensure};
use manyseal_api::Receipt;
use manyseal_charter::{Charter, CharterTerms, CharterVersion, Cosignature, Scheme};
use manyseal_identity::Fingerprint;
use manyseal_threshold::KeyRecord;

use crate::{WitnessQuorum, verify_inclusion};

/// Verified co-signatures of checkpoints that include one entry.
pub(super) struct VerifiedCosignatures<'a>(Vec<&'a Cosignature>);

impl<'a> VerifiedCosignatures<'a> {
    /// Verifies each co-signature, the charter that it names, and its inclusion proof for
    /// `entry_index`.
    pub(super) fn from_receipt(
        receipt: &'a Receipt,
        entry_index: u64,
        charters: &[Charter],
    ) -> anyhow::Result<Self> {
        let verified = receipt.witnesses.iter().map(|witness| {
            let cosignature = &witness.cosignature;
let daemon = witness.cosignature.daemon;
            let charter = charters.iter().rfind(|charter| charter.find_daemon(daemon).is_some());
            let charter = charter.with_context(|| format!("witness {daemon} is in no charter"))?;
            let name = charter.get_daemon_name(daemon);
            let entry = receipt.entry.as_bytes();
            ensure!(
                cosignature.verify_signature(charter)
                    && verify_inclusion(cosignature.to_checkpoint(), entry_index, entry, &witness.proof),
                "{name} has not co-signed a log that holds the receipt's entry"
            );
            if let Some(signed @ CharterVersion { version, hash }) = cosignature.charter {
                ensure!(
                    charters.iter().any(|charter| CharterVersion::from(charter) == signed),
                    "{name} co-signed under version {version} of the charter, {hash}, which the receipt omits"
                );
            }
            Ok(cosignature)
        });
        verified.collect::<anyhow::Result<_>>().map(Self)
    }

    pub(super) fn collect_daemons(&self) -> BTreeSet<Fingerprint> {
        self.0.iter().map(|cosignature| cosignature.daemon).collect()
    }

    /// Returns false if any co-signature is of format 1.
    pub(super) fn has_charter_in_every_cosignature(&self) -> bool {
        self.0.iter().all(|cosignature| cosignature.charter.is_some())
    }

    pub(super) fn find_highest_charter_version(&self) -> u32 {
        self.0.iter().map(|cosignature| cosignature.get_charter_version()).max().unwrap_or(0)
    }

    /// Returns the first version, from `claimed_version` on, for which the witnesses saw the entry
    /// before they adopted any later version.
    ///
    /// The quorums of both that version and the latest version must be met, because an early
    /// version may have too few members to outnumber the currently faulty ones. A member that
    /// joined later counts with the version that added it.
    pub(super) fn find_charter_in_force<'c>(
        &self,
        charters: &'c [Charter],
        claimed_version: u32,
        create_quorum: impl Fn(&'c CharterTerms) -> WitnessQuorum<'c>,
    ) -> Option<&'c Charter> {
        let latest = charters.last()?;
        let find_first_version = |member| {
            let first = charters.iter().find(|charter| charter.find_member(member).is_some());
            first.map_or(0, |charter| charter.version)
        };
        charters.iter().filter(|charter| charter.version >= claimed_version).find(|&charter| {
            let has_cosigned = |member| {
                let highest_version = charter.version.max(find_first_version(member));
                self.0.iter().any(|cosignature| {
                    cosignature.daemon == member
                        && cosignature.get_charter_version() <= highest_version
                })
            };
            [charter, latest]
                .into_iter()
                .all(|terms| create_quorum(terms).check_cosignatures(has_cosigned).is_ok())
        })
    }

    /// Returns true if the witnesses meet the rule under which hosts issued receipts of format 1:
    /// T members, where T is the threshold of `record`, or two parties of its P3 committee.
    pub(super) fn has_format_1_quorum(&self, record: &KeyRecord, charter: &CharterTerms) -> bool {
        let daemons = self.collect_daemons();
        let quorum = WitnessQuorum::new(charter, Some(0)).with_minimum(record.threshold);
        let party_count = match record.scheme {
            Scheme::P3(committee) => {
                committee.iter_daemons().filter(|party| daemons.contains(party)).count()
            }
            Scheme::P1 | Scheme::P2(_) => 0,
        };
        quorum.check_cosignatures(|daemon| daemons.contains(&daemon)).is_ok() || party_count >= 2
    }
}
