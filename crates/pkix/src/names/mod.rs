//! Validates the names that go into a certificate, whether they come from a request or an option.

mod alternative;
mod distinguished;

pub use alternative::{check_alternative_name, parse_alternative_name};
pub(crate) use alternative::{describe_alternative_name, is_dns_name};
pub(crate) use distinguished::decode_string;
pub use distinguished::{check_subject, describe_name, is_same_name, parse_subject};
