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

pub fn gaps(record: &Record) -> Markup {
    let body = html! {
        @if !record.gaps.is_empty() {
            (chart(record))
        } @else if record.max_gap.is_some() {
            (aside("Retention has removed the individual gaps."))
        } @else {
            (aside("There are no gaps, since fewer than two token events were delivered."))
        }
        @if !record.stalls.is_empty() { (stalls(&record.stalls)) }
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
        let cause = record.stalls.iter().find(|stall| stall.gap == gap).map(cause_of);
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
    for (color, culprit) in causes {
        plot.add_to_legend(color, &format!("Stalled by the {culprit}"));
    }
    plot.draw()
}

fn stalls(stalls: &[Stall]) -> Markup {
    Table::of(stalls)
        .text("Stalled by", |stall| {
            let (color, culprit) = cause_of(stall);
            state(color, culprit)
        })
        .figure("Began after", |stall| figure::time(stall.at - stall.gap))
        .figure("Lasted", |stall| figure::time(stall.gap))
        .figure("Backend's part", |stall| figure::time(stall.backend()))
        .figure("Proxy's part", |stall| figure::time(stall.proxy))
        .figure("Client's part", |stall| figure::time(stall.client))
        .draw()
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
