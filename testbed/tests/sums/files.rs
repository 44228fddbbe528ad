use manyseal_sums::{
    Amount, Total,
    files::{self, DecimalMark, FirstLine, ParseHints},
};

fn format_amounts(amounts: Vec<Amount>) -> String {
    let format_amount = |amount| match amount {
        Amount::Decimal(value) => value.normalize().to_string(),
        Amount::Float(value) => format!("{value}f"),
    };
    Vec::from_iter(amounts.into_iter().map(format_amount)).join(" ")
}

fn parse_text(text: &str, hints: ParseHints) -> Result<String, String> {
    files::parse_vector(text.as_bytes(), hints)
        .map(format_amounts)
        .map_err(|error| error.to_string())
}

fn parse_texts(texts: &[&str], hints: ParseHints) -> Result<Vec<String>, String> {
    let contents = Vec::from_iter(texts.iter().map(|text| text.as_bytes().to_vec()));
    match files::parse_vectors(&contents, hints) {
        Ok(vectors) => Ok(vectors.into_iter().map(format_amounts).collect()),
        Err((index, error)) => Err(format!("file {index}: {error}")),
    }
}

#[test]
fn parses_same_values_from_all_supported_text_formats() {
    for text in [
        "1200.5\n-0.25\n3\n",
        "\u{feff}amount\r\n1200.50\r\n-.25\r\n+3\r\n\r\n",
        "1200.5\r-0.25\r3",
        "1200.5, -0.25, 3,\n",
        "btc,eth,usd\n1.2005e3,-2.5E-1,3\n",
        "Reserves,,\n,,\nbtc,eth,usd\n\"1,200.50\",-0.25,3\n,,\n",
        "sep=;\nbtc;eth;usd\n1.200,5;-0,25;3\n",
        "Betrag\n1200,5\n−0,25\n3\n",
        "1 200,5\n-0,25\n3,0\n",
        "\"1200,5\"\n\"-0,25\"\n\"3\"\n",
        "1200.5;-0.25;3",
        "amount\n$\n\"1,200.50\"\n(0.25)\n3\n",
        "1.200,50\n0,25-\n3\n",
        "amount\t1'200.5\t-0.25\t3",
    ] {
        assert_eq!(
            parse_text(text, ParseHints::default()).as_deref(),
            Ok("1200.5 -0.25 3"),
            "{text:?}"
        );
    }
    let exact = "90071992547409931.01\n1.000000000000000056e-01\nnan";
    assert_eq!(parse_text(exact, ParseHints::default()).unwrap(), "90071992547409931.01 0.1f NaNf");
}

#[test]
fn refuses_ambiguous_or_invalid_text_with_specific_error() {
    for (text, expected_error) in [
        ("1.234;5.678", "thousands separator"),
        ("amount\n1,234\n5,678", "thousands separator"),
        ("10,20", "two values, or one"),
        ("0,17\n1,25\n2,31", "numbered rows"),
        ("id,amount\n7,17\n9,25", "2 columns"),
        ("1.5,2\n3,4", "2 columns"),
        ("sep=,\n10,25\n20,50", "2 columns"),
        (",0\n0,5\n1,7", "2 columns"),
        ("101,25\n102,50", "numbered rows"),
        ("amount\n\n1\n\n3", "blank line after value 1"),
        ("a,b,c\n1.5,2", "header has 3"),
        ("1.5,,3", "value 2 is empty"),
        ("1\n\"\"\n3", "value 2 is empty"),
        ("amount\n\"\"\n3", "value 1 is empty"),
        ("\"\"\n2\n3", "value 1 is empty"),
        ("1.5\n12.-", "value 2, `12.-`"),
        ("1.5\n(-2)", "value 2, `(-2)`"),
        ("amount\nabout 12\n3", "value 1, `about 12`"),
        ("about 1.5\n3", "value 1, `about 1.5`"),
        ("N/A\n2\n3", "value 1, `N/A`"),
        ("EUR 5\n2\n3", "line 1 has the currency sign or unit `EUR`"),
        ("1\n2\n$3", "line 3 has the currency sign or unit `$`"),
        ("1,5;2.5;3", "value 2, `2.5`"),
        ("amount\n", "no values"),
        ("1\0\n\0", "UTF-8"),
    ] {
        let error = parse_text(text, ParseHints::default()).unwrap_err();
        assert!(error.contains(expected_error), "{text:?}: {error}");
    }
}

