//! HTTP request headers.

use manyseal_api::parse_wait_preference;

use crate::Parser;

pub const PREFER: Parser = Parser {
    name: "prefer",
    parse: |bytes| parse_wait_preference(str::from_utf8(bytes).ok()?.lines()).map(drop),
    create_samples: || {
        let headers = ["wait=5", "respond-async, wait=\"1.5\"; a=b", "note=\"a\\\", b\"\nwait=300"];
        headers.map(Vec::from).into()
    },
};
