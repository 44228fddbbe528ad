//! Benchmarks Manyseal, and prints each measurement beside the time of a single-signer ML-DSA-65
//! signature in liboqs. `docs/performance.md` describes the method.

mod approvals;
mod attestation;
mod baseline;
mod ceremonies;
mod committee;
mod faults;
mod in_process;
mod load;
mod load_generator;
mod mithril;
mod processes;
mod sessions;
mod shapes;
mod sums;
mod table;
mod traffic;

use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use manyseal_charter::Payload;
use rand::RngExt;
use table::{Target, report_amount, report_time};

#[derive(Parser)]
struct Options {
    /// The `manyseal` executable to benchmark
    #[arg(long)]
    manyseal: PathBuf,
    /// Run only these benchmark suites
    #[arg(long, value_delimiter = ',')]
    only: Vec<Suite>,
    /// Also write the measurements to this file
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Plot the latency against the threshold T, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// A Python interpreter with `flwr` installed, to also benchmark Flower's SecAgg+
    #[arg(long, value_name = "PROGRAM")]
    python: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Suite {
    InProcess,
    Processes,
    Shapes,
    Load,
    Committee,
    Ceremonies,
    Approvals,
    Sessions,
    Endurance,
    Faults,
    Sums,
    SumProcesses,
}

fn main() -> std::io::Result<()> {
    let Options { manyseal, only, json, plot, python } = Options::parse();
    table::print_header();
    for suite in if only.is_empty() { Suite::value_variants() } else { &only } {
        match suite {
            Suite::InProcess => {
                in_process::run_benchmarks();
                mithril::run_benchmarks();
                attestation::run_benchmarks();
            }
            Suite::Processes => processes::run_benchmarks(&manyseal),
            Suite::Shapes => shapes::run_benchmarks(&manyseal, plot.as_deref()),
            Suite::Load => load::run_benchmarks(&manyseal),
            Suite::Committee => {
                committee::run_benchmarks(&manyseal);
                traffic::run_benchmarks();
            }
            Suite::Ceremonies => ceremonies::run_benchmarks(&manyseal),
            Suite::Approvals => approvals::run_benchmarks(&manyseal),
            Suite::Sessions => sessions::run_benchmarks(&manyseal),
            Suite::Faults => faults::run_benchmarks(&manyseal),
            Suite::Sums => sums::run_benchmarks(python.as_deref()),
            Suite::SumProcesses => sums::run_processes(&manyseal),
            Suite::Endurance => load::run_endurance_benchmark(&manyseal),
        }
        if let Some(path) = &json {
            std::fs::write(path, table::to_json())?;
        }
    }
    Ok(())
}

fn generate_random_message(len: usize) -> Payload {
    let mut message = vec![0; len];
    rand::rng().fill(&mut message[..]);
    Payload::Message { message, context: Vec::new() }
}
