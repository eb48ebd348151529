//! How each budget stands, for the API, the dashboard and the metrics.

use std::{ops::Range, sync::atomic::Ordering::Relaxed};

use jiff::Timestamp;

use super::{
    account::{Account, AccountKey},
    rules::{Rule, Rules},
    table::Table,
};
use crate::{
    config::{Budget, Per},
    record::Usd,
};

pub struct BudgetStatus {
    pub budget: Budget,
    pub period: Option<Range<Timestamp>>,
    /// The accounts that have spent most, in descending order.
    pub accounts: Vec<AccountStatus>,
    /// The number of further accounts.
    pub omitted: usize,
    /// The most by which an account may be too low, because there were too many to keep.
    pub forgotten: Usd,
    pub refusals: u64,
    pub exhaustions: u64,
}

#[derive(Default)]
pub struct AccountStatus {
    pub key: String,
    /// The tenant of a task.
    pub tenant: Option<String>,
    pub spent: Usd,
    pub reserved: Usd,
    pub unpriced_requests: u64,
}

/// Returns the budgets in the order of the file, each with up to `limit` accounts.
pub(super) fn of(rules: &Rules, now: Timestamp, limit: usize) -> Vec<BudgetStatus> {
    let mut statuses = Vec::new();
    for rule in &rules.of_tasks {
        let applies = |_: &AccountKey, account: &Account| {
            rule.budget.conditions.is_empty() || account.has_fallen_under(rule.counters.id)
        };
        statuses.push((rule.position, status_of(rule, &rules.tasks, limit, applies)));
    }
    for group in &rules.of_periods {
        let period = group.scope.period_holding(now);
        let is_current =
            |key: &AccountKey, _: &Account| matches!(key, AccountKey::Period { start, .. } if *start == period.start);
        for rule in &group.rules {
            let mut status = status_of(rule, &group.scope.table, limit, is_current);
            status.period = Some(period.clone());
            status.forgotten = group.scope.table.forgotten(period.start);
            if rule.budget.per == Per::All && status.accounts.is_empty() {
                status.accounts.push(AccountStatus { key: "all".into(), ..AccountStatus::default() });
            }
            statuses.push((rule.position, status));
        }
    }
    statuses.sort_by_key(|&(position, _)| position);
    statuses.into_iter().map(|(_, status)| status).collect()
}

fn status_of(
    rule: &Rule,
    table: &Table,
    limit: usize,
    applies: impl Fn(&AccountKey, &Account) -> bool,
) -> BudgetStatus {
    let mut accounts = Vec::<AccountStatus>::new();
    let mut count = 0;
    table.visit(|key, account| {
        if !applies(key, account) {
            return;
        }
        count += 1;
        let spent = account.spent();
        let rank = accounts.partition_point(|other| other.spent >= spent);
        if rank < limit {
            let status = AccountStatus {
                key: rule.name_of(key),
                tenant: key.tenant().map(str::to_owned),
                spent,
                reserved: account.reserved(),
                unpriced_requests: account.stored().unpriced_requests.try_into().unwrap_or(0),
            };
            accounts.insert(rank, status);
            accounts.truncate(limit);
        }
    });
    accounts.sort_by(|one, other| (other.spent, &one.key).cmp(&(one.spent, &other.key)));
    BudgetStatus {
        budget: rule.budget.clone(),
        period: None,
        omitted: count - accounts.len(),
        accounts,
        forgotten: Usd::ZERO,
        refusals: rule.counters.refusals.load(Relaxed),
        exhaustions: rule.counters.exhaustions.load(Relaxed),
    }
}
