//! Tasks: the totals of their requests, when they settle, and with which verdict. Nothing here does I/O.

pub mod cache;
pub mod conversation;
mod counter_delta;
mod json;
mod pauses;
mod prompts;
pub mod retry;
#[cfg(test)]
mod tests;
pub mod verdict_file;
mod waste;

use std::time::Duration;

use jiff::Timestamp;

pub use self::{
    counter_delta::{CountedTotals, CounterDelta},
    pauses::{Pause, Pauses, TimeSplit},
    prompts::{AnsweredPrompt, Prompts},
    waste::{Waste, WasteCause, is_failed},
};
use crate::record::{
    Api, Elapsed, Labels, Outcome, Record, RequestId, TaskKey, TaskSource, Usd, Verdict, VerdictSource,
};

const MAX_LABELS: usize = 32;
const MAX_LINKS: usize = 128;

/// The settings that decide when a task settles, and whether its verdict is inferred.
#[derive(Clone, Copy, Debug)]
pub struct SettlingRules {
    pub idle_timeout: Duration,
    pub infer: bool,
}

/// A verdict, and whether it was reported or inferred.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    pub verdict: Verdict,
    pub source: VerdictSource,
}

/// A unit of work that is made of one or more calls, and that succeeds or fails as a whole.
///
/// It holds running totals and not the requests themselves, so adding a request takes constant time. A request that
/// names no task is a task of its own (`TaskSource::Own`), until it is linked to another (`TaskSource::Conversation`).
///
/// The ledger owns the stored copy. In each transaction that touches a task, it calls these in order:
///
/// 1. [`add`](Self::add) for each new request, and [`report`](Self::report) for each verdict. To change a request that
///    was added before, it calls `exclude` with the old copy and `include` with the new one.
/// 2. [`review`](Self::review), which settles the task or sets `due_at`.
/// 3. [`take_counter_delta`](Self::take_counter_delta), for the metrics.
///
/// A settled task stays settled, but later requests and verdicts still change it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Task {
    pub key: TaskKey,
    pub task_type: Option<String>,
    pub source: TaskSource,
    pub labels: Labels,

    pub settled: bool,
    /// A settled task always has a judgement. An open task has one only if a verdict was reported.
    pub judgement: Option<Judgement>,
    pub reason: Option<String>,
    pub reported_at: Option<Timestamp>,
    /// The verdict that follows from the call that ended last.
    pub inferred: Verdict,
    /// The last request of that call. It is `None` if the task is named after that request, which saves storing the id
    /// twice.
    pub last_request: Option<RequestId>,
    /// For a task of its own that failed, the time until which its client may still retry.
    pub retry_until: Option<Timestamp>,
    /// True if the client named no task, but its last request lets another be expected.
    pub expects_request: bool,
    /// True while the task's first request may still prove to belong to another task, as a retry or as a further step.
    pub correlation_pending: bool,
    /// When a server should review the task next.
    pub due_at: Option<Timestamp>,

    pub calls: u64,
    pub requests: u64,
    pub attempts: u64,
    /// The arrival of its first request.
    pub started_at: Timestamp,
    /// The end of its last request.
    pub ended_at: Timestamp,

    pub priced_attempts: u64,
    /// The requests that have no price, or a partial one.
    pub unpriced_requests: u64,
    /// The number of requests whose share of an hourly price is not known yet.
    pub pending_requests: u64,
    pub known_cost: Usd,
    /// The spend that is waste whatever the verdict is.
    pub failed_spend: Waste,
    /// The last cost outside the model that came with a verdict. It is no part of `known_cost`, and never waste.
    pub extra_cost: Option<Usd>,

    /// False for a task that an earlier release began, of which the next fields know only the later requests.
    pub is_tracked: bool,
    pub pauses: Pauses,
    pub prompts: Prompts,
    pub cache_misses: u64,
    pub priced_cache_misses: u64,
    pub known_cache_miss_cost: Usd,

    /// What the metrics' counters have counted of the task.
    pub counted: Option<CountedTotals>,
    /// The trace and span ids of the first sampled requests, which the task's span links to.
    pub links: Vec<(u128, u64)>,
    /// The `trace_session` of its first sampled request. It is `None` where that is the task's id.
    pub trace_session: Option<String>,
    /// The encoded dimensions that its requests have in common, such as model and backend. Reports group and filter by
    /// them.
    pub dimensions: Vec<u8>,
}

/// Returns the verdict of a task whose last call ended with this request.
pub fn infer(record: &Record) -> Verdict {
    // An image or a transcription alone is not known to be a task, and would dilute the cost per success.
    if record.api == Api::Other && record.task_source == TaskSource::Own {
        return Verdict::Unknown;
    }
    if record.is_served() {
        return Verdict::Success;
    }
    match record.outcome {
        Outcome::Cancelled => Verdict::Abandoned,
        Outcome::Unmeasured => Verdict::Unknown,
        _ => Verdict::Failure,
    }
}

