//! Argon2id and `initdb` take most of a demo's startup time, so the tests start from copies of
//! their output.

use std::{
    collections::BTreeSet,
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::{LazyLock, Mutex},
};

use manyseal_identity::base64;
use manyseal_signer::Argon2idParams;
use manyseal_testbed::{Demo, send_signal};
use nix::sys::signal::Signal::SIGTERM;
use serde::Deserialize;
use serde_json::Value;

use crate::{MANYSEAL, split_arguments};

/// The template directory, with an empty database in its `postgres` subdirectory.
static TEMPLATE_DIRECTORY: LazyLock<PathBuf> = LazyLock::new(|| {
    let directory = Path::new(env!("CARGO_TARGET_TMPDIR")).join("demos");
    fs::remove_dir_all(&directory).ok();
    fs::create_dir_all(&directory).unwrap();
    let mut demo = Demo::start(MANYSEAL, &split_arguments("--threshold 2 --signers 2"));
    demo.kill_process(demo.summary.pids.host);
    demo.execute_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public");
    demo.execute_sql("ALTER DATABASE template0 IS_TEMPLATE false");
    demo.execute_sql("DROP DATABASE template0");
    send_signal(demo.process.id() as i32, SIGTERM);
    demo.process.wait().unwrap();
    copy_directory(&demo.resolve_path("postgres"), &directory);
    directory
});

/// Starts a demo from a template. Demos with equal `arguments` share their identities and charter,
/// but have different threshold keys.
pub fn start_from_template(arguments: &str) -> Demo {
    static PREPARED: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let template = TEMPLATE_DIRECTORY.join(arguments.replace(' ', ""));
    let directory = Demo::create_temp_directory();
    let mut prepared = PREPARED.lock().unwrap();
    if prepared.insert(arguments.into()) {
        let mut demo = Command::new(MANYSEAL);
        demo.args(["demo", "--prepare-for", "later", "--dir"])
            .arg(&template)
            .args(split_arguments(arguments));
        assert!(demo.output().unwrap().status.success());
        fs::remove_file(template.join("client.toml")).unwrap();
        let paths =
            fs::read_dir(template.join("signers")).unwrap().map(|entry| entry.unwrap().path());
        for path in paths.filter(|path| path.is_dir()) {
            reduce_kdf_cost(&path);
        }
    }
    drop(prepared);
    copy_directory(&template.join("."), directory.path());
    copy_directory(&TEMPLATE_DIRECTORY.join("postgres"), directory.path());
    Demo::start_in(directory, MANYSEAL, &split_arguments(arguments), None)
}

/// Re-encrypts the store key in `directory` with the minimum Argon2id memory cost.
fn reduce_kdf_cost(directory: &Path) {
    let passphrase = fs::read_to_string(directory.with_extension("passphrase")).unwrap();
    let derive_key = |header: &Value| {
        Argon2idParams::deserialize(&header["argon2id"])
            .unwrap()
            .derive_sealing_key(&passphrase)
            .unwrap()
    };
    let path = directory.join("store.json");
    let mut header: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    let sealed = base64::decode_text(header["store_key"].as_str().unwrap()).unwrap();
    let store_key = derive_key(&header).unseal_data("store key", &sealed).unwrap();
    header["argon2id"]["memory_kib"] = 32.into();
    header["store_key"] =
        base64::encode_bytes(&derive_key(&header).seal_data("store key", &store_key)).into();
    fs::write(path, header.to_string()).unwrap();
}

fn copy_directory(source: &Path, destination: &Path) {
    assert!(Command::new("cp").arg("-a").args([source, destination]).status().unwrap().success());
}
