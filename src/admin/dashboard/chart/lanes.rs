//! Rows of spans on one time axis: a waterfall.

use maud::{Markup, html};

use super::{Axis, Tone, percent};
use crate::record::Elapsed;

pub struct Lane {
    pub depth: u8,
    pub name: Markup,
    pub spans: Vec<Span>,
    /// Points in time, each with what happened then.
    pub moments: Vec<(Elapsed, String)>,
    pub summary: Markup,
}

pub struct Span {
    pub from: Elapsed,
    pub to: Elapsed,
    pub tone: Tone,
    pub reading: String,
}

impl Lane {
    pub fn new(depth: u8, name: Markup, summary: Markup) -> Self {
        Self { depth, name, spans: vec![], moments: vec![], summary }
    }
}

pub fn waterfall(lanes: &[Lane]) -> Markup {
    let ends = lanes
        .iter()
        .flat_map(|lane| lane.spans.iter().map(|span| span.to).chain(lane.moments.iter().map(|(at, _)| *at)));
    let axis = Axis::duration(ends.max().unwrap_or_default().millis());
    let place = |time: Elapsed| axis.place(time.millis());
    html! {
        div.scroll { div.lanes {
            @for lane in lanes {
                div.lane {
                    div class={ "depth-" (lane.depth) } { (lane.name) }
                    svg aria-hidden="true" {
                        @for (value, _) in &axis.ticks {
                            @let x = percent(axis.place(*value));
                            line.grid x1=(x) x2=(x) y1="0" y2="100%" {}
                        }
                        @for span in &lane.spans {
                            @let width = (place(span.to) - place(span.from)).max(0.25);
                            rect.mark.(span.tone) x=(percent(place(span.from))) width=(percent(width))
                                y="9" height="12" rx="2" {
                                title { (span.reading) }
                            }
                        }
                        @for (at, reading) in &lane.moments {
                            @let x = percent(place(*at));
                            line.moment x1=(x) x2=(x) y1="5" y2="25" { title { (reading) } }
                        }
                    }
                    div { (lane.summary) }
                }
            }
            div.lane {
                div {}
                svg aria-hidden="true" {
                    @for (value, label) in &axis.ticks {
                        text x=(percent(axis.place(*value))) y="17" text-anchor="middle" { (label) }
                    }
                }
            }
        } }
    }
}
