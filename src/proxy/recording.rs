//! The record of a request while it is under way. It is submitted exactly once, when this is dropped.

use std::{
    cell::LazyCell,
    ops::Deref,
    rc::Rc,
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use http::HeaderMap;
use jiff::Timestamp;

use super::{
    digest::{Digested, Digesting},
    identity,
    outlet::Delivered,
    worker::Worker,
};
use crate::{
    config::Config,
    net::Stamp,
    record::{Api, Attempt, Elapsed, Outcome, Record, RequestId, TaskKey, TaskSource, Usage, UsageSource},
    route::Grant,
    timeline::Output,
    wire::{End, Reader, Reading},
};

/// The W3C recommendation lets longer ones be cut.
const MAX_TRACESTATE: usize = 512;

/// What is known of an attempt's answer. Counts are settled at the end, when the prompt's estimate is known.
pub enum Answer {
    /// There was no response. A request that was sent may have been worked on all the same.
    Missing { outcome: Outcome, was_sent: bool },
    /// Reading a whole body is left until the client has it.
    Unread(Box<Reader>, End),
    /// With whether it was a stream.
    Read(Box<Reading>, bool),
}

impl Answer {
    pub fn read(self) -> Self {
        let Self::Unread(reader, end) = self else { return self };
        let is_stream = reader.is_stream();
        Self::Read(Box::new(reader.finish(end)), is_stream)
    }
}

pub struct Recording {
    pub record: Record,
    pub digest: Digesting,
    /// How many a whole answer has.
    pub choices: u32,
    worker: Rc<Worker>,
    arrival: Instant,
    answers: Vec<Answer>,
    hourly_attempt: Option<usize>,
}

impl Recording {
    pub fn begin(worker: Rc<Worker>, api: Api, arrival: Stamp, headers: &HeaderMap, config: &Config) -> Box<Self> {
        let now = Timestamp::now();
        let arrived_at = now.as_microsecond() - Elapsed::from(arrival.at.elapsed()).micros() as i64;
        let id = RequestId::generate();
        let state = headers.get(identity::TRACESTATE).and_then(|state| state.to_str().ok());
        let state = state.filter(|state| state.len() <= MAX_TRACESTATE);
        let mut record = Record {
            id,
            call_id: id,
            api,
            arrived_at: Timestamp::from_microsecond(arrived_at).unwrap_or(now),
            arrival_clock: arrival.clock,
            // This stands if the exchange is dropped before it has ended.
            outcome: Outcome::Interrupted,
            trace: worker.shared.probe.start_trace(identity::trace_parent(headers), state),
            ..Record::default()
        };
        identity::identify(&mut record, headers, &config.tasks);
        worker.shared.backends.requests_in_flight.fetch_add(1, Relaxed);
        let (digest, answers) = (Digesting::Nothing, Vec::with_capacity(1));
        Box::new(Self { record, digest, choices: 1, worker, arrival: arrival.at, answers, hourly_attempt: None })
    }

    pub fn admitted(&mut self, tenant: Option<String>) {
        self.record.tenant = tenant;
        if self.record.task_source != TaskSource::Own {
            let task = TaskKey { tenant: self.record.tenant.clone(), id: self.record.task_id.clone() };
            self.worker.shared.intake.task_request_began(self.record.id, task);
        }
    }

    /// A stranger's request is counted, but joins and names nothing.
    pub fn not_admitted(&mut self) {
        let record = &mut self.record;
        (record.task_source, record.task_id) = (TaskSource::Own, record.id.to_string());
        (record.task_type, record.session_id) = (Some(record.api.as_str().into()), None);
        record.labels.clear();
    }

    pub fn since_arrival(&self, at: Instant) -> Elapsed {
        at.saturating_duration_since(self.arrival).into()
    }

    pub fn attempt_began(&mut self, grant: &Grant, model: Option<&str>, now: Instant) {
        let (started, endpoint, index) = (self.since_arrival(now), grant.endpoint(), self.record.attempts.len());
        self.record.dispatch.get_or_insert(started);
        if grant.backend.hourly_usd.is_some() {
            let at = started.after(self.record.arrived_at);
            self.worker.shared.intake.hourly_attempt_began(self.record.id, index, endpoint.clone(), at);
            self.hourly_attempt = Some(index);
        }
        self.record.attempts.reserve_exact(1);
        self.record.attempts.push(Attempt {
            backend: endpoint.backend,
            instance: endpoint.instance,
            model: model.map(Into::into),
            concurrency: grant.in_flight.try_into().unwrap_or(u32::MAX),
            started,
            ended: started,
            outcome: Outcome::Interrupted,
            ..Attempt::default()
        });
    }

    pub fn attempt_ended(&mut self, answer: Answer, first_token: Option<Instant>, at: Instant) {
        let (first_token, ended) = (first_token.map(|at| self.since_arrival(at)), self.since_arrival(at));
        let Some(attempt) = self.record.attempts.last_mut() else { return };
        (attempt.first_token, attempt.ended) = (first_token, ended.max(attempt.started));
        self.answers.push(answer);
        if let Some(index) = self.hourly_attempt.take() {
            let at = attempt.ended.after(self.record.arrived_at);
            self.worker.shared.intake.hourly_attempt_ended(self.record.id, index, at);
        }
    }

    pub fn first_token_delivered(&mut self, at: Elapsed) {
        self.record.first_token = Some(at);
        let backend = self.record.last_attempt().map_or("", |attempt| &attempt.backend);
        self.worker.shared.probe.first_token(&self.record, backend);
    }

    /// `outcome` is given where the request did not end as its last attempt did. `cut` is given where the proxy dropped
    /// part of an answer, which was then not served even if the backend had finished.
    pub async fn finish(&mut self, mut delivered: Box<Delivered>, outcome: Option<Outcome>, cut: Option<Outcome>) {
        if let (None, Some(at)) = (self.record.first_token, delivered.timeline.first_token()) {
            self.first_token_delivered(at);
        }
        let lapse = self.worker.pulse.latest_lapse(Instant::now());
        let lapse = lapse.map(|(from, until)| self.since_arrival(from)..self.since_arrival(until)).unwrap_or_default();
        let digested = self.digest.finish(&self.worker.shared.digester).await;
        let record = &mut self.record;
        record.fingerprint = digested.as_ref().map(|digested| digested.fingerprint);
        record.prompt_hash = digested.as_ref().and_then(|digested| digested.prompt_hash);

        let mut output =
            self.settle_attempts(&LazyCell::new(|| digested.as_ref().map_or(0, Digested::estimated_tokens)));
        output.undelivered = delivered.left_tokens_behind;
        let record = &mut self.record;
        let last = record.last_attempt().map_or(record.outcome, |attempt| attempt.outcome);
        record.outcome = outcome.or(cut.filter(|_| !last.outranks_leaving())).unwrap_or(last);
        record.status = record.status.filter(|_| delivered.first_byte.is_some());
        record.first_byte = delivered.first_byte;
        record.total = delivered.total;
        // Its client left before the proxy had read it, so the total is the only time that it has.
        if record.dispatch.is_none() && record.first_byte.is_none() {
            record.arrived_at -= Duration::from(delivered.wait_before_stamp);
            record.total = record.total + delivered.wait_before_stamp;
        }
        record.client_blocked = delivered.client_blocked;
        record.client_rtt = delivered.client_rtt;
        delivered.timeline.note_last_silence(record, lapse);
        delivered.timeline.write_to(record, output);
        record.caller_wait = record.first_token;
    }

    /// Fills in every attempt, and tells of the last one's output.
    fn settle_attempts(&mut self, estimated_input: &impl Deref<Target = u64>) -> Output {
        let (record, mut output) = (&mut self.record, Output::default());
        for (attempt, answer) in record.attempts.iter_mut().zip(self.answers.drain(..)) {
            let (is_stream, reading) = match answer {
                Answer::Missing { outcome, was_sent } => {
                    attempt.outcome = outcome;
                    if was_sent && outcome != Outcome::Unreachable {
                        let output = record.streamed.then_some(0);
                        attempt.usage = Usage { input: Some(**estimated_input), output, ..Usage::default() };
                        attempt.usage_source = UsageSource::Estimated;
                    }
                    (record.answered, record.partial) = (false, false);
                    continue;
                }
                Answer::Unread(reader, end) => (reader.is_stream(), reader.finish(end)),
                Answer::Read(reading, is_stream) => (is_stream, *reading),
            };
            // A backend may answer whole what was asked for as a stream. That has no first token to miss.
            record.streamed = is_stream || (record.streamed && !reading.outcome.is_served(reading.answered));
            (record.answered, record.partial) = (reading.answered, reading.partial);
            (output.reasoning_hidden, output.several_choices) = (reading.reasoning_hidden, reading.choices > 1);
            let estimate = if reading.wants_estimate() { **estimated_input } else { 0 };
            reading.fill(attempt, estimate);
            attempt.backend_request_id = attempt.backend_request_id.take().or_else(|| attempt.response_id.clone());
        }
        output
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if self.record.total == Elapsed::ZERO {
            self.record.total = self.arrival.elapsed().into();
        }
        self.worker.shared.backends.requests_in_flight.fetch_sub(1, Relaxed);
        self.worker.shared.intake.submit(std::mem::take(&mut self.record));
    }
}
