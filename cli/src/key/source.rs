//! Loads a complete private key on its owner's machine, from a key file or from members' backups.

use std::{collections::BTreeMap, path::PathBuf};

use anyhow::{Context, bail};
use manyseal_charter::{Ceremony, Profile};
use manyseal_identity::{Digest, KeyId, base64::Base64};
use manyseal_mldsa::{FullPublicKey, NttVector};
use manyseal_signer::owner::derive_owner_identity;
use manyseal_threshold::ceremony::reconstruct_secret;

use crate::{backup_unlock::BackupUnlockArgs, settings::Settings};

#[derive(clap::Args)]
#[command(next_help_heading = "Importing a key")]
pub struct KeySourceArgs {
    /// Deal this ML-DSA private key, in PKCS#8, from this machine
    #[arg(long, value_name = "FILE", conflicts_with = "recover")]
    import: Option<PathBuf>,
    /// Reconstruct the key with this id from backups, and deal it from this machine
    #[arg(long, value_name = "KEY", requires = "backup")]
    recover: Option<KeyId>,
    /// A member's backup. Recovery requires T backups from the same epoch
    #[arg(long, value_name = "FILE", requires = "recover")]
    backup: Vec<PathBuf>,
    #[command(flatten)]
    unlock: BackupUnlockArgs,
}

/// A complete private key, which its owner deals as shares in an import.
pub struct UnsharedKey {
    pub key: FullPublicKey,
    pub s1: NttVector,
    /// The latest epoch of the key's shares in the backups, or 0 for a key from a file.
    pub epoch: u32,
    pub profile: Option<Profile>,
}

impl KeySourceArgs {
    pub fn load_key(&self, settings: &Settings) -> anyhow::Result<Option<UnsharedKey>> {
        if let Some(path) = &self.import {
            let (key, s1) =
                settings.get_key_reader()?.read_private_key(path, FullPublicKey::from_pkcs8)?;
            return Ok(Some(UnsharedKey { key, s1, epoch: 0, profile: None }));
        }
        self.recover.map(|key| self.recover_key(key)).transpose()
    }

    fn recover_key(&self, id: KeyId) -> anyhow::Result<UnsharedKey> {
        let mut records = BTreeMap::new();
        for (index, path) in self.backup.iter().enumerate() {
            let backup = self.unlock.open_backup(path, index)?;
            for key_share in
                backup.shares.iter().filter(|key_share| key_share.record.compute_key_id() == id)
            {
                let entry =
                    records.entry((key_share.record.epoch, key_share.record.compute_hash()));
                let (_, shares) =
                    entry.or_insert_with(|| (key_share.record.clone(), BTreeMap::new()));
                shares.insert(backup.identity.fingerprint(), key_share.share.clone());
            }
        }
        let (latest_epoch, _) =
            *records.keys().last().context("no backup has a share of that key")?;
        for (record, shares) in records.values() {
            if let Some((key, s1)) = reconstruct_secret(record, &Vec::from_iter(shares.clone())) {
                return Ok(UnsharedKey {
                    key,
                    s1,
                    epoch: latest_epoch,
                    profile: Some(record.scheme.profile()),
                });
            }
        }
        let share_counts = records.values().map(|(record, shares)| {
            format!(
                "{} of the {} that epoch {} needs",
                shares.len(),
                record.threshold,
                record.epoch
            )
        });
        bail!(
            "the backups hold {}. Shares of different epochs do not combine",
            Vec::from_iter(share_counts).join(", and ")
        )
    }
}

impl UnsharedKey {
    pub fn compute_key_id(&self) -> KeyId {
        manyseal_charter::compute_key_id(self.key.public_key())
    }

    pub fn to_ceremony(&self) -> Ceremony {
        let rho = Digest(*self.key.rho());
        let t = Base64(self.key.t().to_bytes().to_vec());
        Ceremony::Import { rho, t, owner: derive_owner_identity(&self.s1).verifying_key().clone() }
    }
}
