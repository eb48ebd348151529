//! The rules that say which earlier answer a request with no task id continues.

use jiff::Timestamp;

use crate::record::{Elapsed, Outcome, Record, RequestId, TaskSource};

/// A quick client's next request can arrive before the proxy has stamped the delivery of the tool call.
const STAMP_DELAY: Elapsed = Elapsed::from_millis(20);

/// An answer that called a tool, under one of its keys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OpenCall {
    pub request: RequestId,
    pub likeness: u64,
    pub known_at: Timestamp,
    /// True once a request that continues it has been served.
    pub is_continued: bool,
}

/// True if a client may go on from a tool call in an answer that ended like this. Agents hand back an error for a call
/// that is malformed.
pub fn can_be_continued(record: &Record) -> bool {
    record.is_served() || matches!(record.outcome, Outcome::MalformedToolCall | Outcome::Unmeasured)
}

/// Returns the earliest time at which the client can have known the whole answer. It is after the request's arrival, so
/// no request can continue itself.
pub fn known_at(record: &Record) -> Timestamp {
    let received = record.last_attempt().map_or(record.total, |attempt| attempt.ended);
    let complete = record.last_token.map_or(received, |delivered| delivered.min(received));
    (complete - STAMP_DELAY).max(Elapsed::from_micros(1)).after(record.arrived_at)
}

/// What the answers under one key say about a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Choice {
    /// The index of the answer that it continues.
    One(usize),
    Ambiguous,
    None,
}

/// Chooses among the answers that have a key of a request that arrived at `arrived_at`.
///
/// An answer that is still open comes before one that has been continued, which only a fork or a repetition goes back
/// to. Where several remain, only an equal likeness can decide.
pub fn choose(calls: &[OpenCall], likeness: u64, arrived_at: Timestamp, idle_timeout: Elapsed) -> Choice {
    let is_in_time =
        |call: &OpenCall| call.known_at <= arrived_at && Elapsed::between(call.known_at, arrived_at) <= idle_timeout;
    for (must_be_alike, is_continued) in [(true, false), (true, true), (false, false), (false, true)] {
        let mut found = calls.iter().enumerate().filter(|(_, call)| {
            call.is_continued == is_continued && (!must_be_alike || call.likeness == likeness) && is_in_time(call)
        });
        match (found.next(), found.next()) {
            (Some((index, _)), None) => return Choice::One(index),
            (Some(_), Some(_)) => return Choice::Ambiguous,
            (None, _) => {}
        }
    }
    Choice::None
}

/// Puts `next` in the task of the request that it continues.
pub fn join(next: &mut Record, earlier: &Record) {
    next.task_id.clone_from(&earlier.task_id);
    next.task_source = TaskSource::Conversation;
}
