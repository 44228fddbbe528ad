//! Encrypted key files, opened through a passphrase file, a terminal or the keyring.

use std::{
    fs,
    io::{Read, Write},
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::{Command, Output, Stdio},
};

use manyseal_client::Config;
use manyseal_identity::{Algorithm, SigningKey, to_pem};
use manyseal_testbed::{Demo, wait_until};
use openssl::pkey::PKey;

use crate::{
    MANYSEAL, create_payload, der_builder::*, split_arguments, start_demo,
    start_demo_with_approvals, submit_request,
};

const PASSPHRASE: &str = "correct horse battery";

/// Builds a `manyseal` command with no controlling terminal and a nonexistent session bus.
fn build_command(directory: &Path, line: &str) -> Command {
    let mut command = Command::new("/usr/bin/setsid");
    command
        .args(["--wait", MANYSEAL])
        .args(split_arguments(line))
        .current_dir(directory)
        .env_clear();
    command.env("DBUS_SESSION_BUS_ADDRESS", "unix:path=no-bus").env("HOME", directory);
    if directory.join("client.toml").exists() {
        command.env("MANYSEAL_CONFIG", "client.toml");
    }
    command
}

#[track_caller]
fn assert_success(directory: &Path, line: &str) -> String {
    let Output { status, stdout, stderr } = build_command(directory, line).output().unwrap();
    assert!(status.success(), "{line}: {}", String::from_utf8_lossy(&stderr));
    String::from_utf8(stdout).unwrap()
}

#[track_caller]
fn assert_failure(directory: &Path, line: &str, expected: &str) {
    let Output { status, stderr, .. } = build_command(directory, line).output().unwrap();
    let message = String::from_utf8(stderr).unwrap();
    assert!(status.code() == Some(1) && message.contains(expected), "{line}: {message}");
}

/// Runs `manyseal` on a pseudo-terminal, and sends the reply to each prompt in `dialogue`.
/// Returns whether the command succeeded, and the terminal transcript.
fn run_on_terminal(directory: &Path, line: &str, dialogue: &[(&str, &str)]) -> (bool, String) {
    let command_line = format!("{} {line}", shlex::try_quote(MANYSEAL).unwrap());
    let mut child = Command::new("timeout")
        .args(["120", "script", "--quiet", "--return", "--command", &command_line, "/dev/null"])
        .current_dir(directory)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut input = child.stdin.take().unwrap();
    let mut output = child.stdout.take().unwrap();
    let mut transcript = Vec::new();
    for (prompt, reply) in dialogue {
        while !transcript.ends_with(prompt.as_bytes()) {
            let mut byte = [0];
            let result = output.read_exact(&mut byte);
            assert!(result.is_ok(), "no {prompt:?} in {}", String::from_utf8_lossy(&transcript));
            transcript.extend(byte);
        }
        writeln!(input, "{reply}").unwrap();
    }
    output.read_to_end(&mut transcript).unwrap();
    (child.wait().unwrap().success(), String::from_utf8(transcript).unwrap())
}

/// Returns the SubjectPublicKeyInfo of the key in `path`, which OpenSSL decrypts.
fn decrypt_with_openssl(path: &Path, passphrase: &str) -> Vec<u8> {
    let pem = fs::read_to_string(path).unwrap();
    assert!(pem.starts_with("-----BEGIN ENCRYPTED PRIVATE KEY-----"));
    let key = PKey::private_key_from_pem_passphrase(pem.as_bytes(), passphrase.as_bytes());
    key.unwrap().public_key_to_der().unwrap()
}

fn read_public_key(path: &Path) -> Vec<u8> {
    PKey::public_key_from_pem(&fs::read(path).unwrap()).unwrap().public_key_to_der().unwrap()
}

fn encrypt_keys(demo: &Demo, names: &[&str]) {
    fs::write(demo.resolve_path("passphrase"), PASSPHRASE).unwrap();
    for name in names {
        let line = format!("identity protect {name}.key --new-passphrase-file passphrase");
        assert_success(&demo.resolve_path(""), &line);
    }
}

#[test]
fn writes_plaintext_key_only_with_unencrypted_flag() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    fs::write(directory.join("short"), "too short").unwrap();
    assert_failure(directory, "identity a", "cannot use the system's keyring");
    assert_failure(directory, "identity a --passphrase", "give --key-passphrase-file");
    assert_failure(directory, "identity a --key-passphrase-file short", "at least 12 characters");
    assert_eq!(fs::read_dir(directory).unwrap().count(), 1);

    fs::write(directory.join("passphrase"), format!("{PASSPHRASE}\r\n")).unwrap();
    for algorithm in ["ML-DSA-65", "Ed25519", "P-256"] {
        let options = format!("--algorithm {algorithm} --key-passphrase-file passphrase");
        assert_success(directory, &format!("identity {algorithm} {options}"));
        assert_eq!(
            decrypt_with_openssl(&directory.join(format!("{algorithm}.key")), PASSPHRASE),
            read_public_key(&directory.join(format!("{algorithm}.pub")))
        );
    }
    assert_success(directory, "identity service --unencrypted");
    SigningKey::from_pem(&fs::read(directory.join("service.key")).unwrap()).unwrap();
}

