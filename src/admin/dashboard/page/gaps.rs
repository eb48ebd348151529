//! The chart of one request's token gaps, and the table of its stalls.

use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        chart::{Axis, Color, Plot, Slot, Unit},
        figure,
        widget::{Table, aside, card, state},
    },
    record::{Elapsed, Record, Stall},
    report::text,
};

/// A stream with more gaps than this has several in each column, which shows the longest of them.
const MAX_COLUMNS: usize = 1000;

type Cause = (Color, &'static str);

const CAUSE_NOT_KEPT: Cause = (Color::Sand, "A stall whose cause was not kept");

pub fn gaps(record: &Record) -> Markup {
    let body = html! {
        @if !record.gaps.is_empty() {
            (chart(record))
        } @else if record.max_gap.is_some() {
            (aside("Retention has removed the individual gaps."))
        } @else {
            (aside("There are no gaps, since fewer than two token events were delivered."))
        }
        @if !record.stalls.is_empty() { (stalls(record)) }
    };
    card(
        "Gaps between token events",
        "As delivered to the client. A silence of 250 ms or more is a stall, and is attributed to whoever caused most \
         of it.",
        body,
    )
}

fn chart(record: &Record) -> Markup {
    let gaps = &record.gaps;
    let per_column = gaps.len().div_ceil(MAX_COLUMNS);
    let title = if per_column == 1 { "gaps in order" } else { "gaps in order; a column shows the longest of several" };
    let x = Axis::count(gaps.len()).titled(title);
    let y = Axis::linear(gaps.iter().map(|gap| gap.millis()), Unit::Millis);
    let mut plot = Plot::new("The length of every gap, in order", x, y);
    let mut causes = vec![];
    for (column, first) in gaps.chunks(per_column).zip((0..).step_by(per_column)) {
        let Some((gap, number)) = column.iter().copied().zip(first + 1..).max() else { continue };
        let kept = record.stalls.iter().find(|stall| stall.gap == gap);
        let cause = kept.map(cause_of).or((gap >= Stall::SHORTEST).then_some(CAUSE_NOT_KEPT));
        // A gap of zero is still a measurement, so it gets the lowest visible column.
        let height = gap.millis().max(f64::MIN_POSITIVE);
        let slot = Slot { from: first as f64, to: (first + column.len()) as f64 };
        plot.column(slot, &[(cause.map_or(Color::Blue, |(color, _)| color), height)]);
        plot.tooltip(slot, &format!("Gap {number}: {}", text::time(gap)));
        if let Some(cause) = cause
            && !causes.contains(&cause)
        {
            causes.push(cause);
        }
    }
    for cause @ (color, culprit) in causes {
        let name = if cause == CAUSE_NOT_KEPT { culprit.to_owned() } else { format!("Stalled by the {culprit}") };
        plot.add_to_legend(color, &name);
    }
    plot.draw()
}

fn stalls(record: &Record) -> Markup {
    let is_at_end = |stall: &Stall| Some(stall.at) > record.last_token;
    let last_silence = record.last_token.map(|last| record.total - last);
    let count = record.gaps.iter().copied().chain(last_silence).filter(|&gap| gap >= Stall::SHORTEST).count();
    let table = Table::of(&record.stalls)
        .text("Stalled by", |stall| {
            let (color, culprit) = cause_of(stall);
            html! { (state(color, culprit)) @if is_at_end(stall) { small { " after the last token" } } }
        })
        .figure("Began after", |stall| figure::time(stall.at - stall.gap))
        .figure("Lasted", |stall| figure::time(stall.gap))
        .figure("Backend's part", |stall| figure::time(stall.backend()))
        .figure("Proxy's part", |stall| figure::time(stall.proxy))
        .figure("Client's part", |stall| figure::time(stall.client));
    html! {
        (table.draw())
        @if record.stalls.len() >= Stall::MAX_KEPT && count > record.stalls.len() {
            (aside(format!("These are the {} longest of {} stalls.", record.stalls.len(), text::count(count as u64))))
        }
    }
}

fn cause_of(stall: &Stall) -> Cause {
    let longest: Elapsed = stall.backend().max(stall.proxy).max(stall.client);
    if longest == stall.backend() {
        (Color::Amber, "backend")
    } else if longest == stall.proxy {
        (Color::Red, "proxy")
    } else {
        (Color::Violet, "client")
    }
}