/// Returns the id under which a trace viewer groups a request with others: the client's session, or else the task. One
/// `streamgauge run` is one group, however many sessions its command opens.
pub fn trace_session(record: &Record) -> &str {
    match &record.session_id {
        Some(session) if record.task_source != TaskSource::Run => session,
        _ => &record.task_id,
    }
}

pub fn key_of(record: &Record) -> TaskKey {
    TaskKey { tenant: record.tenant.clone(), id: record.task_id.clone() }
}

impl Task {
    pub fn new(key: TaskKey) -> Self {
        Self { key, ..Self::default() }
    }

    /// Returns `None` if no cost is known. A free error beside an answer of unknown price does not make the cost $0.
    pub fn cost(&self) -> Option<Usd> {
        let is_whole = !self.cost_is_partial() && self.cost_is_final();
        let is_known = self.priced_attempts > 0 && (is_whole || self.known_cost > Usd::ZERO);
        if is_known { Some(self.known_cost) } else { None }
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

    /// Returns `None` for a task of several requests that an earlier release began.
    pub fn time_split(&self) -> Option<TimeSplit> {
        (self.is_tracked || self.requests == 1).then(|| self.pauses.split_of(self.duration()))
    }

    pub fn repeated_calls(&self) -> Option<u64> {
        (self.is_tracked || self.calls == 1).then_some(self.prompts.repeated_calls)
    }

    /// Returns the input tokens of the first request that was served, and of the largest.
    pub fn prompt_growth(&self) -> Option<(u64, u64)> {
        self.prompts.first_input.zip(self.prompts.max_input).filter(|_| self.is_tracked)
    }

    /// Returns `None` if the task has misses of which none has a price, or if they were not looked for.
    pub fn cache_miss_cost(&self) -> Option<Usd> {
        let is_known = self.is_tracked && (self.cache_misses == 0 || self.priced_cache_misses > 0);
        is_known.then_some(self.known_cache_miss_cost)
    }

    /// Returns `None` while the task is open.
    pub fn verdict(&self) -> Option<Verdict> {
        if !self.settled {
            return None;
        }
        self.judgement.map(|judgement| judgement.verdict)
    }

    pub fn waste(&self) -> Waste {
        let rest = self.known_cost - self.failed_spend.total();
        let failed_task = if self.verdict().is_some_and(waste::is_failed) { rest } else { Usd::ZERO };
        Waste { failed_task, ..self.failed_spend }
    }

    /// Returns `None` if no cost is known.
    pub fn wasted_cost(&self) -> Option<Usd> {
        self.cost().map(|_| self.waste().total())
    }

    /// Adds a request that has not been retried yet. Requests may be added in any order.
    pub fn add(&mut self, record: &Record) {
        let is_first = self.requests == 0;
        if is_first {
            self.source = record.task_source;
            self.started_at = record.arrived_at;
            self.ended_at = record.arrived_at;
            self.is_tracked = true;
        }
        self.pauses.add_request(record.arrived_at, record.ended_at(), self.started_at, self.ended_at);
        self.prompts.add(record);
        self.started_at = self.started_at.min(record.arrived_at);
        if record.ended_at() >= self.ended_at {
            self.ended_at = record.ended_at();
            self.set_last_request(record);
        }
        if self.task_type.is_none() {
            self.task_type.clone_from(&record.task_type);
        }
        if self.task_type.is_none() && record.task_source == TaskSource::Own {
            self.task_type = Some(record.api.to_string());
        }
        for (name, value) in &record.labels {
            if self.labels.len() < MAX_LABELS && !self.labels.contains_key(name) {
                self.labels.insert(name.clone(), value.clone());
            }
        }
        if let Some(trace) = &record.trace
            && trace.sampled
            && self.links.len() < MAX_LINKS
        {
            if self.links.is_empty() && trace_session(record) != record.task_id {
                self.trace_session = Some(trace_session(record).to_owned());
            }
            self.links.push((trace.trace_id, trace.span_id));
        }
        self.include(record, false);
    }

    /// Notes that `retry` repeats `earlier`. A call's outcome is that of its last try, even if an earlier try ended
    /// later.
    pub fn note_retry(&mut self, earlier: &Record, retry: &Record) {
        self.pauses.add_retry_wait(earlier.ended_at(), retry.arrived_at);
        self.prompts.note_retry(earlier, retry);
        self.note_successor(earlier, retry);
    }

    /// Notes that the client sent `next` in reply to `earlier`, so that `earlier` is not last even if it ended later.
    pub fn note_successor(&mut self, earlier: &Record, next: &Record) {
        if self.last_request == Self::last_request_id(earlier) {
            self.set_last_request(next);
        }
    }

    fn last_request_id(record: &Record) -> Option<RequestId> {
        let names_the_task = match record.task_source {
            TaskSource::Own => record.id == record.call_id,
            TaskSource::Conversation => record.task_id.parse() == Ok(record.id),
            _ => false,
        };
        if names_the_task { None } else { Some(record.id) }
    }

    fn set_last_request(&mut self, record: &Record) {
        self.inferred = infer(record);
        self.last_request = Self::last_request_id(record);
        // A client that has begun to send the generated id may send more requests with it.
        self.expects_request = record.awaits_tool_result || (record.task_source.is_named() && !self.source.is_named());
        let may_be_retried = !record.task_source.is_named() && !record.is_served() && retry::can_be_retried(record);
        self.retry_until = if may_be_retried { Some(retry::WINDOW.after(record.ended_at())) } else { None };
    }

    /// Adds a request to the totals. `superseded` is true if its client retried it.
    pub fn include(&mut self, record: &Record, superseded: bool) {
        self.update_totals(record, superseded, u64::saturating_add, |total, part| total + part);
    }

    /// Undoes `include`, before a request is changed.
    pub fn exclude(&mut self, record: &Record, superseded: bool) {
        self.update_totals(record, superseded, u64::saturating_sub, |total, part| total - part);
    }

    fn update_totals(
        &mut self,
        record: &Record,
        superseded: bool,
        count: fn(u64, u64) -> u64,
        sum: fn(Usd, Usd) -> Usd,
    ) {
        self.calls = count(self.calls, (record.id == record.call_id).into());
        self.requests = count(self.requests, 1);
        self.attempts = count(self.attempts, record.attempts.len() as u64);
        self.unpriced_requests = count(self.unpriced_requests, record.cost_is_partial().into());
        self.pending_requests = count(self.pending_requests, (!record.cost_is_final()).into());
        self.cache_misses = count(self.cache_misses, record.cache_miss.is_some().into());
        if let Some(cost) = record.cache_miss_cost() {
            self.priced_cache_misses = count(self.priced_cache_misses, 1);
            self.known_cache_miss_cost = sum(self.known_cache_miss_cost, cost);
        }
        for (index, attempt) in record.attempts.iter().enumerate() {
            let Some(cost) = attempt.cost.usd else { continue };
            self.priced_attempts = count(self.priced_attempts, 1);
            self.known_cost = sum(self.known_cost, cost);
            if let Some(cause) = WasteCause::of(record, index, superseded, None) {
                self.failed_spend[cause] = sum(self.failed_spend[cause], cost);
            }
        }
    }

    /// Sets a reported verdict, which replaces any earlier one. Repeating a verdict with no reason keeps its reason.
    /// An extra cost was paid whatever the verdict becomes, so only another extra cost replaces it.
    pub fn report(&mut self, verdict: Verdict, reason: Option<String>, extra_cost: Option<Usd>, at: Timestamp) {
        self.extra_cost = extra_cost.or(self.extra_cost);
        let judgement = Some(Judgement { verdict, source: VerdictSource::Reported });
        if reason.is_some() || self.judgement != judgement {
            self.reason = reason;
        }
        self.judgement = judgement;
        self.reported_at = Some(at);
    }

    /// Settles the task if its time has come, and otherwise sets `due_at`.
    ///
    /// Every request that ended before `watermark` has been added. `busy_until` is set while this replica has a request
    /// of the task in flight.
    pub fn review(&mut self, rules: SettlingRules, watermark: Timestamp, busy_until: Option<Timestamp>) {
        if !self.settled {
            let open_until = self.open_until(rules).filter(|&until| until > watermark);
            if self.correlation_pending || busy_until.is_some() || open_until.is_some() {
                self.due_at = open_until.max(busy_until);
                return;
            }
        }
        self.settled = true;
        self.due_at = None;
        // Most tasks are one call, and nothing follows that could repeat it.
        if self.source == TaskSource::Own && self.calls == 1 {
            self.prompts.answered = Vec::new();
        }
        if self.reported_at.is_none() {
            let verdict = if rules.infer { self.inferred } else { Verdict::Unknown };
            self.judgement = Some(Judgement { verdict, source: VerdictSource::Inferred });
        }
    }

    /// Returns the time until which the task waits for more requests, or `None` if it does not wait.
    fn open_until(&self, rules: SettlingRules) -> Option<Timestamp> {
        if self.reported_at.is_some() {
            return None;
        }
        let idle_at = Elapsed::from(rules.idle_timeout).after(self.ended_at);
        let is_single_call = self.source == TaskSource::Own && self.calls == 1;
        if !self.expects_request && (is_single_call || self.source == TaskSource::Conversation) {
            return self.retry_until.map(|retry_until| retry_until.min(idle_at));
        }
        // Another replica may have postponed the task for a request in flight there.
        self.due_at.max(Some(idle_at))
    }
}
