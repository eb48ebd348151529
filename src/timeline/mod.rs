//! Turns the delivery of token events into the latency figures of a record.

#[cfg(test)]
mod tests;

use std::ops::Range;

use smallvec::SmallVec;

use crate::{
    record::{Elapsed, Record, Stall, UsageSource},
    wire::Token,
};

/// Past these, gaps are no longer kept and the record is partial.
const MAX_GAPS: usize = 1_000_000;
const MAX_CHOICES: usize = 256;

/// The moment at which the kernel accepted a token event for the client.
#[derive(Clone, Copy, Debug, Default)]
pub struct Delivery {
    pub at: Elapsed,
    /// How long the proxy had the event, not counting waits for the client.
    pub held: Elapsed,
    /// All waiting for the client up to now.
    pub blocked: Elapsed,
}

/// What decides whether an answer has a time per output token.
#[derive(Clone, Copy, Debug, Default)]
pub struct Output {
    /// Reasoning was billed but not streamed in full.
    pub reasoning_hidden: bool,
    pub several_choices: bool,
    /// The client left before it had all the events that the usage counts.
    pub undelivered: bool,
}

#[derive(Debug, Default)]
pub struct Timeline {
    first_token: Option<Elapsed>,
    first_answer: Option<Elapsed>,
    last_token: Option<Elapsed>,
    events: u32,
    events_before_answer: u32,
    latest_of_choice: SmallVec<[(u32, Delivery); 1]>,
    gaps: Vec<Elapsed>,
    max_gap: Option<Elapsed>,
    stalls: Vec<Stall>,
    longest_held: Option<Elapsed>,
    overflowed: bool,
}

impl Timeline {
    pub fn first_token(&self) -> Option<Elapsed> {
        self.first_token
    }

    pub fn last_token(&self) -> Option<Elapsed> {
        self.last_token
    }

    pub fn events(&self) -> u32 {
        self.events
    }

    pub fn deliver(&mut self, token: Token, delivery: Delivery) {
        self.events = self.events.saturating_add((!token.same_event).into());
        self.first_token.get_or_insert(delivery.at);
        if token.is_answer && self.first_answer.is_none() {
            self.first_answer = Some(delivery.at);
            self.events_before_answer = self.events.saturating_sub(1);
        }
        self.last_token = Some(delivery.at);
        self.longest_held = self.longest_held.max(Some(delivery.held));

        if let Some((_, latest)) = self.latest_of_choice.iter_mut().find(|(choice, _)| *choice == token.choice) {
            let before = std::mem::replace(latest, delivery);
            self.note_gap(before, delivery);
        } else if self.latest_of_choice.len() < MAX_CHOICES {
            self.latest_of_choice.push((token.choice, delivery));
        } else {
            self.overflowed = true;
        }
    }

    fn note_gap(&mut self, before: Delivery, after: Delivery) {
        let gap = after.at - before.at;
        self.max_gap = self.max_gap.max(Some(gap));
        if self.gaps.len() < MAX_GAPS {
            self.gaps.push(gap);
        } else {
            self.overflowed = true;
        }
        self.note_stall(before, after);
    }

    fn note_stall(&mut self, before: Delivery, after: Delivery) {
        let gap = after.at - before.at;
        if gap < Stall::SHORTEST {
            return;
        }
        let client = gap.min(after.blocked - before.blocked);
        self.stalls.push(Stall { at: after.at, gap, client, proxy: after.held.min(gap - client) });
        if self.stalls.len() > Stall::MAX_KEPT
            && let Some(shortest) = (0..self.stalls.len()).min_by_key(|index| self.stalls[*index].gap)
        {
            self.stalls.remove(shortest);
        }
    }

    /// No token ends the silence at the end of a stream. The proxy could not run during `lag`.
    pub fn note_last_silence(&mut self, record: &Record, lag: Range<Elapsed>) {
        let latest = self.latest_of_choice.iter().map(|&(_, delivery)| delivery).max_by_key(|delivery| delivery.at);
        if let Some(latest) = latest {
            let held = lag.end.min(record.total) - lag.start.max(latest.at);
            self.note_stall(latest, Delivery { at: record.total, held, blocked: record.client_blocked });
        }
    }

    /// The record's attempts must have their usage already.
    pub fn write_to(self, record: &mut Record, output: Output) {
        record.tpot = self.time_per_output_token(record, output);
        record.reasoning_hidden = output.reasoning_hidden;
        record.first_token = self.first_token;
        record.first_answer = self.first_answer;
        record.last_token = self.last_token;
        record.token_events = self.events;
        record.gaps = self.gaps;
        record.max_gap = self.max_gap;
        record.stalls = self.stalls;
        record.proxy_delay = self.longest_held;
        record.partial |= self.overflowed;
    }

    fn time_per_output_token(&self, record: &Record, output: Output) -> Option<Elapsed> {
        let is_one_choice = !output.several_choices && self.latest_of_choice.len() == 1;
        if !is_one_choice || output.undelivered || record.usage_source() != UsageSource::Reported {
            return None;
        }
        let usage = record.usage();
        let (start, events, tokens) = if output.reasoning_hidden {
            let answer_tokens = usage.output?.checked_sub(usage.reasoning?)?;
            (self.first_answer?, self.events - self.events_before_answer, answer_tokens)
        } else {
            (self.first_token?, self.events, usage.output?)
        };
        let span = self.last_token? - start;
        (events >= 2 && tokens >= 2).then(|| Elapsed::from_micros(span.micros() / (tokens - 1)))
    }
}
