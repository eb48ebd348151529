//! Simulates an inference engine with continuous batching. Requests join and leave the batch at each step. A fuller
//! batch makes the step slower for all of them, and so does a prefill.

mod metrics;
#[cfg(test)]
mod tests;

use std::{collections::VecDeque, time::Duration};

use self::metrics::Totals;

/// The speed and capacity of a simulated engine.
#[derive(Clone, Copy, Debug)]
pub struct Spec {
    /// The fixed part of a step's duration.
    pub step: Duration,
    /// The time that each request in the batch adds to a step.
    pub per_request: Duration,
    /// The time that each uncached prompt token adds to the step in which its request joins.
    pub per_prompt_token: Duration,
    /// The minimum time that every request waits in the queue.
    pub queue_delay: Duration,
    pub max_batch: usize,
    pub kv_tokens: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Job {
    pub id: u64,
    pub prompt_tokens: u32,
    pub cached_tokens: u32,
    pub output_tokens: u32,
}

/// One pass over the batch.
#[derive(Debug, PartialEq, Eq)]
pub struct Step {
    pub ends: Duration,
    /// The jobs that get a token when the step ends.
    pub tokens: Vec<u64>,
}

/// Owns the queue and the running batch. It has no clock and does no I/O: the caller passes the time since the start.
///
/// Call `submit` and `cancel` at any time. Call `step` again whenever the previous step ends, until it returns `None`.
pub struct Simulator {
    spec: Spec,
    waiting: VecDeque<Sequence>,
    running: Vec<Sequence>,
    totals: Totals,
}

struct Sequence {
    job: Job,
    arrived: Duration,
    first_token: Duration,
    generated: u32,
}

impl Sequence {
    /// The count includes the token that the next step adds.
    fn kv_tokens(&self) -> u32 {
        self.job.prompt_tokens + self.generated + 1
    }
}

impl Simulator {
    pub fn new(spec: Spec) -> Self {
        Self { spec, waiting: VecDeque::new(), running: vec![], totals: Totals::default() }
    }

    pub fn submit(&mut self, job: Job, now: Duration) {
        self.waiting.push_back(Sequence { job, arrived: now, first_token: now, generated: 0 });
    }

    pub fn cancel(&mut self, id: u64) {
        self.waiting.retain(|sequence| sequence.job.id != id);
        self.running.retain(|sequence| sequence.job.id != id);
    }

    /// Returns `None` if there is nothing to do until the next `submit`.
    pub fn step(&mut self, now: Duration) -> Option<Step> {
        self.retire(now);
        self.preempt();
        let prefill_tokens = self.admit(now);
        if self.running.is_empty() {
            return self
                .waiting
                .front()
                .map(|next| Step { ends: next.arrived + self.spec.queue_delay, tokens: vec![] });
        }
        let batch = self.running.len() as u32;
        let ends = now + self.spec.step + self.spec.per_request * batch + self.spec.per_prompt_token * prefill_tokens;
        for sequence in &mut self.running {
            if sequence.generated == 0 {
                sequence.first_token = ends;
                self.totals.count_start(&sequence.job, now - sequence.arrived, ends - now);
            }
            sequence.generated += 1;
        }
        self.totals.count_step(batch, prefill_tokens);
        Some(Step { ends, tokens: self.running.iter().map(|sequence| sequence.job.id).collect() })
    }

    fn retire(&mut self, now: Duration) {
        for done in self.running.extract_if(.., |sequence| sequence.generated >= sequence.job.output_tokens) {
            self.totals.count_finish(now.saturating_sub(done.first_token));
        }
    }

    /// When the KV cache is full, the newest request goes back to the queue and is recomputed later.
    fn preempt(&mut self) {
        while self.running.len() > 1 && self.kv_tokens() > self.spec.kv_tokens {
            if let Some(newest) = self.running.pop() {
                self.waiting.push_front(newest);
                self.totals.preemptions += 1;
            }
        }
    }

    /// Moves waiting requests into the batch, and returns the number of tokens to prefill for them.
    fn admit(&mut self, now: Duration) -> u32 {
        let mut prefill_tokens = 0;
        while self.waiting.front().is_some_and(|next| self.may_join(next, now))
            && let Some(next) = self.waiting.pop_front()
        {
            prefill_tokens += next.job.prompt_tokens - next.job.cached_tokens + next.generated;
            self.running.push(next);
        }
        prefill_tokens
    }

    fn may_join(&self, next: &Sequence, now: Duration) -> bool {
        let fits = self.running.is_empty() || self.kv_tokens() + next.kv_tokens() <= self.spec.kv_tokens;
        fits && self.running.len() < self.spec.max_batch && now >= next.arrived + self.spec.queue_delay
    }

    fn kv_tokens(&self) -> u32 {
        self.running.iter().map(Sequence::kv_tokens).sum()
    }
}
