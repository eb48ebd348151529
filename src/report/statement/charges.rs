//! Reads what a month cost, by every dimension that its statement groups or filters by.
//!
//! Idle cost stays in the hour in which it arose, but is split among payers by their use of the backend over the whole
//! month. So a day's total is that day's bill, and a payer's days add up to its month.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use jiff::Timestamp;

use super::{Refusal, shares::split};
use crate::{
    config::Config,
    ledger::{Ledger, time_at},
    record::Usd,
    report::{
        Dimension, Extras, NONE, Note, Query,
        aggregate::Aggregator,
        classifier::Classifier,
        dimension::period_name,
        group_aggregate::{Counter, GroupAggregate},
        idle::IdleInterval,
        rollup, text,
        window_context::WindowContext,
    },
};

/// Idle cost makes a charge for each payer in each period. This bounds the memory that they take.
const MAX_IDLE_CHARGES: usize = 200_000;

/// A charge's values in the dimensions of `Charges`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    /// The values in the dimensions that are not of time.
    pub payer: Vec<String>,
    pub period: Vec<String>,
}

/// What one payer cost in one period.
#[derive(Clone, Debug, Default)]
pub struct Charge {
    pub usage: Usd,
    pub idle: Usd,
    pub extra: Usd,
    pub adjustment: Usd,
    /// The price of unwatched time that is neither charged nor covered by an invoice.
    pub unwatched: Usd,
    /// The part of `idle` that is the price of unwatched time.
    pub charged_unwatched: Usd,
    /// The part of `usage` that rests on estimated token counts.
    pub estimated: Usd,
    /// The part of `usage` from attempts that lack part of their price.
    pub partial: Usd,
    pub is_partial: bool,
    pub requests: u64,
    pub unpriced_requests: u64,
    pub pending_requests: u64,
    pub tokens: u64,
    pub successes: u64,
    pub open_tasks: u64,
}

pub struct Charges {
    payer_dimensions: Vec<Dimension>,
    period_dimensions: Vec<Dimension>,
    pub by_key: BTreeMap<Key, Charge>,
    /// True if there were too many groups, so that some were merged into `(other)`.
    pub has_overflowed: bool,
    /// The notes on missing records and on prices.
    pub notes: Vec<Note>,
    pub context: WindowContext,
}

impl Charge {
    fn of(group: &GroupAggregate) -> Self {
        let GroupAggregate { spend, tasks, .. } = group;
        Self {
            usage: spend.cost.known().unwrap_or_default(),
            extra: tasks.extra_cost + tasks.open_extra_cost,
            estimated: spend.estimated,
            partial: spend.partial,
            is_partial: spend.is_partial,
            requests: group.counter(Counter::Requests),
            unpriced_requests: spend.cost.unpriced,
            pending_requests: spend.cost.pending,
            tokens: group.counter(Counter::Input).saturating_add(group.counter(Counter::Output)),
            successes: tasks.counts.success,
            open_tasks: tasks.counts.open,
            ..Self::default()
        }
    }

    pub fn total(&self) -> Usd {
        self.usage + self.idle + self.extra + self.adjustment
    }

    pub fn is_lower_bound(&self) -> bool {
        self.is_partial || self.pending_requests > 0 || self.unwatched > Usd::ZERO
    }

    pub fn merge(&mut self, other: &Self) {
        self.usage += other.usage;
        self.idle += other.idle;
        self.extra += other.extra;
        self.adjustment += other.adjustment;
        self.unwatched += other.unwatched;
        self.charged_unwatched += other.charged_unwatched;
        self.estimated += other.estimated;
        self.partial += other.partial;
        self.is_partial |= other.is_partial;
        self.requests += other.requests;
        self.unpriced_requests += other.unpriced_requests;
        self.pending_requests += other.pending_requests;
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.successes += other.successes;
        self.open_tasks += other.open_tasks;
    }
}

/// Each payer's use of one hourly backend. `None` stands for all that the query's filter excludes.
type Weights = BTreeMap<Option<Vec<String>>, Usd>;

