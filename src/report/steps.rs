//! Where the time of tasks with several requests went, how their prompts grew, and how often they looped.

use serde::{Deserialize, Serialize};

use super::ratio;
use crate::{ledger::summary::TaskSteps, record::Elapsed};

/// The running totals of one group. Times are microseconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(super) struct StepAggregate {
    tasks: u64,
    calls: u64,
    duration: u64,
    retry_wait: u64,
    between_calls: u64,
    repeated_calls: u64,
    looping_tasks: u64,
    /// The tasks whose token counts are known, and the sums of their first and their largest inputs.
    counted_tasks: u64,
    first_input: u64,
    max_input: u64,
}

/// The figures of a group's settled tasks that have several requests. The field names are part of the scorecard's JSON.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Steps {
    pub tasks: u64,
    pub calls: u64,
    /// These three are sums over the tasks.
    pub model_ms: Elapsed,
    pub retry_wait_ms: Elapsed,
    pub between_calls_ms: Elapsed,
    pub repeated_calls: u64,
    /// The tasks that have a repeated call.
    pub looping_tasks: u64,
    pub mean_first_input_tokens: Option<f64>,
    pub mean_max_input_tokens: Option<f64>,
}

impl Steps {
    /// Returns the share of the tasks' time that one of its three parts has.
    pub fn share(&self, part: Elapsed) -> Option<f64> {
        ratio(part.micros(), (self.model_ms + self.retry_wait_ms + self.between_calls_ms).micros())
    }
}

impl StepAggregate {
    pub fn add(&mut self, steps: &TaskSteps, duration: u64) {
        let (first_input, max_input) = steps.prompt_growth.unwrap_or_default();
        self.merge(&Self {
            tasks: 1,
            calls: steps.calls,
            duration,
            retry_wait: steps.retry_wait,
            between_calls: steps.between_calls,
            repeated_calls: steps.repeated_calls,
            looping_tasks: (steps.repeated_calls > 0).into(),
            counted_tasks: steps.prompt_growth.is_some().into(),
            first_input,
            max_input,
        });
    }

    pub fn merge(&mut self, other: &Self) {
        for (total, added) in [
            (&mut self.tasks, other.tasks),
            (&mut self.calls, other.calls),
            (&mut self.duration, other.duration),
            (&mut self.retry_wait, other.retry_wait),
            (&mut self.between_calls, other.between_calls),
            (&mut self.repeated_calls, other.repeated_calls),
            (&mut self.looping_tasks, other.looping_tasks),
            (&mut self.counted_tasks, other.counted_tasks),
            (&mut self.first_input, other.first_input),
            (&mut self.max_input, other.max_input),
        ] {
            *total = total.saturating_add(added);
        }
    }

    pub fn finish(&self) -> Steps {
        let retry_wait_ms = Elapsed::from_micros(self.retry_wait);
        let between_calls_ms = Elapsed::from_micros(self.between_calls);
        Steps {
            tasks: self.tasks,
            calls: self.calls,
            model_ms: Elapsed::from_micros(self.duration) - retry_wait_ms - between_calls_ms,
            retry_wait_ms,
            between_calls_ms,
            repeated_calls: self.repeated_calls,
            looping_tasks: self.looping_tasks,
            mean_first_input_tokens: ratio(self.first_input, self.counted_tasks),
            mean_max_input_tokens: ratio(self.max_input, self.counted_tasks),
        }
    }
}
