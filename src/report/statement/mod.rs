//! A month's statement: who is charged what, in rows that add up to the bill.
//!
//! 1. `charges` reads the month with the same aggregator and rollups as a scorecard, and splits idle cost.
//! 2. `invoice` adjusts the charges of each invoiced backend.
//! 3. This file filters the charges and sums them into rows. Filtering comes last, so that a tenant's own statement
//!    shows exactly its row of everyone's.
//!
//! All of that is exact. `rounding` gives the figures that people read.

mod charges;
mod invoice;
mod notes;
mod rounding;
mod shares;
mod spec;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use jiff::{Timestamp, tz::TimeZone};
use serde::Serialize;

use self::charges::{Charge, Charges, Key};
pub use self::{
    invoice::{Invoice, Reconciliation},
    rounding::ShownRow,
    spec::{StatementFlags, StatementSpec},
};
use super::{Dimension, Filter, Note, Query, grouping::MAX_GROUPS, scorecard::as_map, text, with_sound_rollups};
use crate::{
    config::{Config, Period},
    ledger::{Ledger, time_at},
    record::{Elapsed, Usd},
};

const MONTH: Dimension = Dimension::Time(Period::Month);

/// Its field names, and those of its rows, are those of the JSON output, so they are a public interface.
#[derive(Clone, Debug, Serialize)]
pub struct Statement {
    pub month: String,
    #[serde(with = "jiff::fmt::serde::tz::required")]
    pub timezone: TimeZone,
    pub since: Timestamp,
    pub until: Timestamp,
    pub by: Vec<Dimension>,
    #[serde(rename = "where")]
    pub conditions: Vec<String>,
    /// True if records of the month were dropped, are damaged or have expired.
    pub incomplete: bool,
    pub rows: Vec<StatementRow>,
    pub total: StatementRow,
    /// While the month runs, this is what its total will be if spending goes on as it has.
    pub projected_total_usd: Option<Usd>,
    pub invoices: Vec<Reconciliation>,
    pub notes: Vec<Note>,
    #[serde(skip)]
    pub previous_month: String,
    /// The time whose rate of spending the projection continues.
    #[serde(skip)]
    pub projected_from: Option<Elapsed>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StatementRow {
    #[serde(serialize_with = "as_map")]
    pub key: Vec<(Dimension, String)>,
    pub usage_usd: Usd,
    pub idle_usd: Usd,
    pub extra_usd: Usd,
    pub adjustment_usd: Usd,
    pub total_usd: Usd,
    pub previous_total_usd: Option<Usd>,
    pub successful_tasks: u64,
    pub cost_per_successful_task_usd: Option<Usd>,
    /// The row's share of the unwatched hours that its total leaves out.
    pub unwatched_usd: Usd,
    /// True if the total is a lower bound.
    pub cost_is_partial: bool,
    #[serde(skip)]
    pub previous_is_partial: bool,
}

/// Says that a statement cannot be made as it was asked for, which is no fault of the ledger.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refusal(String);

/// One month, summed by the values in `by`.
struct Month {
    charges: Charges,
    rows: BTreeMap<Vec<String>, Charge>,
    total: Charge,
    invoices: Vec<Reconciliation>,
}

/// How much of a month has gone by since spending began, and how much is left.
#[derive(Clone, Copy)]
struct Progress {
    elapsed: Elapsed,
    remaining: Elapsed,
}

pub fn statement(ledger: &mut Ledger, config: &Config, spec: &StatementSpec, now: Timestamp) -> Result<Statement> {
    with_sound_rollups(ledger, |ledger, uses_rollups| {
        ledger.snapshot(|ledger| Reader { ledger, config, now, uses_rollups }.statement(spec))
    })
}

/// Reads months from one snapshot of the ledger.
struct Reader<'a> {
    ledger: &'a mut Ledger,
    config: &'a Config,
    now: Timestamp,
    uses_rollups: bool,
}

