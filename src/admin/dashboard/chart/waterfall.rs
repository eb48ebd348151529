//! Waterfall charts: lanes of spans on one time axis.

use maud::{Markup, html};

use super::{Axis, Color, percent};
use crate::record::Elapsed;

pub struct Lane {
    pub depth: u8,
    pub name: Markup,
    pub spans: Vec<Span>,
    /// Points in time, each with its tooltip.
    pub moments: Vec<(Elapsed, String)>,
    pub summary: Markup,
}

pub struct Span {
    pub from: Elapsed,
    pub to: Elapsed,
    pub color: Color,
    pub tooltip: String,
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
    let place = |time: Elapsed| axis.position(time.millis());
    html! {
        div.lanes {
            @for lane in lanes {
                div.lane {
                    div class={ "depth-" (lane.depth) } { (lane.name) }
                    svg aria-hidden="true" {
                        @for (value, _) in &axis.ticks {
                            @let x = percent(axis.position(*value));
                            line.grid x1=(x) x2=(x) y1="0" y2="100%" {}
                        }
                        @for span in &lane.spans {
                            @let width = (place(span.to) - place(span.from)).max(0.25);
                            rect.mark.(span.color) x=(percent(place(span.from))) width=(percent(width))
                                y="9" height="12" rx="2" {
                                title { (span.tooltip) }
                            }
                        }
                        @for (at, tooltip) in &lane.moments {
                            @let x = percent(place(*at));
                            line.moment x1=(x) x2=(x) y1="5" y2="25" { title { (tooltip) } }
                        }
                    }
                    div { (lane.summary) }
                }
            }
            div.lane {
                div {}
                svg aria-hidden="true" {
                    @for (index, (value, label)) in axis.ticks.iter().enumerate() {
                        @let x = percent(axis.position(*value));
                        text.minor[index % 2 == 1] x=(x) y="17" text-anchor="middle" { (label) }
                    }
                }
            }
        }
    }
}
