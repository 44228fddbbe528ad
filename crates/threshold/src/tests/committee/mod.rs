//! Profiles P3+ and P2.

mod acvp;
mod ceremony;
mod input_shares;
mod releases;
mod rules;
mod secrecy;
mod tampering;
