//! The slowest, failed and dearest requests and tasks.

use std::{cmp::Reverse, collections::BinaryHeap};

use anyhow::Result;

use super::row::Row;
use crate::{
    ledger::{
        Ledger,
        summary::{self, TaskSummary},
    },
    record::{Record, Usd},
    task::{self, Task},
};

/// The records come without their single gaps.
#[derive(Clone, Debug, Default)]
pub struct Top {
    /// By total time.
    pub slowest_requests: Vec<Record>,
    /// Streams by their wait for a first token, whether or not one came.
    pub slowest_starts: Vec<Record>,
    /// Newest first.
    pub failed_requests: Vec<Record>,
    pub dearest_requests: Vec<Record>,
    pub slowest_tasks: Vec<Task>,
    /// Failed or abandoned, newest first.
    pub failed_tasks: Vec<Task>,
    pub dearest_tasks: Vec<Task>,
}

/// The highest scores so far, each with the instant and the tag that find its owner in the ledger.
struct Leaders<Tag> {
    limit: usize,
    entries: BinaryHeap<Reverse<(i128, i64, Tag)>>,
}

impl<Tag: Copy + Ord> Leaders<Tag> {
    fn new(limit: usize) -> Self {
        Self { limit, entries: BinaryHeap::new() }
    }

    #[inline]
    fn offer(&mut self, score: Option<impl Into<i128>>, at: i64, tag: Tag) {
        let Some(score) = score else { return };
        let entry = Reverse((score.into(), at, tag));
        if self.entries.len() < self.limit {
            self.entries.push(entry);
        } else if let Some(mut lowest) = self.entries.peek_mut().filter(|lowest| entry < **lowest) {
            *lowest = entry;
        }
    }

    fn fetch<T>(self, mut find: impl FnMut(i64, Tag) -> Result<Option<T>>) -> Result<Vec<T>> {
        // Two attempts of one request may both lead.
        let mut seen = std::collections::BTreeSet::new();
        let places = self.entries.into_sorted_vec().into_iter().map(|Reverse((_, at, tag))| (at, tag));
        places.filter(|&place| seen.insert(place)).filter_map(|(at, tag)| find(at, tag).transpose()).collect()
    }
}

pub(super) struct TopTally {
    requests: [Leaders<u32>; 4],
    tasks: [Leaders<u64>; 3],
}

impl TopTally {
    pub fn new(limit: usize) -> Self {
        Self {
            requests: std::array::from_fn(|_| Leaders::new(limit)),
            tasks: std::array::from_fn(|_| Leaders::new(limit)),
        }
    }

    pub fn add(&mut self, row: &Row<'_>) {
        let (at, tag) = (row.request.arrived_at, row.request.tag);
        let [slowest, slowest_starts, failed, dearest] = &mut self.requests;
        // The lists show whole requests, also where an attempt let them in.
        let whole = Row::whole(row.request, &[], None);
        slowest.offer(Some(whole.timings.total), at, tag);
        slowest_starts.offer(whole.timings.first_token.or(whole.time_without_token()), at, tag);
        failed.offer(row.is_error().then_some(at), at, tag);
        dearest.offer(dearness(whole.cost()), at, tag);
    }

    pub fn add_task(&mut self, task: &TaskSummary) {
        let (at, tag) = (task.ended_at, task.tag);
        let [slowest, failed, dearest] = &mut self.tasks;
        slowest.offer(Some(task.duration), at, tag);
        failed.offer(task.verdict.is_some_and(task::is_failed).then_some(at), at, tag);
        dearest.offer(dearness(task.cost), at, tag);
    }

    pub fn fetch(self, ledger: &mut Ledger) -> Result<Top> {
        let [slowest_requests, slowest_starts, failed_requests, dearest_requests] =
            self.requests.map(|leaders| leaders.fetch(|at, tag| summary::find_request(ledger, at, tag)));
        let [slowest_tasks, failed_tasks, dearest_tasks] =
            self.tasks.map(|leaders| leaders.fetch(|at, tag| summary::find_task(ledger, at, tag)));
        Ok(Top {
            slowest_requests: slowest_requests?,
            slowest_starts: slowest_starts?,
            failed_requests: failed_requests?,
            dearest_requests: dearest_requests?,
            slowest_tasks: slowest_tasks?,
            failed_tasks: failed_tasks?,
            dearest_tasks: dearest_tasks?,
        })
    }
}

fn dearness(cost: Option<Usd>) -> Option<i128> {
    cost.map(Usd::picos).filter(|&picos| picos > 0)
}
