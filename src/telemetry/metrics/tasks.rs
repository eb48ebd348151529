//! The series that settled tasks and waste feed.

use std::{collections::BTreeMap, sync::Arc};

use parking_lot::Mutex;

use super::{
    catalog,
    labels::{Labels, Value},
    page::{Page, Section},
    roster::{Claim, Roster},
};
use crate::{
    record::{Usd, Verdict, VerdictSource},
    task::{Judgement, Task, WasteCause},
};

const BOOKS_PER_VALUE: usize = 4;

type Judged = (Verdict, VerdictSource);

/// The judgements that a task can get. Their series are shown before they happen.
const JUDGEMENTS: [Judged; 6] = [
    (Verdict::Success, VerdictSource::Inferred),
    (Verdict::Failure, VerdictSource::Inferred),
    (Verdict::Abandoned, VerdictSource::Inferred),
    (Verdict::Unknown, VerdictSource::Inferred),
    (Verdict::Success, VerdictSource::Reported),
    (Verdict::Failure, VerdictSource::Reported),
];

#[derive(Clone, Copy, Default)]
struct Tally {
    tasks: u64,
    cost: Usd,
}

#[derive(Clone, Copy, Default)]
struct Waste {
    added: Usd,
    reversed: Usd,
}

/// The tasks of one tenant and type.
#[derive(Clone)]
struct Book {
    settled: BTreeMap<Judged, Tally>,
    revised: BTreeMap<(Judged, Judged), Tally>,
    waste: [Waste; WasteCause::ALL.len()],
}

pub struct Tasks {
    labels: Arc<Labels>,
    /// By tenant and task type.
    books: Roster<(Value, Value), Arc<Mutex<Book>>>,
}

impl Tasks {
    pub(super) fn new(labels: Arc<Labels>) -> Self {
        let books = Roster::default();
        books.reserve(&(Value::NONE, Value::NONE), |_| Arc::default());
        Self { labels, books }
    }

    pub(super) fn set_cap(&self, values: usize) {
        self.books.set_places(values.saturating_mul(BOOKS_PER_VALUE));
    }

    pub fn settled(&self, task: &Task) {
        let tally = Tally { tasks: 1, cost: task.known_cost };
        self.book(task).lock().settled.entry(judged(task.judgement)).or_default().add(tally);
    }

    pub fn late_cost(&self, task: &Task, cost: Usd) {
        self.book(task).lock().settled.entry(judged(task.judgement)).or_default().add(Tally { tasks: 0, cost });
    }

    pub fn revised(&self, task: &Task, from: Judgement, cost: Usd) {
        let change = (judged(Some(from)), judged(task.judgement));
        self.book(task).lock().revised.entry(change).or_default().add(Tally { tasks: 1, cost });
    }

    /// An amount below zero takes waste back.
    pub fn waste(&self, task: &Task, cause: WasteCause, usd: Usd) {
        let book = self.book(task);
        let waste = &mut book.lock().waste[cause as usize];
        waste.added += usd.max(Usd::ZERO);
        waste.reversed += (Usd::ZERO - usd).max(Usd::ZERO);
    }

    fn book(&self, task: &Task) -> Arc<Mutex<Book>> {
        let tenant = self.labels.tenant(task.key.tenant.as_deref());
        // Its requests have made the case for the type already, unless they went to another replica.
        let claim = if task.inferred == Verdict::Success { Claim::Accepted } else { Claim::Unproven };
        let task_type = self.labels.task_type.of(task.task_type.as_deref(), claim);
        self.books.seat_or((tenant, task_type), Claim::Trusted, (tenant, Value::OTHER))
    }

    pub(super) fn show(&self, page: &mut Page) {
        let books = self.books.entries();
        let (tenants, task_types) = (self.labels.tenant.texts(), self.labels.task_type.texts());
        for ((tenant, task_type), book) in books {
            let book = book.lock().clone();
            book.show(page.section(&[("tenant", tenants.of(tenant)), ("task_type", task_types.of(task_type))]));
        }
    }
}

fn judged(judgement: Option<Judgement>) -> Judged {
    judgement.map(|judgement| (judgement.verdict, judgement.source)).unwrap_or_default()
}

impl Tally {
    /// A counter cannot fall, so a cost below zero is left out.
    fn add(&mut self, more: Self) {
        self.tasks += more.tasks;
        self.cost += more.cost.max(Usd::ZERO);
    }
}

impl Default for Book {
    fn default() -> Self {
        Self {
            settled: JUDGEMENTS.map(|judgement| (judgement, Tally::default())).into(),
            revised: BTreeMap::new(),
            waste: Default::default(),
        }
    }
}

impl Book {
    fn show(&self, mut section: Section) {
        for ((verdict, source), tally) in &self.settled {
            let labels = [("verdict", verdict.as_str()), ("verdict_source", source.as_str())];
            section.count(&catalog::TASKS, &labels, tally.tasks);
            section.number(&catalog::TASK_COST, &labels, tally.cost.to_f64());
        }
        for ((from, to), tally) in &self.revised {
            let labels = [
                ("from_verdict", from.0.as_str()),
                ("from_verdict_source", from.1.as_str()),
                ("to_verdict", to.0.as_str()),
                ("to_verdict_source", to.1.as_str()),
            ];
            section.count(&catalog::REVISIONS, &labels, tally.tasks);
            section.number(&catalog::COST_REVISIONS, &labels, tally.cost.to_f64());
        }
        for (cause, waste) in WasteCause::ALL.map(WasteCause::as_str).into_iter().zip(self.waste) {
            section.number(&catalog::WASTE, &[("cause", cause)], waste.added.to_f64());
            section.number(&catalog::WASTE_REVERSED, &[("cause", cause)], waste.reversed.to_f64());
        }
    }
}
