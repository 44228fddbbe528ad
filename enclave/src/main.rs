use clap::Parser;

fn main() -> anyhow::Result<()> {
    manyseal_enclave::start_logging(
        tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr),
    );
    manyseal_enclave::run_enclave(manyseal_enclave::Options::parse())
}
