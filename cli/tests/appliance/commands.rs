//! The `sign`, `verify` and `key` commands.

use std::{fs, process::Stdio};

use crate::{run_expecting_failure, start_demo};

#[test]
fn verifies_only_matching_file_context_and_signature() {
    let demo = start_demo(2, 2);
    fs::write(
        demo.resolve_path("key.pem"),
        demo.run_command_expecting_success(&["key", "export"]).replace('\n', "\r\n"),
    )
    .unwrap();
    fs::write(demo.resolve_path("a file"), "one").unwrap();
    demo.run_command_expecting_success(&["sign", "a file", "--context", "ab"]);
    let signature = fs::read(demo.resolve_path("a file.sig")).unwrap();
    demo.kill_process(demo.summary.pids.host);

    let verify = ["verify", "a file", "--public-key", "key.pem", "--context-hex", "6162"];
    assert!(demo.run_command_expecting_success(&verify).contains(&demo.summary.key.to_string()));
    assert!(run_expecting_failure(&demo, &verify[..4]).contains("NOT valid"));
    fs::write(demo.resolve_path("a file.sig"), [&signature[..], b"\n"].concat()).unwrap();
    assert!(run_expecting_failure(&demo, &verify).contains("the signature has 3310 bytes"));
    fs::write(demo.resolve_path("a file.sig"), signature).unwrap();
    fs::write(demo.resolve_path("a file"), "two").unwrap();
    assert!(run_expecting_failure(&demo, &verify).contains("NOT valid"));
    assert!(run_expecting_failure(&demo, &["sign", "a file"]).contains("cannot reach the host"));
}

#[test]
fn signs_standard_input_and_overwrites_only_signature_files() {
    let demo = start_demo(2, 2);
    let open_sample = || Stdio::from(fs::File::open(demo.resolve_path("sample.txt")).unwrap());
    fs::write(
        demo.resolve_path("piped.sig"),
        demo.build_command(&["sign", "-"]).stdin(open_sample()).output().unwrap().stdout,
    )
    .unwrap();
    demo.run_command_expecting_success(&["verify", "sample.txt", "--signature", "piped.sig"]);

    assert!(
        run_expecting_failure(&demo, &["sign", "sample.txt", "--out", "demo.key"])
            .contains("is not a signature")
    );
    assert!(
        run_expecting_failure(&demo, &["sign", "piped.sig", "--out", "./piped.sig"])
            .contains("is a file to be signed")
    );
    assert!(run_expecting_failure(&demo, &["sign", "missing"]).contains("missing"));
    assert!(
        run_expecting_failure(&demo, &["sign", "sample.txt", "--context", &"c".repeat(256)])
            .contains("the limit is 255")
    );
    assert!(run_expecting_failure(&demo, &["identity", "demo"]).contains("exists already"));
}

#[test]
fn creates_endorsed_second_key_with_own_members_and_level() {
    let demo = start_demo(2, 4);
    let propose = "key propose --threshold 2 --members signer-4,signer-2 --level 87 --policy demo --out new.json";
    demo.run_command_expecting_success(&Vec::from_iter(propose.split(' ')));
    assert!(
        run_expecting_failure(&demo, &["key", "create", "new.json"])
            .contains("0 of the 1 `endorsements`")
    );
    assert!(
        run_expecting_failure(&demo, &["endorse", "new.json", "--identity", "demo.key", "--yes"])
            .contains("not the key of an administrator")
    );
    assert!(
        run_expecting_failure(&demo, &["endorse", "new.json", "--identity", "admin.key"])
            .contains("give --yes")
    );
    let output = demo.run_command_expecting_success(&[
        "endorse",
        "new.json",
        "--identity",
        "admin.key",
        "--yes",
    ]);
    assert!(output.contains("Any 2 of these 2 sign:\n    signer-4"), "{output}");

    let key = demo.run_command_expecting_success(&["key", "create", "new.json"]);
    assert_eq!(demo.run_command_expecting_success(&["key", "create", "new.json"]), key);
    let key = key.trim();
    assert!(
        demo.run_command_expecting_success(&["key", "list"])
            .contains(&format!("{key}  ML-DSA-87  P1  2 of 2"))
    );
    demo.run_command_expecting_success(&["sign", "sample.txt", "--key", key]);
    assert!(
        demo.run_command_expecting_success(&["verify", "sample.txt", "--key", key])
            .contains("ML-DSA-87")
    );
    for (signer, key_count) in [("signers/signer-1", 2), ("signers/signer-2", 3)] {
        let passphrase = format!("{signer}.passphrase");
        let listed = demo.run_command_expecting_success(&[
            "signer",
            "keys",
            "--dir",
            signer,
            "--passphrase-file",
            &passphrase,
        ]);
        assert_eq!(listed.lines().count(), key_count);
    }
}