#[test]
fn resolves_ambiguous_text_with_hints() {
    let [point, comma] = [DecimalMark::Point, DecimalMark::Comma]
        .map(|mark| ParseHints { decimal_mark: Some(mark), ..ParseHints::default() });
    let [one, two] =
        [1, 2].map(|length| ParseHints { length: Some(length), ..ParseHints::default() });
    assert_eq!(
        [point, comma].map(|hints| parse_text("1.234;5.678", hints).unwrap()),
        ["1.234 5.678", "1234 5678"]
    );
    assert_eq!(
        [point, two, comma, one].map(|hints| parse_text("10,20", hints).unwrap()),
        ["10 20", "10 20", "10.2", "10.2"]
    );
}

#[test]
fn round_trips_npy_and_refuses_truncated_or_non_vector_files() {
    let npy_bytes =
        files::write_npy(&Total { units: vec![i64::MAX, -1, 0, 5], decimals: 0 }).unwrap();
    assert_eq!(
        files::parse_vector(&npy_bytes, ParseHints::default()).unwrap()[0],
        Amount::Decimal(i64::MAX.into())
    );
    let patch_header = |from: &str, to: &str| {
        let offset =
            npy_bytes.windows(from.len()).position(|window| window == from.as_bytes()).unwrap();
        [&npy_bytes[..offset], to.as_bytes(), &npy_bytes[offset + to.len()..]].concat()
    };
    for (bytes, expected_error) in [
        (npy_bytes[..npy_bytes.len() - 1].to_vec(), "cut short"),
        (patch_header("(4,", "(2,2)}  "), "flatten"),
        (patch_header("(4,", "(99999999999,)}"), "over 16777216 values"),
        (patch_header("(4,", "((((4"), "not a plain array"),
        (patch_header("<i8", "<c8"), "the array's type"),
    ] {
        let error = files::parse_vector(&bytes, ParseHints::default()).unwrap_err().to_string();
        assert!(error.contains(expected_error), "{error}");
    }
}

#[test]
fn refuses_numeric_header_without_hint() {
    for (text, header_value) in [
        ("0\n12.5\n3.25\n", "0"),
        ("\u{feff}\"0\"\r\n12.5\r\n3.25\r\n", "0"),
        ("sep=;\n\n0;\n12,5;\n3,25;\n", "0"),
        ("2026\r12.5\r3.25", "2026"),
    ] {
        let error = parse_text(text, ParseHints::default()).unwrap_err();
        assert!(error.contains("could be a numeric header or a value"), "{text:?}: {error}");
        let with_first_line = format!("{header_value} 12.5 3.25");
        for (length, first_line, expected) in [
            (Some(2), None, "12.5 3.25"),
            (Some(3), None, &with_first_line),
            (None, Some(FirstLine::Header), "12.5 3.25"),
            (None, Some(FirstLine::Value), &with_first_line),
        ] {
            let hints = ParseHints { length, first_line, decimal_mark: None };
            assert_eq!(parse_text(text, hints).as_deref(), Ok(expected), "{text:?}");
        }
    }
}

#[test]
fn skips_numeric_column_labels_above_single_row() {
    for text in ["0,1,2\n1.5,2.5,3\n", "2026;2025;2024\r\n1,5;2,5;3\r\n", "0\t1\t2\n1.5\t2.5\t3"] {
        assert_eq!(parse_text(text, ParseHints::default()).as_deref(), Ok("1.5 2.5 3"), "{text:?}");
    }
    // These could also be two values with decimal commas, so not even the length decides.
    for text in ["0,1\n5,7", "2025,2026\n5,7"] {
        let hints = ParseHints { length: Some(2), ..ParseHints::default() };
        assert!(parse_text(text, hints).unwrap_err().contains("--first-line"), "{text:?}");
        let hints = ParseHints { first_line: Some(FirstLine::Header), ..hints };
        assert_eq!(parse_text(text, hints).as_deref(), Ok("5 7"));
    }
}

#[test]
fn parses_other_numeric_first_lines_as_values() {
    for (text, expected) in [
        ("0", "0"),
        ("0.0\n1.5", "0 1.5"),
        ("5\n1.5\n2.5", "5 1.5 2.5"),
        ("amount\n0\n1.5", "0 1.5"),
    ] {
        assert_eq!(parse_text(text, ParseHints::default()).as_deref(), Ok(expected), "{text:?}");
    }
    // One value too many is an error for the cohort to report, and not a reason to drop the first.
    let hints = ParseHints { length: Some(2), ..ParseHints::default() };
    assert_eq!(parse_text("5\n1.5\n2.5", hints).unwrap(), "5 1.5 2.5");
}

