//! Prints a request's payloads and approval status to a terminal.

use std::io;

use manyseal_charter::{Payload, Payloads};
use manyseal_content::{Body, Label, Value, escape_text, format_hex_lines};
use manyseal_identity::Digest;
use manyseal_policy::{ApprovalStatus, PolicyDecision, Vote};

use crate::terminal::print_line;

/// Prints each line of `text` with a `|` prefix, so that no line can be mistaken for the command's
/// own output.
pub fn print_quoted_text(text: &str) -> io::Result<()> {
    escape_text(text).split('\n').try_for_each(|line| print_line(format_args!("  | {line}")))
}

fn format_string_literal(text: &str) -> String {
    format!(
        "\"{}\"",
        escape_text(text)
            .replace('\\', "\\\\")
            .replace('"', "\\\"")
            .replace('\n', "\\n")
            .replace('\t', "\\t")
    )
}

pub fn print_payloads(payloads: &Payloads) -> io::Result<()> {
    let Payloads::Batch(items) = payloads else {
        return payloads.iter().try_for_each(print_payload);
    };
    for (item, item_number) in items.iter().zip(1..) {
        print_line(format_args!("Item {item_number} of {}", items.len()))?;
        print_payload(item)?;
    }
    print_line(format_args!(
        "This is a BATCH. One approval covers all {} items above.",
        items.len()
    ))
}

fn print_payload(payload: &Payload) -> io::Result<()> {
    let (message, context) = match payload {
        Payload::Message { message, context } => (message, context),
        Payload::Mu(mu) => {
            return print_line(format_args!(
                "BLIND SIGNING: this hash, μ, could be that of any message.\n  {}",
                hex::encode(mu)
            ));
        }
    };
    let content = manyseal_content::decode_message(message);
    let title = content.format.get_title();
    let len = message.len();
    let hash = Digest::compute(message);
    print_line(format_args!("Message: {title}, {len} bytes, SHA-256 {hash}"))?;
    match &content.body {
        Body::Text(text) => print_quoted_text(text)?,
        Body::Binary => format_hex_lines(message).try_for_each(|line| print_quoted_text(&line))?,
        Body::Fields(fields) => fields.iter_rows().try_for_each(|row| {
            let label = match row.label {
                Label::Key(key) => format_string_literal(key),
                Label::Index(index) => format!("item {}", index + 1),
            };
            let value = match row.value {
                Value::Text(text) => format_string_literal(text),
                other => other.to_string(),
            };
            print_line(format_args!("  | {}{label}: {value}", "  ".repeat(row.depth)))
        })?,
    }
    content.ambiguity.iter().try_for_each(|ambiguity| {
        print_line(format_args!("No fields are shown, and the rules can read none: {ambiguity}."))
    })?;
    match str::from_utf8(context) {
        Ok("") => Ok(()),
        Ok(text) => print_line(format_args!("Context: {}", format_string_literal(text))),
        Err(_) => print_line(format_args!("Context, in hexadecimal: {}", hex::encode(context))),
    }
}

pub fn print_approval_status(status: &ApprovalStatus) -> io::Result<()> {
    for record in &status.votes {
        let action = if record.vote == Vote::Rejected { "Rejected" } else { "Approved" };
        let reason = if record.reason.is_empty() {
            String::new()
        } else {
            format!(": {}", format_string_literal(&record.reason))
        };
        print_line(format_args!("{action} by {}{reason}", record.approver))?;
    }
    match &status.decision {
        PolicyDecision::Allowed(None) => {
            print_line("The request is allowed: the policy has no rules.")
        }
        PolicyDecision::Allowed(Some(rule)) => {
            print_line(format_args!("The request is allowed by rule \"{rule}\"."))
        }
        PolicyDecision::Denied(reason) => {
            print_line(format_args!("The rules refuse the request: {reason}"))
        }
        PolicyDecision::Waiting(unmet_rules) => {
            (unmet_rules.iter().enumerate()).try_for_each(|(index, unmet_rule)| {
                print_line(format_args!(
                    "{} needs {unmet_rule}, by rule \"{}\".",
                    if index == 0 { "The request" } else { "Alternatively, the request" },
                    unmet_rule.rule
                ))
            })
        }
    }
}
