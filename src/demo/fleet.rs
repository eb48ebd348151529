//! The simulated backends, and the configuration that puts the proxy in front of them.

use std::{fmt::Write, net::SocketAddr, time::Duration};

use super::simulator::Spec;

pub const FAST_STARTER: &str = "fast-starter";
pub const LATE_BURSTER: &str = "late-burster";
pub const LONG_CONTEXT: &str = "long-context";
pub const CHEAP_FLAKY: &str = "cheap-flaky";
pub const DEAR_RELIABLE: &str = "dear-reliable";
pub const TOOL_USER: &str = "tool-user";

/// Describes one simulated backend.
pub struct Profile {
    pub name: &'static str,
    pub model: &'static str,
    /// A self-hosted backend has an hourly price and shows its engine's metrics.
    pub hourly_usd: Option<f64>,
    pub simulator: Spec,
    pub reasoning_tokens: u32,
    pub faults: Faults,
}

/// The share of requests that get each fault.
#[derive(Clone, Copy)]
pub struct Faults {
    pub rejected: f64,
    pub truncated: f64,
    pub wrong_answer: f64,
}

const NO_FAULTS: Faults = Faults { rejected: 0.0, truncated: 0.0, wrong_answer: 0.0 };

const GPU: Spec = Spec {
    step: Duration::from_millis(22),
    per_request: Duration::from_micros(700),
    per_prompt_token: Duration::from_micros(120),
    queue_delay: Duration::from_millis(30),
    max_batch: 16,
    kv_tokens: 8_000,
};

const HOSTED: Spec = Spec {
    step: Duration::from_millis(10),
    per_request: Duration::from_micros(200),
    per_prompt_token: Duration::from_micros(10),
    queue_delay: Duration::from_millis(140),
    max_batch: 64,
    kv_tokens: 1_000_000,
};

pub const PROFILES: [Profile; 6] = [
    Profile {
        name: "gpu-a",
        model: FAST_STARTER,
        hourly_usd: Some(2.0),
        simulator: GPU,
        reasoning_tokens: 0,
        faults: NO_FAULTS,
    },
    Profile {
        name: "gpu-b",
        model: LATE_BURSTER,
        hourly_usd: Some(2.0),
        simulator: Spec { step: Duration::from_millis(7), queue_delay: Duration::from_millis(1100), ..GPU },
        reasoning_tokens: 0,
        faults: NO_FAULTS,
    },
    Profile {
        name: "gpu-c",
        model: LONG_CONTEXT,
        hourly_usd: Some(4.0),
        simulator: Spec { step: Duration::from_millis(12), max_batch: 4, kv_tokens: 11_000, ..GPU },
        reasoning_tokens: 0,
        faults: NO_FAULTS,
    },
    Profile {
        name: "budget-api",
        model: CHEAP_FLAKY,
        hourly_usd: None,
        simulator: HOSTED,
        reasoning_tokens: 0,
        faults: Faults { rejected: 0.2, truncated: 0.2, wrong_answer: 0.6 },
    },
    Profile {
        name: "premium-api",
        model: DEAR_RELIABLE,
        hourly_usd: None,
        simulator: HOSTED,
        reasoning_tokens: 15,
        faults: Faults { wrong_answer: 0.05, ..NO_FAULTS },
    },
    Profile {
        name: "agent-api",
        model: TOOL_USER,
        hourly_usd: None,
        simulator: Spec { per_prompt_token: Duration::from_micros(30), ..HOSTED },
        reasoning_tokens: 0,
        faults: Faults { truncated: 0.06, ..NO_FAULTS },
    },
];

/// Returns the proxy's configuration as TOML. `addresses` are those of `PROFILES`, in order.
pub fn configuration(addresses: &[SocketAddr]) -> String {
    let mut text = format!(
        r#"
        drain_timeout = "2s"
        record_error_messages = true
        tasks.idle_timeout = "3s"
        health.eject_after = 100
        slo = {{ ttft = "500ms", tpot = "50ms", max_gap = "500ms" }}
        prices.{CHEAP_FLAKY} = {{ input = 1.2, cached_input = 0.3, output = 4.8 }}
        prices.{DEAR_RELIABLE} = {{ input = 2.0, cached_input = 0.5, output = 8.0 }}
        prices.{TOOL_USER} = {{ input = 1.0, cached_input = 0.1, output = 4.0 }}
        "#
    );
    for (Profile { name, model, hourly_usd, .. }, address) in PROFILES.iter().zip(addresses) {
        let _ = writeln!(text, "[backends.{name}]\nurl = 'http://{address}/v1'");
        if let Some(price) = hourly_usd {
            let _ = writeln!(text, "hourly_usd = {price:?}");
            let _ = writeln!(text, "metrics_url = 'http://{address}/metrics'\nmetrics_interval = '1s'");
        }
        let _ = writeln!(text, "[[routes]]\nmodel = '{model}'\nbackends = ['{name}']");
        if *model == LONG_CONTEXT {
            let _ = writeln!(text, "fallbacks = [{{ backend = 'premium-api', model = '{DEAR_RELIABLE}' }}]");
            let _ = writeln!(text, "max_attempts = 2\nfirst_token_timeout = '1500ms'");
        } else {
            let _ = writeln!(text, "max_attempts = 1");
        }
    }
    text
}
