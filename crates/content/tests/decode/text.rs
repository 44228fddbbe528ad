use manyseal_content::{Body, Content, Format, decode_message};
use strum::VariantNames;

use crate::{assert_fallback, assert_plain_text};

#[test]
fn classifies_utf8_without_nul_as_text() {
    for text in ["", " ", "release 1.2\r\n", "žluťoučký", "0", "example.com", "\u{FEFF}hello"] {
        assert_plain_text(text);
    }
}

#[test]
fn classifies_invalid_utf8_or_nul_as_binary() {
    for bytes in [&b"a\0b"[..], b"caf\xe9", b"{\x80", b"\x30\x82\x01", b"\x30\x03\x02\x01\x00"] {
        let binary = Content { format: Format::Binary, body: Body::Binary, ambiguity: None };
        assert_eq!(decode_message(bytes), binary);
    }
}

#[test]
fn classifies_utf16_as_binary_and_reports_encoding() {
    assert_fallback(b"\xff\xfe{\0}\0", Format::Binary, "UTF-16");
    assert_fallback(b"\xfe\xff\0{\0}", Format::Binary, "UTF-16");
}

#[test]
fn preserves_format_names_used_by_policies() {
    assert_eq!(
        Format::VARIANTS.join(" "),
        "json jwt signed-jwt certificate signed-certificate certificate-request \
         signed-certificate-request revocation-list text ambiguous binary"
    );
}
