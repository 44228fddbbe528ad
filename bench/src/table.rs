//! Prints each measurement as a table row, and stores the rows for the JSON file.

use std::{sync::Mutex, time::Duration};

use serde::Serialize;

static ROWS: Mutex<Vec<ResultRow>> = Mutex::new(Vec::new());

#[derive(Serialize)]
struct ResultRow {
    figure: String,
    measured: f64,
    unit: &'static str,
    /// `liboqs_microseconds` and `ratio` are set only for durations.
    liboqs_microseconds: Option<f64>,
    ratio: Option<f64>,
    target: Option<String>,
    is_met: Option<bool>,
}

#[derive(Clone, Copy)]
pub enum Target {
    TimesLiboqs(f64),
    /// A limit in the measurement's unit, which is milliseconds for a duration.
    AtMost(f64),
    AtLeast(f64),
}

pub fn print_header() {
    println!("| Figure | Measured | liboqs | Ratio | Target |\n|---|--:|--:|--:|--:|");
}

pub fn report_time(
    figure: &str,
    measured: Duration,
    liboqs_time: Duration,
    target: Option<Target>,
) {
    add_row(figure, measured.as_secs_f64() * 1e3, " ms", Some(liboqs_time), target);
}

/// Reports a measurement that is not a duration. `unit` is appended directly to the number.
pub fn report_amount(figure: &str, measured: f64, unit: &'static str, target: Option<Target>) {
    add_row(figure, measured, unit, None, target);
}

pub fn to_json() -> String {
    serde_json::to_string_pretty(&*ROWS.lock().expect("`ROWS` is not poisoned"))
        .expect("`ResultRow` serializes to JSON")
}

fn add_row(
    figure: &str,
    measured: f64,
    unit: &'static str,
    liboqs_time: Option<Duration>,
    target: Option<Target>,
) {
    let liboqs_microseconds = liboqs_time.map(|time| time.as_secs_f64() * 1e6);
    let ratio = liboqs_microseconds.map(|liboqs_time| measured * 1e3 / liboqs_time);
    let evaluate_target = |target| match target {
        Target::TimesLiboqs(limit) => (format!("≤ {limit}×"), ratio <= Some(limit)),
        Target::AtMost(limit) => (format!("≤ {limit}{unit}"), measured <= limit),
        Target::AtLeast(limit) => (format!("≥ {limit}{unit}"), measured >= limit),
    };
    let (target, is_met) = target.map(evaluate_target).unzip();
    let decimals = if measured >= 100.0 {
        0
    } else if measured >= 10.0 {
        1
    } else {
        2
    };
    println!(
        "| {figure} | {measured:.decimals$}{unit} | {} | {} | {}{} |",
        liboqs_microseconds.map(|time| format!("{time:.0} µs")).unwrap_or_default(),
        ratio.map(|ratio| format!("{ratio:.1}×")).unwrap_or_default(),
        target.as_deref().unwrap_or_default(),
        if is_met == Some(false) { " MISSED" } else { "" },
    );
    let row = ResultRow {
        figure: figure.into(),
        measured,
        unit,
        liboqs_microseconds,
        ratio,
        target,
        is_met,
    };
    ROWS.lock().expect("`ROWS` is not poisoned").push(row);
}
