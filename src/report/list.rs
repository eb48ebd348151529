//! Reads a list of requests or tasks one page at a time, in any `Ranking`.
//!
//! A filter means the same in every list. A request matches if one of the rows that a scorecard would count for it
//! does, so under `backend` any attempt will do. A task matches if it does as a whole, or if any of its requests does.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Extras, Query,
    grouping::Grouping,
    ranking::{Position, Ranking, SortKey, TopN},
    rollup::TOP_LENGTH,
    row::Row,
    scorecard_with,
};
use crate::{
    config::Config,
    ledger::{
        Ledger,
        minute::MINUTE,
        summary::{self, Names, RequestSummary, SummaryReader},
    },
    record::Record,
    task::Task,
};

/// Selects one page of a list.
#[derive(Clone, Copy, Debug)]
pub struct ListPage {
    pub ranking: Ranking,
    /// The last row of the previous page.
    pub after: Option<Position>,
    pub rows: usize,
}

pub struct Listed<T> {
    pub rows: Vec<T>,
    /// The `after` of the next page, or `None` at the end of the list.
    pub next: Option<Position>,
}

impl ListPage {
    /// The records are read without their gaps.
    pub fn requests(&self, ledger: &mut Ledger, config: &Config, query: &Query) -> Result<Listed<Record>> {
        self.read(ledger, config, query, requests_at)
    }

    pub fn tasks(&self, ledger: &mut Ledger, config: &Config, query: &Query) -> Result<Listed<Task>> {
        self.read(ledger, config, query, tasks_at)
    }

    fn read<T>(
        &self,
        ledger: &mut Ledger,
        config: &Config,
        query: &Query,
        fetch: fn(&mut Ledger, &[Position]) -> Result<Vec<T>>,
    ) -> Result<Listed<T>> {
        // One more row shows whether there is a next page.
        let wanted = self.rows + 1;
        ledger.snapshot(|ledger| {
            let mut positions = if self.is_in_rollups(query, wanted) {
                let card = scorecard_with(ledger, config, query, Extras { top: wanted, ..Extras::default() })?;
                card.top.map(|top| top.of(self.ranking)).unwrap_or_default()
            } else {
                self.scan(ledger, query, wanted)?
            };
            let has_more = positions.len() > self.rows;
            positions.truncate(self.rows);
            Ok(Listed { rows: fetch(ledger, &positions)?, next: positions.last().copied().filter(|_| has_more) })
        })
    }

    /// Rollups filter a task only as a whole.
    fn is_in_rollups(&self, query: &Query, wanted: usize) -> bool {
        let filters_tasks = self.ranking.subset.has_tasks() && !query.filter.conditions.is_empty();
        self.ranking.is_rolled_up() && self.after.is_none() && wanted <= TOP_LENGTH && !filters_tasks
    }

    fn scan(&self, ledger: &mut Ledger, query: &Query, wanted: usize) -> Result<Vec<Position>> {
        let reader = SummaryReader::new(ledger)?;
        let mut matcher = Matcher { grouping: Grouping::new(query), counts_attempts: query.counts_attempts() };
        let mut top = TopN::new(wanted);
        for range in self.ranges_to_scan(query.window.micros()) {
            let mut offer = |position: Option<Position>| {
                if let Some(position) = position.filter(|&position| self.after.is_none_or(|after| position < after)) {
                    top.offer(position);
                }
            };
            if self.ranking.subset.has_tasks() {
                let is_filtered = !query.filter.conditions.is_empty();
                let tags = if is_filtered { matcher.tags_of_tasks(ledger, &reader, &range)? } else { Vec::new() };
                reader.tasks(ledger, range, |names, task| {
                    if matcher.grouping.of_task(names, task).is_some() || tags.binary_search(&task.tag).is_ok() {
                        offer(self.ranking.of_task(task));
                    }
                })?;
            } else {
                reader.requests(ledger, range, |names, request, _| {
                    matcher.visit_matching_rows(names, request, |row| offer(self.ranking.of_row(row)));
                })?;
            }
            if top.is_full() {
                break;
            }
        }
        Ok(top.in_order())
    }

    /// A list of the newest is read backwards, and only as far as its page needs.
    fn ranges_to_scan(&self, mut window: Range<i64>) -> Vec<Range<i64>> {
        if self.ranking.key != SortKey::Time || self.ranking.is_ascending {
            return vec![window];
        }
        if let Some(after) = self.after {
            window.end = window.end.min(after.at.saturating_add(1));
        }
        slices_newest_first(window, Timestamp::now())
    }
}

/// Cuts a window into slices that grow towards the past, so that a search for something recent reads little.
pub(super) fn slices_newest_first(mut window: Range<i64>, now: Timestamp) -> Vec<Range<i64>> {
    let mut slices = Vec::new();
    let mut length = MINUTE;
    while !window.is_empty() {
        let start = window.end.min(now.as_microsecond()).saturating_sub(length).max(window.start);
        slices.push(start..window.end);
        window.end = start;
        length = length.saturating_mul(4);
    }
    slices
}

/// Applies a query's filter to summaries.
struct Matcher {
    grouping: Grouping,
    counts_attempts: bool,
}

impl Matcher {
    fn visit_matching_rows(&mut self, names: &Names, request: &RequestSummary, mut visit: impl FnMut(&Row<'_>)) {
        let mut visit_if_matching = |row: Row<'_>| {
            if self.grouping.of_row(names, &row).is_some() {
                visit(&row);
            }
        };
        if !self.counts_attempts || request.attempts.is_empty() {
            return visit_if_matching(Row::whole(request, &[], None));
        }
        for index in 0..request.attempts.len() {
            visit_if_matching(Row::attempt(request, index, &[], None));
        }
    }

    /// Returns the sorted tags of the tasks that have a matching request. They include all such tasks that ended in
    /// `ends`, whenever they began.
    fn tags_of_tasks(&mut self, ledger: &mut Ledger, reader: &SummaryReader, ends: &Range<i64>) -> Result<Vec<u64>> {
        let mut arrivals = ends.end..ends.end;
        reader.tasks(ledger, ends.clone(), |_, task| arrivals.start = arrivals.start.min(task.started_at()))?;
        let mut tags = Vec::new();
        reader.requests(ledger, arrivals, |names, request, _| {
            self.visit_matching_rows(names, request, |_| tags.push(request.task_tag));
        })?;
        tags.sort_unstable();
        Ok(tags)
    }
}

pub(super) fn requests_at(ledger: &mut Ledger, positions: &[Position]) -> Result<Vec<Record>> {
    summary::find_requests(ledger, &keys_of(positions))
}

pub(super) fn tasks_at(ledger: &mut Ledger, positions: &[Position]) -> Result<Vec<Task>> {
    summary::find_tasks(ledger, &keys_of(positions))
}

fn keys_of(positions: &[Position]) -> Vec<(i64, u64)> {
    positions.iter().map(|position| (position.at, position.tag)).collect()
}
