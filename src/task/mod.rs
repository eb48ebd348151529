//! Tasks: what their requests add up to, when they settle, and with what verdict.

mod counting;
mod json;
pub mod retry;
#[cfg(test)]
mod tests;
pub mod verdict_file;
mod waste;

use std::time::Duration;

use jiff::Timestamp;

pub use self::{
    counting::{Counted, News},
    waste::{Waste, WasteCause, is_failed},
};
use crate::record::{
    Api, Elapsed, Labels, Outcome, Record, RequestId, TaskKey, TaskSource, Usd, Verdict, VerdictSource,
};

const MAX_LABELS: usize = 32;
const MAX_LINKS: usize = 128;

/// The part of the configuration that settling follows.
#[derive(Clone, Copy, Debug)]
pub struct Rules {
    pub idle_timeout: Duration,
    pub infer: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub source: VerdictSource,
}

/// Running totals of a task's requests, so that the work for one more does not grow with their number.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub key: TaskKey,
    pub task_type: Option<String>,
    pub source: TaskSource,
    pub labels: Labels,

    pub settled: bool,
    /// Always there once it has settled; before that, only if it was reported.
    pub judgement: Option<Judgement>,
    pub reason: Option<String>,
    pub reported_at: Option<Timestamp>,
    /// The verdict that the call which ended last suggests.
    pub inferred: Verdict,
    /// The last request of that call, unless it is the one that a task of its own is named after.
    pub last_request: Option<RequestId>,
    /// For a task of its own: the end of the time in which its client may try again.
    pub retry_until: Option<Timestamp>,
    /// Its one request may yet turn out to be a retry in another task.
    pub undecided: bool,
    /// When a server should look at it next.
    pub due_at: Option<Timestamp>,

    pub calls: u64,
    pub requests: u64,
    pub attempts: u64,
    /// The arrival of its first request.
    pub started_at: Timestamp,
    /// The end of its last request.
    pub ended_at: Timestamp,

    pub priced_attempts: u64,
    pub unpriced_requests: u64,
    /// Requests whose share of an hourly price is not known yet.
    pub pending_requests: u64,
    pub known_cost: Usd,
    /// What is waste whatever the verdict.
    pub failed_spend: Waste,

    /// What counters have been told of it.
    pub counted: Option<Counted>,
    /// Trace and span ids of its first sampled requests.
    pub links: Vec<(u128, u64)>,
    /// What its requests have in common, for reports.
    pub traits: Vec<u8>,
}

/// The verdict of a task whose last call ended with this request.
pub fn infer(record: &Record) -> Verdict {
    // An image or a transcription alone is not known to be a task, and would dilute the cost per success.
    if record.api == Api::Other && record.task_source == TaskSource::Own {
        return Verdict::Unknown;
    }
    match record.outcome {
        _ if record.is_served() => Verdict::Success,
        Outcome::Cancelled => Verdict::Abandoned,
        Outcome::Unmeasured => Verdict::Unknown,
        _ => Verdict::Failure,
    }
}

pub fn key_of(record: &Record) -> TaskKey {
    TaskKey { tenant: record.tenant.clone(), id: record.task_id.clone() }
}

impl Task {
    pub fn new(key: TaskKey) -> Self {
        Self { key, ..Self::default() }
    }

    /// `None` if no cost is known. Free errors beside an answer of unknown price do not make it $0.
    pub fn cost(&self) -> Option<Usd> {
        let is_whole = !self.cost_is_partial() && self.cost_is_final();
        (self.priced_attempts > 0 && (is_whole || self.known_cost > Usd::ZERO)).then_some(self.known_cost)
    }

    pub fn cost_is_partial(&self) -> bool {
        self.unpriced_requests > 0
    }

    pub fn cost_is_final(&self) -> bool {
        self.pending_requests == 0
    }

    pub fn duration(&self) -> Elapsed {
        Elapsed::between(self.started_at, self.ended_at)
    }

    /// `None` while it is open.
    pub fn verdict(&self) -> Option<Verdict> {
        self.judgement.filter(|_| self.settled).map(|judgement| judgement.verdict)
    }

    pub fn waste(&self) -> Waste {
        let rest = self.known_cost - self.failed_spend.total();
        let failed_task = if self.verdict().is_some_and(waste::is_failed) { rest } else { Usd::ZERO };
        Waste { failed_task, ..self.failed_spend }
    }

    /// `None` if no cost is known.
    pub fn wasted_cost(&self) -> Option<Usd> {
        self.cost().map(|_| self.waste().total())
    }

