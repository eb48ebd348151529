//! Which requests are a client's retries, and of what.

use jiff::Timestamp;

use crate::record::{Elapsed, Outcome, Record, TaskSource};

/// How long after a request's end its retry may arrive.
pub const WINDOW: Elapsed = Elapsed::from_millis(150_000);

/// A client that gives up on a request may send it again before the proxy has noticed the first one's closed socket.
const TIME_TO_NOTICE_LEAVING: Elapsed = Elapsed::from_millis(50);

/// Why an SDK may not have retried a request. The ledger stores the number.
#[derive(Clone, Copy)]
pub enum Doubt {
    None,
    /// The official SDKs do not retry a stream once they have received its head.
    Discouraged,
    Served,
}

impl Doubt {
    pub fn of(record: &Record) -> Self {
        match record.status {
            _ if record.is_served() => Self::Served,
            Some(..300) if record.streamed => Self::Discouraged,
            _ => Self::None,
        }
    }
}

fn is_in_named_task(record: &Record) -> bool {
    record.task_source != TaskSource::Own
}

/// True if the next identical request is a retry of this one, even without a retry count that says so.
///
/// Within a named task that holds for every request that is known not to have been served. Elsewhere identical requests
/// may come from unrelated callers, so only the failures that every client retries count: a 429, a 5xx or a time-out.
pub fn invites_retry(record: &Record) -> bool {
    if is_in_named_task(record) {
        return !record.is_served() && record.outcome != Outcome::Unmeasured;
    }
    record.outcome == Outcome::Timeout || matches!(record.status, Some(429 | 500..))
}

pub fn can_be_retried(record: &Record) -> bool {
    record.fingerprint.is_some() && (record.declared_retry.is_some() || invites_retry(record))
}

/// The request's retry count, if that says that it is a retry.
pub fn declared_count(record: &Record) -> Option<u32> {
    record.declared_retry.filter(|&count| count > 0)
}

/// True if the request may be a retry of one that `invites_retry`. A count is not believed within a named task,
/// because Claude Code sends a count of 0 on every try.
pub fn may_follow_failure(record: &Record) -> bool {
    record.declared_retry.is_none() || is_in_named_task(record)
}

pub fn may_be_a_retry(record: &Record) -> bool {
    record.fingerprint.is_some() && (declared_count(record).is_some() || may_follow_failure(record))
}

/// The earliest that its client can have known how it ended. The record's own end is stamped after the last write,
/// and a quick client's retry can arrive before that.
pub fn answered_at(record: &Record) -> Timestamp {
    if record.outcome == Outcome::Cancelled {
        return (record.total - TIME_TO_NOTICE_LEAVING).after(record.arrived_at);
    }
    let refused_at = record.first_byte.filter(|_| matches!(record.status, Some(400..)));
    let ends = [record.last_attempt().map(|attempt| attempt.ended), refused_at];
    let earliest = ends.into_iter().flatten().fold(record.total, Ord::min);
    earliest.after(record.arrived_at)
}

/// Makes `retry` the next try of the call that `earlier` belongs to, whose first try arrived at `call_began`.
pub fn join(retry: &mut Record, earlier: &Record, call_began: Timestamp) {
    retry.call_id = earlier.call_id;
    retry.task_id.clone_from(&earlier.task_id);
    retry.task_source = earlier.task_source;
    retry.client_retry = earlier.client_retry.saturating_add(1);
    retry.caller_wait = retry.first_token.map(|token| Elapsed::between(call_began, retry.arrived_at) + token);
}
