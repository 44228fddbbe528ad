//! Terminal output. Much of the text comes from the untrusted host, so control characters are
//! escaped.

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use serde::Serialize;

/// Prints a result to standard output.
pub fn print_line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{}", sanitize_text(&text.to_string()))
}

/// Prints a diagnostic or progress message to standard error.
pub fn print_notice(text: impl Display) {
    writeln!(io::stderr(), "{}", sanitize_text(&text.to_string())).ok();
}

#[derive(Clone, Copy, Default, clap::Args)]
pub struct FormatArgs {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

impl FormatArgs {
    pub fn print_value<T: Display>(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> T,
    ) -> io::Result<()> {
        if self.json { print_json(value) } else { print_line(text()) }
    }

    /// Prints one item of a list: `value` as a line of JSON Lines, or else the result of `text`.
    pub fn print_list_item<T: Display>(
        self,
        value: &impl Serialize,
        text: impl FnOnce() -> T,
    ) -> io::Result<()> {
        if self.json { print_json_text(&serde_json::to_string(value)?) } else { print_line(text()) }
    }

    /// Prints `values` as a JSON array, or else one value per line.
    #[cfg(feature = "signer")]
    pub fn print_list(self, values: &[impl Serialize + Display]) -> io::Result<()> {
        if self.json { print_json(&values) } else { values.iter().try_for_each(print_line) }
    }
}

pub fn print_json(value: &impl Serialize) -> io::Result<()> {
    print_json_text(&serde_json::to_string_pretty(value)?)
}

/// Prints `json`, and escapes DEL and the C1 control characters, which JSON serialization leaves
/// unescaped.
fn print_json_text(json: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{}", escape_controls(json, |c| format!("\\u{:04x}", c as u32)))
}

/// Fails if standard input is not a terminal. A command that prompts later calls this before any
/// step that cannot be repeated.
pub fn require_terminal() -> anyhow::Result<()> {
    anyhow::ensure!(
        io::stdin().is_terminal(),
        "there is no terminal for the confirmation prompt; give --yes"
    );
    Ok(())
}

/// Fails unless the user types yes.
pub fn require_confirmation(question: impl Display) -> anyhow::Result<()> {
    require_terminal()?;
    print_notice(format_args!("{question} Type yes:"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    anyhow::ensure!(
        answer.trim().eq_ignore_ascii_case("yes"),
        "the action was not confirmed, so nothing was signed or changed"
    );
    Ok(())
}

fn sanitize_text(text: &str) -> String {
    escape_controls(text, |c| c.escape_default().collect())
}

fn escape_controls(text: &str, escape: impl Fn(char) -> String) -> String {
    let mut escaped_text = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\n' { escaped_text += &escape(c) } else { escaped_text.push(c) }
    }
    escaped_text
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_control_characters_except_newline() {
        assert_eq!(super::sanitize_text("a\x1b[2J\rμ\n"), "a\\u{1b}[2J\\rμ\n");
    }
}
