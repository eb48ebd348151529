//! The result of one scrape of an engine's metrics page.

use std::time::Duration;

use jiff::Timestamp;

use crate::record::Endpoint;

#[derive(Clone, Debug, PartialEq)]
pub struct Sample {
    pub endpoint: Endpoint,
    pub at: Timestamp,
    /// The time of the previous successful scrape, from which the counters' increases are measured.
    pub since: Option<Timestamp>,
    /// How often the page is scraped.
    pub interval: Duration,
    pub figures: Result<Figures, Stale>,
}

/// A figure is `None` if the engine does not publish it, or if it is an increase and this is the first scrape.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Figures {
    pub engine: Engine,
    /// A ratio from 0 to 1. If a page shows several engines, this is the fullest one's.
    pub kv_cache_usage: Option<f64>,
    pub waiting: Option<f64>,
    pub running: Option<f64>,
    /// This field and those below it cover the time since the previous successful scrape.
    pub preemptions: Option<f64>,
    pub prefix_cache_hits: Option<Mean>,
    pub tokens_per_step: Option<Mean>,
    pub queue_seconds: Option<Mean>,
    pub prefill_seconds: Option<Mean>,
    pub decode_seconds: Option<Mean>,
}

/// A mean that is kept as a sum and a count, so that samples can be added up.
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

/// Why a scrape gave no figures. The message quotes neither the page nor its URL.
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
