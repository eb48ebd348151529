//! Shares out the idle cost of hourly backends: it follows each group's share of what was allocated there.

use std::{collections::BTreeMap, ops::Range};

use jiff::tz::TimeZone;

use super::{
    Dimension, Query,
    fates::{Bearer, Fate},
    grouping::{Grouping, Numbering},
    row::Row,
    spend::{GroupIdle, Idle, in_proportion},
    window::{MICROS_A_DAY, time_at},
};
use crate::{ledger::summary::Names, record::Usd};

/// What a backend cost while nothing was in flight on it, over a stretch that lies within one day.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct IdleStretch {
    pub backend: String,
    /// In microseconds since 1970.
    pub during: Range<i64>,
    pub cost: Usd,
}

/// What was allocated on one backend in one period, by the group of the attempt and that of its task. `None` is what
/// the filter keeps out.
type Weights = BTreeMap<[Option<usize>; 2], Idle>;

pub(super) struct IdleShares {
    /// Where a report tells days or months apart, each keeps its own idle cost.
    period: Option<Dimension>,
    /// The day that was last asked for, and the start of its period.
    recent: (i64, i64),
    backends: Numbering,
    weights: BTreeMap<(usize, i64), Weights>,
    /// What was allocated to attempts that count as never made.
    freed: BTreeMap<(usize, i64), Usd>,
}

impl IdleShares {
    pub fn new(query: &Query) -> Self {
        let period =
            [Dimension::Day, Dimension::Month].into_iter().find(|time| query.dimensions().any(|used| used == time));
        let (backends, weights, freed) = Default::default();
        Self { period, recent: (i64::MIN, 0), backends, weights, freed }
    }

    fn period_of(&mut self, at: i64) -> i64 {
        let Some(period) = &self.period else { return 0 };
        let day = at.div_euclid(MICROS_A_DAY);
        if self.recent.0 != day {
            let day_of_month =
                if *period == Dimension::Month { TimeZone::UTC.to_datetime(time_at(at)).day() } else { 1 };
            self.recent = (day, (day - i64::from(day_of_month - 1)) * MICROS_A_DAY);
        }
        self.recent.1
    }

    #[inline]
    pub fn add(&mut self, names: &Names, row: &Row<'_>, group: Option<usize>, fate: Fate) {
        for attempt in row.attempts.iter().filter(|attempt| attempt.is_hourly()) {
            let backend = self.backends.number(names, attempt.backend());
            // An attempt whose share is not known yet still shows that there was traffic.
            let cost = attempt.cost.unwrap_or_default().max(Usd::from_picos(1));
            let part = |counts: bool| if counts { cost } else { Usd::ZERO };
            let period = self.period_of(row.request.arrived_at);
            let bearer = match fate.bearer {
                Bearer::AttemptsGroup => group,
                Bearer::TasksGroup(group) => group.map(|group| group as usize),
            };
            let weight = self.weights.entry((backend, period)).or_default().entry([group, bearer]).or_default();
            weight.merge(&Idle { cost, settled: part(!fate.is_open), reported: part(fate.is_reported) });
        }
    }

    /// Had the row never been sent, its backends would have been idle instead.
    pub fn free(&mut self, names: &Names, row: &Row<'_>) {
        for attempt in row.attempts.iter().filter(|attempt| attempt.is_hourly()) {
            let key = (self.backends.number(names, attempt.backend()), self.period_of(row.request.arrived_at));
            *self.freed.entry(key).or_default() += attempt.cost.unwrap_or_default();
        }
    }

    /// Gives each group the part that follows its attempts and the part that follows its tasks. Each adds up exactly.
    pub fn share_out(&mut self, stretches: &[IdleStretch], grouping: &mut Grouping) -> Vec<(usize, GroupIdle)> {
        let mut totals = BTreeMap::<_, Usd>::new();
        for stretch in stretches.iter().filter(|stretch| stretch.cost > Usd::ZERO) {
            *totals.entry((stretch.backend.as_str(), self.period_of(stretch.during.start))).or_default() +=
                stretch.cost;
        }
        for (&(backend, period), &cost) in self.freed.iter().filter(|(_, cost)| **cost > Usd::ZERO) {
            *totals.entry((&self.backends.texts[backend], period)).or_default() += cost;
        }
        let mut parts = Vec::new();
        for ((backend, period), idle) in totals {
            let Some(weights) = self.weights_of(backend, period) else {
                let part = GroupIdle { of_attempts: idle, of_tasks: Idle { cost: idle, ..Idle::default() } };
                parts.extend(grouping.of_unused(backend, period).map(|group| (group, part)));
                continue;
            };
            let whole = weights.values().map(|weight| weight.cost).sum();
            let share = |weight| in_proportion(idle, weight, whole);
            let mut before = Usd::ZERO;
            for (&[group, bearer], weight) in weights {
                let cost = share(before + weight.cost) - share(before);
                before += weight.cost;
                let of_tasks = Idle { cost, settled: share(weight.settled), reported: share(weight.reported) };
                parts.extend(group.map(|group| (group, GroupIdle { of_attempts: cost, ..GroupIdle::default() })));
                parts.extend(bearer.map(|group| (group, GroupIdle { of_tasks, ..GroupIdle::default() })));
            }
        }
        parts
    }

    /// The part of a stretch that the filter lets in.
    pub fn part_shown(&mut self, stretch: &IdleStretch, grouping: &mut Grouping) -> Usd {
        let period = self.period_of(stretch.during.start);
        match self.weights_of(&stretch.backend, period) {
            Some(weights) => {
                let whole: Usd = weights.values().map(|weight| weight.cost).sum();
                let shown = weights.iter().filter(|([group, _], _)| group.is_some());
                in_proportion(stretch.cost, shown.map(|(_, weight)| weight.cost).sum(), whole)
            }
            None if stretch.cost > Usd::ZERO && grouping.of_unused(&stretch.backend, period).is_some() => stretch.cost,
            None => Usd::ZERO,
        }
    }

    fn weights_of(&self, backend: &str, period: i64) -> Option<&Weights> {
        self.weights.get(&(self.backends.find(backend)?, period))
    }
}
