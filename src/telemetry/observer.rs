//! Passes the pipeline's events on to metrics, spans and the access log.

use std::time::SystemTime;

use super::{Telemetry, spans::SpanSource};
use crate::{
    ports::Observer,
    record::{Attempt, Record, Usd},
    slo,
    task::{Judgement, Task, WasteCause},
};

impl Observer for Telemetry {
    fn ended(&self, records: &[Record]) {
        let config = self.config.load();
        for record in records {
            self.metrics.requests.ended(record, slo::judge(&config, record));
        }
    }

    fn joined(&self, records: &[&Record]) {
        for record in records {
            self.metrics.requests.joined(record);
            if let Some(spans) = &self.spans
                && let Some(trace) = &record.trace
                && trace.sampled
            {
                spans.submit(SpanSource::Request(without_gaps(record), trace.clone()));
            }
        }
        if let Some(log) = &*self.access_log.lock() {
            for record in records {
                log.submit(without_gaps(record));
            }
        }
    }

    fn tasks_settled(&self, tasks: &[&Task]) {
        for task in tasks {
            self.metrics.tasks.settled(task);
            self.trace_task(task, SpanSource::Task);
        }
    }

    fn task_revised(&self, task: &Task, from: Judgement, cost: Usd) {
        self.metrics.tasks.revised(task, from, cost);
        self.trace_task(task, |task| SpanSource::Revision { task, from, at: SystemTime::now() });
    }

    fn task_late_cost(&self, task: &Task, cost: Usd) {
        self.metrics.tasks.late_cost(task, cost);
    }

    fn waste(&self, task: &Task, cause: WasteCause, cost: Usd) {
        self.metrics.tasks.waste(task, cause, cost);
    }

    fn extra_cost(&self, task: &Task, change: Usd) {
        self.metrics.tasks.extra_cost(task, change);
    }

    fn hourly_cost(&self, record: &Record, attempt: &Attempt, cost: Usd) {
        self.metrics.requests.hourly_cost(record, attempt, cost);
    }

    fn idle_cost(&self, backend: &str, cost: Usd) {
        self.metrics.backends.idle_cost(backend, cost);
    }

    fn dropped(&self, sink: &'static str, count: u64) {
        self.drops.add(sink, count);
    }
}

impl Telemetry {
    fn trace_task(&self, task: &Task, to_source: impl FnOnce(Box<Task>) -> SpanSource) {
        let Some(spans) = &self.spans else { return };
        // A task is sampled if any of its requests was, and it has a link to each of those.
        if task.links.is_empty() {
            return;
        }
        // The reason is left out because it is free text, which may quote a model's answer.
        spans.submit(to_source(Box::new(Task { reason: None, ..task.clone() })));
    }
}

/// Copies a record for a queue. The gaps are left out, so that a queue's memory does not grow with streams' lengths.
fn without_gaps(record: &Record) -> Box<Record> {
    let mut copy = Box::new(record.clone());
    copy.gaps = Vec::new();
    copy
}
