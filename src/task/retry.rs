//! Which requests are a client's retries, and of what.

use jiff::Timestamp;

use crate::record::{Elapsed, Outcome, Record};

/// How long after a request's end its retry may arrive.
pub const WINDOW: Elapsed = Elapsed::from_millis(150_000);

/// Why an SDK may not have retried a request. The ledger stores the number.
#[derive(Clone, Copy)]
pub enum Doubt {
    None,
    /// SDKs retry no stream whose head they have had, and are mostly told not to add to the proxy's own retries.
    Discouraged,
    Served,
}

impl Doubt {
    pub fn of(record: &Record) -> Self {
        match record.status {
            _ if record.is_served() => Self::Served,
            Some(..300) if record.streamed => Self::Discouraged,
            Some(400..) if record.attempts.len() > 1 => Self::Discouraged,
            _ => Self::None,
        }
    }
}

/// It ended in a 429, a 5xx or a time-out, so even a request with no count may be its retry.
pub fn invites_retry(record: &Record) -> bool {
    record.outcome == Outcome::Timeout || matches!(record.status, Some(429 | 500..))
}

pub fn can_be_retried(record: &Record) -> bool {
    record.fingerprint.is_some() && (record.declared_retry.is_some() || invites_retry(record))
}

pub fn may_be_a_retry(record: &Record) -> bool {
    record.fingerprint.is_some() && record.declared_retry != Some(0)
}

/// The earliest that its client can have known how it ended. The record's own end is stamped after the last write,
/// and a quick client's retry can arrive before that.
pub fn answered_at(record: &Record) -> Timestamp {
    let refused_at = record.first_byte.filter(|_| matches!(record.status, Some(400..)));
    let ends = [record.last_attempt().map(|attempt| attempt.ended), refused_at];
    ends.into_iter().flatten().fold(record.total, Ord::min).after(record.arrived_at)
}

/// Makes `retry` the next try of the call that `earlier` belongs to, whose first try arrived at `call_began`.
pub fn join(retry: &mut Record, earlier: &Record, call_began: Timestamp) {
    retry.call_id = earlier.call_id;
    retry.task_id.clone_from(&earlier.task_id);
    retry.task_source = earlier.task_source;
    retry.client_retry = earlier.client_retry.saturating_add(1);
    retry.caller_wait = retry.first_token.map(|token| Elapsed::between(call_began, retry.arrived_at) + token);
}
