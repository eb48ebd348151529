//! Records each attempt of a request, and what its answer came to.

use std::{
    cell::LazyCell,
    time::{Duration, Instant},
};

use http::response;

use super::Recorder;
use crate::{
    config::Backend,
    live::CurrentAttempt,
    proxy::{error_secrets, headers::BACKEND_ID_HEADERS, request::digest::DigestJob},
    record::{Api, Attempt, ErrorDetail, Outcome, Usage, UsageSource, text},
    route::Grant,
    timeline::Output,
    wire::{End, Expect, Reader, Reading, cost_in_headers},
};

/// What is known of an attempt's answer. Counts are settled at the end, when the prompt's estimate is known.
pub enum Answer {
    /// There was no response. A request that was sent may have been worked on all the same.
    Missing {
        outcome: Outcome,
        error: Option<Box<ErrorDetail>>,
        was_sent: bool,
    },
    /// Reading a whole body is left until the client has it.
    Unread(Box<Reader>, End),
    Read {
        reading: Box<Reading>,
        is_stream: bool,
    },
}

impl Answer {
    pub fn read(self) -> Self {
        let Self::Unread(reader, end) = self else { return self };
        Self::Read { is_stream: reader.is_stream(), reading: Box::new(reader.finish(end)) }
    }

    pub fn reading(&self) -> Option<&Reading> {
        match self {
            Self::Read { reading, .. } => Some(reading),
            Self::Missing { .. } | Self::Unread(..) => None,
        }
    }
}

impl Recorder {
    pub fn attempt_began(&mut self, grant: &Grant, model: Option<&str>, now: Instant) {
        let started = self.since_arrival(now);
        let endpoint = grant.endpoint();
        self.record.dispatch.get_or_insert(started);
        self.is_hourly_attempt = grant.backend.hourly_usd.is_some();
        if self.is_hourly_attempt {
            let index = self.record.attempts.len();
            let at = started.after(self.record.arrived_at);
            self.worker.shared.consumers.intake.hourly_attempt_began(self.record.id, index, endpoint.clone(), at);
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
        self.update_in_flight(|request| {
            request.attempts += 1;
            request.attempt = Some(CurrentAttempt { backend: grant.backend.clone(), address: grant.address, started });
        });
        if let Some(secrets) = &mut self.secrets {
            secrets.extend(error_secrets::of_backend(&grant.backend));
        }
    }

    pub fn request_sent(&mut self) {
        self.digest.start_if_small(&self.worker.shared.digester);
    }

    /// Notes the head of a backend's response, and gives the reader for its body.
    pub fn response_began(&mut self, head: &response::Parts, backend: &Backend, strip_usage: bool) -> Box<Reader> {
        let status = head.status.as_u16();
        if let Some(attempt) = self.record.attempts.last_mut() {
            let id = BACKEND_ID_HEADERS.iter().find_map(|name| head.headers.get(name));
            attempt.backend_request_id = id.and_then(|id| text::name(id.as_bytes(), text::MAX_ID_BYTES));
            attempt.status = Some(status);
            // The head of a stream is sent before its cost is known.
            if head.status.is_success() && !self.record.streamed {
                attempt.backend_cost = cost_in_headers(&head.headers);
            }
        }
        let expect = Expect {
            dialect: self.dialect,
            streamed: self.record.streamed,
            choices: self.choices,
            require_finish_reason: backend.require_finish_reason,
            strip_usage,
            is_prewarm: self.is_prewarm,
        };
        Box::new(Reader::new(expect, status, &head.headers).with_finish_reasons(backend.finish_reasons.clone()))
    }

    pub fn attempt_ended(&mut self, answer: Answer, first_token: Option<Instant>, now: Instant) {
        let first_token = first_token.map(|at| self.since_arrival(at));
        let ended = self.since_arrival(now);
        let Some(attempt) = self.record.attempts.last_mut() else { return };
        attempt.first_token = first_token;
        attempt.ended = ended.max(attempt.started);
        if self.is_hourly_attempt {
            let at = attempt.ended.after(self.record.arrived_at);
            self.worker.shared.consumers.intake.hourly_attempt_ended(self.record.id, self.answers.len(), at);
        }
        self.answers.push(answer);
    }

    /// Says that another attempt is to follow the one that has ended, after this pause.
    pub fn backs_off(&mut self, pause: Duration) {
        if let Some(attempt) = self.record.attempts.last_mut() {
            attempt.backoff = Some(pause.into());
        }
        self.update_in_flight(|request| request.attempt = None);
    }

    /// Fills in every attempt from its answer, and describes the output of the last one.
    pub(super) fn settle_attempts(&mut self) -> Output {
        let estimated_input = LazyCell::new(|| match &self.digest {
            DigestJob::Done(digested) => digested.estimated_tokens(),
            _ => 0,
        });
        let record = &mut self.record;
        let mut output = Output::default();
        for (attempt, answer) in record.attempts.iter_mut().zip(self.answers.drain(..)) {
            self.made_calls = None;
            let (is_stream, mut reading) = match answer {
                Answer::Missing { outcome, error, was_sent } => {
                    attempt.outcome = outcome;
                    attempt.error = error;
                    let may_be_billed = was_sent && outcome != Outcome::Unreachable;
                    if may_be_billed && record.api == Api::Other {
                        attempt.has_unknown_usage = true;
                    } else if may_be_billed {
                        let output = if record.streamed { Some(0) } else { None };
                        attempt.usage = Usage { input: Some(*estimated_input), output, ..Usage::default() };
                        attempt.usage_source = UsageSource::Estimated;
                    }
                    record.answered = false;
                    record.partial = false;
                    continue;
                }
                Answer::Unread(reader, end) => (reader.is_stream(), reader.finish(end)),
                Answer::Read { reading, is_stream } => (is_stream, *reading),
            };
            // A backend may answer whole what was asked for as a stream. That has no first token to miss.
            let is_token_stream = is_stream && self.dialect.has_token_events;
            record.streamed = is_token_stream || (record.streamed && !reading.outcome.is_served(reading.answered));
            record.answered = reading.answered;
            record.partial = reading.partial;
            output.reasoning_hidden = reading.reasoning_hidden;
            output.several_choices = reading.choices > 1;
            let estimate = if reading.wants_estimate() { *estimated_input } else { 0 };
            self.made_calls = reading.made_calls.take();
            reading.fill(attempt, estimate, self.secrets.as_deref());
            if attempt.backend_request_id.is_none() {
                attempt.backend_request_id.clone_from(&attempt.response_id);
            }
        }
        output
    }
}