#[test]
fn preserves_key_and_certificate_when_protection_changes() {
    let directory = tempfile::tempdir().unwrap();
    let directory = directory.path();
    let key = SigningKey::new_random(Algorithm::MlDsa65);
    let certificate = ParentAuthority::new_random().build_root(LONG_VALIDITY, &[]);
    let original = [key.to_pem().as_str(), &to_pem("CERTIFICATE", &certificate)].concat();
    let path = directory.join("target.key");
    fs::write(&path, &original).unwrap();
    symlink(&path, directory.join("link")).unwrap();
    for (name, passphrase) in [("old", PASSPHRASE), ("new", "another passphrase"), ("short", "x")] {
        fs::write(directory.join(name), passphrase).unwrap();
    }

    assert_success(directory, "identity protect link --new-passphrase-file old");
    assert_eq!(decrypt_with_openssl(&path, PASSPHRASE), key.verifying_key().as_der());
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
    let encrypted = fs::read(&path).unwrap();
    for (options, expected) in [
        ("new --unencrypted", "the passphrase in new does not decrypt the key"),
        ("old --new-passphrase-file short", "at least 12 characters"),
        ("old --new-passphrase-file missing", "missing"),
        ("old --passphrase", "give --new-passphrase-file"),
        ("old --keyring", "cannot use the system's keyring"),
        ("old --unencrypted --out new", "exists already"),
    ] {
        let line = format!("identity protect link --key-passphrase-file {options}");
        assert_failure(directory, &line, expected);
        assert_eq!(fs::read(&path).unwrap(), encrypted);
    }

    let protect = "identity protect link --key-passphrase-file old";
    assert_success(directory, &format!("{protect} --new-passphrase-file new"));
    assert_failure(directory, &format!("{protect} --unencrypted"), "does not decrypt");
    assert_success(directory, &format!("{protect} --key-passphrase-file new --unencrypted"));
    assert_eq!(fs::read_to_string(&path).unwrap(), original);
}

#[test]
fn opens_encrypted_key_with_passphrase_file_in_each_command() {
    let demo = start_demo_with_approvals(1);
    let directory = &demo.resolve_path("");
    encrypt_keys(&demo, &["admin", "approver-1", "demo"]);
    let session = submit_request(&demo, &demo.build_request_params(create_payload("a message"))).id;
    assert_success(
        directory,
        "key propose --profile p1 --threshold 2 --policy demo --out new.json",
    );
    for line in [
        "endorse new.json --identity admin.key --yes".to_owned(),
        "console --identity admin.key".to_owned(),
        format!("approve {session} --identity approver-1.key --yes"),
        format!("key refresh {} --yes", demo.summary.key),
    ] {
        assert_failure(directory, &line, "from a terminal; give --key-passphrase-file");
        assert_success(directory, &format!("{line} --key-passphrase-file passphrase"));
    }
    // `pair` reads the keys before it waits for a daemon.
    let pair = "pair newcomer --identity demo.key --yes --key-passphrase-file passphrase";
    assert_failure(directory, pair, "demo.key is not the key of an administrator");
}

#[test]
fn reads_requester_key_passphrase_file_from_client_settings() {
    let demo = start_demo(2, 2);
    let directory = &demo.resolve_path("");
    encrypt_keys(&demo, &["demo"]);
    assert_failure(directory, "sign passphrase", "demo.key: the key is encrypted");
    let settings = fs::read_to_string(demo.resolve_path("client.toml")).unwrap();
    fs::write(demo.resolve_path("client.toml"), settings + "key_passphrase_file = 'passphrase'\n")
        .unwrap();
    assert_success(directory, "sign passphrase");

    let config = Config::from_file(&demo.resolve_path("client.toml")).unwrap();
    let key = config.create_key_reader().read_signing_key(&config.requester_key.unwrap());
    assert_eq!(key.unwrap().fingerprint(), demo.requester.fingerprint());
}