#[test]
fn resolves_ambiguous_first_line_from_other_files() {
    let pandas = "0\n12.5\n3.25\n";
    for (other, expected) in [
        ("1\n2", ["12.5 3.25", "1 2"]),
        ("1\n2\n3", ["0 12.5 3.25", "1 2 3"]),
        ("0\n2", ["12.5 3.25", "0 2"]),
    ] {
        assert_eq!(parse_texts(&[pandas, other], ParseHints::default()).unwrap(), expected);
    }
    for texts in [[pandas, pandas], [pandas, "2026\n1\n2"], ["7\n1.5\n2.5", "7\n3.5\n4.5"]] {
        let error = parse_texts(&texts, ParseHints::default()).unwrap_err();
        assert!(error.starts_with("file 0: the first line"), "{texts:?}: {error}");
        let hints = ParseHints { first_line: Some(FirstLine::Header), ..ParseHints::default() };
        assert!(
            parse_texts(&texts, hints).unwrap().iter().all(|values| values.split(' ').count() == 2)
        );
    }
    let typed = parse_texts(&["7\n1.5\n2.5", "8\n3.5\n4.5"], ParseHints::default());
    assert_eq!(typed.unwrap(), ["7 1.5 2.5", "8 3.5 4.5"]);
}

#[test]
fn refuses_currency_sign_or_unit_and_names_it() {
    for (text, line_number, unit) in [
        ("1.234,56 €\n2.000,00 €\n", 1, "€"),
        ("Betrag\r\n-1.234,56\u{a0}€\r\n2,00\u{a0}€", 2, "€"),
        ("a,b\n\"$1,234.56\",\"($2.00)\"", 2, "$"),
        ("1\n-£2", 2, "£"),
        ("₹1,23,456\n5", 1, "₹"),
        ("100円\n200円", 1, "円"),
        ("12,50 zł\n3,00 zł", 1, "zł"),
        ("1 234,56 EUR\n2,00 EUR", 1, "EUR"),
        ("5%\n7%", 1, "%"),
        // The accounting style puts the sign on the first value only.
        ("R$ 100\n200\n300", 1, "R$"),
        ("US$100\n200\n300", 1, "US$"),
        ("kr 100\n200\n300", 1, "kr"),
        ("Rs. 100\n200\n300", 1, "Rs"),
        ("kr 100,200,300", 1, "kr"),
    ] {
        let error = parse_text(text, ParseHints::default()).unwrap_err();
        let expected = format!("line {line_number} has the currency sign or unit `{unit}`");
        assert!(error.contains(&expected), "{text:?}: {error}");
    }
    for header in ["€", "Amount (€)", "Amount in 1000 €", "Q1", "Week 12"] {
        assert_eq!(
            parse_text(&format!("{header}\n1\n2"), ParseHints::default()).as_deref(),
            Ok("1 2")
        );
    }
}

#[test]
fn detects_padding_cells_from_expected_length() {
    let [two, three] =
        [2, 3].map(|length| ParseHints { length: Some(length), ..ParseHints::default() });
    for text in ["\"\"\n1.5\n2", "Report\n\"\"\n1.5\n2"] {
        assert_eq!(parse_text(text, two).as_deref(), Ok("1.5 2"), "{text:?}");
        assert!(parse_text(text, three).unwrap_err().contains("value 1 is empty"), "{text:?}");
    }
    assert_eq!(
        parse_texts(&["1.5\n\n2", "3\n4"], ParseHints::default()).unwrap(),
        ["1.5 2", "3 4"]
    );
}

#[test]
fn refuses_files_with_reordered_columns() {
    let texts = ["btc,eth\n1.5,2", "3.5,4", "Reserves;\r\n\"ETH\";\"BTC\"\r\n5;6"];
    let error = parse_texts(&texts, ParseHints::default()).unwrap_err();
    assert!(
        error.starts_with("file 2: column 1 is `eth`, and an earlier file has `btc`"),
        "{error}"
    );
    assert!(
        parse_texts(&["btc,eth\n1.5,2", "bitcoin,ether\n3.5,4"], ParseHints::default()).is_ok()
    );
}
