use std::fs;

use manyseal_mldsa::Level;
use manyseal_testbed::{Demo, Liboqs};
use openssl::{md_ctx::MdCtx, pkey::PKey};

use crate::MANYSEAL;

pub fn verify_with_openssl(pem: &str, message: &[u8], context: &[u8], signature: &[u8]) -> bool {
    assert!(openssl::version::number() >= 0x3050_0000);
    let key = PKey::public_key_from_pem(pem.as_bytes()).unwrap();
    let mut verifier = MdCtx::new().unwrap();
    verifier.digest_verify_init(None, &key).unwrap().set_context_string(context).unwrap();
    verifier.digest_verify(message, signature).unwrap_or(false)
}

#[test]
fn verifies_signatures_with_liboqs_and_openssl_at_every_level() {
    for (level, profile) in Level::ALL.into_iter().flat_map(|level| [(level, "p1"), (level, "p3")])
    {
        let demo =
            Demo::start(MANYSEAL, &["--level", &level.to_string()[7..], "--profile", profile]);
        let pem = demo.run_command_expecting_success(&["key", "export"]);
        let raw_public_key =
            PKey::public_key_from_pem(pem.as_bytes()).unwrap().raw_public_key().unwrap();
        let longest_context = "c".repeat(255);
        for (len, context, uses_mu) in [
            (0, "", false),
            (33, "payments", false),
            (33, "payments", true),
            (1 << 20, &longest_context, false),
            (3 << 20, "", false),
        ] {
            let message = Vec::from_iter((0..len).map(|n: u32| (n % 251) as u8));
            fs::write(demo.resolve_path("message"), &message).unwrap();
            let arguments = ["sign", "message", "--context", context, "--mu"];
            demo.run_command_expecting_success(&arguments[..4 + usize::from(uses_mu)]);
            let signature = fs::read(demo.resolve_path("message.sig")).unwrap();
            for (context, is_valid) in [(context.as_bytes(), true), (b"another", false)] {
                assert_eq!(
                    Liboqs::new(level).verify_signature(
                        &raw_public_key,
                        &message,
                        context,
                        &signature
                    ),
                    is_valid
                );
                assert_eq!(verify_with_openssl(&pem, &message, context, &signature), is_valid);
            }
        }
    }
}