impl Reader<'_> {
    fn statement(&mut self, spec: &StatementSpec) -> Result<Statement> {
        let mut month = self.month(spec)?;
        // A day or an hour has no counterpart in the month before, and a part of a month is not projected.
        let is_short = |dimension: &Dimension| dimension.period().is_some() && *dimension != MONTH;
        let covers_month = !spec.filter.dimensions().any(is_short);
        let rows_cover_month = covers_month && !spec.by.iter().any(is_short);
        let previous = if covers_month { self.previous_month(spec, rows_cover_month)? } else { None };
        let progress = if covers_month { self.progress(spec, &month.charges)? } else { None };

        let previous_rows = previous.as_ref().filter(|_| rows_cover_month);
        for values in previous_rows.iter().flat_map(|previous| previous.rows.keys()) {
            month.rows.entry(values.clone()).or_default();
        }
        let mut rows = Vec::new();
        for (values, charge) in &month.rows {
            let mut row = month.row(spec.by.iter().cloned().zip(values.iter().cloned()).collect(), charge);
            if let Some(previous) = previous_rows {
                row.set_previous(previous, &previous.rows.get(values).cloned().unwrap_or_default());
            }
            rows.push(row);
        }
        rows.sort_by(|one, other| one.sort_key().cmp(other.sort_key()));

        let mut total = month.row(Vec::new(), &month.total);
        if let Some(previous) = &previous {
            total.set_previous(previous, &previous.total);
        }
        Ok(Statement {
            month: spec.month_name(),
            timezone: spec.filter.zone.clone(),
            since: spec.month.since,
            until: spec.month.until,
            by: spec.by.clone(),
            conditions: spec.filter.texts(),
            incomplete: month.charges.context.is_incomplete,
            rows,
            projected_total_usd: progress.map(|progress| progress.project(total.total_usd)),
            total,
            notes: notes::on_month(spec, &month),
            invoices: month.invoices,
            previous_month: spec.previous().month_name(),
            projected_from: progress.map(|progress| progress.elapsed),
        })
    }

    fn month(&mut self, spec: &StatementSpec) -> Result<Month> {
        let mut query = Query { by: spec.dimensions(), ..Query::new(spec.month) };
        query.filter.zone = spec.filter.zone.clone();
        // With `backend` the rows are attempts, so that each attempt's cost goes to its own backend and served model.
        if !query.counts_attempts() && (!spec.invoices.is_empty() || query.by.iter().any(is_of_attempts)) {
            query.by.push(Dimension::BACKEND);
        }
        let mut charges = self.charges(spec, &mut query)?;
        if spec.charges_unwatched {
            charges.charge_unwatched();
        }
        let mut invoices = Vec::new();
        for invoice in &spec.invoices {
            self.check_backend(&invoice.backend, &charges)?;
            invoices.push(invoice.spread(&query, &mut charges));
        }

        let mut rows = BTreeMap::<_, Charge>::new();
        let mut total = Charge::default();
        for (key, charge) in charges.by_key.iter().filter(|(key, _)| matches(&spec.filter, &charges, key)) {
            let values = spec.by.iter().map(|dimension| charges.value(key, dimension).to_owned()).collect();
            rows.entry(values).or_default().merge(charge);
            total.merge(charge);
        }
        Ok(Month { charges, rows, total, invoices })
    }

    /// Reads everyone's charges or, if those are too many, only the ones that the filter allows.
    fn charges(&mut self, spec: &StatementSpec, query: &mut Query) -> Result<Charges> {
        let mut read = |query: &Query| Charges::read(self.ledger, self.config, query, self.now, self.uses_rollups);
        let too_many = || {
            let most = text::count(MAX_GROUPS as u64);
            Refusal(format!(
                "the month has over {most} groups, too many to filter or to share an invoice; use fewer dimensions"
            ))
        };
        let charges = read(query)?;
        if !charges.has_overflowed || (spec.filter.conditions.is_empty() && spec.invoices.is_empty()) {
            return Ok(charges);
        }
        ensure!(spec.invoices.is_empty(), too_many());
        // Idle cost is split by use over the whole month, so the conditions on time still have to wait.
        query.filter = spec.filter.clone();
        query.filter.conditions.retain(|condition| condition.dimension.period().is_none());
        let charges = read(query)?;
        ensure!(!charges.has_overflowed, too_many());
        Ok(charges)
    }

    /// Returns `None` if retention has removed some of that month.
    fn previous_month(&mut self, spec: &StatementSpec, has_rows: bool) -> Result<Option<Month>> {
        let mut previous = spec.previous();
        if self.ledger.missing(previous.month.since..previous.month.until)?.records_from.is_some() {
            return Ok(None);
        }
        previous.filter.conditions.retain(|condition| condition.dimension != MONTH);
        if !has_rows {
            previous.by.clear();
        }
        let mut month = match self.month(&previous) {
            Err(error) if error.is::<Refusal>() => return Ok(None),
            result => result?,
        };
        // Each row stands beside the one that it would be a month later.
        if let Some(position) = previous.by.iter().position(|dimension| *dimension == MONTH) {
            for (mut values, charge) in std::mem::take(&mut month.rows) {
                values[position] = spec.month_name();
                month.rows.entry(values).or_default().merge(&charge);
            }
        }
        month.rows.retain(|_, charge| charge.total() != Usd::ZERO);
        Ok(Some(month))
    }

    /// Returns `None` unless the month is running. In a ledger's first month, spending begins with its first record.
    fn progress(&mut self, spec: &StatementSpec, charges: &Charges) -> Result<Option<Progress>> {
        let month = spec.month.micros();
        let has_history = self.ledger.last_activity_before(month.start)?.is_some();
        let first_request = if has_history { Some(month.start) } else { self.ledger.first_arrival_in(&month)? };
        let began = first_request.into_iter().chain(charges.context.first_hourly_at).min().map(time_at);
        Ok(began.filter(|&began| began < self.now && self.now < spec.month.until).map(|began| Progress {
            elapsed: Elapsed::between(began, self.now),
            remaining: Elapsed::between(self.now, spec.month.until),
        }))
    }

    fn check_backend(&self, name: &str, charges: &Charges) -> Result<(), Refusal> {
        let used = charges.by_key.keys().map(|key| charges.value(key, &Dimension::BACKEND));
        let configured = self.config.backends.iter().map(|backend| backend.name.as_str());
        let known: BTreeSet<_> = used.chain(configured).filter(|known| !known.starts_with('(')).collect();
        if known.contains(name) {
            return Ok(());
        }
        let accepted = match Vec::from_iter(known).join(", ") {
            none if none.is_empty() => "the ledger has none in this month".to_owned(),
            names => format!("use {}", text::for_terminal(&names)),
        };
        Err(Refusal(format!("invoice: {name:?} is not a backend; {accepted}")))
    }
}

