//! How the budgets stand, as `/api/v1/budgets` and the Cost page show it.

use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Serialize;

use super::AdminState;
use crate::{
    budget::{AccountStatus, Attributes, BudgetStatus, Level},
    config::{Budget, Per},
    ledger::{Ledger, summary::SummaryReader},
    record::{Usd, Verdict},
    report::{Histogram, Note, text},
};

/// The p99 beside a task's budget is of the tasks that ended within this time.
const TASK_WINDOW: Duration = Duration::from_hours(7 * 24);
/// The p99 is used again for this many times as long as it took to compute.
const REUSE_FACTOR: u32 = 50;
/// The histogram holds nano-dollars.
const PICOS_PER_UNIT: i128 = 1000;

/// The field names are those of the API.
#[derive(Serialize)]
pub struct BudgetReport {
    pub budgets: Vec<BudgetRow>,
    stale: bool,
    pub notes: Vec<Note>,
}

/// One budget for one task, tenant or label value. A budget that nobody has used has one row with no key.
#[derive(Serialize)]
pub struct BudgetRow {
    pub name: String,
    per: String,
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    pub action: &'static str,
    pub key: Option<String>,
    pub tenant: Option<String>,
    period: Option<&'static str>,
    since: Option<Timestamp>,
    pub until: Option<Timestamp>,
    pub limit_usd: Usd,
    pub spent_usd: Usd,
    pub unpriced_requests: u64,
    reserved_usd: Usd,
    pub state: Level,
    pub successful_tasks: Option<u64>,
    pub successful_task_p99_usd: Option<Usd>,
}

/// The cost of the recent successful tasks that a budget covers.
#[derive(Clone, Copy)]
struct TaskCosts {
    count: u64,
    p99: Option<Usd>,
}

/// Remembers the `TaskCosts` of each budget for a while, since they take a pass over a week's tasks.
#[derive(Default)]
pub struct TaskCostCache(Mutex<Option<CachedTaskCosts>>);

struct CachedTaskCosts {
    costs: Vec<(Budget, TaskCosts)>,
    valid_until: Instant,
}

impl TaskCostCache {
    /// Computes the costs again if they are old, or if the budgets have changed.
    pub fn refresh(&self, ledger: &mut Ledger, budgets: &[Budget]) -> Result<()> {
        let budgets: Vec<_> = budgets.iter().filter(|budget| budget.per == Per::Task).collect();
        let began = Instant::now();
        let is_valid = |cached: &CachedTaskCosts| {
            began < cached.valid_until && cached.costs.iter().map(|(budget, _)| budget).eq(budgets.iter().copied())
        };
        if budgets.is_empty() || self.0.lock().as_ref().is_some_and(is_valid) {
            return Ok(());
        }
        let costs = ledger.snapshot(|ledger| task_costs(ledger, &budgets, Timestamp::now()))?;
        let costs = budgets.into_iter().cloned().zip(costs).collect();
        *self.0.lock() = Some(CachedTaskCosts { costs, valid_until: Instant::now() + began.elapsed() * REUSE_FACTOR });
        Ok(())
    }

    fn get(&self, budget: &Budget) -> Option<TaskCosts> {
        self.0.lock().as_ref()?.costs.iter().find(|(known, _)| known == budget).map(|&(_, costs)| costs)
    }
}

/// Tasks whose cost is not wholly known are left out, since they would make a limit look safer than it is.
fn task_costs(ledger: &mut Ledger, budgets: &[&Budget], now: Timestamp) -> Result<Vec<TaskCosts>> {
    let mut histograms = vec![Histogram::default(); budgets.len()];
    SummaryReader::new(ledger)?.tasks(ledger, (now - TASK_WINDOW).as_microsecond()..i64::MAX, |names, task| {
        let is_counted = task.verdict == Some(Verdict::Success) && !task.is_unpriced && !task.is_pending;
        let Some(cost) = task.cost.filter(|_| is_counted) else { return };
        for (budget, histogram) in budgets.iter().zip(&mut histograms) {
            if task.attributes(names).meets(&budget.conditions) {
                histogram.add(u64::try_from(cost.picos() / PICOS_PER_UNIT).unwrap_or(0));
            }
        }
    })?;
    let costs = histograms.iter().map(|histogram| TaskCosts {
        count: histogram.count(),
        p99: histogram.percentile(99.0).map(|units| Usd::from_picos(i128::from(units.micros()) * PICOS_PER_UNIT)),
    });
    Ok(costs.collect())
}

impl BudgetReport {
    /// Lists up to `limit` accounts of each budget. It reads only memory, so it works while the ledger is down.
    pub(super) fn new(state: &AdminState, limit: usize) -> Self {
        let stale = state.budgets.is_stale(Instant::now());
        let mut report = Self { budgets: Vec::new(), stale, notes: Vec::new() };
        if stale {
            let message =
                "Budgets cannot read the ledger. They go on from what this replica knows, so spend may be higher.";
            report.notes.push(Note { kind: "stale", message: message.into() });
        }
        for status in state.budgets.statuses(Timestamp::now(), limit) {
            let costs = state.task_costs.get(&status.budget);
            if status.accounts.is_empty() {
                report.budgets.push(BudgetRow::new(&status, None, costs));
            }
            report.budgets.extend(status.accounts.iter().map(|account| BudgetRow::new(&status, Some(account), costs)));
            report.notes.extend(notes_on(&status));
        }
        report
    }
}

fn notes_on(status: &BudgetStatus) -> Vec<Note> {
    let name = &status.budget.name;
    let mut notes = Vec::new();
    if status.omitted > 0 {
        let message = format!("The budget {name} has {} more, with less spend.", text::count(status.omitted as u64));
        notes.push(Note { kind: "omitted", message });
    }
    if status.forgotten > Usd::ZERO {
        let most = text::usd(status.forgotten);
        let message =
            format!("The budget {name} has too many values to keep, so one's spend may be up to {most} too low.");
        notes.push(Note { kind: "too_many_values", message });
    }
    notes
}

impl BudgetRow {
    fn new(status: &BudgetStatus, account: Option<&AccountStatus>, costs: Option<TaskCosts>) -> Self {
        let budget = &status.budget;
        let spent = account.map(|account| account.spent).unwrap_or_default();
        Self {
            name: budget.name.clone(),
            per: budget.per.to_string(),
            conditions: budget.conditions.iter().map(ToString::to_string).collect(),
            action: budget.action(),
            key: account.map(|account| account.key.clone()),
            tenant: account.and_then(|account| account.tenant.clone()),
            period: budget.period.map(|period| period.as_str()),
            since: status.period.as_ref().map(|period| period.start),
            until: status.period.as_ref().map(|period| period.end),
            limit_usd: budget.usd,
            spent_usd: spent,
            unpriced_requests: account.map_or(0, |account| account.unpriced_requests),
            reserved_usd: account.map(|account| account.reserved).unwrap_or_default(),
            state: Level::of(spent, budget.usd),
            successful_tasks: costs.map(|costs| costs.count),
            successful_task_p99_usd: costs.and_then(|costs| costs.p99),
        }
    }
}
