//! Chooses the earlier try that each request of a batch repeats. It does no I/O.

use std::{
    cmp::Reverse,
    collections::{BTreeSet, BinaryHeap, HashSet},
};

use jiff::Timestamp;

use super::{
    CANDIDATE_TIMEOUT,
    tries::{Tries, Try},
};
use crate::{
    ledger::earlier,
    record::{Elapsed, Record, RequestId},
    task::retry::{self, RetryLikelihood},
};

pub enum Outcome {
    Repeats(RequestId),
    NoRetry,
    /// The request must be tried again in a later batch.
    Undecided,
}

/// How a request can find a try.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Way {
    /// Its retry count is one more than the try's number.
    Count { number: i64, likelihood: i64 },
    /// The try failed in a way that invites a retry, and was answered before the request arrived.
    Failure,
}

/// A try's fingerprint, a way to find it, its end and its id. The order puts the oldest try of each kind first.
type IndexEntry = ([u8; 16], Way, Timestamp, RequestId);

/// Owns the tries that have no retry yet. Call `find_earlier_try` for each request, in order of arrival. Each call takes
/// logarithmic time, however many requests are identical.
pub struct Matcher {
    unclaimed: Tries,
    /// The times from which each try can be found, and whether that is by its failure and not by its count.
    upcoming: BinaryHeap<Reverse<(Timestamp, RequestId, bool)>>,
    /// The tries that the latest request can find.
    index: BTreeSet<IndexEntry>,
    undecided: HashSet<RequestId>,
}

fn index_entry(found: &Try, is_by_failure: bool) -> IndexEntry {
    let way =
        if is_by_failure { Way::Failure } else { Way::Count { number: found.number, likelihood: found.likelihood } };
    (found.fingerprint.0, way, found.ended_at, found.id)
}

impl Matcher {
    pub fn new(tries: &Tries) -> Self {
        let mut upcoming = BinaryHeap::new();
        for found in tries.values() {
            let after_arrival = Elapsed::from_micros(1).after(found.arrived_at);
            upcoming.push(Reverse((after_arrival, found.id, false)));
            if found.invites_retry {
                upcoming.push(Reverse((after_arrival.max(found.answered_at), found.id, true)));
            }
        }
        Self { unclaimed: tries.clone(), upcoming, index: BTreeSet::new(), undecided: HashSet::new() }
    }

    pub fn find_earlier_try(&mut self, record: &Record, watermark: Timestamp) -> Outcome {
        self.advance_to(record.arrived_at);
        let candidate = self.best_candidate(record);
        let may_find_better = retry::declared_count(record).is_some()
            && candidate.is_none_or(|candidate| candidate.likelihood != RetryLikelihood::Likely as i64)
            && CANDIDATE_TIMEOUT.after(record.arrived_at) > watermark;
        if may_find_better || candidate.is_some_and(|candidate| self.undecided.contains(&candidate.id)) {
            self.undecided.insert(record.id);
            return Outcome::Undecided;
        }
        let Some(candidate) = candidate else { return Outcome::NoRetry };

        // A try has only one retry, so the retry takes its place as the candidate for the next one.
        self.unclaimed.remove(&candidate.id);
        self.index.remove(&index_entry(&candidate, false));
        self.index.remove(&index_entry(&candidate, true));
        if let Some(own) = self.unclaimed.get_mut(&record.id) {
            own.follow(&candidate, record);
        }
        Outcome::Repeats(candidate.id)
    }

    fn advance_to(&mut self, time: Timestamp) {
        while let Some(&Reverse((from, id, is_by_failure))) = self.upcoming.peek()
            && from <= time
        {
            self.upcoming.pop();
            self.index.extend(self.unclaimed.get(&id).map(|found| index_entry(found, is_by_failure)));
        }
    }

    /// Returns the try that `record` most likely repeats. Among equally likely tries, the oldest wins.
    fn best_candidate(&self, record: &Record) -> Option<Try> {
        let by_count = |likelihood: RetryLikelihood| {
            let number = i64::from(retry::declared_count(record)?) - 1;
            Some(Way::Count { number, likelihood: likelihood as i64 })
        };
        let ways = [
            by_count(RetryLikelihood::Likely),
            by_count(RetryLikelihood::Unlikely),
            retry::may_follow_failure(record).then_some(Way::Failure),
            by_count(RetryLikelihood::AlreadyServed),
        ];
        ways.into_iter().flatten().find_map(|way| self.oldest(record, way))
    }

    fn oldest(&self, record: &Record, way: Way) -> Option<Try> {
        let fingerprint = record.fingerprint?.0;
        let any_id = RequestId::default();
        let from = (fingerprint, way, earlier(record.arrived_at, retry::WINDOW), any_id);
        let (.., id) = self.index.range(from..(fingerprint, way, Timestamp::MAX, any_id)).next()?;
        self.unclaimed.get(id).copied()
    }
}
