//! `manyseal key pin-legacy`.
//!
//! A `generate` proposal of format 1 names no key and requires no proof of possession, so its members could
//! sign a record of any key under it. The charter's `legacy_keys` binds each such proposal to one key. The
//! pairs come from members' own stores, since the host could list a forged pair.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, ensure};
use manyseal_charter::{Charter, Document, Proposal};
use manyseal_client::Client;
use manyseal_identity::{KeyId, ProposalId, base64::Base64};
use manyseal_threshold::{Certificate, KeyRecord};

use crate::{records::RecordLine, settings::Settings, terminal::print_notice};

#[derive(clap::Args)]
pub struct PinLegacyArgs {
    /// A file from `manyseal signer records`. Repeat the option, so that each key is listed by a
    /// member that you trust
    #[arg(long, value_name = "FILE", required = true)]
    records: Vec<PathBuf>,
    /// Also pin this refreshed or retired key to the proposal that the host lists, which no member can confirm
    #[arg(long, value_name = "KEY")]
    trust_host_for: Vec<KeyId>,
    /// Where to write the amendment
    #[arg(long, short, value_name = "FILE")]
    out: PathBuf,
}

/// The key ids that have been pinned so far, by proposal hash.
struct LegacyKeys<'a> {
    client: &'a Client,
    charter: &'a Charter,
    pins: BTreeMap<ProposalId, KeyId>,
    /// The keys of `--trust-host-for`.
    host_trusted_keys: &'a [KeyId],
}

/// A key record that the host lists, which has not been verified.
struct ListedRecord {
    document: Document,
    record: Base64,
    certificate: Vec<Base64>,
    /// Whether this is the latest record of a key that is not retired.
    is_in_use: bool,
}

pub fn write_amendment(options: &PinLegacyArgs, settings: &Settings) -> anyhow::Result<()> {
    let charter = settings.fetch_latest_charter()?;
    let client = settings.get_client()?;
    let pins = charter.legacy_keys.clone().unwrap_or_default();
    let mut legacy_keys =
        LegacyKeys { client, charter: &charter, pins, host_trusted_keys: &options.trust_host_for };
    for path in &options.records {
        manyseal_files::for_each_line(path, |line| match RecordLine::parse_line(line)? {
            RecordLine::Key(key) if Proposal::from_document(&key.proposal)?.accepts_any_key() => {
                legacy_keys.add_pin(&key.proposal, &key.record, key.certificate)
            }
            _ => Ok(()),
        })?;
    }
    for key in client.list_keys()? {
        legacy_keys.compare_with_host(key.id).with_context(|| format!("key {}", key.id))?;
    }
    let mut terms = charter.create_next_terms();
    terms.legacy_keys = Some(legacy_keys.pins);
    ensure!(
        terms.legacy_keys != charter.legacy_keys,
        "version {} of the charter already pins every legacy key in --records",
        charter.version
    );
    crate::charter::write_and_report_charter(&terms, Some(&charter), &options.out)
}

impl LegacyKeys<'_> {
    /// Verifies `record` and pins its key. Only the charter version of its proposal is used, since
    /// later versions lack the pin.
    fn add_pin(
        &mut self,
        document: &Document,
        record: &Base64,
        certificate: Vec<Base64>,
    ) -> anyhow::Result<()> {
        let record = KeyRecord::from_bytes(&record.0)?;
        let original =
            self.client.find_charter(self.charter, Proposal::from_document(document)?.charter)?;
        let original = original.context("the record's proposal names an unknown charter")?;
        record.check_origin(document, &Certificate(certificate), &original, &original)?;
        let proposal = document.proposal_id();
        let key = record.compute_key_id();
        for (&pinned_proposal, &pinned_key) in &self.pins {
            ensure!(
                (pinned_proposal == proposal) == (pinned_key == key),
                "key {key} under proposal {proposal} conflicts with key {pinned_key} under proposal \
                 {pinned_proposal}, so one of the two records is forged"
            );
        }
        self.pins.insert(proposal, key);
        Ok(())
    }

    /// Fails if clients would refuse the record that the host serves for `key` once the pins are in force. A
    /// key that has been refreshed or retired needs its pin only for new receipts of its earlier signatures.
    fn compare_with_host(&mut self, key: KeyId) -> anyhow::Result<()> {
        let latest = self.client.fetch_key(key)?.description;
        let earlier = self.client.list_ceremonies(key)?.into_iter();
        let earlier = earlier.filter_map(|ceremony| {
            Some(ListedRecord {
                document: ceremony.proposal,
                record: ceremony.record?,
                certificate: ceremony.certificate,
                is_in_use: false,
            })
        });
        let latest = ListedRecord {
            document: latest.proposal,
            record: latest.record,
            certificate: latest.certificate,
            is_in_use: !latest.retired,
        };
        for ListedRecord { document, record, certificate, is_in_use } in
            [latest].into_iter().chain(earlier)
        {
            let parsed = KeyRecord::from_bytes(&record.0)?;
            let proposal = document.proposal_id();
            if parsed.proof.is_some()
                || !Proposal::from_document(&document)?.accepts_any_key()
                || self.pins.get(&proposal) == Some(&key)
            {
                continue;
            }
            ensure!(
                !is_in_use,
                "the host lists the key under proposal {proposal}, and no file in --records confirms that; add \
                 the file of one of its members"
            );
            if self.host_trusted_keys.contains(&key) {
                ensure!(parsed.compute_key_id() == key, "the host lists a record of another key");
                return self.add_pin(&document, &record, certificate);
            }
            print_notice(format_args!(
                "Key {key} is not pinned: only the host lists it under proposal {proposal}. See --trust-host-for."
            ));
            break;
        }
        Ok(())
    }
}
