//! The top lists: the slowest, the latest failed and the most expensive requests and tasks.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap},
};

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::row::Row;
use crate::{
    ledger::{
        Ledger,
        summary::{self, TaskSummary},
    },
    record::{Record, Usd},
    task::{self, Task},
};

/// The records of each top list. They are read without their individual gaps.
#[derive(Clone, Debug, Default)]
pub struct Top {
    /// These are ranked by total time.
    pub slowest_requests: Vec<Record>,
    /// These are streams, ranked by their wait for a first token, whether or not one came.
    pub slowest_starts: Vec<Record>,
    /// The newest comes first.
    pub failed_requests: Vec<Record>,
    pub costliest_requests: Vec<Record>,
    pub slowest_tasks: Vec<Task>,
    /// These failed or were abandoned. The newest comes first.
    pub failed_tasks: Vec<Task>,
    pub costliest_tasks: Vec<Task>,
    /// These are ranked by their repeated calls.
    pub looping_tasks: Vec<Task>,
}

/// Keeps the `limit` highest scores. Each comes with the timestamp and tag by which the ledger finds its record.
#[derive(Serialize, Deserialize)]
struct TopN<Tag: Ord> {
    limit: usize,
    entries: BinaryHeap<Reverse<(i128, i64, Tag)>>,
}

impl<Tag: Copy + Ord> TopN<Tag> {
    fn new(limit: usize) -> Self {
        Self { limit, entries: BinaryHeap::new() }
    }

    #[inline]
    fn offer(&mut self, score: impl Into<i128>, at: i64, tag: Tag) {
        let entry = Reverse((score.into(), at, tag));
        if self.entries.len() < self.limit {
            self.entries.push(entry);
        } else if let Some(mut lowest) = self.entries.peek_mut().filter(|lowest| entry < **lowest) {
            *lowest = entry;
        }
    }

    fn merge(&mut self, other: Self) {
        for Reverse((score, at, tag)) in other.entries {
            self.offer(score, at, tag);
        }
    }

    fn fetch<T>(self, mut find: impl FnMut(i64, Tag) -> Result<Option<T>>) -> Result<Vec<T>> {
        let mut seen = BTreeSet::new();
        let mut records = Vec::new();
        for Reverse((_, at, tag)) in self.entries.into_sorted_vec() {
            // Two attempts of one request may both be in the list.
            if seen.insert((at, tag))
                && let Some(record) = find(at, tag)?
            {
                records.push(record);
            }
        }
        Ok(records)
    }
}

/// Ranks rows and tasks during the pass, and keeps only their keys. Call `add` and `add_task`, and then `fetch` in the
/// same snapshot of the ledger.
#[derive(Serialize, Deserialize)]
pub(super) struct TopAggregate {
    slowest_requests: TopN<u32>,
    slowest_starts: TopN<u32>,
    failed_requests: TopN<u32>,
    costliest_requests: TopN<u32>,
    slowest_tasks: TopN<u64>,
    failed_tasks: TopN<u64>,
    costliest_tasks: TopN<u64>,
    looping_tasks: TopN<u64>,
}

impl TopAggregate {
    pub fn new(limit: usize) -> Self {
        Self {
            slowest_requests: TopN::new(limit),
            slowest_starts: TopN::new(limit),
            failed_requests: TopN::new(limit),
            costliest_requests: TopN::new(limit),
            slowest_tasks: TopN::new(limit),
            failed_tasks: TopN::new(limit),
            costliest_tasks: TopN::new(limit),
            looping_tasks: TopN::new(limit),
        }
    }

    pub fn add(&mut self, row: &Row<'_>) {
        let at = row.request.arrived_at;
        let tag = row.request.tag;
        // The lists show whole requests, even where it was one attempt that matched the filter.
        let whole = Row::whole(row.request, &[], None);
        self.slowest_requests.offer(whole.timings.total, at, tag);
        if let Some(wait) = whole.timings.first_token.or(whole.time_without_token()) {
            self.slowest_starts.offer(wait, at, tag);
        }
        if row.is_error() {
            self.failed_requests.offer(at, at, tag);
        }
        if let Some(cost) = whole.cost()
            && cost > Usd::ZERO
        {
            self.costliest_requests.offer(cost.picos(), at, tag);
        }
    }

    pub fn add_task(&mut self, task: &TaskSummary) {
        let at = task.ended_at;
        self.slowest_tasks.offer(task.duration, at, task.tag);
        if task.verdict.is_some_and(task::is_failed) {
            self.failed_tasks.offer(at, at, task.tag);
        }
        if let Some(cost) = task.cost
            && cost > Usd::ZERO
        {
            self.costliest_tasks.offer(cost.picos(), at, task.tag);
        }
        if let Some(steps) = task.steps.filter(|steps| steps.repeated_calls > 0) {
            self.looping_tasks.offer(steps.repeated_calls, at, task.tag);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.slowest_requests.merge(other.slowest_requests);
        self.slowest_starts.merge(other.slowest_starts);
        self.failed_requests.merge(other.failed_requests);
        self.costliest_requests.merge(other.costliest_requests);
        self.slowest_tasks.merge(other.slowest_tasks);
        self.failed_tasks.merge(other.failed_tasks);
        self.costliest_tasks.merge(other.costliest_tasks);
        self.looping_tasks.merge(other.looping_tasks);
    }

    pub fn fetch(self, ledger: &mut Ledger) -> Result<Top> {
        Ok(Top {
            slowest_requests: self.slowest_requests.fetch(|at, tag| summary::find_request(ledger, at, tag))?,
            slowest_starts: self.slowest_starts.fetch(|at, tag| summary::find_request(ledger, at, tag))?,
            failed_requests: self.failed_requests.fetch(|at, tag| summary::find_request(ledger, at, tag))?,
            costliest_requests: self.costliest_requests.fetch(|at, tag| summary::find_request(ledger, at, tag))?,
            slowest_tasks: self.slowest_tasks.fetch(|at, tag| summary::find_task(ledger, at, tag))?,
            failed_tasks: self.failed_tasks.fetch(|at, tag| summary::find_task(ledger, at, tag))?,
            costliest_tasks: self.costliest_tasks.fetch(|at, tag| summary::find_task(ledger, at, tag))?,
            looping_tasks: self.looping_tasks.fetch(|at, tag| summary::find_task(ledger, at, tag))?,
        })
    }
}
