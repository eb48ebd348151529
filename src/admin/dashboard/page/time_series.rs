//! Charts of figures over time. A request counts in the step in which it arrived.

use jiff::Timestamp;
use maud::Markup;

use crate::{
    admin::dashboard::{
        chart::{self, Axis, Color, Plot, Slot, Unit, seconds},
        widget::{self, aside},
    },
    record::{Elapsed, Usd},
    report::{Distribution, Point, Scorecard, Series, text},
};

pub fn requests(card: &Scorecard, unit: &str) -> Markup {
    let parts = [(Color::Blue, "Without an error"), (Color::Red, "Errors")];
    let values = |point: &Point| [point.requests - point.errors, point.errors].map(|count| Some(count as f64));
    columns(card, &card.series, unit, Unit::Count, parts, values, |count| text::count(count as u64))
}

pub fn output(card: &Scorecard) -> Markup {
    let values = |point: &Point| [Some(point.output_tokens as f64)];
    columns(card, &card.series, "Output tokens", Unit::Count, [(Color::Blue, "All requests")], values, |count| {
        text::count(count as u64)
    })
}

pub fn spend(card: &Scorecard) -> Markup {
    if card.series.points.iter().all(|point| point.cost_usd.is_none() && point.idle_cost_usd == Usd::ZERO) {
        return widget::card("Spend", "", aside("No cost is known."));
    }
    let parts = [(Color::Blue, "Not wasted"), (Color::Red, "Wasted"), (Color::Grey, "Idle (by the minute)")];
    let values = |point: &Point| {
        let kept = point.cost_usd.map(|cost| cost - point.wasted_cost_usd.unwrap_or_default());
        [kept, point.wasted_cost_usd, Some(point.idle_cost_usd)].map(|amount| amount.map(Usd::to_f64))
    };
    columns(card, &card.series, "Spend", Unit::Usd, parts, values, |dollars| {
        text::usd(Usd::from_f64(dollars).unwrap_or_default())
    })
}

pub fn latency(card: &Scorecard, title: &str, of: fn(&Point) -> &Distribution, limit: Option<Elapsed>) -> Markup {
    latency_of(card, &card.series, title, of, limit)
}

/// `series` is the scorecard's own, or that of one of its backends.
pub fn latency_of(
    card: &Scorecard,
    series: &Series,
    title: &str,
    of: fn(&Point) -> &Distribution,
    limit: Option<Elapsed>,
) -> Markup {
    if series.points.iter().all(|point| of(point).count == 0) {
        return widget::card(title, "", aside("Nothing was measured, because no stream delivered enough tokens."));
    }
    let y = Axis::linear(series.points.iter().filter_map(|point| of(point).p95).map(Elapsed::millis), Unit::Millis);
    let mut plot = Plot::new(format!("{title} over time"), clock(card), y);
    for (color, percentile) in [(Color::Violet, 95), (Color::Blue, 50)] {
        let points = series.points.iter().map(|point| chart::Point {
            x: seconds(point.at) + series.step.seconds() / 2.0,
            y: of(point).percentile(percentile).map(Elapsed::millis),
            has_few_samples: of(point).has_too_few_for(percentile),
        });
        plot.line(color, &points.collect::<Vec<_>>());
        plot.add_to_legend(color, &format!("p{percentile}"));
    }
    if let Some(limit) = limit {
        plot.mark_y(limit.millis(), "SLO");
    }
    for point in &series.points {
        let figures = match *of(point) {
            Distribution { count, p50: Some(p50), p95: Some(p95), .. } => {
                format!("\np50 {}\np95 {}\n{}", text::time(p50), text::time(p95), text::counted(count, "sample"))
            }
            _ => "\nNo sample".to_owned(),
        };
        add_reading(&mut plot, card, point, &figures);
    }
    widget::card(title, &format!("One point every {}. Hollow points have few samples.", step(series)), plot.draw())
}

pub fn columns<'a, Values: IntoIterator<Item = Option<f64>>>(
    card: &Scorecard,
    series: &Series,
    title: &str,
    unit: Unit,
    parts: impl IntoIterator<Item = (Color, &'a str)>,
    values: impl Fn(&Point) -> Values,
    format: impl Fn(f64) -> String,
) -> Markup {
    let parts: Vec<_> = parts.into_iter().collect();
    let y = Axis::linear(series.points.iter().map(|point| values(point).into_iter().flatten().sum()), unit);
    let mut plot = Plot::new(format!("{title} over time"), clock(card), y);
    for point in &series.points {
        let known: Vec<_> = parts.iter().zip(values(point)).filter_map(|(part, value)| Some((part, value?))).collect();
        plot.column(slot(series, point), &known.iter().map(|((color, _), value)| (*color, *value)).collect::<Vec<_>>());
        let figures: String = known.iter().map(|((_, name), value)| format!("\n{name}: {}", format(*value))).collect();
        add_reading(&mut plot, card, point, &figures);
    }
    for (color, name) in parts {
        plot.add_to_legend(color, name);
    }
    widget::card(title, &format!("One column every {}, by time of arrival.", step(series)), plot.draw())
}

/// `figures` has a line break before each figure.
fn add_reading(plot: &mut Plot, card: &Scorecard, point: &Point, figures: &str) {
    // These have an offset, so that a link that is made from them means the same in every zone.
    let bound = |time: Timestamp| time.to_zoned_datetime(card.timezone.clone()).strftime("%F %T%:z").to_string();
    let window = bound(point.at)..bound(card.series.step.after(point.at));
    let text = format!("{}{figures}", text::zoned(point.at, &card.timezone));
    plot.zoomable_tooltip(slot(&card.series, point), &text, window);
}

fn clock(card: &Scorecard) -> Axis {
    let series = &card.series;
    let first = series.points.first().map(|point| point.at);
    let last = series.points.last().map(|point| point.at);
    Axis::clock(first.unwrap_or_default(), series.step.after(last.unwrap_or_default()), &card.timezone)
}

fn slot(series: &Series, point: &Point) -> Slot {
    Slot { from: seconds(point.at), to: seconds(point.at) + series.step.seconds() }
}

fn step(series: &Series) -> String {
    let seconds = series.step.micros() / 1_000_000;
    let larger = [(86_400, "day"), (3600, "hour"), (60, "minute")].into_iter().find(|(length, _)| seconds >= *length);
    let (length, unit) = larger.unwrap_or((1, "second"));
    if seconds == length { unit.into() } else { text::counted(seconds / length, unit) }
}
