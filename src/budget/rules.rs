//! The budgets of one configuration, with the tables that hold their accounts.

use std::{
    ops::Range,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use jiff::{Timestamp, tz::TimeZone};

use super::{account::AccountKey, conversations::Conversations, spend::Attributes, table::Table};
use crate::calendar::period_holding;
use crate::{
    config::{Attribute, Budget, Condition, Config, Per, Period},
    price::Pricer,
    record::{TaskKey, Usd},
};

/// A pricer has a lock around its cache, so the relay threads share several.
const PRICERS: usize = 8;

/// It never changes. A reload makes a new one, which takes over the accounts and counters that still apply.
#[derive(Default)]
pub struct Rules {
    /// The budgets of tasks. They share one account for each task, since each limits the task's whole cost.
    pub of_tasks: Vec<Arc<Rule>>,
    pub tasks: Arc<Table>,
    pub conversations: Arc<Conversations>,
    pub of_periods: Vec<PeriodRules>,
    pricers: Vec<Pricer>,
}

/// The budgets that add up the same spend, such as a warning and a refusal at different amounts.
pub struct PeriodRules {
    pub scope: Arc<Scope>,
    pub rules: Vec<Arc<Rule>>,
}

/// One way of dividing spend into accounts, and those accounts.
pub struct Scope {
    per: Per,
    period: Period,
    conditions: Vec<Condition>,
    zone: TimeZone,
    pub table: Arc<Table>,
}

pub struct Rule {
    pub budget: Budget,
    /// Its place in the file.
    pub position: usize,
    pub counters: Arc<Counters>,
}

/// What a budget keeps across reloads, for as long as its name stays.
pub struct Counters {
    pub id: u64,
    pub refusals: AtomicU64,
    /// How often an account has reached the limit.
    pub exhaustions: AtomicU64,
}

impl Rules {
    /// True if a budget would refuse the next request of a task, given that it is like `request`.
    pub fn has_spent(&self, task: &TaskKey, request: &impl Attributes) -> bool {
        let mut spent = Usd::ZERO;
        self.tasks.update_known(&AccountKey::Task(task.clone()), |account| spent = account.spent());
        let mut budgets = self.of_tasks.iter().map(|rule| &rule.budget);
        budgets.any(|budget| budget.refuses && spent >= budget.usd && request.meets(&budget.conditions))
    }

    pub fn followed_by(&self, config: &Config) -> Self {
        let mut next = Self::default();
        for (position, budget) in config.budgets.iter().enumerate() {
            let counters = match self.all().find(|rule| rule.budget.name == budget.name) {
                Some(rule) => rule.counters.clone(),
                None => Arc::new(Counters::new()),
            };
            let rule = Arc::new(Rule { budget: budget.clone(), position, counters });
            let Some(period) = budget.period else {
                next.tasks = self.tasks.clone();
                next.conversations = self.conversations.clone();
                next.of_tasks.push(rule);
                continue;
            };
            let fits = |scope: &Scope| {
                (&scope.per, scope.period, &scope.conditions) == (&budget.per, period, &budget.conditions)
                    && scope.zone == config.timezone
            };
            if let Some(group) = next.of_periods.iter_mut().find(|group| fits(&group.scope)) {
                group.rules.push(rule);
                continue;
            }
            let scope = match self.of_periods.iter().find(|group| fits(&group.scope)) {
                Some(group) => group.scope.clone(),
                None => Arc::new(Scope::new(budget, period, &config.timezone)),
            };
            next.of_periods.push(PeriodRules { scope, rules: vec![rule] });
        }
        if !next.is_empty() {
            next.pricers = (0..PRICERS).map(|_| Pricer::new(config)).collect();
        }
        next
    }

    pub fn is_empty(&self) -> bool {
        self.of_tasks.is_empty() && self.of_periods.is_empty()
    }

    fn all(&self) -> impl Iterator<Item = &Arc<Rule>> {
        self.of_tasks.iter().chain(self.of_periods.iter().flat_map(|group| &group.rules))
    }

    /// There is none if there are no budgets.
    pub fn pricer(&self) -> Option<&Pricer> {
        self.pricers.get(fastrand::usize(..PRICERS))
    }
}

impl Scope {
    fn new(budget: &Budget, period: Period, zone: &TimeZone) -> Self {
        let conditions = budget.conditions.clone();
        Self { per: budget.per.clone(), period, conditions, zone: zone.clone(), table: Arc::default() }
    }

    pub fn period_holding(&self, time: Timestamp) -> Range<Timestamp> {
        period_holding(self.period, &self.zone, time)
    }

    /// Returns the tenant or label value that pays for a request, or `None` if the request is outside this scope.
    pub fn payer_of<'a>(&self, request: &'a impl Attributes) -> Option<&'a str> {
        if !request.meets(&self.conditions) {
            return None;
        }
        match &self.per {
            Per::Each(Attribute::Tenant) => Some(request.get(&Attribute::Tenant).unwrap_or("(none)")),
            Per::Each(attribute) => request.get(attribute),
            Per::All | Per::Task => Some(""),
        }
    }

    /// A request belongs to the period in which it arrived, as it does in reports.
    pub fn key_of(&self, request: &impl Attributes, arrived_at: Timestamp) -> Option<AccountKey> {
        let value = self.payer_of(request)?.to_owned();
        Some(AccountKey::Period { start: self.period_holding(arrived_at).start, value })
    }

    /// The time in the scope's zone, as in `2026-03-01 00:00 CET`.
    pub fn local_text(&self, time: Timestamp) -> String {
        time.to_zoned_datetime(self.zone.clone()).strftime("%Y-%m-%d %H:%M %Z").to_string()
    }
}

impl Rule {
    /// Names an account, as in `tenant=acme`, `task=run-7` or `all`.
    pub fn name_of(&self, key: &AccountKey) -> String {
        match key {
            AccountKey::Task(task) => format!("task={}", task.id),
            AccountKey::Period { .. } if self.budget.per == Per::All => "all".into(),
            AccountKey::Period { value, .. } => format!("{}={value}", self.budget.per),
        }
    }
}

impl Counters {
    fn new() -> Self {
        static LAST_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: LAST_ID.fetch_add(1, Relaxed), refusals: AtomicU64::new(0), exhaustions: AtomicU64::new(0) }
    }
}
