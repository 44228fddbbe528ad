//! Tests the parsers with the fuzzer's seed inputs, and with deeply nested input.

use manyseal_fuzz::PARSERS;

#[test]
fn accepts_samples_and_handles_truncation_without_panic() {
    for parser in PARSERS {
        for (n, sample) in (parser.create_samples)().into_iter().enumerate() {
            assert!((parser.parse)(&sample).is_some(), "{} refuses sample {n}", parser.name);
            (0..8).for_each(|eighths| _ = (parser.parse)(&sample[..sample.len() * eighths / 8]));
        }
    }
}

/// A test's thread has 2 MiB of stack, so any recursion over the input would overflow it.
#[test]
fn refuses_deeply_nested_input() {
    let rule = "permit (principal, action, resource) when { ";
    for (prefix, nested_token) in [
        ("", "["),
        ("", r#"{"a":"#),
        (rule, "("),
        (rule, "if true then "),
        (rule, "!"),
        (rule, "["),
    ] {
        for depth in [2_000, 200_000] {
            let input = prefix.to_owned() + &nested_token.repeat(depth);
            for parser in
                PARSERS.iter().filter(|parser| !["frame", "message"].contains(&parser.name))
            {
                assert!(
                    (parser.parse)(input.as_bytes()).is_none(),
                    "{} accepts {nested_token}",
                    parser.name
                );
            }
        }
    }
}
