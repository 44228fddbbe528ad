//! `manyseal signer`.

mod backup;
mod directory;
mod join;
mod journal;
mod key_shares;
mod lifecycle;

use std::path::PathBuf;

use directory::{DirectoryArgs, NewStoreArgs, StoreArgs};

use manyseal_signer::LockedStore;

use crate::{
    backup_unlock::BackupUnlockArgs,
    terminal::{FormatArgs, print_notice},
};

#[derive(clap::Subcommand)]
pub enum SignerCommand {
    /// Become a member, with the token that an administrator has sent you
    Join(join::JoinArgs),
    /// Report whether the daemon can sign, and how to fix any problem. Exits with 1 if the daemon
    /// cannot sign
    Status {
        #[command(flatten)]
        location: DirectoryArgs,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Take the daemon out of service until `resume`, also across restarts
    Pause(DirectoryArgs),
    /// Return the daemon to service
    Resume(DirectoryArgs),
    /// Give a running daemon its passphrase
    Unlock(StoreArgs),
    /// Show the signatures and ceremonies that the daemon has contributed to, newest first
    Journal(journal::JournalArgs),
    /// Co-sign the current audit log after an alarm that an administrator has explained
    AcceptLog(DirectoryArgs),
    /// Have the system start the daemon whenever you log in
    #[command(subcommand)]
    Service(lifecycle::ServiceCommand),
    /// Run the daemon in this terminal
    Run(lifecycle::RunArgs),
    /// Change the passphrase, or switch between a passphrase and the system's keyring
    Protect(directory::ProtectStoreArgs),
    /// Only create a directory and an identity, whose public key is added to a charter manually
    Init(NewStoreArgs),
    /// List the keys that this daemon holds a share of, or computes for
    Keys {
        #[command(flatten)]
        store_args: StoreArgs,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Write the daemon's charters and key records, which are public, for `manyseal key republish`
    Records {
        #[command(flatten)]
        store_args: StoreArgs,
        /// The output file for the records
        #[arg(long, short, value_name = "FILE")]
        out: PathBuf,
    },
    /// Write the identity, the charter and the shares to one encrypted file
    Backup(backup::BackupArgs),
    /// Decrypt and verify a backup, without restoring anything
    CheckBackup {
        file: PathBuf,
        #[command(flatten)]
        unlock: BackupUnlockArgs,
        #[command(flatten)]
        format: FormatArgs,
    },
    /// Create a new signer directory from a backup
    Restore(backup::RestoreArgs),
    /// Create a post-quantum age key pair for backups, as NAME.key and NAME.pub
    AgeIdentity { name: PathBuf },
}

pub fn run_command(command: SignerCommand) -> anyhow::Result<()> {
    match command {
        SignerCommand::Join(options) => join::run_command(&options),
        SignerCommand::Status { location, format } => {
            lifecycle::print_status(&location.dir, format)
        }
        SignerCommand::Pause(location) => lifecycle::pause_daemon(&location.dir),
        SignerCommand::Resume(location) => lifecycle::resume_daemon(&location.dir),
        SignerCommand::Unlock(store_args) => {
            manyseal_signer::control::unlock_daemon(
                store_args.get_directory(),
                store_args
                    .get_passphrase(&LockedStore::from_directory(store_args.get_directory())?)?,
            )?;
            print_notice("Unlocked.");
            Ok(())
        }
        SignerCommand::AcceptLog(location) => {
            manyseal_signer::control::accept_new_log(&location.dir)
        }
        SignerCommand::Journal(options) => journal::run_command(&options),
        SignerCommand::Service(command) => lifecycle::run_service_command(command),
        SignerCommand::Run(options) => lifecycle::run_daemon(options),
        SignerCommand::Protect(options) => options.change_protection(),
        SignerCommand::Init(store_args) => join::init_directory(&store_args),
        SignerCommand::Keys { store_args, format } => {
            key_shares::list_keys(&store_args.open_store()?, format)
        }
        SignerCommand::Records { store_args, out } => {
            key_shares::write_records(&store_args.open_store()?, &out)
        }
        SignerCommand::Backup(options) => backup::create_backup(&options),
        SignerCommand::CheckBackup { file, unlock, format } => {
            backup::print_backup(&unlock.open_backup(&file, 0)?, format)
        }
        SignerCommand::Restore(options) => backup::restore_backup(&options),
        SignerCommand::AgeIdentity { name } => backup::create_age_identity(&name),
    }
}
