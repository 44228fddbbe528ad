//! `manyseal identity`: creates key pairs, and changes how a private key file is encrypted.

use std::path::PathBuf;

use anyhow::{Context, ensure};
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::{Algorithm, SigningKey, to_pem};
use manyseal_keyfile::{Protection, encode_private_key, passphrase::read_new_passphrase};
use zeroize::Zeroizing;

use crate::{
    output::require_new_file,
    settings::Settings,
    terminal::{print_line, print_notice},
};

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true, subcommand_negates_reqs = true)]
pub struct IdentityArgs {
    #[command(subcommand)]
    command: Option<IdentityCommand>,
    /// Writes NAME.pub, which goes into the charter, and NAME.key, which stays private and is encrypted under the system's keyring unless an option says otherwise
    #[arg(required = true)]
    name: Option<PathBuf>,
    /// ML-DSA-44, ML-DSA-65, ML-DSA-87, Ed25519 or P-256
    #[arg(long, default_value = "ML-DSA-65")]
    algorithm: Algorithm,
    /// Encrypt the private key under a passphrase that you type, or that --key-passphrase-file
    /// supplies
    #[arg(long)]
    passphrase: bool,
    /// Do not encrypt the private key, such as for a service that starts unattended
    #[arg(long, conflicts_with = "passphrase")]
    unencrypted: bool,
}

#[derive(clap::Subcommand)]
enum IdentityCommand {
    /// Encrypt a private key file, or change its passphrase
    Protect(ProtectKeyArgs),
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("protection").required(true))]
struct ProtectKeyArgs {
    /// The private key file
    file: PathBuf,
    /// Encrypt the key under the system's keyring
    #[arg(long, group = "protection")]
    keyring: bool,
    /// Encrypt the key under a passphrase that you type
    #[arg(long, group = "protection")]
    passphrase: bool,
    /// Encrypt the key under the passphrase in this file
    #[arg(long, value_name = "FILE", group = "protection")]
    new_passphrase_file: Option<PathBuf>,
    /// Decrypt the key, such as for a service that starts unattended
    #[arg(long, group = "protection")]
    unencrypted: bool,
    /// Write a new file, such as a backup, and leave FILE unchanged
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
}

pub fn run_command(options: &IdentityArgs, settings: &Settings) -> anyhow::Result<()> {
    match &options.command {
        Some(IdentityCommand::Protect(options)) => protect_key(options, settings),
        None => create_key_pair(options, settings),
    }
}

fn create_key_pair(options: &IdentityArgs, settings: &Settings) -> anyhow::Result<()> {
    let name = options.name.as_ref().expect("clap requires NAME without a subcommand");
    let [private_path, public_path] =
        ["key", "pub"].map(|extension| name.with_added_extension(extension));
    require_new_file(&public_path)?;
    require_new_file(&private_path)?;
    let passphrase_files = &settings.key_passphrase_file;
    let protection = if options.unencrypted {
        None
    } else if options.passphrase || !passphrase_files.is_empty() {
        ensure!(passphrase_files.len() <= 1, "give one --key-passphrase-file for a new key");
        Some(read_protection(passphrase_files.first(), "--key-passphrase-file")?)
    } else {
        Some(Protection::Keyring)
    };

    let key = SigningKey::new_random(options.algorithm);
    let pem = encode_private_key(key.as_pkcs8(), protection.as_ref()).with_context(|| {
        format!("cannot encrypt {} (a service's key may be --unencrypted)", private_path.display())
    })?;
    files::create_file(&private_path, pem.as_bytes(), FileAccess::Owner)?;
    files::create_file(
        &public_path,
        key.verifying_key().to_pem().as_bytes(),
        FileAccess::Everyone,
    )?;
    print_notice(format_args!("Wrote {} and {}.", private_path.display(), public_path.display()));
    print_notice(describe_protection(protection.as_ref()));
    print_notice("The fingerprint is");
    Ok(print_line(key.fingerprint())?)
}

/// The new contents are decrypted once before they are written, and they replace the file
/// atomically, so no failure leaves the key unreadable.
fn protect_key(options: &ProtectKeyArgs, settings: &Settings) -> anyhow::Result<()> {
    if let Some(out) = &options.out {
        require_new_file(out)?;
    }
    let key_reader = settings.get_key_reader()?;
    let (pkcs8, other_blocks) = manyseal_pkix::read_file(&options.file, |bundle| {
        let others = bundle.objects().iter().filter(|object| !object.kind.is_private_key());
        if let Some(unknown) =
            others.clone().find(|object| object.kind.get_pem_label().contains("PRIVATE KEY"))
        {
            anyhow::bail!(
                "the file's {} block would stay unencrypted; move that block to another file",
                unknown.kind.get_pem_label()
            );
        }
        let other_blocks = String::from_iter(
            others.map(|object| to_pem(object.kind.get_pem_label(), &object.der)),
        );
        Ok((key_reader.extract_private_key(bundle, &options.file)?, other_blocks))
    })?;
    let protection = if options.unencrypted {
        None
    } else if options.keyring {
        Some(Protection::Keyring)
    } else {
        Some(read_protection(options.new_passphrase_file.as_ref(), "--new-passphrase-file")?)
    };

    let key_block = encode_private_key(&pkcs8, protection.as_ref())?;
    let pem = Zeroizing::new([key_block.as_str(), &other_blocks].concat());
    match &options.out {
        Some(out) => {
            files::create_file(out, pem.as_bytes(), FileAccess::Owner)?;
            print_notice(format_args!("Wrote {}.", out.display()));
        }
        None => {
            // Replacing a symbolic link would leave its target unprotected.
            let target = fs_err::canonicalize(&options.file)?;
            files::replace_file(&target, pem.as_bytes(), FileAccess::Owner)?;
            print_notice(format_args!(
                "Changed {}. Earlier copies keep their previous protection.",
                target.display()
            ));
        }
    }
    print_notice(describe_protection(protection.as_ref()));
    Ok(())
}

fn read_protection(passphrase_file: Option<&PathBuf>, flag: &str) -> anyhow::Result<Protection> {
    read_new_passphrase(passphrase_file, "New passphrase: ", flag).map(Protection::Passphrase)
}

fn describe_protection(protection: Option<&Protection>) -> &'static str {
    match protection {
        None => "The private key is not encrypted.",
        Some(Protection::Passphrase(_)) => "The private key is encrypted under the passphrase.",
        Some(Protection::Keyring) => {
            "Only this user's keyring can decrypt the private key. \
             Create a backup with `manyseal identity protect FILE --passphrase --out BACKUP`."
        }
    }
}
