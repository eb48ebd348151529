//! Metrics, spans, the access log and engine figures, as they leave the running program.

mod collector;
pub mod engines;
mod export;
mod metrics;
mod reference;
mod spans;

use crate::support::{Backend, Setup};

const TRACE_ID: &str = "0af7651916cd43dd8448eb211c80319c";
const CALLER_SPAN: &str = "b7ad6b7169203331";

fn traceparent(flags: &str) -> String {
    format!("00-{TRACE_ID}-{CALLER_SPAN}-{flags}")
}

/// One backend, `b`, where a token of the model `m` costs a cent in and ten cents out. `more` follows its `url`.
fn priced(backend: &Backend, more: &str) -> Setup {
    let prices = "[prices.m]\ninput = 10000\noutput = 100000";
    Setup::new().config(&format!("{prices}\n[backends.b]\nurl = \"{}\"\n{more}", backend.url))
}
