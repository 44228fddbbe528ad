use manyseal_charter::{InvalidRequest, MAX_MESSAGE_LEN, Payload, Request};
use manyseal_identity::base64::encode_bytes;
use rand::{RngExt, SeedableRng, rngs::StdRng};

fn build_body(payload: &str) -> String {
    let key = "ab".repeat(32);
    format!(
        r#"{{"type":"sign","id":"1","requester":"r","key":"{key}",{payload},"expires_at":"2030-01-01T01:00:00+01:00"}}"#
    )
}

fn parse_payload(fields: &str) -> Payload {
    Request::parse(build_body(fields).into()).unwrap().payloads[0].clone()
}

#[track_caller]
fn get_invalid_field(body: String) -> String {
    match Request::parse(body.into()) {
        Err(InvalidRequest::Field { field, .. }) => field,
        other => panic!("{other:?}"),
    }
}

#[test]
fn parses_absent_null_or_empty_context_as_empty() {
    for context in ["", r#","context":null"#, r#","context":"""#] {
        let empty = Payload::Message { message: vec![], context: vec![] };
        assert_eq!(parse_payload(&format!(r#""message":""{context}"#)), empty);
    }
}

#[test]
fn measures_lengths_after_base64_decoding() {
    let context = |len| format!(r#""message":"","context":"{}""#, encode_bytes(&vec![1; len]));
    assert_eq!(
        parse_payload(&context(255)),
        Payload::Message { message: vec![], context: vec![1; 255] }
    );
    assert_eq!(get_invalid_field(build_body(&context(256))), "context");

    let message =
        |len| format!(r#""message":"{}""#, encode_bytes(&vec![0xff; len]).replace('/', r"\/"));
    let longest = Payload::Message { message: vec![0xff; MAX_MESSAGE_LEN], context: vec![] };
    assert!(parse_payload(&message(MAX_MESSAGE_LEN)) == longest);
    let error =
        Request::parse(build_body(&message(MAX_MESSAGE_LEN + 1)).into()).unwrap_err().to_string();
    assert!(error.contains("1048576") && error.contains("`mu`"), "{error}");
}

#[test]
fn refuses_mu_with_wrong_length_or_message_fields() {
    let mu = |len| format!(r#""mu":"{}""#, encode_bytes(&vec![2; len]));
    assert_eq!(parse_payload(&mu(64)), Payload::Mu([2; 64]));
    let with_other_field = |other| format!(r#"{},"{other}":"""#, mu(64));
    for fields in [mu(0), mu(63), mu(65), with_other_field("message"), with_other_field("context")]
    {
        assert_eq!(get_invalid_field(build_body(&fields)), "mu");
    }
}

#[test]
fn reports_name_of_invalid_field() {
    let valid_body = build_body(r#""message":"AA""#);
    for (from, to, field) in [
        (r#""message":"AA""#, r#""message":"AA","memo":null"#, "memo"),
        (r#""message":"AA""#, r#""message":"AA","message":"AA""#, "message"),
        (r#""message":"AA""#, r#""message":null,"m\u0065ssage":"AA""#, "message"),
        (r#""message":"AA""#, r#""Message":"AA""#, "Message"),
        (r#""message":"AA""#, r#""context":"AA""#, "message"),
        (r#""AA""#, r#""A A""#, "message"),
        (r#""AA""#, r#""AAAA\nAAAA""#, "message"),
        (r#""AA""#, "[[1]]", "message"),
        (r#""sign""#, r#""verify""#, "type"),
        (r#""id":"1""#, r#""id":1"#, "id"),
        (r#""id":"1""#, r#""id":"""#, "id"),
        (r#""id":"1""#, r#""id":"\u0000""#, "id"),
        (r#""id":"1","#, "", "id"),
        (r#""r""#, r#""r r""#, "requester"),
        (r#""ab"#, r#""zz"#, "key"),
        (r#""id":"1""#, r#""id":"1","issued_at":"2030-01-01T00:00:00""#, "issued_at"),
        (r#""id":"1""#, r#""id":"1","issued_at":1893456000"#, "issued_at"),
        ("+01:00", "", "expires_at"),
        ("2030-01-01", "2030-02-30", "expires_at"),
    ] {
        assert_eq!(get_invalid_field(valid_body.replacen(from, to, 1)), field, "{to}");
    }
}

#[test]
fn refuses_body_that_is_not_one_json_object() {
    let valid_body = build_body(r#""message":"AA""#);
    let nested = format!(r#"{{"id":{}"#, "[".repeat(1_000_000));
    for text in ["", "[]", "null", &valid_body[..50], &format!("{valid_body}{valid_body}"), &nested]
    {
        assert!(matches!(Request::parse(text.to_owned().into()), Err(InvalidRequest::NotJson(_))));
    }
}

#[test]
fn ignores_byte_order_mark_and_whitespace_except_in_hash() {
    let plain = Request::parse(build_body(r#""message":"AA""#).into()).unwrap();
    let saved = format!("\u{feff}{}\r\n", build_body(r#""message":"AA""#).replace(',', ",\r\n  "));
    let saved = Request::parse(saved.into()).unwrap();
    assert_eq!(*plain, *saved);
    assert_ne!(plain.hash(), saved.hash());
}

#[test]
fn returns_short_printable_errors_for_corrupted_bodies() {
    let mut rng = StdRng::seed_from_u64(5);
    let mut error_count = 0;
    for _ in 0..5_000 {
        let mut bytes = build_body(r#""message":"AAAA","context":"AA==""#).into_bytes();
        let index = rng.random_range(0..bytes.len());
        bytes[index] = rng.random();
        if let Err(error) = Request::parse(bytes.into()) {
            let error = error.to_string();
            assert!(error.len() < 300 && !error.contains(char::is_control), "{error:?}");
            error_count += 1;
        }
    }
    assert!(error_count > 4_000);
}

#[test]
fn preserves_batch_order_and_reports_invalid_item() {
    let batch = |items: &str| build_body(&format!(r#""batch":[{items}]"#));
    let mu = encode_bytes(&[2; 64]);
    let request = batch(&format!(r#"{{"message":"YQ","context":"Yg"}},{{"mu":"{mu}"}}"#));
    let request = Request::parse(request.into()).unwrap();
    let first = Payload::Message { message: b"a".into(), context: b"b".into() };
    assert_eq!(request.payloads[..], [first, Payload::Mu([2; 64])]);
    assert_eq!(*Request::parse(request.to_bytes()).unwrap(), *request);

    for (items, field) in [
        ("", "batch"),
        (r#"{"message":""},"YQ""#, "batch[1]"),
        (r#"{"message":""},{}"#, "batch[1].message"),
        (r#"{"message":"","message":"YQ"}"#, "batch[0].message"),
        (r#"{"batch":[{"message":""}]}"#, "batch[0].batch"),
        (r#"{"message":"","key":"other"}"#, "batch[0].key"),
    ] {
        assert_eq!(get_invalid_field(batch(items)), field);
    }
    assert_eq!(
        get_invalid_field(build_body(r#""batch":[{"message":""}],"context":"YQ""#)),
        "context"
    );
}

#[test]
fn refuses_batch_over_item_or_byte_limit() {
    let parse = |count, len| {
        let item = format!(r#"{{"message":"{}"}}"#, encode_bytes(&vec![0; len]));
        Request::parse(build_body(&format!(r#""batch":[{}]"#, vec![item; count].join(","))).into())
    };
    assert_eq!(parse(1000, 1048).unwrap().payloads.batch_len(), Some(1000));
    assert!(matches!(parse(1001, 0), Err(InvalidRequest::TooManyItems)));
    assert!(matches!(parse(1000, 1049), Err(InvalidRequest::BatchTooLarge)));
}
