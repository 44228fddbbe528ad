use manyseal_content::{Format, Label, Number, Value, decode_message};

use crate::{assert_fallback, assert_plain_text, decode_fields};

#[track_caller]
fn assert_ambiguous(text: &str, cause: &str) {
    assert_fallback(text, Format::Ambiguous, cause);
}

fn parse_number(literal: &str) -> Number {
    match decode_fields(format!(r#"{{"n": {literal}}}"#), Format::Json).get("n") {
        Some(Value::Number(number)) => number.clone(),
        other => panic!("{other:?}"),
    }
}

#[test]
fn preserves_order_and_nesting_in_rows() {
    let fields =
        decode_fields(r#" {"z": [null, {"b": true}], "z.0": {}, "a": "x"} "#, Format::Json);
    let rows: Vec<_> = fields.iter_rows().map(|row| (row.depth, row.label)).collect();
    let key = Label::Key;
    let index = Label::Index;
    assert_eq!(
        rows,
        [
            (0, key("z")),
            (1, index(0)),
            (1, index(1)),
            (2, key("b")),
            (0, key("z.0")),
            (0, key("a"))
        ]
    );
    assert_eq!(fields.iter_rows().nth(3).unwrap().value, &Value::Bool(true));
}

#[test]
fn preserves_number_literals_next_to_strings_with_json_syntax() {
    let text = r#"{"1,\"2:[": 1.50, "\\": [[], {}, "\\\",3", -2E+1], "": 0}"#;
    let fields = decode_fields(text, Format::Json);
    let numbers = fields.iter_rows().filter_map(|row| match row.value {
        Value::Number(number) => Some(number.to_string()),
        _ => None,
    });
    assert_eq!(numbers.collect::<Vec<_>>(), ["1.50", "-2E+1", "0"]);
}

#[test]
fn converts_numbers_only_without_loss() {
    for (literal, integer, decimal) in [
        ("5", Some(5), Some("5.0")),
        ("5.0", Some(5), Some("5.0")),
        ("5e0", Some(5), Some("5.0")),
        ("2500e-2", Some(25), Some("25.0")),
        ("100.00", Some(100), Some("100.0")),
        ("-0", Some(0), Some("0.0")),
        ("0e99999999999999999999", Some(0), Some("0.0")),
        ("-0.050", None, Some("-0.05")),
        ("1e-4", None, Some("0.0001")),
        ("1e-5", None, None),
        ("0.30000000000000004", None, None),
        ("5e-324", None, None),
        ("922337203685477", Some(922337203685477), Some("922337203685477.0")),
        ("922337203685478", Some(922337203685478), None),
        ("-9007199254740991", Some(-9007199254740991), None),
    ] {
        let number = parse_number(literal);
        assert_eq!(
            (number.to_integer(), number.to_decimal().as_deref()),
            (integer, decimal),
            "{literal}"
        );
    }
}

#[test]
fn refuses_numbers_that_parsers_read_differently() {
    let long_literal = format!("1{}e-500", "0".repeat(500));
    for literal in [
        "9007199254740992",
        "-9007199254740993",
        "1e16",
        "1e400",
        "1e-400",
        "4e-324",
        "1e99999999999999999999",
        "1.0000000000000001",
        "3.141592653589793238462643383279",
        &long_literal,
    ] {
        assert_ambiguous(&format!("[{literal}]"), "round the number");
    }
}

#[test]
fn refuses_duplicate_key_at_any_depth() {
    assert_ambiguous(r#"{"to": 1, "to": 2}"#, "`to` appears twice");
    assert_ambiguous(r#"[{"a": [{"to": 1, "x": 0, "t\u006f": 1}]}]"#, "`to` appears twice");
    decode_fields(r#"{"to": {"to": 1}, "b": {"to": 2}}"#, Format::Json);
}

#[test]
fn refuses_keys_that_differ_only_by_case_or_form() {
    for (a, b) in [
        ("amount", "Amount"),
        ("sum", "\u{17F}um"),
        ("key", "\u{212A}ey"),
        ("id", "\u{131}d"),
        ("id", "\u{130}d"),
        ("straße", "STRA\u{1E9E}E"),
        ("file", "\u{FB01}le"),
        ("to", "ＴＯ"),
        ("\u{E9}", "E\u{301}"),
    ] {
        assert_ambiguous(&format!(r#"{{"{a}": 1, "{b}": 2}}"#), &format!("`{b}` for `{a}`"));
    }
    decode_fields(r#"{"e": 1, "é": 2, "z": 3, "ż": 4}"#, Format::Json);
}

#[test]
fn escapes_and_truncates_key_in_ambiguity_message() {
    let key = format!(r"\u001b\n{}", "k".repeat(1000));
    let ambiguity =
        decode_message(format!(r#"{{"{key}": 1, "{key}": 2}}"#).as_bytes()).ambiguity.unwrap();
    assert_eq!(ambiguity, format!("the key `⟨U+001B⟩⟨U+000A⟩{}…` appears twice", "k".repeat(24)));
}

#[test]
fn refuses_lone_surrogates() {
    for text in [r#"["\ud800"]"#, r#"["\udc00x"]"#, r#"{"\ud800\u0041": 1}"#] {
        assert_ambiguous(text, "lone surrogate");
    }
    assert_eq!(
        decode_fields(r#"["\ud83d\ude00"]"#, Format::Json),
        decode_fields(r#"["😀"]"#, Format::Json)
    );
}

#[test]
fn refuses_a_nul_in_a_key() {
    assert_ambiguous(r#"{"to\u0000x": 1}"#, "NUL");
}

#[test]
fn refuses_leading_or_trailing_data() {
    assert_ambiguous("\u{FEFF}{}", "byte order mark");
    assert_ambiguous("\u{A0}[1]", "white space");
    for text in ["{} {}", "{}x", "[1]\n[2]", "{}\u{A0}"] {
        assert_ambiguous(text, "follows");
    }
    assert_fallback("{\"a\": 1}\0", Format::Binary, "NUL");
}

#[test]
fn refuses_nesting_depth_over_32() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    decode_fields(nested(32), Format::Json);
    for text in [nested(33), "[".repeat(1 << 20), r#"{"a":"#.repeat(1 << 17)] {
        assert_ambiguous(&text, "nested");
    }
}

#[test]
fn refuses_syntax_that_only_lenient_parsers_accept() {
    for text in ["{", r#"{"a": 1,}"#, "\n{/**/}", "{a: 1}", r#"{"a": 01}"#, r#"[{"a": NaN}]"#] {
        assert_ambiguous(text, "not valid");
    }
}

#[test]
fn classifies_scalars_and_bracketed_text_as_plain_text() {
    for text in ["123", "null", "\"a\"", "[INFO] started", "[[bin]]", "[20240101120000123 up]"] {
        assert_plain_text(text);
    }
}
