//! What one replica knows right now: its unfinished requests, and how each instance has fared lately.
//!
//! The ledger learns of a request only when it has ended, so it cannot tell a backend that hangs from a quiet hour.

mod history;
mod in_flight;
#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

pub use self::{
    history::{Failure, History},
    in_flight::{CurrentAttempt, InFlight, InFlightRequest, RequestState},
};
use crate::{ports::InstanceStatus, record::Elapsed};

/// An instance is failing after this many failed attempts in a row, whether or not that ejects it.
const FAILING_AFTER: u32 = 3;

/// How an instance is doing. It describes the instance, and has no effect on routing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum InstanceState {
    /// No attempt on it has succeeded or failed yet.
    Untried,
    Working,
    /// Its latest attempt failed, which is too little to call it failing.
    Unsteady,
    /// Attempts are overdue, and it is sending nothing to any other. It holds the longest of their silences.
    Silent(Elapsed),
    Failing,
}

impl InstanceState {
    pub fn of(instance: &InstanceStatus, in_flight: &InFlight, now: Instant) -> Self {
        let history = &instance.history;
        let failures = history.failures_in_a_row();
        let has_worked = history.last_output.is_some();
        if !instance.healthy || history.was_ejected || failures >= FAILING_AFTER || (failures > 0 && !has_worked) {
            return Self::Failing;
        }
        if let Some(silence) = silence_of(instance, in_flight, now) {
            return Self::Silent(silence);
        }
        match (failures, has_worked) {
            (1.., _) => Self::Unsteady,
            (0, true) => Self::Working,
            (0, false) => Self::Untried,
        }
    }
}

fn silence_of(instance: &InstanceStatus, in_flight: &InFlight, now: Instant) -> Option<Elapsed> {
    let limit = InFlightRequest::STREAM_OVERDUE;
    let attempts = || in_flight.requests.iter().filter(|request| request.is_on(instance));
    let has_just_answered = instance.history.last_output.is_some_and(|at| now < at + Duration::from(limit));
    let is_streaming = attempts().any(|request| request.last_token.is_some() && request.silence() < limit);
    if has_just_answered || is_streaming {
        return None;
    }
    attempts().filter_map(InFlightRequest::overdue_silence_of_backend).max()
}
