//! Lists the requests in flight.
//!
//! Each worker has a table of its own, which only its thread touches, and a stream writes nothing to it for a token. When
//! another thread asks for the list, the worker reads the progress from the responses themselves.

use std::{
    cell::RefCell,
    sync::mpsc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use slab::Slab;
use tokio::sync::mpsc::{Receiver, Sender, channel, error::TrySendError};

use super::downstream::ResponseProgress;
use crate::live::{InFlight, InFlightRequest};

/// How long the workers are waited for.
const ANSWER_TIME: Duration = Duration::from_secs(1);
/// A worker with this many questions unanswered is stuck, and is asked no further one.
const MAX_QUESTIONS: usize = 64;

/// Where a worker sends its requests.
type Question = mpsc::Sender<Vec<InFlightRequest>>;

/// The requests of one worker. A `Recorder` calls `insert`, `update` as it learns more, and `remove`.
#[derive(Default)]
pub struct InFlightTable(RefCell<Slab<(InFlightRequest, ResponseProgress)>>);

#[derive(Clone, Copy)]
pub struct InFlightKey(usize);

impl InFlightTable {
    pub fn insert(&self, request: InFlightRequest, response: ResponseProgress) -> InFlightKey {
        InFlightKey(self.0.borrow_mut().insert((request, response)))
    }

    pub fn update(&self, key: InFlightKey, change: impl FnOnce(&mut InFlightRequest)) {
        change(&mut self.0.borrow_mut()[key.0].0);
    }

    pub fn remove(&self, key: InFlightKey) {
        self.0.borrow_mut().remove(key.0);
    }

    /// Runs on the worker for as long as that lives.
    pub async fn answer(&self, mut questions: Receiver<Question>) {
        while let Some(question) = questions.recv().await {
            let _ = question.send(self.list(Instant::now()));
        }
    }

    fn list(&self, now: Instant) -> Vec<InFlightRequest> {
        let table = self.0.borrow();
        table.iter().map(|(_, (request, response))| response.add_to(request.clone(), now)).collect()
    }
}

/// The way to every worker's table from other threads.
#[derive(Default)]
pub struct InFlightTables(Mutex<Vec<Sender<Question>>>);

impl InFlightTables {
    /// Returns what a new worker gives to `InFlightTable::answer`.
    pub fn add_worker(&self) -> Receiver<Question> {
        let (sender, receiver) = channel(MAX_QUESTIONS);
        self.0.lock().push(sender);
        receiver
    }

    /// This blocks. A worker that has ended has no requests.
    pub fn list(&self) -> InFlight {
        let deadline = Instant::now() + ANSWER_TIME;
        let mut in_flight = InFlight::default();
        let (question, answers) = mpsc::channel();
        for worker in self.0.lock().iter() {
            in_flight.incomplete |= matches!(worker.try_send(question.clone()), Err(TrySendError::Full(_)));
        }
        drop(question);
        let last = loop {
            match answers.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(requests) => in_flight.requests.extend(requests),
                Err(error) => break error,
            }
        };
        in_flight.incomplete |= last == mpsc::RecvTimeoutError::Timeout;
        in_flight.requests.sort_by_key(|request| std::cmp::Reverse(request.age));
        in_flight
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_worker_that_is_stuck_makes_the_list_incomplete_and_one_that_has_ended_does_not() {
        let tables = InFlightTables::default();
        let worker = tables.add_worker();
        assert!(tables.list().incomplete);
        drop(worker);
        assert!(!tables.list().incomplete);
    }
}
