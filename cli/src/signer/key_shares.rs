//! `manyseal signer keys` and `records`.

use std::{fmt, path::Path};

use manyseal_charter::Profile;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::KeyId;
use manyseal_mldsa::Level;
use manyseal_signer::Store;
use manyseal_threshold::{KeyRecord, KeyStore};
use serde::Serialize;

use crate::{
    records::RecordLine,
    terminal::{FormatArgs, print_notice},
};

#[derive(Serialize)]
pub struct StoredKeySummary {
    key: KeyId,
    algorithm: Level,
    profile: Profile,
    threshold: usize,
    #[serde(rename = "members")]
    member_count: usize,
    epoch: u32,
    state: &'static str,
}

impl StoredKeySummary {
    pub fn new(record: &KeyRecord, state: &'static str) -> Self {
        let &KeyRecord { level: algorithm, scheme, threshold, epoch, .. } = record;
        Self {
            key: record.compute_key_id(),
            algorithm,
            profile: scheme.profile(),
            threshold,
            member_count: record.members.len(),
            epoch,
            state,
        }
    }
}

impl fmt::Display for StoredKeySummary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { key, algorithm, profile, threshold, member_count, epoch, state } = self;
        write!(
            f,
            "{key}  {algorithm}  {profile}  {threshold} of {member_count}  epoch {epoch}  {state}"
        )
    }
}

/// Prints the keys in `store`. A corrupt file is reported and skipped, so that the other keys are
/// still listed.
pub fn list_keys(store: &Store, format: FormatArgs) -> anyhow::Result<()> {
    let summarize_share = |proposal| {
        let state = store
            .load_certificate(proposal)?
            .map_or("not confirmed by all members", |_| "confirmed");
        Ok(store
            .load_share(proposal)?
            .map(|key_share| StoredKeySummary::new(&key_share.record, state)))
    };
    let summarize_committee_key = |record| {
        Ok(store
            .load_committee_state(record)?
            .map(|key_state| StoredKeySummary::new(&key_state.record, "on its committee")))
    };
    let results = store
        .list_share_proposals()?
        .into_iter()
        .map(summarize_share)
        .chain(store.list_committee_records()?.into_iter().map(summarize_committee_key));
    let summaries = Vec::from_iter(results.filter_map(skip_unreadable_file));
    Ok(format.print_list(&summaries)?)
}

pub fn write_records(store: &Store, out: &Path) -> anyhow::Result<()> {
    let charters = store.load_charter_versions()?.into_iter().map(RecordLine::Charter);
    let keys = store
        .list_share_proposals()?
        .into_iter()
        .filter_map(|proposal| skip_unreadable_file(store.load_publication(proposal)));
    let unconfirmed =
        skip_unreadable_file(store.list_unconfirmed_ceremonies().map(Some)).into_iter().flatten();
    let unconfirmed = unconfirmed.map(|(key, ceremony)| RecordLine::Unconfirmed { key, ceremony });
    files::create_file_with(out, FileAccess::Owner, |file| {
        for record in charters.chain(unconfirmed).chain(keys.map(RecordLine::Key)) {
            serde_json::to_writer(&mut *file, &record)?;
            writeln!(file)?;
        }
        anyhow::Ok(())
    })?;
    print_notice(format_args!(
        "Wrote {}, for `manyseal key republish`. The file contains no secret.",
        out.display()
    ));
    Ok(())
}

fn skip_unreadable_file<T>(result: std::io::Result<Option<T>>) -> Option<T> {
    result.inspect_err(|error| print_notice(format_args!("SKIPPED: {error}"))).ok().flatten()
}
