//! The orders that lists of requests and tasks can have, and the top of each during a pass.

use std::{collections::BTreeSet, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::row::Row;
use crate::{ledger::summary::TaskSummary, record::Usd, task};

/// Says what a list holds, and in which order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ranking {
    pub subset: Subset,
    pub key: SortKey,
    /// Rows whose figure is unknown come last in either direction.
    pub is_ascending: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Subset {
    Requests,
    FailedRequests,
    Tasks,
    /// These failed or were abandoned.
    FailedTasks,
    /// These have repeated calls.
    LoopingTasks,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SortKey {
    /// A request's arrival, or the end of a task's last request.
    Time,
    /// A stream's wait for its first token, whether or not one came.
    Start,
    Silence,
    Duration,
    Input,
    Output,
    Cost,
    RepeatedCalls,
}

/// The rankings whose tops a scorecard can keep, and which rollups therefore hold.
const ROLLED_UP: [Ranking; 9] = [
    Ranking::descending(Subset::Requests, SortKey::Duration),
    Ranking::descending(Subset::Requests, SortKey::Start),
    Ranking::descending(Subset::Requests, SortKey::Silence),
    Ranking::descending(Subset::Requests, SortKey::Cost),
    Ranking::descending(Subset::FailedRequests, SortKey::Time),
    Ranking::descending(Subset::Tasks, SortKey::Duration),
    Ranking::descending(Subset::Tasks, SortKey::Cost),
    Ranking::descending(Subset::FailedTasks, SortKey::Time),
    Ranking::descending(Subset::LoopingTasks, SortKey::RepeatedCalls),
];

/// A row's place in a ranking, where the greatest comes first. The ledger finds the row by `at` and `tag`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Position {
    score: Option<i128>,
    pub(super) at: i64,
    pub(super) tag: u64,
}

impl Subset {
    pub fn has_tasks(self) -> bool {
        matches!(self, Self::Tasks | Self::FailedTasks | Self::LoopingTasks)
    }
}

impl Ranking {
    pub const fn descending(subset: Subset, key: SortKey) -> Self {
        Self { subset, key, is_ascending: false }
    }

    pub(super) fn is_rolled_up(self) -> bool {
        ROLLED_UP.contains(&self)
    }

    /// Returns the place of the row's whole request, even if the row is only one of its attempts.
    #[inline]
    pub(super) fn of_row(self, row: &Row<'_>) -> Option<Position> {
        let is_listed = self.subset == Subset::Requests || (self.subset == Subset::FailedRequests && row.is_error());
        if !is_listed {
            return None;
        }
        let request = row.request;
        let whole = Row::whole(request, &[], None);
        let figure = match self.key {
            SortKey::Time => Some(request.arrived_at.into()),
            SortKey::Start => whole.timings.first_token.or(whole.time_without_token()).map(i128::from),
            SortKey::Silence => whole.longest_silence().map(i128::from),
            SortKey::Duration => Some(whole.timings.total.into()),
            SortKey::Input => request.attempts.last().and_then(|attempt| attempt.input).map(i128::from),
            SortKey::Output => Some(whole.output()).filter(|&tokens| tokens > 0).map(i128::from),
            SortKey::Cost => whole.cost().map(Usd::picos),
            SortKey::RepeatedCalls => None,
        };
        Some(self.position(figure, request.arrived_at, request.tag.into()))
    }

    #[inline]
    pub(super) fn of_task(self, task: &TaskSummary) -> Option<Position> {
        let repeated_calls = task.steps.map_or(0, |steps| steps.repeated_calls);
        let is_listed = match self.subset {
            Subset::Tasks => true,
            Subset::FailedTasks => task.verdict.is_some_and(task::is_failed),
            Subset::LoopingTasks => repeated_calls > 0,
            Subset::Requests | Subset::FailedRequests => false,
        };
        let figure = match self.key {
            SortKey::Time => Some(task.ended_at.into()),
            SortKey::Duration => Some(task.duration.into()),
            SortKey::Cost => task.cost.map(Usd::picos),
            SortKey::RepeatedCalls => Some(repeated_calls.into()),
            SortKey::Start | SortKey::Silence | SortKey::Input | SortKey::Output => None,
        };
        is_listed.then(|| self.position(figure, task.ended_at, task.tag))
    }

    #[inline]
    fn position(self, figure: Option<i128>, at: i64, tag: u64) -> Position {
        let score = if self.is_ascending { figure.map(i128::saturating_neg) } else { figure };
        Position { score, at, tag }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let score = self.score.map(|score| score.to_string()).unwrap_or_default();
        write!(f, "{score}_{}_{}", self.at, self.tag)
    }
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = || {
            let [score, at, tag] = text.split('_').collect::<Vec<_>>().try_into().ok()?;
            let score = if score.is_empty() { None } else { Some(score.parse().ok()?) };
            Some(Self { score, at: at.parse().ok()?, tag: tag.parse().ok()? })
        };
        parse().ok_or("the cursor does not come from a link to a list's next page")
    }
}

/// Keeps the `limit` greatest positions. Offering one twice, as for two attempts of a request, makes no difference.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct TopN {
    limit: usize,
    positions: BTreeSet<Position>,
    /// The least of `positions` once there are `limit` of them. Most offers are refused by this alone.
    floor: Option<Position>,
}

impl TopN {
    pub fn new(limit: usize) -> Self {
        Self { limit, positions: BTreeSet::new(), floor: None }
    }

    #[inline]
    pub fn offer(&mut self, position: Position) {
        if Some(position) <= self.floor {
            return;
        }
        self.positions.insert(position);
        if self.positions.len() > self.limit {
            self.positions.pop_first();
        }
        if self.is_full() {
            self.floor = self.positions.first().copied();
        }
    }

    pub fn is_full(&self) -> bool {
        self.positions.len() >= self.limit
    }

    pub fn in_order(&self) -> Vec<Position> {
        self.positions.iter().rev().copied().collect()
    }
}

/// The top of each of the rankings that rollups hold.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct TopAggregate([TopN; ROLLED_UP.len()]);

impl TopAggregate {
    pub(super) fn new(limit: usize) -> Self {
        Self(ROLLED_UP.map(|_| TopN::new(limit)))
    }

    pub(super) fn add(&mut self, row: &Row<'_>) {
        self.offer_each(|ranking| ranking.of_row(row));
    }

    pub(super) fn add_task(&mut self, task: &TaskSummary) {
        self.offer_each(|ranking| ranking.of_task(task));
    }

    #[inline]
    fn offer_each(&mut self, position_in: impl Fn(Ranking) -> Option<Position>) {
        for (ranking, top) in ROLLED_UP.into_iter().zip(&mut self.0) {
            if let Some(position) = position_in(ranking) {
                top.offer(position);
            }
        }
    }

    pub(super) fn merge(&mut self, other: Self) {
        for (top, other) in self.0.iter_mut().zip(other.0) {
            for position in other.positions {
                top.offer(position);
            }
        }
    }

    /// It is empty for a ranking that is not rolled up.
    pub(super) fn of(&self, ranking: Ranking) -> Vec<Position> {
        let index = ROLLED_UP.iter().position(|known| *known == ranking);
        index.map(|index| self.0[index].in_order()).unwrap_or_default()
    }
}