#[test]
fn contributes_to_a_sum_with_encrypted_keys() {
    let demo = start_demo(2, 3);
    let directory = &demo.resolve_path("");
    let names = ["a", "b", "c"];
    fs::write(demo.resolve_path("passphrase"), PASSPHRASE).unwrap();
    fs::write(demo.resolve_path("values.csv"), "2\n").unwrap();
    let mut draft = "name = 'test'\nprotocol = 'assisted'\nlength = 1\ndecimals = 0\nbound = 10\n[contributors]\n".to_owned();
    for name in names {
        assert_success(directory, &format!("identity {name} --key-passphrase-file passphrase"));
        let public_key = read_public_key(&demo.resolve_path(&format!("{name}.pub")));
        fs::write(demo.resolve_path(&format!("{name}.der")), public_key).unwrap();
        draft += &format!("{name} = '{name}.der'\n");
    }
    fs::write(demo.resolve_path("cohort.toml"), draft).unwrap();
    assert_success(directory, "sum create cohort.toml --out cohort.json");
    assert_success(directory, "sum open cohort.json");
    for name in names {
        let line = format!("sum contribute cohort.json values.csv --round 1 --identity {name}.key");
        assert_success(directory, &format!("{line} --key-passphrase-file passphrase"));
    }
    assert_eq!(assert_success(directory, "sum wait cohort.json --round 1"), "6\n");
}

#[test]
fn prompts_on_a_terminal_once_for_each_key() {
    let demo = start_demo(2, 2);
    let directory = &demo.resolve_path("");
    let type_twice =
        |second| [("New passphrase: ", PASSPHRASE), ("Repeat the passphrase: ", second)];
    let (is_success, transcript) =
        run_on_terminal(directory, "identity typed --passphrase", &type_twice("a typing error"));
    assert!(!is_success && transcript.contains("the passphrases differ"), "{transcript}");
    for line in ["identity typed --passphrase", "identity protect admin.key --passphrase"] {
        let (is_success, transcript) = run_on_terminal(directory, line, &type_twice(PASSPHRASE));
        assert!(is_success, "{transcript}");
    }
    let public_key = read_public_key(&demo.resolve_path("typed.pub"));
    assert_eq!(decrypt_with_openssl(&demo.resolve_path("typed.key"), PASSPHRASE), public_key);

    let prompt = "Passphrase for admin.key: ";
    let console = "--config client.toml console --identity admin.key";
    let (is_success, transcript) = run_on_terminal(directory, console, &[(prompt, "wrong")]);
    assert!(!is_success && transcript.contains("does not decrypt the key"), "{transcript}");
    assert!(run_on_terminal(directory, console, &[(prompt, PASSPHRASE)]).0);

    let identities = "--identity admin.key --identity ./admin.key --identity demo.key";
    let pair = format!("--config client.toml pair newcomer {identities}");
    let (_, transcript) = run_on_terminal(directory, &pair, &[(prompt, PASSPHRASE)]);
    assert_eq!(transcript.matches("Passphrase for").count(), 1);
    assert!(transcript.contains("demo.key is not the key of an administrator"), "{transcript}");
}

#[test]
fn protects_key_with_keyring_by_default() {
    let mut demo = start_demo(2, 2);
    let directory = &demo.resolve_path("");
    let (home, bus) = crate::desktop::start_bus(&mut demo);
    let start_keyring = |demo: &mut Demo| {
        let mut keyring = Command::new("/usr/bin/gnome-keyring-daemon");
        keyring.args(["--foreground", "--components=secrets", "--unlock"]).env_clear();
        keyring.env("DBUS_SESSION_BUS_ADDRESS", &bus);
        keyring.env("HOME", home.path()).env("XDG_RUNTIME_DIR", home.path());
        keyring.stdin(fs::File::open(demo.resolve_path("token")).unwrap());
        demo.spawn_managed_process(keyring.stdout(Stdio::null()).stderr(Stdio::null()))
    };
    let run_with_bus = |line: &str| {
        let mut command = build_command(directory, line);
        let output = command.env("DBUS_SESSION_BUS_ADDRESS", &bus).output().unwrap();
        output.status.success().then_some(())
    };
    let keyring_pid = start_keyring(&mut demo);
    wait_until("the keyring stores a passphrase", || run_with_bus("identity carol"));
    run_with_bus("identity protect admin.key --keyring").unwrap();

    demo.kill_process(keyring_pid);
    let console = "console --identity admin.key";
    assert_failure(directory, console, "from the system's keyring");
    start_keyring(&mut demo);
    wait_until("the restarted keyring opens the key", || run_with_bus(console));

    fs::write(demo.resolve_path("passphrase"), PASSPHRASE).unwrap();
    run_with_bus("identity protect carol.key --new-passphrase-file passphrase --out backup")
        .unwrap();
    let public_key = read_public_key(&demo.resolve_path("carol.pub"));
    assert_eq!(decrypt_with_openssl(&demo.resolve_path("backup"), PASSPHRASE), public_key);
    assert_failure(directory, "identity protect carol.key --unencrypted", "the system's keyring");
}
