//! Lines and columns on two axes.

use std::fmt::Write;

use maud::{Markup, html};

use super::{Axis, Tone, legend, percent};

/// With more points than this, only those that stand alone or rest on few samples get a dot.
const MAX_DOTS: usize = 24;

pub struct Plot {
    /// What the chart shows, for those who cannot see it.
    description: String,
    x: Axis,
    y: Axis,
    marks: Vec<Markup>,
    keys: Vec<(Tone, Markup)>,
}

#[derive(Clone, Copy)]
pub struct Point {
    pub x: f64,
    /// A line breaks where there is none.
    pub y: Option<f64>,
    /// It rests on too few samples, and is drawn hollow.
    pub is_weak: bool,
}

/// A stretch of the horizontal axis.
#[derive(Clone, Copy)]
pub struct Slot {
    pub from: f64,
    pub to: f64,
}

impl Plot {
    pub fn new(description: impl Into<String>, x: Axis, y: Axis) -> Self {
        Self { description: description.into(), x, y, marks: vec![], keys: vec![] }
    }

    pub fn key(&mut self, tone: Tone, name: &str) {
        self.keys.push((tone, html! { (name) }));
    }

    pub fn line(&mut self, tone: Tone, points: &[Point]) {
        let (mut path, mut dots) = (String::new(), vec![]);
        for run in points.split(|point| point.y.is_none()) {
            for (index, point) in run.iter().enumerate() {
                let (x, y) = (self.x.place(point.x), 100.0 - self.y.place(point.y.unwrap_or_default()));
                let _ = write!(path, "{}{x:.2} {y:.2}", if index == 0 { 'M' } else { 'L' });
                if point.is_weak || run.len() == 1 || points.len() <= MAX_DOTS {
                    dots.push((x, y, point.is_weak));
                }
            }
        }
        self.marks.push(html! {
            g class=(tone) {
                svg viewBox="0 0 100 100" preserveAspectRatio="none" { path.line d=(path) {} }
                @for (x, y, is_weak) in dots {
                    circle.mark.hollow[is_weak] cx=(percent(x)) cy=(percent(y)) r="2.2" {}
                }
            }
        });
    }

    /// Stacks `parts` from the bottom.
    pub fn column(&mut self, slot: Slot, parts: &[(Tone, f64)]) {
        let (left, right) = (self.x.place(slot.from), self.x.place(slot.to));
        let margin = ((right - left) * 0.1).min(0.6);
        let mut below = 0.0;
        for &(tone, value) in parts.iter().filter(|(_, value)| *value > 0.0) {
            let (bottom, top) = (self.y.place(below), self.y.place(below + value));
            // One slow request among a million must still show.
            let height = (top - bottom).max(0.8);
            self.marks.push(html! {
                rect.mark.(tone) x=(percent(left + margin)) width=(percent(right - left - 2.0 * margin))
                    y=(percent(100.0 - bottom - height)) height=(percent(height)) {}
            });
            below += value;
        }
    }

    /// A dashed upright line, if `x` is on the axis.
    pub fn mark_x(&mut self, x: f64, name: &str) {
        if self.x.contains(x) {
            let x = percent(self.x.place(x));
            self.marks.push(html! {
                line.limit x1=(x) x2=(x) y1="0" y2="100%" {}
                text x=(x) y="-4" text-anchor="middle" { (name) }
            });
        }
    }

    /// A dashed level line, if `y` is on the axis.
    pub fn mark_y(&mut self, y: f64, name: &str) {
        if self.y.contains(y) {
            let y = percent(100.0 - self.y.place(y));
            self.marks.push(html! {
                line.limit x1="0" x2="100%" y1=(y) y2=(y) {}
                text x="100%" y=(y) dy="-4" text-anchor="end" { (name) }
            });
        }
    }

    /// The figures that show when the pointer rests on `slot`.
    pub fn reading(&mut self, slot: Slot, text: &str) {
        let (left, right) = (self.x.place(slot.from), self.x.place(slot.to));
        self.marks.push(html! {
            rect.reading x=(percent(left)) width=(percent(right - left)) height="100%" { title { (text) } }
        });
    }

    pub fn draw(self) -> Markup {
        html! {
            figure {
                div.plot.titled[self.x.title.is_some()] {
                    svg role="img" aria-label=(self.description) {
                        @for (value, label) in &self.y.ticks {
                            @let y = percent(100.0 - self.y.place(*value));
                            line class=(if *value == 0.0 { "base" } else { "grid" }) x1="0" x2="100%" y1=(y) y2=(y) {}
                            text x="-8" y=(y) dy="0.34em" text-anchor="end" { (label) }
                        }
                        @for (index, (value, label)) in self.x.ticks.iter().enumerate() {
                            @let x = percent(self.x.place(*value));
                            line.base x1=(x) x2=(x) y1="100%" y2="103%" {}
                            text.minor[index % 2 == 1] x=(x) y="100%" dy="18" text-anchor="middle" { (label) }
                        }
                        @if let Some(title) = self.x.title {
                            text x="50%" y="100%" dy="36" text-anchor="middle" { (title) }
                        }
                        @for mark in &self.marks { (mark) }
                    }
                }
                @if !self.keys.is_empty() { (legend(self.keys)) }
            }
        }
    }
}
