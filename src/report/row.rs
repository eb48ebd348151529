//! What a scorecard counts as one: a whole request, or one of its attempts.

use crate::{
    config::Slo,
    ledger::summary::{AttemptSummary, Column, Name, RequestSummary},
    record::{Outcome, Usd},
    slo,
    slo::{GapCounts, Timings},
};

pub(super) struct Row<'a> {
    pub request: &'a RequestSummary,
    /// Those that it pays for.
    pub attempts: &'a [AttemptSummary],
    /// In microseconds since 1970. `timings` count from here.
    pub began_at: i64,
    pub timings: Timings,
    /// How long it waited for dispatch before `began_at`: since arrival, or since the attempt before it ended.
    pub waited: u64,
    pub outcome: Outcome,
    pub gaps: Option<GapCounts<'a>>,
    pub is_whole: bool,
    /// Its answer is the one that the client got.
    pub is_last: bool,
    /// Its SLO and whether it was met, unless it is left out.
    pub judgement: Option<(&'a Slo, bool)>,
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
            judgement: None,
        };
        row.judged(slo)
    }

    /// With its own outcome and cost, and its times from its own start.
    #[inline]
    pub fn attempt(request: &'a RequestSummary, index: usize, gaps: &'a [u8], slo: Option<&'a Slo>) -> Self {
        let (attempt, is_last) = (&request.attempts[index], index + 1 == request.attempts.len());
        let own = |time: Option<u64>| time.map(|time| time.saturating_sub(attempt.started));
        let delivered = if is_last { request.timings } else { Timings::default() };
        let first_token = own(attempt.first_token);
        let ready_at = request.attempts[..index].last().map_or(0, |before| before.ended);
        // The answer is timed at delivery alone, so it is placed by its distance from the first token.
        let thinking =
            delivered.first_answer.zip(delivered.first_token).map(|(answer, token)| answer.saturating_sub(token));
        let timings = Timings {
            first_token,
            first_answer: first_token.zip(thinking).map(|(token, thinking)| token.saturating_add(thinking)),
            last_token: own(delivered.last_token),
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
            gaps: GapCounts::read(gaps).filter(|_| is_last),
            is_whole: false,
            is_last,
            judgement: None,
        };
        row.judged(slo)
    }

    #[inline]
    fn judged(mut self, slo: Option<&'a Slo>) -> Self {
        self.judgement = self.judge(slo, 0);
        self
    }

    /// As if its times counted from `wait` before it began.
    #[inline]
    pub fn judge(&self, slo: Option<&'a Slo>, wait: u64) -> Option<(&'a Slo, bool)> {
        let slo = slo.filter(|_| self.awaited_tokens())?;
        let later = |time: Option<u64>| time.map(|time| time.saturating_add(wait));
        let timings = Timings {
            first_token: later(self.timings.first_token),
            first_answer: later(self.timings.first_answer),
            last_token: later(self.timings.last_token),
            total: self.timings.total.saturating_add(wait),
            tpot: self.request.pace().filter(|_| self.is_last),
            max_gap: self.timings.max_gap,
        };
        let is_served = self.outcome.is_served(self.request.answered);
        slo::is_met(slo, self.outcome, is_served, &timings, self.gaps).map(|is_met| (slo, is_met))
    }

    #[inline]
    pub fn name(&self, column: Column) -> Name {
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

    pub fn ended_at(&self) -> i64 {
        self.began_at.saturating_add_unsigned(self.timings.total)
    }

    pub fn output(&self) -> u64 {
        self.attempts.last().map_or(0, |attempt| attempt.output)
    }

    pub fn cost(&self) -> Option<Usd> {
        self.attempts.iter().filter_map(|attempt| attempt.cost).reduce(|sum, cost| sum + cost)
    }

    /// How long it lasted, if it was a stream that never got a token.
    pub fn time_without_token(&self) -> Option<u64> {
        (self.awaited_tokens() && self.timings.first_token.is_none()).then_some(self.timings.total)
    }
}