fn is_of_attempts(dimension: &Dimension) -> bool {
    matches!(dimension, Dimension::Column(column) if column.of_attempt().among_attempts().is_some())
}

fn matches(filter: &Filter, charges: &Charges, key: &Key) -> bool {
    filter.dimensions().all(|dimension| filter.allows(dimension, charges.value(key, dimension)))
}

impl Month {
    fn is_lower_bound(&self, charge: &Charge) -> bool {
        charge.is_lower_bound() || self.charges.context.is_incomplete
    }

    fn row(&self, key: Vec<(Dimension, String)>, charge: &Charge) -> StatementRow {
        // Tasks whose requests are all in other rows, such as `(mixed)` ones, would seem to have cost nothing.
        let is_cost_known = charge.requests > 0 && (charge.total() > Usd::ZERO || !charge.is_lower_bound());
        StatementRow {
            key,
            usage_usd: charge.usage,
            idle_usd: charge.idle,
            extra_usd: charge.extra,
            adjustment_usd: charge.adjustment,
            total_usd: charge.total(),
            previous_total_usd: None,
            successful_tasks: charge.successes,
            cost_per_successful_task_usd: charge.total().scaled(1, charge.successes).filter(|_| is_cost_known),
            unwatched_usd: charge.unwatched,
            cost_is_partial: self.is_lower_bound(charge),
            previous_is_partial: false,
        }
    }
}

impl Progress {
    fn project(self, so_far: Usd) -> Usd {
        so_far + so_far.scaled(self.remaining.micros(), self.elapsed.micros()).unwrap_or_default()
    }
}

impl StatementRow {
    fn set_previous(&mut self, month: &Month, charge: &Charge) {
        self.previous_total_usd = Some(charge.total());
        self.previous_is_partial = month.is_lower_bound(charge);
    }

    fn sort_key(&self) -> impl Iterator<Item = impl Ord> {
        self.key.iter().map(|(dimension, value)| dimension.sort_key(value))
    }
}
