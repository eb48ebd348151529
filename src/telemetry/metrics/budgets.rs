//! The series of budgets. A server with no budgets has none of them.

use std::time::Instant;

use jiff::Timestamp;

use super::{catalog, page::Page};
use crate::{
    budget::Budgets,
    config::{Attribute, Per},
};

/// The tenants of a budget that have series of their own. They are those that have spent most.
const MAX_TENANTS: usize = 100;

pub fn collect(budgets: &Budgets, now: Timestamp, page: &mut Page) {
    let statuses = budgets.statuses(now, MAX_TENANTS);
    if statuses.is_empty() {
        return;
    }
    page.section(&[]).count(&catalog::BUDGETS_STALE, &[], budgets.is_stale(Instant::now()).into());
    for status in statuses {
        let budget = &status.budget;
        let labels = [("budget", budget.name.as_str()), ("action", budget.action())];
        let mut section = page.section(&labels);
        section.number(&catalog::BUDGET_LIMIT, &[], budget.usd.to_f64());
        section.count(&catalog::BUDGET_EXHAUSTIONS, &[], status.exhaustions);
        section.count(&catalog::BUDGET_REFUSALS, &[], status.refusals);
        if matches!(budget.per, Per::All | Per::Each(Attribute::Tenant)) {
            for account in &status.accounts {
                section.number(&catalog::BUDGET_SPENT, &[("key", &account.key)], account.spent.to_f64());
            }
        } else {
            // Clients choose task ids and labels, so those must not become series.
            let highest = status.accounts.first().map(|account| account.spent).unwrap_or_default();
            section.number(&catalog::BUDGET_SPENT, &[("key", "(highest)")], highest.to_f64());
        }
    }
}
