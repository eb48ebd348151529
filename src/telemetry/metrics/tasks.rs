//! The series of settled tasks and their wasted cost.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    cardinality::{CardinalityLimiter, Evidence, Origin},
    catalog,
    labels::{LabelId, Labels},
    page::{Page, Section},
};
use crate::{
    record::{Usd, Verdict, VerdictSource},
    task::{Judgement, Task, WasteCause},
};

/// This limits the combinations of tenant and task type, as a multiple of `max_label_values`.
const COUNTER_SETS_PER_VALUE: usize = 4;

type VerdictLabels = (Verdict, VerdictSource);

/// The judgements that a task can get. Their series exist at 0 before any task has them.
const JUDGEMENTS: [VerdictLabels; 6] = [
    (Verdict::Success, VerdictSource::Inferred),
    (Verdict::Failure, VerdictSource::Inferred),
    (Verdict::Abandoned, VerdictSource::Inferred),
    (Verdict::Unknown, VerdictSource::Inferred),
    (Verdict::Success, VerdictSource::Reported),
    (Verdict::Failure, VerdictSource::Reported),
];

#[derive(Clone, Copy, Default)]
struct Totals {
    tasks: u64,
    cost: Usd,
}

/// An amount that can fall, as two counters that cannot.
#[derive(Clone, Copy, Default)]
struct Reversible {
    added: Usd,
    reversed: Usd,
}

/// The counters of one tenant's tasks of one type.
#[derive(Clone)]
struct TaskCounters {
    settled: BTreeMap<VerdictLabels, Totals>,
    /// The key is the judgement before the revision, and the one after it.
    revised: BTreeMap<(VerdictLabels, VerdictLabels), Totals>,
    waste: [Reversible; WasteCause::ALL.len()],
    extra_cost: Reversible,
}

/// Owns the series of tasks.
///
/// `settled` is called once for each task. A counter cannot decrease, so later changes are counted separately, by
/// `revised`, `late_cost`, `waste` and `extra_cost`.
pub struct TaskMetrics {
    labels: Arc<Labels>,
    /// The key is the tenant and the task type.
    counters: CardinalityLimiter<(LabelId, LabelId), Arc<Mutex<TaskCounters>>>,
}

impl TaskMetrics {
    pub(super) fn new(labels: Arc<Labels>) -> Self {
        let counters = CardinalityLimiter::default();
        counters.reserve(&(LabelId::NONE, LabelId::NONE), |_| Arc::default());
        Self { labels, counters }
    }

    pub(super) fn set_limit(&self, max_label_values: usize, tenants: usize) {
        self.counters.set_capacity(max_label_values.saturating_mul(COUNTER_SETS_PER_VALUE), tenants);
    }

    pub fn settled(&self, task: &Task) {
        let totals = Totals { tasks: 1, cost: task.known_cost };
        self.counters_for(task).lock().settled.entry(verdict_labels(task.judgement)).or_default().add(totals);
    }

    pub fn late_cost(&self, task: &Task, cost: Usd) {
        self.counters_for(task)
            .lock()
            .settled
            .entry(verdict_labels(task.judgement))
            .or_default()
            .add(Totals { tasks: 0, cost });
    }

    pub fn revised(&self, task: &Task, from: Judgement, cost: Usd) {
        let change = (verdict_labels(Some(from)), verdict_labels(task.judgement));
        self.counters_for(task).lock().revised.entry(change).or_default().add(Totals { tasks: 1, cost });
    }

    /// A negative amount reverses waste that was counted earlier.
    pub fn waste(&self, task: &Task, cause: WasteCause, usd: Usd) {
        self.counters_for(task).lock().waste[cause as usize].change_by(usd);
    }

    pub fn extra_cost(&self, task: &Task, change: Usd) {
        self.counters_for(task).lock().extra_cost.change_by(change);
    }

    fn counters_for(&self, task: &Task) -> Arc<Mutex<TaskCounters>> {
        let tenant = self.labels.tenant(task.key.tenant.as_deref());
        // The task's requests have usually had its type admitted already, unless they went to another replica.
        let evidence = if task.inferred == Verdict::Success { Evidence::Accepted } else { Evidence::Unproven };
        let task_type = self.labels.task_type.intern(task.task_type.as_deref(), Origin { tenant, evidence });
        let origin = Origin { tenant, evidence: Evidence::Trusted };
        self.counters.get_or_overflow((tenant, task_type), origin, (tenant, LabelId::OTHER))
    }

    pub(super) fn collect(&self, page: &mut Page) {
        let all_counters = self.counters.entries();
        let tenants = self.labels.tenant.texts();
        let task_types = self.labels.task_type.texts();
        for ((tenant, task_type), counters) in all_counters {
            let counters = counters.lock().clone();
            counters.collect(page.section(&[("tenant", tenants.of(tenant)), ("task_type", task_types.of(task_type))]));
        }
    }
}

fn verdict_labels(judgement: Option<Judgement>) -> VerdictLabels {
    judgement.map(|judgement| (judgement.verdict, judgement.source)).unwrap_or_default()
}

impl Totals {
    /// A counter cannot decrease, so a negative cost is ignored.
    fn add(&mut self, more: Self) {
        self.tasks += more.tasks;
        self.cost += more.cost.max(Usd::ZERO);
    }
}

impl Reversible {
    fn change_by(&mut self, change: Usd) {
        self.added += change.max(Usd::ZERO);
        self.reversed += (Usd::ZERO - change).max(Usd::ZERO);
    }
}

impl Default for TaskCounters {
    fn default() -> Self {
        Self {
            settled: JUDGEMENTS.map(|judgement| (judgement, Totals::default())).into(),
            revised: BTreeMap::new(),
            waste: Default::default(),
            extra_cost: Reversible::default(),
        }
    }
}

impl TaskCounters {
    fn collect(&self, mut section: Section) {
        for ((verdict, source), totals) in &self.settled {
            let labels = [("verdict", verdict.as_str()), ("verdict_source", source.as_str())];
            section.count(&catalog::TASKS, &labels, totals.tasks);
            section.number(&catalog::TASK_COST, &labels, totals.cost.to_f64());
        }
        for ((from, to), totals) in &self.revised {
            let labels = [
                ("from_verdict", from.0.as_str()),
                ("from_verdict_source", from.1.as_str()),
                ("to_verdict", to.0.as_str()),
                ("to_verdict_source", to.1.as_str()),
            ];
            section.count(&catalog::REVISIONS, &labels, totals.tasks);
            section.number(&catalog::COST_REVISIONS, &labels, totals.cost.to_f64());
        }
        for (cause, waste) in WasteCause::ALL.map(WasteCause::as_str).into_iter().zip(self.waste) {
            section.number(&catalog::WASTE, &[("cause", cause)], waste.added.to_f64());
            section.number(&catalog::WASTE_REVERSED, &[("cause", cause)], waste.reversed.to_f64());
        }
        if self.extra_cost.added > Usd::ZERO {
            section.number(&catalog::EXTRA_COST, &[], self.extra_cost.added.to_f64());
            section.number(&catalog::EXTRA_COST_REVERSED, &[], self.extra_cost.reversed.to_f64());
        }
    }
}
