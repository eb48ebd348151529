//! Tells the observer what a committed transaction did.

use crate::{ledger::Events, ports::Observer, record::Usd, task::WasteCause};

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
