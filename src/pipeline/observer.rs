//! Passes the events of a committed ingest transaction to the observer.

use crate::{ledger::IngestEvents, ports::Observer, record::Usd, task::WasteCause};

pub(super) fn notify(observer: &dyn Observer, events: &IngestEvents) {
    let joined = events.joined();
    if !joined.is_empty() {
        observer.joined(&joined);
    }
    let newly_settled = events.tasks.iter().filter(|(_, delta)| delta.first_settling);
    let settled: Vec<_> = newly_settled.map(|(task, _)| task).collect();
    if !settled.is_empty() {
        observer.tasks_settled(&settled);
    }
    for (task, delta) in &events.tasks {
        if let Some((from, cost)) = delta.revised_from {
            observer.task_revised(task, from, cost);
        }
        if delta.late_cost != Usd::ZERO {
            observer.task_late_cost(task, delta.late_cost);
        }
        if delta.extra_cost != Usd::ZERO {
            observer.extra_cost(task, delta.extra_cost);
        }
        for cause in WasteCause::ALL {
            if delta.waste[cause] != Usd::ZERO {
                observer.waste(task, cause, delta.waste[cause]);
            }
        }
    }
    for share in &events.shares {
        observer.hourly_cost(&share.record, &share.record.attempts[share.attempt], share.added);
    }
    for (backend, cost) in &events.idle {
        observer.idle_cost(backend, *cost);
    }
}
