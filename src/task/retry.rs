//! The rules that say which requests are a client's retries, and of which earlier request.

use jiff::Timestamp;

use crate::record::{Elapsed, Outcome, Record};

/// How long after a request's end its retry may arrive.
pub const WINDOW: Elapsed = Elapsed::from_millis(150_000);

/// A client that gives up on a request may send it again before the proxy has noticed the first one's closed socket.
const DISCONNECT_DETECTION_DELAY: Elapsed = Elapsed::from_millis(50);

/// How likely it is that an SDK retried a request. The ledger stores the numbers, so they must not change.
#[derive(Clone, Copy)]
pub enum RetryLikelihood {
    Likely = 0,
    /// A stream failed after its response head. The official SDKs do not retry that.
    Unlikely = 1,
    /// The proxy saw the request succeed, so only a fault beyond the proxy would make the client retry.
    AlreadyServed = 2,
}

impl RetryLikelihood {
    pub const ALL: [Self; 3] = [Self::Likely, Self::Unlikely, Self::AlreadyServed];

    pub fn of(record: &Record) -> Self {
        if record.is_served() {
            return Self::AlreadyServed;
        }
        if record.streamed && matches!(record.status, Some(..300)) {
            return Self::Unlikely;
        }
        Self::Likely
    }
}

fn is_in_named_task(record: &Record) -> bool {
    record.task_source.is_named()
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

/// True if a later request could be correlated with this one as its retry.
pub fn can_be_retried(record: &Record) -> bool {
    record.fingerprint.is_some() && (record.declared_retry.is_some() || invites_retry(record))
}

/// Returns the retry count that the client sent, if it is above zero.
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

/// Returns the earliest time at which the client can have known the request's outcome. The record's own end is stamped
/// after the last write, and a quick client's retry can arrive before that.
pub fn answered_at(record: &Record) -> Timestamp {
    if record.outcome == Outcome::Cancelled {
        return (record.total - DISCONNECT_DETECTION_DELAY).after(record.arrived_at);
    }
    let mut earliest = record.total;
    if let Some(attempt) = record.last_attempt() {
        earliest = earliest.min(attempt.ended);
    }
    if matches!(record.status, Some(400..))
        && let Some(first_byte) = record.first_byte
    {
        earliest = earliest.min(first_byte);
    }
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
