//! What one reading of an engine's page yields.

use std::time::Duration;

use jiff::Timestamp;

use crate::record::Endpoint;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub endpoint: Endpoint,
    pub at: Timestamp,
    /// The last good reading before it, from which its changes count.
    pub since: Option<Timestamp>,
    /// How often the page is read.
    pub interval: Duration,
    pub figures: Result<Figures, Stale>,
}

/// What an engine does not publish is `None`, and so are changes at the first reading.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub engine: Engine,
    /// From 0 to 1; of the fullest engine where a page shows several.
    pub kv_cache_usage: Option<f64>,
    pub waiting: Option<f64>,
    pub running: Option<f64>,
    /// This and those below cover the time since the last good reading.
    pub preemptions: Option<f64>,
    pub prefix_cache_hits: Option<Mean>,
    pub tokens_per_step: Option<Mean>,
    pub queue_seconds: Option<Mean>,
    pub prefill_seconds: Option<Mean>,
    pub decode_seconds: Option<Mean>,
}

/// Kept in parts, so that readings can be added up.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Mean {
    pub sum: f64,
    pub count: f64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum Engine {
    #[default]
    Vllm,
    Sglang,
    TensorRtLlm,
    LlamaCpp,
    Tgi,
}

impl Engine {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Vllm => "vllm",
            Self::Sglang => "sglang",
            Self::TensorRtLlm => "tensorrt-llm",
            Self::LlamaCpp => "llama.cpp",
            Self::Tgi => "tgi",
        }
    }
}

/// Why a reading gave no figures. The text holds nothing of the page or of its address.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Stale {
    #[error("the page could not be fetched: {0}")]
    Unreachable(String),
    #[error("the page did not arrive in time")]
    TimedOut,
    #[error("the page answered with status {0}")]
    Status(u16),
    #[error("the page is too large")]
    TooLarge,
    #[error("line {0} of the page is not in the Prometheus text format")]
    Malformed(usize),
    #[error("the page has no figures of vLLM, SGLang, TensorRT-LLM, llama.cpp or TGI")]
    Unrecognised,
}
