use manyseal_content::{
    TextSegment, decode_message, escape_text, format_hex_lines, split_segments,
};

fn summarise_message(message: &str) -> String {
    decode_message(message.as_bytes()).format_summary()
}

#[test]
fn escapes_every_category_of_hidden_character() {
    for code in [
        0, 0xD, 0x1B, 0x7F, 0x85, 0xA0, 0xAD, 0x34F, 0x378, 0x200B, 0x2028, 0x2029, 0x202E, 0x2800,
        0x3164, 0xE000, 0xFE0F, 0xFEFF, 0xE0041,
    ] {
        let hidden = char::from_u32(code).unwrap();
        assert_eq!(escape_text(&format!("a{hidden}b")), format!("a⟨U+{code:04X}⟩b"));
    }
}

#[test]
fn preserves_visible_text() {
    let text = "a b\tc\nžluťoučký 日本語 שלום 😀";
    assert_eq!(split_segments(text).collect::<Vec<_>>(), [TextSegment::Plain(text)]);
}

#[test]
fn drops_carriage_return_only_before_line_feed() {
    assert_eq!(escape_text("\r\na\r\nb\r\r\nc\r"), "\na\nb⟨U+000D⟩\nc⟨U+000D⟩");
}

#[test]
fn escapes_forged_escape_sequence() {
    assert_eq!(escape_text("⟨U+202E⟩"), "⟨U+27E8⟩U+202E⟩");
    assert_eq!(escape_text("\u{2329}"), "⟨U+2329⟩");
}

#[test]
fn formats_offset_and_16_bytes_per_hex_line() {
    assert_eq!(
        format_hex_lines(&Vec::from_iter(0..18)).collect::<Vec<_>>(),
        ["00000000  00 01 02 03 04 05 06 07 08 09 0a 0b 0c 0d 0e 0f", "00000010  10 11"]
    );
}

#[test]
fn summarises_start_of_message() {
    for (message, expected) in [
        (r#"{"amount": 25000, "to": {"ids": [1, "x"]}}"#, "amount: 25000, to: {ids: [1, x]}"),
        (r#"{"a\n": "\u0000"}"#, "a⟨U+000A⟩: ⟨U+0000⟩"),
        ("{}", "JSON"),
        (" two\r\n\tlines\u{202E}\n", "two lines⟨U+202E⟩"),
        ("", "Empty message"),
        ("\0", "Binary data"),
    ] {
        assert_eq!(summarise_message(message), expected);
    }
}

#[test]
fn quotes_string_with_separators_in_summary() {
    assert_eq!(summarise_message(r#"{"to": "x\", amount: 5"}"#), r#"to: "x\", amount: 5""#);
}

#[test]
fn truncates_long_summary_between_escape_sequences() {
    assert_eq!(summarise_message(&"é".repeat(500)), "é".repeat(120) + "…");
    assert_eq!(
        summarise_message(&format!("a{}", "\u{7}".repeat(99))),
        format!("a{}…", "⟨U+0007⟩".repeat(14))
    );
}
