//! `manyseal sum local`: runs a complete round on one machine, under a cohort derived from the
//! input files.

use std::{collections::BTreeSet, path::PathBuf, sync::Arc, thread};

use anyhow::{Context, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use jiff::Timestamp;
use manyseal_api::OpenRoundRequest;
use manyseal_client::sums::ProtocolKind;
use manyseal_identity::{Algorithm, Digest, SigningKey};
use manyseal_sums::{Amount, Cohort, CohortParams, Contributor, Decimal, MAX_DECIMALS, RoundId};
use manyseal_threshold::create_system_rng;
use strum::VariantNames;

use super::{load_config, total::TotalOutputArgs, vector};
use crate::{settings::Settings, terminal::print_notice};

#[derive(clap::Args)]
pub struct LocalSumArgs {
    #[arg(long, default_value = "assisted", value_parser = PossibleValuesParser::new(ProtocolKind::VARIANTS).try_map(|name| name.parse::<ProtocolKind>()))]
    protocol: ProtocolKind,
    /// Columns or rows of CSV, or .npy
    #[arg(value_name = "FILE", required = true, num_args = 2..=1000)]
    files: Vec<PathBuf>,
    /// Round to this number of decimal places [default: as many as the files have]
    #[arg(long, value_name = "N", value_parser = 0..=i64::from(MAX_DECIMALS))]
    decimals: Option<i64>,
    #[command(flatten)]
    parsing: vector::ParsingArgs,
    #[command(flatten)]
    destination: TotalOutputArgs,
}

pub fn run_command(options: &LocalSumArgs, settings: &Settings) -> anyhow::Result<()> {
    options.destination.check_output_path()?;
    let config = load_config(settings)?;
    let files = &options.files;
    let amounts = options.parsing.read_vectors(files)?;
    for (file, other) in files.iter().zip(&amounts) {
        let name = file.display();
        let first = files[0].display();
        let expected = amounts[0].len();
        ensure!(
            other.len() == expected,
            "{name} has {} values, and {first} has {expected}",
            other.len()
        );
    }
    let keys = Vec::from_iter(files.iter().map(|_| SigningKey::new_random(Algorithm::MlDsa65)));
    let format_name = |number| format!("file-{number}").parse().expect("a valid name");
    let protocol = options.protocol.to_default_protocol(&config)?;
    let terms = CohortParams {
        format: protocol.get_cohort_format(),
        name: "local".parse().expect("a valid name"),
        nonce: Digest(rand::random()),
        contributors: (1..)
            .zip(&keys)
            .map(|(number, key)| (format_name(number), key.fingerprint()))
            .collect(),
        minimum: keys.len(),
        colluder_count: (keys.len() - 2).div_ceil(3),
        length: amounts[0].len(),
        decimals: 0,
        bound: Decimal::ONE,
        clip: None,
        rounding: true,
        privacy: None,
        protocol,
    };
    let cohort = Arc::new(derive_cohort(
        terms,
        &amounts,
        options.decimals.map(|decimal_places| decimal_places as u32),
    )?);
    let vectors = files
        .iter()
        .zip(amounts)
        .map(|(file, amounts)| vector::encode_vector(&cohort, file, &amounts));
    let (vectors, client) = (vectors.collect::<Result<Vec<_>, _>>()?, config.create_client()?);

    client.create_cohort(&cohort)?;
    let round = RoundId { cohort: cohort.hash(), number: 1 };
    let round_request = OpenRoundRequest {
        number: Some(round.number),
        window_seconds: Some(3600),
        step_seconds: Some(3600),
    };
    client.open_round(round.cohort, round_request)?;
    let (sender, receiver) = std::sync::mpsc::channel();
    for (key, vector) in keys.into_iter().zip(vectors) {
        let sender = sender.clone();
        let client = config.create_client()?;
        let mut contributor = Contributor::new(cohort.clone(), key, 1)?;
        thread::Builder::new().spawn(move || {
            let result = contributor.contribute_vector(
                round.number,
                vector,
                &mut client.create_round_transport(round),
                &mut BTreeSet::new(),
                &mut create_system_rng(),
                Timestamp::now(),
            );
            sender.send(result).ok();
        })?;
    }
    drop(sender);
    let verified = match receiver.into_iter().try_fold(None, |_, total| total)? {
        Some(verified) => verified,
        None => client.fetch_verified_total(&cohort, round.number)?.0,
    };
    options.destination.write_total(&verified)
}

/// Derives a cohort with `requested_decimals`, or else with as many decimal places as `amounts`
/// have. Without a request, only floating-point values and their printed forms are rounded.
fn derive_cohort(
    terms: CohortParams,
    amounts: &[Vec<Amount>],
    requested_decimals: Option<u32>,
) -> anyhow::Result<Cohort> {
    let iter_amounts = || amounts.iter().flatten().copied();
    let mut preferred_decimals = requested_decimals.unwrap_or(0);
    let mut required_decimals = requested_decimals.unwrap_or(0);
    for amount in iter_amounts().filter(|_| requested_decimals.is_none()) {
        preferred_decimals = amount.count_decimal_places(preferred_decimals);
        if let Amount::Decimal(decimal) = amount {
            let decimal_places = amount.count_decimal_places(required_decimals);
            let is_printed_float = decimal_places > 9 && decimal.mantissa().abs() < 10_i128.pow(17);
            required_decimals = if is_printed_float { required_decimals } else { decimal_places };
        }
    }
    let magnitude = |amount: &Amount| amount.to_float().abs();
    let largest = iter_amounts()
        .map(|amount| magnitude(&amount))
        .filter(|magnitude| magnitude.is_finite())
        .fold(0.0, f64::max);
    let build_cohort = |decimals: u32| {
        let units = (largest * (1.0 + 1e-15) * 10_f64.powi(decimals as i32)).ceil().max(1.0);
        let bound = Decimal::try_from_i128_with_scale(units as i128, decimals)
            .context("a value is too large")?;
        anyhow::Ok(Cohort::new(CohortParams { decimals, bound, ..terms.clone() })?)
    };
    let most_precise = (required_decimals + 1..=preferred_decimals.min(MAX_DECIMALS))
        .rev()
        .find_map(|decimals| build_cohort(decimals).ok());
    let cohort = most_precise.map_or_else(|| build_cohort(required_decimals), Ok);
    let cohort = cohort.context(
        "the values do not fit; round them with --decimals, or choose another --protocol",
    )?;
    if cohort.decimals < preferred_decimals {
        print_notice(format_args!(
            "The floating-point values are rounded to {} decimals.",
            cohort.decimals
        ));
    }
    Ok(cohort)
}
