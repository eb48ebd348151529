//! The times within a task at which none of its requests was in flight.

use jiff::Timestamp;

use crate::record::Elapsed;

/// A task keeps this many of its latest pauses apart. Older ones are merged, which keeps their totals but not their
/// places. Only a request that ran through this many pauses of its own task can notice, and it gets a pro rata share.
const MAX_PAUSES: usize = 128;

/// How a task's duration divides. The parts add up to it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeSplit {
    /// The time with a request in flight.
    pub model: Elapsed,
    /// The client's back-off between the tries of a call.
    pub retry_wait: Elapsed,
    /// The rest, which went to tools or to the user.
    pub between_calls: Elapsed,
}

/// A period, and how much of it was a pause of each kind. One kind fills all of it, unless it was merged.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Pause {
    pub from: Timestamp,
    pub length: Elapsed,
    pub retry_wait: Elapsed,
    pub between_calls: Elapsed,
}

impl Pause {
    pub fn to(&self) -> Timestamp {
        self.length.after(self.from)
    }

    /// Divides the pause into its parts before and after `time`. One of them may have no length.
    fn split(self, time: Timestamp) -> (Self, Self) {
        let length = Elapsed::between(self.from, time).min(self.length);
        let share = |amount: Elapsed| {
            let product = u128::from(amount.micros()) * u128::from(length.micros());
            Elapsed::from_micros(product.checked_div(self.length.micros().into()).unwrap_or(0) as u64)
        };
        let before = Self {
            from: self.from,
            length,
            retry_wait: share(self.retry_wait),
            between_calls: share(self.between_calls),
        };
        let after = Self {
            from: before.to(),
            length: self.length - length,
            retry_wait: self.retry_wait - before.retry_wait,
            between_calls: self.between_calls - before.between_calls,
        };
        (before, after)
    }
}

/// The pauses of one task, in order of time. Requests may overlap, and may be added in any order.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pauses(pub Vec<Pause>);

impl Pauses {
    /// Adds a request to a task whose other requests run from `started_at` to `ended_at`.
    pub fn add_request(&mut self, from: Timestamp, to: Timestamp, started_at: Timestamp, ended_at: Timestamp) {
        let between = |from, to| {
            let length = Elapsed::between(from, to);
            Pause { from, length, retry_wait: Elapsed::ZERO, between_calls: length }
        };
        if from > ended_at {
            self.0.push(between(ended_at, from));
        } else if to < started_at {
            self.0.insert(0, between(to, started_at));
        } else {
            self.change(from, to, |_| None);
        }
        self.merge_oldest();
    }

    /// Notes that a client waited from the end of one try to the arrival of the next.
    pub fn add_retry_wait(&mut self, from: Timestamp, to: Timestamp) {
        self.change(from, to, |pause| {
            Some(Pause { retry_wait: pause.retry_wait + pause.between_calls, between_calls: Elapsed::ZERO, ..pause })
        });
        self.merge_oldest();
    }

    pub fn split_of(&self, duration: Elapsed) -> TimeSplit {
        let retry_wait = self.0.iter().map(|pause| pause.retry_wait).sum();
        let between_calls = self.0.iter().map(|pause| pause.between_calls).sum();
        TimeSplit { model: duration - retry_wait - between_calls, retry_wait, between_calls }
    }

    /// Replaces or removes the parts of pauses that lie between `from` and `to`.
    fn change(&mut self, from: Timestamp, to: Timestamp, replace: impl Fn(Pause) -> Option<Pause>) {
        let first = self.0.partition_point(|pause| pause.to() <= from);
        let end = self.0.partition_point(|pause| pause.from < to);
        if from >= to || first >= end {
            return;
        }
        let mut parts = Vec::new();
        for pause in &self.0[first..end] {
            let (before, rest) = pause.split(from);
            let (inside, after) = rest.split(to);
            parts.extend([Some(before), replace(inside), Some(after)].into_iter().flatten());
        }
        parts.retain(|part| part.length > Elapsed::ZERO);
        self.0.splice(first..end, parts);
    }

    fn merge_oldest(&mut self) {
        while self.0.len() > MAX_PAUSES {
            let second = self.0.remove(1);
            let first = &mut self.0[0];
            first.length = Elapsed::between(first.from, second.to());
            first.retry_wait = first.retry_wait + second.retry_wait;
            first.between_calls = first.between_calls + second.between_calls;
        }
    }
}