    /// Takes in a request that has no successor yet. Requests may come in any order.
    pub fn add(&mut self, record: &Record) {
        let is_first = self.requests == 0;
        if is_first {
            (self.source, self.started_at, self.ended_at) = (record.task_source, record.arrived_at, record.arrived_at);
        }
        self.started_at = self.started_at.min(record.arrived_at);
        if record.ended_at() >= self.ended_at {
            self.ended_at = record.ended_at();
            self.follow(record);
        }
        if self.task_type.is_none() {
            let by_api = || (record.task_source == TaskSource::Own).then(|| record.api.to_string());
            self.task_type = record.task_type.clone().or_else(by_api);
        }
        for (name, value) in &record.labels {
            if self.labels.len() < MAX_LABELS && !self.labels.contains_key(name) {
                self.labels.insert(name.clone(), value.clone());
            }
        }
        if let Some(trace) = record.trace.as_ref().filter(|trace| trace.sampled && self.links.len() < MAX_LINKS) {
            self.links.push((trace.trace_id, trace.span_id));
        }
        self.include(record, false);
    }

    /// A call's outcome is that of its last try, even where an earlier one was seen to end after it.
    pub fn note_retry(&mut self, earlier: &Record, retry: &Record) {
        if self.last_request == Self::name_of(earlier) {
            self.follow(retry);
        }
    }

    fn name_of(record: &Record) -> Option<RequestId> {
        (record.task_source != TaskSource::Own || record.id != record.call_id).then_some(record.id)
    }

    fn follow(&mut self, record: &Record) {
        self.inferred = infer(record);
        self.last_request = Self::name_of(record);
        let waits = record.task_source == TaskSource::Own && !record.is_served() && retry::can_be_retried(record);
        self.retry_until = waits.then(|| retry::WINDOW.after(record.ended_at()));
    }

    /// Adds a request to the totals. `superseded` says that its client tried again.
    pub fn include(&mut self, record: &Record, superseded: bool) {
        self.tally(record, superseded, u64::saturating_add, |total, part| total + part);
    }

    /// Undoes `include`, before a request is changed.
    pub fn exclude(&mut self, record: &Record, superseded: bool) {
        self.tally(record, superseded, u64::saturating_sub, |total, part| total - part);
    }

    fn tally(&mut self, record: &Record, superseded: bool, count: fn(u64, u64) -> u64, sum: fn(Usd, Usd) -> Usd) {
        self.calls = count(self.calls, (record.id == record.call_id).into());
        self.requests = count(self.requests, 1);
        self.attempts = count(self.attempts, record.attempts.len() as u64);
        self.unpriced_requests = count(self.unpriced_requests, record.is_unpriced().into());
        self.pending_requests = count(self.pending_requests, (!record.cost_is_final()).into());
        for (index, attempt) in record.attempts.iter().enumerate() {
            let Some(cost) = attempt.cost.usd else { continue };
            self.priced_attempts = count(self.priced_attempts, 1);
            self.known_cost = sum(self.known_cost, cost);
            if let Some(cause) = WasteCause::of(record, index, superseded, None) {
                self.failed_spend[cause] = sum(self.failed_spend[cause], cost);
            }
        }
    }

    /// Of several reported verdicts, the last wins.
    pub fn report(&mut self, verdict: Verdict, reason: Option<String>, at: Timestamp) {
        let judgement = Some(Judgement { verdict, source: VerdictSource::Reported });
        let earlier_reason = self.reason.take().filter(|_| self.judgement == judgement);
        (self.judgement, self.reason, self.reported_at) = (judgement, reason.or(earlier_reason), Some(at));
    }

    /// Settles it if its time has come, and otherwise sets `due_at`. Every request that ended before `horizon` is
    /// known. `busy_until` is set while this replica has a request of it in flight.
    pub fn review(&mut self, rules: Rules, horizon: Timestamp, busy_until: Option<Timestamp>) {
        if !self.settled {
            let idle_at = Elapsed::from(rules.idle_timeout).after(self.ended_at);
            let is_single_call = self.source == TaskSource::Own && self.calls == 1;
            let settles_at = match self.retry_until {
                _ if self.reported_at.is_some() => None,
                Some(retry_until) if is_single_call => Some(retry_until.min(idle_at)),
                None if is_single_call => None,
                // Another replica may have put it off for a request in flight there.
                _ => self.due_at.max(Some(idle_at)),
            };
            let settles_at = settles_at.filter(|&at| at > horizon);
            if self.undecided || busy_until.is_some() || settles_at.is_some() {
                self.due_at = settles_at.max(busy_until);
                return;
            }
        }
        (self.settled, self.due_at) = (true, None);
        if self.reported_at.is_none() {
            let verdict = if rules.infer { self.inferred } else { Verdict::Unknown };
            self.judgement = Some(Judgement { verdict, source: VerdictSource::Inferred });
        }
    }
}
