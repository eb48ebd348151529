//! The summary of a task, as reports read it. Times are microseconds.

use anyhow::Result;

use super::{
    Changes, Column, Name, Names, TaskDimensions, Value,
    block::{Rows, Summary},
};
use crate::{
    ledger::{Ledger, timestamps},
    record::{Usd, Verdict, VerdictSource},
    task::Task,
};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct TaskSummary {
    pub ended_at: i64,
    pub tag: u64,
    pub id: Name,
    pub duration: u64,
    /// The duration of its longest request.
    pub slowest: u64,
    pub of_requests: [Name; Column::OF_REQUESTS.len()],
    pub of_attempts: [Name; Column::OF_ATTEMPTS.len()],
    pub labels: Name,
    /// The verdict is `None` while the task is open.
    pub verdict: Option<Verdict>,
    pub is_reported: bool,
    pub cost: Option<Usd>,
    pub extra_cost: Usd,
    pub is_unpriced: bool,
    pub is_pending: bool,
    /// This is `None` for a task of one request, and for one whose steps are not known.
    pub steps: Option<TaskSteps>,
}

/// What happened between the requests of a task.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TaskSteps {
    pub calls: u64,
    pub repeated_calls: u64,
    pub retry_wait: u64,
    pub between_calls: u64,
    /// The input tokens of the first request and of the largest.
    pub prompt_growth: Option<(u64, u64)>,
}

impl TaskSteps {
    fn of(task: &Task) -> Option<Self> {
        let time = task.time_split().filter(|_| task.requests > 1)?;
        Some(Self {
            calls: task.calls,
            repeated_calls: task.repeated_calls()?,
            retry_wait: time.retry_wait.micros(),
            between_calls: time.between_calls.micros(),
            prompt_growth: task.prompt_growth(),
        })
    }
}

/// Hashes a task's key. The tag links the task's summary to those of its requests.
pub fn task_tag(tenant: Option<&str>, id: &str) -> u64 {
    let mut hasher = blake3::Hasher::new();
    // UTF-8 never contains 0xff, so the tenant and the id cannot run together.
    hasher.update(tenant.unwrap_or_default().as_bytes()).update(&[0xff]).update(id.as_bytes());
    let hash = hasher.finalize();
    u64::from_le_bytes(std::array::from_fn(|index| hash.as_bytes()[index]))
}

impl TaskSummary {
    pub fn of(task: &Task, names: &mut Names) -> Self {
        let dimensions = TaskDimensions::read(&task.dimensions).unwrap_or_default();
        Self {
            ended_at: task.ended_at.as_microsecond(),
            tag: task_tag(task.key.tenant.as_deref(), &task.key.id),
            id: names.add(Value::One(&task.key.id)),
            duration: task.duration().micros(),
            slowest: dimensions.slowest,
            of_requests: dimensions.of_requests.map(|value| names.add(value)),
            of_attempts: dimensions.of_attempts.map(|value| names.add(value)),
            labels: names.add_labels(&dimensions.labels),
            verdict: task.verdict(),
            is_reported: task.settled && task.judgement.is_some_and(|judged| judged.source == VerdictSource::Reported),
            cost: task.cost(),
            extra_cost: task.extra_cost.unwrap_or_default(),
            is_unpriced: task.cost_is_partial(),
            is_pending: !task.cost_is_final(),
            steps: TaskSteps::of(task),
        }
    }

    #[inline]
    pub fn name(&self, column: Column) -> Name {
        match column.among_attempts() {
            Some(index) => self.of_attempts[index],
            None => self.of_requests[column as usize],
        }
    }

    pub fn started_at(&self) -> i64 {
        self.ended_at.saturating_sub_unsigned(self.duration)
    }
}

impl Summary for TaskSummary {
    const KIND: i64 = 1;
    const TABLE: &str = "tasks";
    const TIME_COLUMN: &str = "ended_at";

    fn at(&self) -> i64 {
        self.ended_at
    }

    fn started_at(&self) -> i64 {
        Self::started_at(self)
    }

    fn changed(changes: &Changes) -> &[i64] {
        &changes.tasks
    }

    fn from_rows(
        ledger: &mut Ledger,
        rows: Rows,
        names: &mut Names,
        mut visit: impl FnMut(&mut Names, Self, Vec<u8>),
    ) -> Result<()> {
        let summarize = |task: Task| {
            let summary = Self::of(&task, names);
            visit(names, summary, Vec::new());
            Ok(())
        };
        match rows {
            Rows::Within(range) => ledger.scan_tasks(timestamps(range), summarize),
            Rows::At(instants) => ledger.tasks_at(instants, summarize),
        }
    }

    fn names_mut(&mut self) -> impl Iterator<Item = &mut Name> {
        self.of_requests.iter_mut().chain(&mut self.of_attempts).chain([&mut self.labels, &mut self.id])
    }
}
