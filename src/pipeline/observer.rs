//! What the pipeline tells metrics and spans.

use crate::{
    ledger::Events,
    record::{Attempt, Record, Usd},
    task::{Judgement, Task, WasteCause},
};

/// Called on the pipeline's threads, so no call may wait for I/O. All but `ended` and `dropped` are told after the
/// ledger has committed, and by one replica alone.
pub trait Observer: Send + Sync {
    /// Requests that have ended and been priced, whether or not the ledger is up.
    fn ended(&self, records: &[Record]);

    /// Every request, once its `task_id`, `call_id`, `client_retry` and `caller_wait` are final.
    fn joined(&self, records: &[&Record]);

    /// Tasks that have settled for the first time.
    fn tasks_settled(&self, tasks: &[&Task]);

    /// The judgement has changed. `cost` had been counted under the former one.
    fn task_revised(&self, task: &Task, from: Judgement, cost: Usd);

    /// Cost that came after settling, to be counted under the present judgement.
    fn task_late_cost(&self, task: &Task, cost: Usd);

    /// Told at settling and when it changes; negative where a changed verdict takes waste back.
    fn waste(&self, task: &Task, cause: WasteCause, cost: Usd);

    /// An attempt's share of an hourly price is known, or has grown by `cost`.
    fn hourly_cost(&self, record: &Record, attempt: &Attempt, cost: Usd);

    fn idle_cost(&self, backend: &str, cost: Usd);

    /// `sink` is `ledger` for records that will never be stored, and `pipeline` for all else that found no room.
    fn dropped(&self, sink: &'static str, count: u64);
}

pub(super) fn tell(observer: &dyn Observer, events: &Events) {
    let joined = events.joined();
    if !joined.is_empty() {
        observer.joined(&joined);
    }
    let settled: Vec<_> = events.tasks.iter().filter(|(_, news)| news.first_settling).map(|(task, _)| task).collect();
    if !settled.is_empty() {
        observer.tasks_settled(&settled);
    }
    for (task, news) in &events.tasks {
        if let Some((from, cost)) = news.revised_from {
            observer.task_revised(task, from, cost);
        }
        if news.late_cost != Usd::ZERO {
            observer.task_late_cost(task, news.late_cost);
        }
        for cause in WasteCause::ALL.into_iter().filter(|&cause| news.waste[cause] != Usd::ZERO) {
            observer.waste(task, cause, news.waste[cause]);
        }
    }
    for share in &events.shares {
        observer.hourly_cost(&share.record, &share.record.attempts[share.attempt], share.added);
    }
    for (backend, cost) in &events.idle {
        observer.idle_cost(backend, *cost);
    }
}
