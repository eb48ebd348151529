//! Charts as inline SVG. Positions are percentages, so that a chart fits any width while its text keeps its size.

mod axis;
mod plot;
#[cfg(test)]
mod tests;
mod waterfall;

use maud::{Markup, Render, html};

pub use self::{
    axis::{Axis, Unit, seconds},
    plot::{Plot, Point, Slot},
    waterfall::{Lane, Span, waterfall},
};

/// A colour class of the stylesheet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Color {
    Blue,
    Pale,
    Violet,
    Green,
    Amber,
    Sand,
    Red,
    Grey,
}

impl Render for Color {
    fn render_to(&self, page: &mut String) {
        page.push_str(match self {
            Self::Blue => "blue",
            Self::Pale => "pale",
            Self::Violet => "violet",
            Self::Green => "green",
            Self::Amber => "amber",
            Self::Sand => "sand",
            Self::Red => "red",
            Self::Grey => "grey",
        });
    }
}

/// One segment of a `stacked_bar`.
pub struct Part {
    color: Color,
    size: f64,
    name: Markup,
}

impl Part {
    pub fn new(color: Color, name: &str, size: f64, figure: String) -> Self {
        Self { color, size, name: html! { (name) " " b { (figure) } } }
    }

    pub fn counted(color: Color, name: &str, count: u64) -> Self {
        Self::new(color, name, count as f64, crate::report::text::count(count))
    }
}

/// Draws one horizontal bar with a segment for each part that is not zero, and its legend.
pub fn stacked_bar(mut parts: Vec<Part>) -> Markup {
    parts.retain(|part| part.size > 0.0);
    let whole: f64 = parts.iter().map(|part| part.size).sum();
    let mut segments = Vec::new();
    let mut right = 0.0;
    for part in &parts {
        let width = 100.0 * part.size / whole;
        right += width;
        segments.push((part.color, right - width, width));
    }
    html! {
        figure {
            @if whole > 0.0 {
                svg.share aria-hidden="true" {
                    @for (color, left, width) in segments {
                        rect.mark.(color) x=(percent(left)) width=(percent(width)) height="100%" {}
                    }
                }
                (legend(parts.into_iter().map(|part| (part.color, part.name))))
            } @else {
                p.aside { "None." }
            }
        }
    }
}

/// Draws a bar that is full when `used` reaches `limit`.
pub fn meter(color: Color, used: f64, limit: f64) -> Markup {
    let filled = if used < limit { 100.0 * used / limit } else { 100.0 };
    html! { svg.share.meter aria-hidden="true" { rect.mark.(color) width=(percent(filled)) height="100%" {} } }
}

pub fn legend(keys: impl IntoIterator<Item = (Color, impl Render)>) -> Markup {
    html! { ul.legend { @for (color, name) in keys { li class=(color) { (name) } } } }
}

fn percent(place: f64) -> String {
    format!("{place:.2}%")
}
