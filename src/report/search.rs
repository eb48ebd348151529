//! Finds requests and tasks by any id that someone may have been given.
//!
//! The ledger has no index on the ids of traces or providers, because each would slow every write. Summaries hold short
//! hashes of them instead, and a search reads those, the newest first.

use std::collections::VecDeque;

use anyhow::Result;
use jiff::Timestamp;

use super::list::slices_newest_first;
use crate::{
    ledger::{
        Ledger,
        summary::{self, RequestSummary, SummaryReader, id_hash},
    },
    record::{Record, RequestId, TraceParent, text},
    task::Task,
};

/// A backend may give every answer the same id.
pub const MAX_FOUND_REQUESTS: usize = 50;
/// Once a request has been found, the search goes back this much further for the rest of its trace. It is an hour, in
/// microseconds.
const LOOK_BEHIND: i64 = 3_600_000_000;

#[derive(Default)]
pub struct Found {
    pub tasks: Vec<Task>,
    /// The newest comes first.
    pub requests: Vec<Record>,
}

/// What a text may stand for, other than a task id or a whole request id.
struct Wanted<'a> {
    provider_id: &'a str,
    provider_hash: u32,
    trace_id: Option<u128>,
    trace_hash: Option<u32>,
    /// The end of a request id, as lists show it.
    short_id: Option<u32>,
}

/// Looks in every tenant, and in all the time that the ledger holds.
pub fn search(ledger: &mut Ledger, id: &str) -> Result<Found> {
    let id = id.trim();
    ledger.snapshot(|ledger| {
        let mut found = Found::default();
        if let Ok(id) = id.parse::<RequestId>() {
            found.requests.extend(ledger.request(id)?);
        }
        if let Some(id) = text::task_id(id.as_bytes()) {
            found.tasks = ledger.tasks_of_any_tenant(&id)?;
        }
        // A request that is a task of its own is one thing with two pages, and its own page says more.
        found
            .tasks
            .retain(|task| task.requests > 1 || found.requests.iter().all(|record| record.task_id != task.key.id));
        // Clients also name their tasks after traces, and then the task's page has the trace's requests.
        if found.requests.is_empty() && found.tasks.is_empty() {
            found.requests = scan(ledger, &Wanted::new(id))?;
        }
        Ok(found)
    })
}

fn scan(ledger: &mut Ledger, wanted: &Wanted) -> Result<Vec<Record>> {
    let reader = SummaryReader::new(ledger)?;
    let mut found: Vec<Record> = Vec::new();
    for mut slice in slices_newest_first(0..Timestamp::MAX.as_microsecond(), Timestamp::now()) {
        if let Some(oldest) = found.last() {
            slice.start = slice.start.max(oldest.arrived_at.as_microsecond() - LOOK_BEHIND);
        }
        if slice.is_empty() || found.len() >= MAX_FOUND_REQUESTS {
            break;
        }
        let mut keys = VecDeque::new();
        reader.requests(ledger, slice, |_, request, _| {
            if wanted.may_be(request) {
                keys.push_front((request.arrived_at, request.tag.into()));
                keys.truncate(MAX_FOUND_REQUESTS);
            }
        })?;
        let candidates = summary::find_requests(ledger, keys.make_contiguous())?;
        found.extend(candidates.into_iter().filter(|record| wanted.is(record)));
    }
    found.truncate(MAX_FOUND_REQUESTS);
    Ok(found)
}

impl<'a> Wanted<'a> {
    fn new(id: &'a str) -> Self {
        let hex = |text: &str, digits| u128::from_str_radix(text, 16).ok().filter(|_| text.len() == digits);
        let trace_id = hex(id, 32).or_else(|| Some(TraceParent::parse(id)?.trace_id));
        Self {
            provider_id: id,
            provider_hash: id_hash(id.as_bytes()),
            trace_id,
            trace_hash: trace_id.map(|trace_id| id_hash(&trace_id.to_be_bytes())),
            short_id: hex(id.trim_start_matches(['…', '.']), 8).map(|number| number as u32),
        }
    }

    fn may_be(&self, request: &RequestSummary) -> bool {
        self.short_id == Some(request.tag)
            || self.trace_hash == Some(request.trace_hash)
            || request.attempts.iter().any(|attempt| attempt.id_hashes.contains(&self.provider_hash))
    }

    fn is(&self, record: &Record) -> bool {
        let provider_ids =
            record.attempts.iter().flat_map(|attempt| [&attempt.backend_request_id, &attempt.response_id]);
        self.short_id == Some(summary::request_tag(record))
            || record.trace.as_ref().is_some_and(|trace| self.trace_id == Some(trace.trace_id))
            || provider_ids.flatten().any(|id| id == self.provider_id)
    }
}
