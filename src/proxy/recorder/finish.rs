//! Completes a record once its response has been delivered, or never will be.

use std::time::{Duration, Instant};

use super::Recorder;
use crate::{
    proxy::{downstream::Delivered, request::digest::DigestJob},
    record::Outcome,
    route::{self, RequestEnd},
    task::{cache, conversation},
    wire::outline::Needs,
};

impl Recorder {
    /// Ends the record of a request that was refused before hyper could parse it, in place of `finish`.
    pub fn refused_unparsed(&mut self, now: Instant) {
        self.record.outcome = Outcome::Refused;
        self.record.first_byte = Some(self.since_arrival(now));
    }

    pub async fn finish(&mut self, mut delivered: Box<Delivered>, end: RequestEnd) {
        if self.record.first_token.is_none()
            && let Some(at) = delivered.timeline.first_token()
        {
            self.first_token_delivered(at);
        }
        let lag = self.worker.lag_monitor.latest_lag(Instant::now());
        let lag = lag.map(|(from, until)| self.since_arrival(from)..self.since_arrival(until)).unwrap_or_default();
        self.digest.finish(&self.worker.shared.digester).await;
        let mut output = self.settle_attempts();
        output.undelivered = delivered.undelivered_token_events > 0;

        let record = &mut self.record;
        if let DigestJob::Done(digested) = &self.digest {
            record.fingerprint = Some(digested.fingerprint);
            record.prompt_hash = digested.prompt_hash;
        }
        record.partial |= self.has_unreadable_request || matches!(self.digest, DigestJob::Panicked);
        let replying = self.replying_attempt.and_then(|index| record.attempts.get(index)).or(record.attempts.last());
        record.outcome = route::final_outcome(replying.map(|attempt| attempt.outcome), end);
        if let Some(attempt) = replying.filter(|attempt| end.refusal.is_none() && attempt.outcome == record.outcome) {
            record.error = attempt.error.clone();
        }
        record.undelivered_token_events = delivered.undelivered_token_events;
        record.first_byte = delivered.first_byte;
        record.total = delivered.total;
        if record.first_byte.is_none() {
            record.status = None;
        }
        // A client that left before the proxy had read its request has waited longer than the stamp of arrival says.
        if record.dispatch.is_none() && record.first_byte.is_none() {
            record.arrived_at -= Duration::from(delivered.wait_before_stamp);
            record.total = record.total + delivered.wait_before_stamp;
        }
        record.client_blocked = delivered.client_blocked;
        record.client_rtt = delivered.client_rtt;
        delivered.timeline.note_last_silence(record, lag);
        delivered.timeline.write_to(record, output);
        record.caller_wait = record.first_token;
        self.add_outline();
    }

    /// Gives the record the hashes by which the ledger relates it to other requests. Most requests need none.
    fn add_outline(&mut self) {
        let DigestJob::Done(digested) = &mut self.digest else { return };
        let Some(prompt) = digested.outline.take() else { return };
        let record = &mut self.record;
        let is_in_named_task = record.task_source.is_named();
        let links = self.links_conversations && !is_in_named_task;
        let made = self.made_calls.as_deref().filter(|_| links && conversation::can_be_continued(record));
        let response_id = record.last_attempt().and_then(|attempt| attempt.response_id.as_deref());
        let stored_as = response_id.filter(|_| self.dialect.stores_responses);
        let needs = Needs { links, is_comparable: cache::is_comparable(record), is_in_named_task };
        let continues_stored = prompt.continues_stored();
        record.outline = prompt.into_outline(made, stored_as, needs);
        record.continues_stored = continues_stored;
        record.awaits_tool_result = made.is_some();
    }
}
