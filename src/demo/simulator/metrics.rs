//! The simulator's metrics page, which uses vLLM's metric names.

use std::{fmt::Write, time::Duration};

use super::{Job, Simulator};

#[derive(Default)]
pub struct Totals {
    pub preemptions: u64,
    prompt_tokens: u64,
    cached_tokens: u64,
    generated_tokens: u64,
    step_tokens: Mean,
    queue: Mean,
    prefill: Mean,
    decode: Mean,
    first_token: Mean,
}

/// A histogram with one bucket.
#[derive(Default)]
struct Mean {
    sum: f64,
    count: u64,
}

impl Mean {
    fn add(&mut self, value: f64) {
        self.sum += value;
        self.count += 1;
    }
}

impl Totals {
    pub fn count_start(&mut self, job: &Job, queue: Duration, prefill: Duration) {
        self.prompt_tokens += u64::from(job.prompt_tokens);
        self.cached_tokens += u64::from(job.cached_tokens);
        self.queue.add(queue.as_secs_f64());
        self.prefill.add(prefill.as_secs_f64());
        self.first_token.add((queue + prefill).as_secs_f64());
    }

    pub fn count_step(&mut self, batch: u32, prefill_tokens: u32) {
        self.generated_tokens += u64::from(batch);
        self.step_tokens.add(f64::from(batch + prefill_tokens));
    }

    pub fn count_finish(&mut self, decode: Duration) {
        self.decode.add(decode.as_secs_f64());
    }
}

impl Simulator {
    pub fn metrics_page(&self, model: &str) -> String {
        let totals = &self.totals;
        let labels = format!(r#"engine="0",model_name="{model}""#);
        let kv_use = f64::from(self.kv_tokens()) / f64::from(self.spec.kv_tokens);
        let mut page = String::new();
        for (name, kind, value) in [
            ("kv_cache_usage_perc", "gauge", kv_use.min(1.0)),
            ("num_requests_waiting", "gauge", self.waiting.len() as f64),
            ("num_requests_running", "gauge", self.running.len() as f64),
            ("num_preemptions_total", "counter", totals.preemptions as f64),
            ("prefix_cache_queries_total", "counter", totals.prompt_tokens as f64),
            ("prefix_cache_hits_total", "counter", totals.cached_tokens as f64),
            ("prompt_tokens_total", "counter", totals.prompt_tokens as f64),
            ("generation_tokens_total", "counter", totals.generated_tokens as f64),
        ] {
            let _ = writeln!(page, "# TYPE vllm:{name} {kind}\nvllm:{name}{{{labels}}} {value}");
        }
        for (name, Mean { sum, count }) in [
            ("iteration_tokens_total", &totals.step_tokens),
            ("request_queue_time_seconds", &totals.queue),
            ("request_prefill_time_seconds", &totals.prefill),
            ("request_decode_time_seconds", &totals.decode),
            ("time_to_first_token_seconds", &totals.first_token),
        ] {
            let _ = writeln!(page, "# TYPE vllm:{name} histogram");
            let _ = writeln!(page, r#"vllm:{name}_bucket{{{labels},le="+Inf"}} {count}"#);
            let _ = writeln!(page, "vllm:{name}_sum{{{labels}}} {sum}\nvllm:{name}_count{{{labels}}} {count}");
        }
        page
    }
}
