//! One request's way through the budgets that it falls under.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use jiff::Timestamp;
use smallvec::SmallVec;

use super::{
    account::{Account, AccountKey, Level},
    conversations::CallOwner,
    rules::{Rule, Rules, Scope},
    spend::Attributes,
    table::Table,
};
use crate::{
    record::{Attempt, Record, TaskKey, Usage, UsageSource, Usd},
    task,
};

/// An answer is guessed to have this many tokens, or `max_tokens` if that is less. Many clients set `max_tokens` to the
/// model's maximum, which says nothing about the answer.
const GUESSED_OUTPUT_TOKENS: u64 = 1000;

/// Owns a request's reservations, and releases them when it is dropped.
///
/// Call `guess_cost`, then `admit` until it no longer says to wait, `ended` with the finished record, and `settle` once
/// that has been submitted.
pub struct Claim {
    rules: Arc<Rules>,
    entries: SmallVec<[Entry; 2]>,
    admitted_at: Option<Instant>,
}

/// One account that the request is charged to.
struct Entry {
    table: Arc<Table>,
    key: AccountKey,
    payer: Payer,
    rules: SmallVec<[Arc<Rule>; 2]>,
    reserved: Option<Usd>,
}

enum Payer {
    NamedTask,
    Conversation,
    /// A request that is a task of its own needs no account, unless its answer begins a conversation.
    OwnTask,
    Period(Arc<Scope>),
}

#[derive(Debug, PartialEq, Eq)]
pub enum Admission {
    Admitted,
    /// Only the reservations of other requests stand in its way.
    Wait,
    /// The text is for the client.
    Refused(String),
}

/// The size of a request, as far as it is known before the answer.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestSize {
    pub prompt_tokens: u64,
    pub max_tokens: Option<u64>,
    /// The number of answers, which is 0 for embeddings.
    pub choices: u32,
}

impl Claim {
    /// Returns `None` if no account is charged for the request.
    pub(super) fn new(rules: Arc<Rules>, record: &Record, conversation: Option<&TaskKey>) -> Option<Self> {
        let mut entries = SmallVec::new();
        if !rules.of_tasks.is_empty() {
            let applying = rules.of_tasks.iter().filter(|rule| record.meets(&rule.budget.conditions));
            let payer = match conversation {
                _ if record.task_source.is_named() => Payer::NamedTask,
                Some(_) => Payer::Conversation,
                None => Payer::OwnTask,
            };
            let key = AccountKey::Task(conversation.cloned().unwrap_or_else(|| task::key_of(record)));
            let table = rules.tasks.clone();
            entries.push(Entry { table, key, payer, rules: applying.cloned().collect(), reserved: None });
        }
        for group in &rules.of_periods {
            let Some(key) = group.scope.key_of(record, record.arrived_at) else { continue };
            let table = group.scope.table.clone();
            let rules = group.rules.iter().cloned().collect();
            entries.push(Entry { table, key, payer: Payer::Period(group.scope.clone()), rules, reserved: None });
        }
        if entries.is_empty() { None } else { Some(Self { rules, entries, admitted_at: None }) }
    }

    /// Prices a request on the most expensive of `backends`, with nothing cached. It is 0 where no rate is known.
    pub fn guess_cost(&self, backends: &[String], model: Option<&str>, size: RequestSize, at: Timestamp) -> Usd {
        let Some(pricer) = self.rules.pricer() else { return Usd::ZERO };
        let answer_tokens = size.max_tokens.unwrap_or(u64::MAX).min(GUESSED_OUTPUT_TOKENS);
        let output = answer_tokens * u64::from(size.choices);
        let usage = Usage { input: Some(size.prompt_tokens), output: Some(output), ..Usage::default() };
        let mut attempt =
            Attempt { model: model.map(Into::into), usage, usage_source: UsageSource::Estimated, ..Attempt::default() };
        let costs = backends.iter().filter_map(|backend| {
            attempt.backend.clone_from(backend);
            pricer.cost(&attempt, at).usd
        });
        costs.max().unwrap_or_default()
    }

    /// Reserves `guess` in every account, or in none. A request's own size is never held against it, so a budget with
    /// anything left admits one request at a time at least.
    pub fn admit(&mut self, guess: Usd, replicas: u64, now: Instant) -> Admission {
        self.admitted_at = Some(now);
        let mut admission = Admission::Admitted;
        for entry in &mut self.entries {
            match entry.admit(guess, replicas, now) {
                Admission::Admitted => {}
                Admission::Wait => admission = Admission::Wait,
                refusal @ Admission::Refused(_) => {
                    admission = refusal;
                    break;
                }
            }
        }
        if admission != Admission::Admitted {
            self.release();
        }
        admission
    }

