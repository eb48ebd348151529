//! Charts as inline SVG. Positions are percentages, so a chart fits any width while its text keeps its size.

mod axis;
mod lanes;
mod plot;
#[cfg(test)]
mod tests;

use maud::{Markup, Render, html};

pub use self::{
    axis::{Axis, Unit, seconds},
    lanes::{Lane, Span, waterfall},
    plot::{Plot, Point, Slot},
};

/// A colour of the stylesheet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Tone {
    Blue,
    Pale,
    Violet,
    Green,
    Amber,
    Red,
    Grey,
}

impl Render for Tone {
    fn render_to(&self, page: &mut String) {
        page.push_str(match self {
            Self::Blue => "blue",
            Self::Pale => "pale",
            Self::Violet => "violet",
            Self::Green => "green",
            Self::Amber => "amber",
            Self::Red => "red",
            Self::Grey => "grey",
        });
    }
}

/// A part of a whole.
pub struct Part {
    tone: Tone,
    size: f64,
    name: Markup,
}

impl Part {
    pub fn new(tone: Tone, name: &str, size: f64, figure: String) -> Self {
        Self { tone, size, name: html! { (name) " " b { (figure) } } }
    }

    pub fn counted(tone: Tone, name: &str, count: u64) -> Self {
        Self::new(tone, name, count as f64, crate::report::text::count(count))
    }
}

/// One bar split into those of `parts` that are not zero, with its legend.
pub fn shares(mut parts: Vec<Part>) -> Markup {
    parts.retain(|part| part.size > 0.0);
    let whole: f64 = parts.iter().map(|part| part.size).sum();
    let placed = parts.iter().scan(0.0, |left, part| {
        let width = 100.0 * part.size / whole;
        *left += width;
        Some((part.tone, *left - width, width))
    });
    html! {
        figure {
            @if whole > 0.0 {
                svg.share aria-hidden="true" {
                    @for (tone, left, width) in placed {
                        rect.mark.(tone) x=(percent(left)) width=(percent(width)) height="100%" {}
                    }
                }
                (legend(parts.into_iter().map(|part| (part.tone, part.name))))
            } @else {
                p.aside { "None." }
            }
        }
    }
}

pub fn legend(keys: impl IntoIterator<Item = (Tone, impl Render)>) -> Markup {
    html! { ul.legend { @for (tone, name) in keys { li class=(tone) { (name) } } } }
}

fn percent(place: f64) -> String {
    format!("{place:.2}%")
}
