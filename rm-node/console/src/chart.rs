//! Charts over time. Each series is an SVG that stretches to any width and takes its colour from the style sheet.
//! The axes are text in the page, so that they keep their size and show the viewer's time zone.

use std::ops::Range;

use model::records::Timestamp;
use plotters::prelude::*;
use serde::Serialize;

use crate::words;

const CANVAS: (u32, u32) = (1440, 400);
const STEPS: i64 = 4;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Measure {
    Memory,
    Count,
}

pub(crate) struct Series {
    /// A class of the style sheet.
    pub(crate) tone: &'static str,
    pub(crate) is_filled: bool,
    pub(crate) points: Vec<(Timestamp, i64)>,
}

#[derive(Serialize)]
pub(crate) struct Chart {
    /// For each series, its CSS class and its SVG. The SVG holds only numbers, so it needs no escaping.
    layers: Vec<(&'static str, String)>,
    /// The labels of the vertical axis, from the top down.
    levels: Vec<String>,
    axis: Axis,
}

/// Evenly spaced moments, from the left edge to the right.
#[derive(Serialize)]
pub(crate) struct Axis {
    times: Vec<Timestamp>,
    /// The precision with which the script shows the times.
    form: &'static str,
}

impl Axis {
    pub(crate) fn over(span: &Range<Timestamp>) -> Self {
        let length = span.end.saturating_sub(span.start);
        let form = match length / 60_000 {
            ..10 => "seconds",
            10..720 => "minutes",
            _ => "days",
        };
        Self { times: vec![span.start, span.start + length / 2, span.end], form }
    }
}

impl Chart {
    pub(crate) fn new(span: Range<Timestamp>, measure: Measure, series: &[Series]) -> Self {
        let highest = series.iter().flat_map(|series| &series.points).map(|(_, value)| *value).max();
        let step = step_for(highest.unwrap_or(0).clamp(0, 1 << 50), measure);
        let label = |level: i64| match measure {
            Measure::Memory if level > 0 => words::memory(level * step),
            _ => words::number(level * step),
        };
        let layer = |series: &Series| Some((series.tone, draw(series, &span, step * STEPS)?));
        Self {
            layers: series.iter().filter_map(layer).collect(),
            levels: (0..=STEPS).rev().map(label).collect(),
            axis: Axis::over(&span),
        }
    }
}

/// The smallest round step such that `STEPS` steps reach `highest`.
fn step_for(highest: i64, measure: Measure) -> i64 {
    let (first, base, multiples): (i64, i64, &[i64]) = match measure {
        Measure::Memory => (128, 2, &[2, 3]),
        Measure::Count => (1, 10, &[1, 2, 3, 4, 5, 6, 8]),
    };
    let powers = std::iter::successors(Some(first), |power| power.checked_mul(base));
    let mut steps = powers.flat_map(|power| multiples.iter().map(move |multiple| power * multiple));
    steps.find(|step| step * STEPS >= highest).unwrap_or(highest)
}

fn draw(series: &Series, span: &Range<Timestamp>, top: i64) -> Option<String> {
    let mut svg = String::new();
    {
        let canvas = SVGBackend::with_string(&mut svg, CANVAS).into_drawing_area();
        let mut chart = ChartBuilder::on(&canvas).build_cartesian_2d(span.clone(), 0..top).ok()?;
        let points = series.points.iter().map(|(at, value)| (*at, (*value).clamp(0, top)));
        if series.is_filled {
            chart.draw_series(AreaSeries::new(points, 0, BLACK).border_style(BLACK)).ok()?;
        } else {
            chart.draw_series(LineSeries::new(points, BLACK)).ok()?;
        }
        canvas.present().ok()?;
    }
    Some(svg.replacen("<svg ", r#"<svg preserveAspectRatio="none" "#, 1))
}