    /// Notes the tool calls of a finished request, so that its next step finds the same account. Returns the known cost of
    /// its attempts, which the pipeline later works out in the same way.
    pub fn ended(&mut self, record: &Record) -> Usd {
        if let Some(outline) = record.outline.as_ref().filter(|outline| !outline.made.keys.is_empty())
            && let Some(entry) = self.entries.first_mut()
            && let AccountKey::Task(task) = &entry.key
        {
            entry.payer = Payer::Conversation;
            let owner = CallOwner::Assumed(Arc::new(task.clone()));
            for &key in &outline.made.keys {
                self.rules.conversations.note(key, record.id, owner.clone());
            }
        }
        let Some(pricer) = self.rules.pricer() else { return Usd::ZERO };
        record.attempts.iter().filter_map(|attempt| pricer.cost(attempt, record.arrived_at).usd).sum()
    }

    /// Replaces the reservations with the request's cost, which goes to the ledger in `batch`.
    pub fn settle(mut self, cost: Usd, batch: i64) {
        for entry in &mut self.entries {
            let reserved = entry.reserved.take();
            let (spent, risen) = entry.update(|account| {
                account.used_at = account.used_at.max(self.admitted_at);
                if let Some(reserved) = reserved {
                    account.release(reserved);
                }
                match entry.payer {
                    Payer::Conversation => account.charge_step(cost, batch),
                    _ => account.charge(cost, batch),
                }
                (account.spent(), entry.note_levels(account))
            });
            entry.announce(spent, risen);
        }
    }

    fn release(&mut self) {
        for entry in &mut self.entries {
            if let Some(reserved) = entry.reserved.take() {
                entry.table.update_known(&entry.key, |account| account.release(reserved));
            }
        }
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.release();
    }
}

/// The budgets whose level has risen, by their index in an entry's `rules`.
type Risen = Vec<(usize, Level)>;

impl Entry {
    fn update<T>(&self, work: impl FnOnce(&mut Account) -> T) -> T {
        match self.payer {
            Payer::OwnTask => work(&mut Account::default()),
            _ => self.table.update(&self.key, work),
        }
    }

    fn admit(&mut self, guess: Usd, replicas: u64, now: Instant) -> Admission {
        let tightest = self.rules.iter().filter(|rule| rule.budget.refuses).min_by_key(|rule| rule.budget.usd);
        let (spent, risen, reserved) = self.update(|account| {
            account.used_at = Some(now);
            let is_closed = tightest.is_some_and(|rule| account.is_fully_reserved(rule.budget.usd, replicas));
            let reserved = if is_closed { None } else { Some(account.reserve(guess)) };
            (account.spent(), self.note_levels(account), reserved)
        });
        self.reserved = reserved.filter(|_| !matches!(self.payer, Payer::OwnTask));
        self.announce(spent, risen);
        match tightest {
            Some(rule) if spent >= rule.budget.usd => {
                rule.counters.refusals.fetch_add(1, Relaxed);
                Admission::Refused(self.refusal(rule, spent))
            }
            _ if reserved.is_none() => Admission::Wait,
            _ => Admission::Admitted,
        }
    }

    fn note_levels(&self, account: &mut Account) -> Risen {
        let rules = self.rules.iter().enumerate();
        rules
            .filter_map(|(index, rule)| Some((index, account.note_level(rule.counters.id, rule.budget.usd)?)))
            .collect()
    }

    fn announce(&self, spent: Usd, risen: Risen) {
        for (index, level) in risen {
            let rule = &self.rules[index];
            let message = match level {
                Level::Open | Level::Near => "80% of a budget is spent",
                Level::Spent if rule.budget.refuses => "a budget is spent, so its requests are refused",
                Level::Spent => "a budget is spent, but it only warns",
            };
            if level == Level::Spent {
                rule.counters.exhaustions.fetch_add(1, Relaxed);
            }
            tracing::warn!(
                budget = rule.budget.name,
                key = rule.name_of(&self.key),
                tenant = self.key.tenant(),
                spent_usd = %spent,
                limit_usd = %rule.budget.usd,
                "{message}"
            );
        }
    }

    fn refusal(&self, rule: &Rule, spent: Usd) -> String {
        let outlook = match (&self.payer, &self.key) {
            (Payer::Period(scope), AccountKey::Period { start, .. }) => {
                format!("it opens again at {}", scope.local_text(scope.period_holding(*start).end))
            }
            _ => "start a new task, or have the budget raised".into(),
        };
        let name = &rule.budget.name;
        let limit = rule.budget.usd;
        format!("the budget `{name}` is spent: ${spent} of ${limit} for {}; {outlook}", rule.name_of(&self.key))
    }
}
