//! The unit that a scorecard counts: a whole request, or one of its attempts.

use crate::{
    config::Slo,
    ledger::summary::{AttemptSummary, Column, Name, RequestSummary},
    record::{ErrorCause, Outcome, Usd},
    slo,
    slo::{GapCounts, Timings},
};

/// A request or one of its attempts, in one shape, so that the aggregates need not tell them apart. It borrows from the
/// request's summary, and lives only while that request is being counted.
#[derive(Clone, Copy)]
pub(super) struct Row<'a> {
    pub request: &'a RequestSummary,
    /// The attempts whose cost belongs to this row.
    pub attempts: &'a [AttemptSummary],
    /// The start of the row, in microseconds since 1970. `timings` count from here.
    pub began_at: i64,
    pub timings: Timings,
    /// The wait for dispatch before `began_at`, counted from the request's arrival or from the end of the previous
    /// attempt.
    pub waited: u64,
    pub outcome: Outcome,
    pub gaps: Option<GapCounts<'a>>,
    /// True for a whole request, and false for an attempt.
    pub is_whole: bool,
    /// True if the client received this row's response.
    pub is_last: bool,
    /// The row's SLO and whether it was met, or `None` if the row is not judged.
    pub slo_result: Option<(&'a Slo, bool)>,
}

impl<'a> Row<'a> {
    #[inline]
    pub fn whole(request: &'a RequestSummary, gaps: &'a [u8], slo: Option<&'a Slo>) -> Self {
        let row = Self {
            request,
            attempts: &request.attempts,
            began_at: request.arrived_at,
            timings: request.timings,
            waited: 0,
            outcome: request.outcome,
            gaps: GapCounts::read(gaps),
            is_whole: true,
            is_last: true,
            slo_result: None,
        };
        row.with_slo_result(slo)
    }

    /// Makes a row with the attempt's own outcome and cost, timed from the attempt's own start.
    #[inline]
    pub fn attempt(request: &'a RequestSummary, index: usize, gaps: &'a [u8], slo: Option<&'a Slo>) -> Self {
        let attempt = &request.attempts[index];
        let is_last = index + 1 == request.attempts.len();
        let since_start = |time: Option<u64>| time.map(|time| time.saturating_sub(attempt.started));
        let delivered = if is_last { request.timings } else { Timings::default() };
        let first_token = since_start(attempt.first_token);
        let ready_at = request.attempts[..index].last().map_or(0, |before| before.ended);
        // The first answer token is timed only at delivery, so derive the attempt's time for it from its first token.
        let thinking =
            delivered.first_answer.zip(delivered.first_token).map(|(answer, token)| answer.saturating_sub(token));
        let timings = Timings {
            first_token,
            first_answer: first_token.zip(thinking).map(|(token, thinking)| token.saturating_add(thinking)),
            last_token: since_start(delivered.last_token),
            total: attempt.length(),
            ..delivered
        };
        let row = Self {
            request,
            attempts: std::slice::from_ref(attempt),
            began_at: request.arrived_at.saturating_add_unsigned(attempt.started),
            timings,
            waited: attempt.started.saturating_sub(ready_at),
            outcome: attempt.outcome,
            gaps: if is_last { GapCounts::read(gaps) } else { None },
            is_whole: false,
            is_last,
            slo_result: None,
        };
        row.with_slo_result(slo)
    }

    #[inline]
    fn with_slo_result(mut self, slo: Option<&'a Slo>) -> Self {
        self.slo_result = self.judge(slo, 0);
        self
    }

    /// Judges the row against `slo`, with `wait` microseconds added to each time that counts from its start.
    #[inline]
    pub fn judge(&self, slo: Option<&'a Slo>, wait: u64) -> Option<(&'a Slo, bool)> {
        let slo = slo?;
        if !self.awaited_tokens() {
            return None;
        }
        let later = |time: Option<u64>| time.map(|time| time.saturating_add(wait));
        let timings = Timings {
            first_token: later(self.timings.first_token),
            first_answer: later(self.timings.first_answer),
            last_token: later(self.timings.last_token),
            total: self.timings.total.saturating_add(wait),
            tpot: if self.is_last { self.request.pace() } else { None },
            max_gap: self.timings.max_gap,
        };
        let is_served = self.outcome.is_served(self.request.answered);
        slo::is_met(slo, self.outcome, is_served, &timings, self.gaps).map(|is_met| (slo, is_met))
    }

    #[inline]
    pub fn name(&self, column: Column) -> Name {
        let column = if self.is_whole { column } else { column.of_attempt() };
        match column.among_attempts() {
            Some(index) => self.attempts.last().map_or(Name::MISSING, |attempt| attempt.columns[index]),
            None => self.request.columns[column as usize],
        }
    }

    #[inline]
    fn awaited_tokens(&self) -> bool {
        self.request.streamed
            && !self.outcome.needed_no_token(self.request.answered, self.timings.first_token.is_some())
    }

    pub fn is_error(&self) -> bool {
        self.outcome.is_error(self.request.answered)
    }

    /// It is `Some` exactly if the row is an error.
    #[inline]
    pub fn error_cause(&self) -> Option<ErrorCause> {
        if !self.is_error() {
            return None;
        }
        let cause = if self.is_whole { self.request.error_cause } else { self.attempts[0].error_cause };
        Some(cause.unwrap_or(ErrorCause::Other))
    }

    /// In microseconds. It equals `Record::longest_silence` for a whole request.
    #[inline]
    pub fn longest_silence(&self) -> Option<u64> {
        self.timings.longest_silence(self.outcome.is_served(self.request.answered))
    }

    pub fn ended_at(&self) -> i64 {
        self.began_at.saturating_add_unsigned(self.timings.total)
    }

    pub fn output(&self) -> u64 {
        self.attempts.last().map_or(0, |attempt| attempt.output)
    }

    pub fn cost(&self) -> Option<Usd> {
        self.attempts.iter().filter_map(|attempt| attempt.cost).reduce(|sum, cost| sum + cost)
    }

    /// Returns the row's duration if it is a stream that never got a token.
    pub fn time_without_token(&self) -> Option<u64> {
        if self.awaited_tokens() && self.timings.first_token.is_none() { Some(self.timings.total) } else { None }
    }
}
