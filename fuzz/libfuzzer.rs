//! Fuzzes the parser that `PARSER` names, after writing its seed inputs to the directory `CORPUS`.
//! See `scripts/fuzz`.
#![no_main]

use std::{env, fs, process, sync::LazyLock};

use manyseal_fuzz::{PARSERS, Parser};

static SELECTED_PARSER: LazyLock<&Parser> = LazyLock::new(|| {
    let name = env::var("PARSER").unwrap_or_default();
    PARSERS.iter().find(|parser| parser.name == name).unwrap_or_else(|| {
        PARSERS.iter().for_each(|parser| println!("{}", parser.name));
        process::exit(0)
    })
});

libfuzzer_sys::fuzz_target!(
    init: {
        for (n, sample) in (SELECTED_PARSER.create_samples)().into_iter().enumerate() {
            let directory = env::var("CORPUS").expect("CORPUS is set");
            fs::write(format!("{directory}/sample-{n}"), sample).expect("CORPUS is a writable directory");
        }
    },
    |input: &[u8]| { (SELECTED_PARSER.parse)(input); }
);
