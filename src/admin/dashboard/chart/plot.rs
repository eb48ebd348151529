//! Line and column charts on two axes.

use std::{fmt::Write, ops::Range};

use maud::{Markup, html};

use super::{Axis, Color, legend, percent};

/// A line with more points than this has dots only on isolated points and on those with few samples.
const MAX_DOTS: usize = 24;

/// Collects the SVG elements of one chart. Add lines, columns, markers and tooltips from back to front, and then call
/// `draw`.
pub struct Plot {
    /// The chart's text alternative, for screen readers.
    description: String,
    x: Axis,
    y: Axis,
    marks: Vec<Markup>,
    legend_entries: Vec<(Color, Markup)>,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    /// The line has a gap where this is `None`.
    pub y: Option<f64>,
    /// A point with too few samples is drawn hollow.
    pub has_few_samples: bool,
}

/// A range of the horizontal axis.
#[derive(Clone, Copy)]
pub struct Slot {
    pub from: f64,
    pub to: f64,
}

impl Plot {
    pub fn new(description: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self { description: description.into(), x, y, marks: vec![], legend_entries: vec![] }
    }

    pub fn add_to_legend(&mut self, color: Color, name: &str) {
        self.legend_entries.push((color, html! { (name) }));
    }

    pub fn line(&mut self, color: Color, points: &[Point]) {
        let mut path = String::new();
        let mut dots = vec![];
        for run in points.split(|point| point.y.is_none()) {
            for (index, point) in run.iter().enumerate() {
                let x = self.x.position(point.x);
                let y = 100.0 - self.y.position(point.y.unwrap_or_default());
                let _ = write!(path, "{}{x:.2} {y:.2}", if index == 0 { 'M' } else { 'L' });
                if point.has_few_samples || run.len() == 1 || points.len() <= MAX_DOTS {
                    dots.push((x, y, point.has_few_samples));
                }
            }
        }
        self.marks.push(html! {
            g class=(color) {
                svg viewBox="0 0 100 100" preserveAspectRatio="none" { path.line d=(path) {} }
                @for (x, y, has_few_samples) in dots {
                    circle.mark.hollow[has_few_samples] cx=(percent(x)) cy=(percent(y)) r="2.2" {}
                }
            }
        });
    }

    /// Stacks `parts` from the bottom.
    pub fn column(&mut self, slot: Slot, parts: &[(Color, f64)]) {
        let left = self.x.position(slot.from);
        let right = self.x.position(slot.to);
        let margin = ((right - left) * 0.1).min(0.6);
        let mut below = 0.0;
        for &(color, value) in parts.iter().filter(|(_, value)| *value > 0.0) {
            let bottom = self.y.position(below);
            let top = self.y.position(below + value);
            // The minimum height keeps one slow request among a million visible.
            let height = (top - bottom).max(0.8);
            self.marks.push(html! {
                rect.mark.(color) x=(percent(left + margin)) width=(percent(right - left - 2.0 * margin))
                    y=(percent(100.0 - bottom - height)) height=(percent(height)) {}
            });
            below += value;
        }
    }

    /// Draws a dashed vertical line, if `x` is on the axis.
    pub fn mark_x(&mut self, x: f64, name: &str) {
        if self.x.contains(x) {
            let x = percent(self.x.position(x));
            self.marks.push(html! {
                line.limit x1=(x) x2=(x) y1="0" y2="100%" {}
                text x=(x) y="-4" text-anchor="middle" { (name) }
            });
        }
    }

    /// Draws a dashed horizontal line, if `y` is on the axis.
    pub fn mark_y(&mut self, y: f64, name: &str) {
        if self.y.contains(y) {
            let y = percent(100.0 - self.y.position(y));
            self.marks.push(html! {
                line.limit x1="0" x2="100%" y1=(y) y2=(y) {}
                text x="100%" y=(y) dy="-4" text-anchor="end" { (name) }
            });
        }
    }

    /// Shows `text` while the pointer is over `slot`, and after a tap on it.
    pub fn tooltip(&mut self, slot: Slot, text: &str) {
        self.reading(slot, text, None);
    }

    /// Like `tooltip`, for a step in time. Dragging across such steps opens the page from the first one's
    /// `window.start` to the last one's `window.end`.
    pub fn zoomable_tooltip(&mut self, slot: Slot, text: &str, window: Range<String>) {
        self.reading(slot, text, Some(window));
    }

    fn reading(&mut self, slot: Slot, text: &str, window: Option<Range<String>>) {
        let (since, until) = window.map(|window| (window.start, window.end)).unzip();
        let left = self.x.position(slot.from);
        let right = self.x.position(slot.to);
        self.marks.push(html! {
            rect.reading x=(percent(left)) width=(percent(right - left)) height="100%"
                data-since=[since] data-until=[until] { title { (text) } }
        });
    }

    pub fn draw(self) -> Markup {
        html! {
            figure {
                div.plot.titled[self.x.title.is_some()] {
                    svg role="img" aria-label=(self.description) {
                        @for (value, label) in &self.y.ticks {
                            @let y = percent(100.0 - self.y.position(*value));
                            line class=(if *value == 0.0 { "base" } else { "grid" }) x1="0" x2="100%" y1=(y) y2=(y) {}
                            text x="-8" y=(y) dy="0.34em" text-anchor="end" { (label) }
                        }
                        @for (index, (value, label)) in self.x.ticks.iter().enumerate() {
                            @let x = percent(self.x.position(*value));
                            line.base x1=(x) x2=(x) y1="100%" y2="103%" {}
                            text.minor[index % 2 == 1] x=(x) y="100%" dy="18" text-anchor="middle" { (label) }
                        }
                        @if let Some(title) = self.x.title {
                            text x="50%" y="100%" dy="36" text-anchor="middle" { (title) }
                        }
                        @for mark in &self.marks { (mark) }
                    }
                }
                @if !self.legend_entries.is_empty() { (legend(self.legend_entries)) }
            }
        }
    }
}