impl Charges {
    /// The query's filter must not name a dimension of time. Call this inside a snapshot.
    pub fn read(
        ledger: &mut Ledger,
        config: &Config,
        query: &Query,
        now: Timestamp,
        uses_rollups: bool,
    ) -> Result<Self> {
        let mut context = WindowContext::read(ledger, query.window, now)?;
        // Only the weights of attempts are used, and those need no outcomes of tasks.
        let classifier = Classifier::new(config, query, false);
        let mut aggregator = Aggregator::new(classifier, Extras::default(), now.as_microsecond());
        rollup::aggregate_window(ledger, config, query, Extras::default(), uses_rollups, &mut aggregator)?;
        context.note_unreadable_rows(ledger, query.window)?;

        let grouping = &aggregator.classifier.grouping;
        let (period_dimensions, payer_dimensions) =
            query.by.iter().cloned().partition(|dimension| dimension.period().is_some());
        let mut notes = std::mem::take(&mut context.notes);
        notes.retain(|note| note.kind != "gaps_expired");
        notes.extend(aggregator.note_totals.first().and_then(|totals| totals.prices.note_on_catalog()));
        let mut charges = Self {
            payer_dimensions,
            period_dimensions,
            by_key: BTreeMap::new(),
            has_overflowed: grouping.has_overflowed(),
            notes,
            context,
        };
        let keys: Vec<_> = (0..grouping.count()).map(|group| Key::of(grouping.key(group))).collect();
        for (key, group) in keys.iter().zip(&aggregator.groups) {
            charges.by_key.entry(key.clone()).or_default().merge(&Charge::of(group));
        }

        let mut weights = BTreeMap::<&str, Weights>::new();
        for (backend, [group, _], weight) in aggregator.classifier.idle.weights() {
            let payer = group.map(|group| keys[group].payer.clone());
            *weights.entry(backend).or_default().entry(payer).or_default() += weight.cost;
        }
        for (key, share) in charges.allocate(query, &charges.context.idle, &weights)? {
            charges.by_key.entry(key).or_default().idle += share;
        }
        for (key, share) in charges.allocate(query, &charges.context.unwatched, &weights)? {
            charges.by_key.entry(key).or_default().unwatched += share;
        }
        Ok(charges)
    }

    pub fn charge_unwatched(&mut self) {
        for charge in self.by_key.values_mut() {
            charge.charged_unwatched = std::mem::take(&mut charge.unwatched);
            charge.idle += charge.charged_unwatched;
        }
    }

    /// Returns a key's value in one of the query's dimensions.
    pub fn value<'a>(&self, key: &'a Key, wanted: &Dimension) -> &'a str {
        let dimensions = self.payer_dimensions.iter().chain(&self.period_dimensions);
        let mut values = dimensions.zip(key.payer.iter().chain(&key.period));
        values.find(|(dimension, _)| *dimension == wanted).map_or(NONE, |(_, value)| value)
    }

    /// Returns the key for what a backend cost at the time `at`, if nobody used it.
    pub fn key_of_unused(&self, query: &Query, backend: &str, at: i64) -> Key {
        let value = |dimension: &Dimension| if *dimension == Dimension::BACKEND { backend } else { NONE }.to_owned();
        Key { payer: self.payer_dimensions.iter().map(value).collect(), period: self.period_of(query, at) }
    }

    fn period_of(&self, query: &Query, at: i64) -> Vec<String> {
        let periods = self.period_dimensions.iter().filter_map(Dimension::period);
        periods.map(|period| period_name(period, time_at(at), query.zone())).collect()
    }

    /// Splits the cost of `intervals` among the payers of their backends.
    fn allocate(
        &self,
        query: &Query,
        intervals: &[IdleInterval],
        weights: &BTreeMap<&str, Weights>,
    ) -> Result<Vec<(Key, Usd)>> {
        let mut costs = BTreeMap::<&str, BTreeMap<Vec<String>, Usd>>::new();
        for IdleInterval { backend, during, cost } in intervals {
            *costs.entry(backend).or_default().entry(self.period_of(query, during.start)).or_default() += *cost;
        }
        let mut shares = Vec::new();
        for (backend, by_period) in costs {
            let is_shown = query.filter.matches_backend(backend, query.window.since);
            let nobody = is_shown.then(|| self.key_of_unused(query, backend, 0).payer);
            let unused = Weights::from([(nobody, Usd::from_picos(1))]);
            let weights = weights.get(backend).unwrap_or(&unused);
            ensure!(
                shares.len() + weights.len() * by_period.len() <= MAX_IDLE_CHARGES,
                Refusal(format!(
                    "idle cost would make over {} rows; use fewer dimensions",
                    text::count(MAX_IDLE_CHARGES as u64)
                ))
            );
            shares.extend(split_periods(by_period, weights));
        }
        Ok(shares)
    }
}

impl Key {
    fn of(values: Vec<(Dimension, String)>) -> Self {
        let mut key = Self { payer: Vec::new(), period: Vec::new() };
        for (dimension, value) in values {
            match dimension.period() {
                Some(_) => key.period.push(value),
                None => key.payer.push(value),
            }
        }
        key
    }
}

/// Splits the running total after each period, so that a payer's periods add up exactly to its share of the month.
fn split_periods(costs: BTreeMap<Vec<String>, Usd>, weights: &Weights) -> Vec<(Key, Usd)> {
    let amounts: Vec<_> = weights.values().copied().collect();
    let mut cost_so_far = Usd::ZERO;
    let mut shares_before = vec![Usd::ZERO; amounts.len()];
    let mut shares = Vec::new();
    for (period, cost) in costs {
        cost_so_far += cost;
        let shares_so_far = split(cost_so_far, &amounts);
        for (index, payer) in weights.keys().enumerate() {
            let share = shares_so_far[index] - shares_before[index];
            if let Some(payer) = payer.as_ref().filter(|_| share != Usd::ZERO) {
                shares.push((Key { payer: payer.clone(), period: period.clone() }, share));
            }
        }
        shares_before = shares_so_far;
    }
    shares
}
