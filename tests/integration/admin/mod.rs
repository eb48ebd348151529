//! The admin listener, the dashboard and the demo.

mod api;
mod dashboard;
mod demo;
mod guards;
mod incidents;

use crate::support::{Backend, Gauge, Reply};

/// A proxy in front of a backend that answers at once.
fn serving() -> (Backend, Gauge) {
    let backend = Backend::always(Reply::chat(&[(0, "Low"), (0, " tide")]));
    let gauge = Gauge::in_front_of(&backend);
    (backend, gauge)
}

fn encoded(text: &str) -> String {
    percent_encoding::utf8_percent_encode(text, percent_encoding::NON_ALPHANUMERIC).to_string()
}
