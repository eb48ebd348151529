//! Tracks the conversations that go on although they have spent a budget. See `budget::conversations` for why.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use crate::{budget::Rules, ledger::spend_log::LoggedStep, record::TaskKey};

/// A conversation that has made no step for this long has probably died.
const MEMORY: Duration = Duration::from_mins(5);

/// Holds the time at which each one's latest step was read.
#[derive(Default)]
pub struct Runaways(HashMap<TaskKey, Instant>);

impl Runaways {
    /// Call this after each reading of the ledger, once the accounts have the costs of `steps`.
    pub fn update(&mut self, rules: &Rules, steps: &[LoggedStep], now: Instant) {
        for step in steps {
            let task = step.task();
            if step.calls().len() > 0 && rules.has_spent(&task, &step.group) {
                self.0.insert(task, now);
            } else {
                self.0.remove(&task);
            }
        }
        self.0.retain(|_, read_at| now.duration_since(*read_at) < MEMORY);
        let tenants = self.0.keys().map(|task| task.tenant.clone()).collect();
        rules.conversations.tenants_with_runaways.store(Arc::new(tenants));
    }
}
