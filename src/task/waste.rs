//! Spend that bought no success, by cause.

use std::ops;

use serde::{Deserialize, Serialize};

use crate::record::{Outcome, Record, Usd, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum WasteCause {
    Retried,
    Cancelled,
    FailedRequest,
    FailedTask,
}

impl WasteCause {
    pub const ALL: [Self; 4] = [Self::Retried, Self::Cancelled, Self::FailedRequest, Self::FailedTask];

    /// Returns the first cause that applies to an attempt. `superseded` is true if the client retried the request, and
    /// `verdict` is that of the task once it has settled.
    pub fn of(record: &Record, attempt: usize, superseded: bool, verdict: Option<Verdict>) -> Option<Self> {
        if superseded || attempt + 1 < record.attempts.len() {
            Some(Self::Retried)
        } else if record.outcome == Outcome::Cancelled {
            Some(Self::Cancelled)
        } else if record.is_error() {
            Some(Self::FailedRequest)
        } else if verdict.is_some_and(is_failed) {
            Some(Self::FailedTask)
        } else {
            None
        }
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Retried => "retried",
            Self::Cancelled => "cancelled",
            Self::FailedRequest => "failed_request",
            Self::FailedTask => "failed_task",
        }
    }
}

/// An unknown verdict is not a failure.
pub fn is_failed(verdict: Verdict) -> bool {
    matches!(verdict, Verdict::Failure | Verdict::Abandoned)
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Waste {
    pub retried: Usd,
    pub cancelled: Usd,
    pub failed_request: Usd,
    pub failed_task: Usd,
}

impl Waste {
    pub fn total(&self) -> Usd {
        self.retried + self.cancelled + self.failed_request + self.failed_task
    }
}

impl ops::Index<WasteCause> for Waste {
    type Output = Usd;

    fn index(&self, cause: WasteCause) -> &Usd {
        match cause {
            WasteCause::Retried => &self.retried,
            WasteCause::Cancelled => &self.cancelled,
            WasteCause::FailedRequest => &self.failed_request,
            WasteCause::FailedTask => &self.failed_task,
        }
    }
}

impl ops::IndexMut<WasteCause> for Waste {
    fn index_mut(&mut self, cause: WasteCause) -> &mut Usd {
        match cause {
            WasteCause::Retried => &mut self.retried,
            WasteCause::Cancelled => &mut self.cancelled,
            WasteCause::FailedRequest => &mut self.failed_request,
            WasteCause::FailedTask => &mut self.failed_task,
        }
    }
}
