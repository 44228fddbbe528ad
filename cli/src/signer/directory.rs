//! The options that locate and unlock a daemon's directory.

use std::path::{Path, PathBuf};

use anyhow::ensure;
use clap::builder::{OsStr, Resettable};
use manyseal_files::{self as files, FileAccess};
pub use manyseal_keyfile::passphrase::{read_new_passphrase, read_passphrase};
use manyseal_signer::{LockedStore, Protection, Store, get_default_directory};
use zeroize::Zeroizing;

use crate::terminal::print_notice;

#[derive(clap::Args)]
pub struct DirectoryArgs {
    /// The signer's directory
    #[arg(long, env = "MANYSEAL_SIGNER_DIR", default_value = Resettable::from(get_default_directory().map(|path| OsStr::from(path.into_os_string()))))]
    pub dir: PathBuf,
}

#[derive(clap::Args)]
pub struct StoreArgs {
    #[command(flatten)]
    location: DirectoryArgs,
    /// Read the passphrase from this file, which must be outside the signer's directory, rather
    /// than ask for it
    #[arg(long, env = "MANYSEAL_PASSPHRASE_FILE", value_name = "FILE")]
    pub passphrase_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct NewStoreArgs {
    #[command(flatten)]
    pub store_args: StoreArgs,
    /// Protect the directory with a passphrase that you type instead of the system's keyring
    #[arg(long)]
    passphrase: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("next").required(true))]
pub struct ProtectStoreArgs {
    #[command(flatten)]
    store_args: StoreArgs,
    /// Protect the directory with the system's keyring
    #[arg(long, group = "next")]
    keyring: bool,
    /// Protect the directory with a passphrase that you type
    #[arg(long, group = "next")]
    passphrase: bool,
    /// Protect the directory with the passphrase in this file
    #[arg(long, value_name = "FILE", group = "next")]
    new_passphrase_file: Option<PathBuf>,
}

impl StoreArgs {
    pub fn get_directory(&self) -> &Path {
        &self.location.dir
    }

    pub fn open_store(&self) -> anyhow::Result<Store> {
        Store::open(
            self.get_directory(),
            &self.get_passphrase(&LockedStore::from_directory(self.get_directory())?)?,
        )
    }

    pub fn get_passphrase(&self, locked_store: &LockedStore) -> anyhow::Result<Zeroizing<String>> {
        let prompt = || {
            read_passphrase(
                self.require_outside_directory(&self.passphrase_file)?,
                "Passphrase: ",
                "--passphrase-file",
            )
        };
        locked_store.read_keyring_passphrase().unwrap_or_else(prompt)
    }

    pub fn get_public_key_path(&self) -> PathBuf {
        self.get_directory().join("identity.pub")
    }

    pub fn write_public_key(&self, store: &Store) -> std::io::Result<()> {
        files::replace_file(
            &self.get_public_key_path(),
            store.identity().verifying_key().to_pem().as_bytes(),
            FileAccess::Everyone,
        )
    }

    /// Reads a new passphrase from `file`, or else from the terminal. `flag` is the option for `file`.
    fn read_passphrase_protection(
        &self,
        file: &Option<PathBuf>,
        flag: &str,
    ) -> anyhow::Result<Protection> {
        let file = self.require_outside_directory(file)?;
        Ok(Protection::Passphrase(read_new_passphrase(file, "New passphrase: ", flag)?))
    }

    fn require_outside_directory<'a>(
        &self,
        file: &'a Option<PathBuf>,
    ) -> anyhow::Result<Option<&'a PathBuf>> {
        if let (Some(file), Ok(directory)) = (file, self.get_directory().canonicalize()) {
            ensure!(
                !fs_err::canonicalize(file).is_ok_and(|file| file.starts_with(directory)),
                "{} is inside the signer's directory, with the shares that it encrypts; move the file elsewhere",
                file.display()
            );
        }
        Ok(file.as_ref())
    }
}

impl NewStoreArgs {
    pub fn choose_protection(&self) -> anyhow::Result<Protection> {
        Store::require_no_store(self.store_args.get_directory())?;
        let file = &self.store_args.passphrase_file;
        if !self.passphrase && file.is_none() {
            return Ok(Protection::Keyring);
        }
        self.store_args.read_passphrase_protection(file, "--passphrase-file")
    }
}

impl ProtectStoreArgs {
    pub fn change_protection(&self) -> anyhow::Result<()> {
        let locked_store = LockedStore::from_directory(self.store_args.get_directory())?;
        let choose_new_protection = || {
            if self.keyring {
                return Ok(Protection::Keyring);
            }
            self.store_args
                .read_passphrase_protection(&self.new_passphrase_file, "--new-passphrase-file")
        };
        locked_store.change_protection(
            &self.store_args.get_passphrase(&locked_store)?,
            choose_new_protection,
        )?;
        print_notice("Changed. Earlier copies of the directory keep their previous protection.");
        Ok(())
    }
}
