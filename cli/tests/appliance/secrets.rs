//! Searches the appliance's logs, errors, metrics and database for every secret.

use std::{fs, process::Command};

use manyseal_identity::base64;
use manyseal_testbed::Demo;
use manyseal_threshold::KeyStore;

use crate::{MANYSEAL, open_store, sign_sample_message, split_arguments};

/// Returns the last 24 bytes of `secret` as raw bytes, as a list of numbers, in hex, and in base64
/// at each alignment.
fn list_encodings(secret: &[u8]) -> Vec<Vec<u8>> {
    let suffix = &secret[secret.len().saturating_sub(24)..];
    let decimal_list = format!("{suffix:?}").replace(['[', ']'], "");
    let in_base64 =
        (0..3).map(|skip| base64::encode_bytes(&suffix[skip..skip + (suffix.len() - 2) / 3 * 3]));
    let texts = [hex::encode(suffix), decimal_list.replace(' ', ""), decimal_list]
        .into_iter()
        .chain(in_base64);
    texts.map(String::into_bytes).chain([suffix.into()]).collect()
}

fn contains_secret(haystack: &[u8], secret: &[u8]) -> bool {
    list_encodings(secret).iter().any(|needle| memchr::memmem::find(haystack, needle).is_some())
}

#[test]
fn leaks_no_secret_in_logs_errors_metrics_or_database() {
    for profile in ["p1", "p3"] {
        let arguments = format!("--profile {profile} --threshold 2 --signers 2");
        let demo = Demo::start_in(
            Demo::create_temp_directory(),
            MANYSEAL,
            &split_arguments(&arguments),
            Some("trace"),
        );
        let files = ["token", "enclave.token", "postgres/password", "signers/signer-1.passphrase"];
        let mut secrets = Vec::from(files.map(|file| fs::read(demo.resolve_path(file)).unwrap()));
        let created_token = demo.run_command_expecting_success(&split_arguments(
            "token create ledger --scope sign --requester demo",
        ));
        secrets.push(created_token.trim().into());
        for _ in 0..2 {
            let store = open_store(&demo, "signer-1");
            let shares = store
                .list_share_proposals()
                .unwrap()
                .into_iter()
                .map(|proposal| store.load_share(proposal).unwrap().unwrap().share);
            secrets.extend(shares.map(|share| share.to_bytes().to_vec()));
            secrets.extend([store.identity(), &demo.requester].map(|key| key.as_pkcs8().to_vec()));
            demo.run_command_expecting_success(&[
                "key",
                "refresh",
                &demo.summary.key.to_string(),
                "--yes",
            ]);
            sign_sample_message(&demo);
        }

        let mut all_output =
            Command::new("pg_dump").arg(&demo.summary.database_url).output().unwrap().stdout;
        assert!(
            contains_secret(&all_output, &demo.summary.key.0),
            "the search must find the key id, which is in the database dump"
        );
        let mistyped = format!("Bearer {}x", created_token.trim());
        for (method, path, token) in [
            ("GET", "/v1/metrics", None),
            ("GET", "/v1/status", None),
            ("GET", "/v1/tokens", None),
            ("GET", "/v1/status", Some(&*mistyped)),
            ("POST", "/v1/sessions", Some(&mistyped[..mistyped.len() - 1])),
        ] {
            let headers = Vec::from_iter(token.map(|token| ("Authorization", token)));
            all_output.extend(
                demo.send_http_request(method, path, &headers, b"").body.to_string().bytes(),
            );
        }
        // These commands fail on the settings line that contains a secret.
        for (file, command) in
            [("host.toml", "host broken.toml"), ("client.toml", "--config broken.toml status")]
        {
            let settings = fs::read_to_string(demo.resolve_path(file)).unwrap();
            fs::write(demo.resolve_path("broken.toml"), settings.replace("token = \"", "token = "))
                .unwrap();
            all_output.extend(
                Command::new(MANYSEAL)
                    .args(split_arguments(command))
                    .current_dir(demo.resolve_path(""))
                    .output()
                    .unwrap()
                    .stderr,
            );
        }
        for log in fs::read_dir(demo.resolve_path("logs"))
            .unwrap()
            .chain(fs::read_dir(demo.resolve_path("signers/signer-1/journal")).unwrap())
        {
            all_output.extend(fs::read(log.unwrap().path()).unwrap());
        }
        assert!(String::from_utf8_lossy(&all_output).contains(" DEBUG "));
        for (n, secret) in secrets.iter().enumerate() {
            assert!(!contains_secret(&all_output, secret), "secret {n} has leaked in {profile}");
        }
    }
}
