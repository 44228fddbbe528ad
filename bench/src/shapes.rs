//! Benchmarks REST latency in P1 at each level, from 2-of-3 to 32-of-45.

use std::{error::Error, path::Path};

use manyseal_testbed::Demo;
use plotters::prelude::*;

use crate::{
    processes::{build_requests, measure_median_time, submit_and_assert_signed},
    report_time,
};

const THRESHOLD_CONFIGS: [(u32, u32); 5] = [(2, 3), (3, 5), (7, 10), (16, 23), (32, 45)];
const LEVELS: [(&str, RGBColor); 3] = [
    ("ML-DSA-44", RGBColor(0, 114, 178)),
    ("ML-DSA-65", RGBColor(213, 94, 0)),
    ("ML-DSA-87", RGBColor(0, 158, 115)),
];

/// Pairs of the threshold T and the latency in milliseconds.
type LatencyCurve = [(u32, f64); THRESHOLD_CONFIGS.len()];

pub fn run_benchmarks(program: &Path, plot: Option<&Path>) {
    let curves = LEVELS.map(|(level, _)| {
        THRESHOLD_CONFIGS.map(|(threshold, member_count)| {
            let arguments = [
                "--level",
                level,
                "--threshold",
                &threshold.to_string(),
                "--signers",
                &member_count.to_string(),
            ];
            let demo = Demo::start(program, &arguments);
            let (time, liboqs_time) =
                measure_median_time(&build_requests(&demo, 32, 300), |request| {
                    submit_and_assert_signed(&demo.client, request)
                });
            if [2, 3, 32].contains(&threshold) {
                report_time(
                    &format!("Median REST latency, {level}, {threshold}-of-{member_count}"),
                    time,
                    liboqs_time,
                    None,
                );
            }
            (threshold, time.as_secs_f64() * 1e3)
        })
    });
    if let Some(path) = plot {
        plot_curves(&curves, path).expect("the plot can be written");
    }
}

fn plot_curves(curves: &[LatencyCurve], path: &Path) -> Result<(), Box<dyn Error>> {
    let canvas = SVGBackend::new(path, (640, 360)).into_drawing_area();
    let font = ("sans-serif", 16);
    canvas.fill(&WHITE)?;
    let max_latency = curves.iter().flatten().map(|(_, time)| *time).fold(0.0, f64::max);
    let mut chart = ChartBuilder::on(&canvas)
        .margin(16)
        .x_label_area_size(44)
        .y_label_area_size(56)
        .build_cartesian_2d(0..33_u32, 0.0..max_latency * 1.05)?;
    let mut mesh = chart.configure_mesh();
    mesh.light_line_style(TRANSPARENT)
        .label_style(font)
        .x_desc("Threshold T")
        .y_desc("Median REST latency in P1, ms")
        .draw()?;
    for (curve, (level, colour)) in curves.iter().zip(LEVELS) {
        let line = LineSeries::new(*curve, colour.filled().stroke_width(2)).point_size(3);
        let legend_marker =
            move |(x, y)| PathElement::new([(x, y), (x + 20, y)], colour.stroke_width(2));
        chart.draw_series(line)?.label(level).legend(legend_marker);
    }
    let mut legend = chart.configure_series_labels();
    legend
        .position(SeriesLabelPosition::UpperLeft)
        .label_font(font)
        .background_style(WHITE)
        .draw()?;
    Ok(canvas.present()?)
}
