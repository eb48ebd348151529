//! Makes the rollups that are missing or outdated, one at a time.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;

use super::{
    TOP_LENGTH, Unresolved, VERSION,
    directory::{Directories, Directory, Labels, Rollup, read_directories, slo_key},
    parts::Part,
    plan::{Needs, Plan, usable_directories},
};
use crate::{
    config::Config,
    ledger::{
        Ledger,
        minute::MINUTE,
        rollups::{Claim, DamagedRollup, LENGTHS, MARGIN, Period},
        summary::{Column, Memo, SummaryReader, TaskList},
        time_at,
    },
    report::{Dimension, Extras, Query, Window, aggregate::Aggregator, classifier::Classifier, dimension::text_of},
};

/// The columns that are rolled up, beside `model`. If a period has no room for all, the first ones are kept.
const COLUMNS: &[Column] = &[
    Column::Backend,
    Column::Tenant,
    Column::TaskType,
    Column::Api,
    Column::Outcome,
    Column::Client,
    Column::CacheMissCause,
    Column::ErrorCause,
];

/// A period rolls up this many labels, of those that have no more than this many values in it.
const MAX_LABELS: usize = 4;
const MAX_LABEL_VALUES: usize = 200;
/// A directory lists this many names of labels.
const MAX_LABEL_NAMES: usize = 64;

const MAX_GROUPS: usize = 8192;

/// A period with fewer requests is read in under a millisecond, and gets no rollups.
const MIN_REQUESTS: u64 = 1000;

/// The rollups of a period take at most this much space for each of its requests. A larger one would hardly be quicker
/// to read than the requests' summaries.
const MAX_BYTES_PER_REQUEST: u64 = 128;

/// A period is rolled up this long after its end, by when most of its requests have ended and its tasks have settled.
const DELAY: i64 = MARGIN + 5 * MINUTE;

/// Owns one pass over the ledger. Call `step` until it returns false. After an error, start a new pass.
pub struct RollupBuilder<'a> {
    config: &'a Config,
    min_requests: u64,
    max_bytes_per_request: u64,
    /// The periods to roll up. The last comes first.
    pending: Vec<Period>,
    job: Option<Job>,
}

/// The work on one period.
struct Job {
    period: Period,
    claim: Claim,
    directory: Directory,
    /// The sets of dimensions that are still to be rolled up. The last comes first.
    remaining: Vec<Vec<Dimension>>,
    bytes_left: u64,
    /// A `TaskList` of the tasks that run across the period's end.
    later_tasks: Vec<u8>,
}

impl<'a> RollupBuilder<'a> {
    /// Finds the periods before `now` that need rollups. Newer days come first, and within a day the shorter periods,
    /// from which the longer ones are made.
    pub fn new(ledger: &mut Ledger, config: &'a Config, now: i64) -> Result<Self> {
        let slo = slo_key(config);
        let directories = read_directories(ledger, i64::MIN..now)?;
        let is_done = |period: &Period| directories.get(period).is_some_and(|directory| directory.slo == slo);
        // Retention changes the oldest period every few seconds.
        let expired_until = ledger.missing(time_at(0)..time_at(now))?.records_from;
        let first_start = expired_until.map_or(i64::MIN, |time| time.as_microsecond() + DELAY);

        let day_length = LENGTHS[LENGTHS.len() - 1];
        let mut pending = Vec::new();
        let mut before = now;
        loop {
            let mut day = Period::holding(before - 1, day_length);
            if !is_done(&day) {
                let Some(last_activity) = ledger.last_activity_before(before)? else { break };
                day = Period::holding(last_activity, day_length);
                for length in LENGTHS {
                    let periods = day.range().step_by(length as usize).map(|start| Period { start, length });
                    let ready = periods.filter(|period| period.start >= first_start && period.end() + DELAY <= now);
                    pending.extend(ready.filter(|period| !is_done(period)));
                }
            }
            before = day.start;
        }
        pending.reverse();
        Ok(Self {
            config,
            min_requests: MIN_REQUESTS,
            max_bytes_per_request: MAX_BYTES_PER_REQUEST,
            pending,
            job: None,
        })
    }

    /// Stores even the rollups that are not worth it, so that a test needs few requests.
    #[cfg(test)]
    pub fn storing_everything(self) -> Self {
        Self { min_requests: 1, max_bytes_per_request: 1 << 30, ..self }
    }

    pub fn periods_left(&self) -> usize {
        self.pending.len()
    }

    /// Makes at most one rollup. Returns false once the pass is over.
    pub fn step(&mut self, ledger: &mut Ledger) -> Result<bool> {
        let result = match self.job.take() {
            Some(job) => self.continue_job(ledger, job),
            None => match self.pending.pop() {
                Some(period) => self.start_job(ledger, period),
                None => return Ok(false),
            },
        };
        match result {
            Ok(job) => self.job = job,
            Err(error) => ledger.discard_rollups(error.downcast::<DamagedRollup>()?.0)?,
        }
        Ok(true)
    }

    fn start_job(&self, ledger: &mut Ledger, period: Period) -> Result<Option<Job>> {
        let claim = ledger.claim_rollups(period)?;
        ledger.snapshot(|ledger| {
            let reader = SummaryReader::new(ledger)?;
            let mut directory = Directory { version: VERSION, slo: slo_key(self.config), ..Directory::default() };
            let mut parts = usable_directories(ledger, &reader, period.range())?;
            match LENGTHS.iter().rfind(|&&length| length < period.length) {
                None => survey(ledger, &reader, period, &mut directory)?,
                Some(&length) => {
                    parts.retain(|part, found| part.length == length && found.slo == directory.slo);
                    // One of them has changed again. The next pass will make it, and then this period.
                    if parts.len() as i64 * length < period.length {
                        return Ok(None);
                    }
                    sum_directories(&parts, &mut directory);
                }
            }
            let mut later_tasks = TaskList::default();
            let mut remaining = Vec::new();
            if directory.requests >= self.min_requests {
                reader.tasks_across(ledger, period.end(), |names, task| later_tasks.push(names, task))?;
                remaining = dimension_sets(&directory.labels);
                remaining.retain(|dimensions| !parts.values().any(|part| has_too_many_groups(part, dimensions)));
            }
            remaining.reverse();
            let bytes_left = directory.requests * self.max_bytes_per_request;
            Ok(Some(Job { period, claim, directory, remaining, bytes_left, later_tasks: later_tasks.bytes() }))
        })
    }

    /// Returns `None` if the job is finished, or if its period has changed since it started.
    fn continue_job(&self, ledger: &mut Ledger, mut job: Job) -> Result<Option<Job>> {
        let Some(dimensions) = job.remaining.pop() else {
            ledger.finish_rollups(job.claim, postcard::to_stdvec(&job.directory)?)?;
            return Ok(None);
        };
        let Some(aggregator) = ledger.snapshot(|ledger| self.aggregate(ledger, &job, &dimensions))? else {
            return Ok(None);
        };
        let groups = aggregator.classifier.grouping.count();
        let all_parts = if groups <= MAX_GROUPS { aggregator.into_rollup()? } else { Vec::new() };
        let parts = take_what_fits(all_parts, &mut job.bytes_left);
        if parts.is_empty() {
            job.remaining.retain(|larger| !includes(larger, &dimensions));
        }

        let number = job.directory.rollups.len() as i64;
        job.directory.rollups.push(Rollup { dimensions, groups, parts: parts.iter().map(|&(part, _)| part).collect() });
        let parts: Vec<_> = parts.into_iter().map(|(part, bytes)| (part as i64, bytes)).collect();
        let is_claimed = parts.is_empty() || ledger.put_rollup(job.claim, number, parts)?;
        Ok(is_claimed.then_some(job))
    }

    /// Returns `None` if a row could not be read. A report must meet that row itself, to say that it is incomplete.
    fn aggregate(&self, ledger: &mut Ledger, job: &Job, dimensions: &[Dimension]) -> Result<Option<Aggregator<'a>>> {
        let period = job.period;
        let window = Window { since: time_at(period.start), until: time_at(period.end()) };
        let query = Query { by: dimensions.to_vec(), ..Query::new(window) };
        // With more dimensions, the top lists would hold most of the requests.
        let top = if dimensions.len() <= 1 { TOP_LENGTH } else { 0 };
        let extras = Extras { series: false, top, load: true };
        let mut aggregator = Aggregator::new(Classifier::new(self.config, &query, true), extras, period.end());
        aggregator.unresolved = Some(Unresolved::new(period.range()));

        let reader = SummaryReader::new(ledger)?;
        let mut directories = usable_directories(ledger, &reader, period.range())?;
        directories.retain(|_, directory| directory.slo == job.directory.slo);
        let needs = Needs {
            window: period.range(),
            load_window: period.range_with_margins(),
            dimensions: query.by,
            extras,
            slo: job.directory.slo,
        };
        TaskList::visit(&job.later_tasks, |names, task| aggregator.add_task(names, task))?;
        Plan::new(&needs, &directories, |_| true).feed(ledger, &reader, &mut aggregator)?;
        Ok((!ledger.has_skipped_rows()).then_some(aggregator))
    }
}

/// Returns the parts of a rollup that fit in `bytes_left`, or none if those that every report needs do not.
fn take_what_fits(parts: Vec<(Part, Vec<u8>)>, bytes_left: &mut u64) -> Vec<(Part, Vec<u8>)> {
    let mut left = *bytes_left;
    let mut kept = Vec::new();
    for (part, bytes) in parts {
        if let Some(rest) = left.checked_sub(bytes.len() as u64) {
            left = rest;
            kept.push((part, bytes));
        } else if matches!(part, Part::CrossingTasks | Part::Groups) {
            return Vec::new();
        }
    }
    *bytes_left = left;
    kept
}

/// Counts the requests of a period, and the values of their labels.
fn survey(ledger: &mut Ledger, reader: &SummaryReader, period: Period, directory: &mut Directory) -> Result<()> {
    let mut values = BTreeMap::<String, BTreeSet<String>>::new();
    let mut seen = Memo::default();
    reader.requests(ledger, period.range(), |names, request, _| {
        directory.requests += 1;
        seen.get(names, request.labels, || {
            for (name, value) in names.labels(request.labels) {
                if values.len() >= MAX_LABEL_NAMES && !values.contains_key(name) {
                    directory.labels.has_more_names = true;
                    continue;
                }
                let values = values.entry(name.to_owned()).or_default();
                if values.len() <= MAX_LABEL_VALUES {
                    values.insert(text_of(value).to_owned());
                }
            }
        });
    })?;
    let has_few_values = values.into_iter().map(|(name, values)| (name, values.len() <= MAX_LABEL_VALUES));
    directory.labels.has_few_values = has_few_values.collect();
    Ok(())
}

fn sum_directories(parts: &Directories, directory: &mut Directory) {
    for part in parts.values() {
        directory.requests += part.requests;
        directory.labels.has_more_names |= part.labels.has_more_names;
        for (name, has_few) in &part.labels.has_few_values {
            *directory.labels.has_few_values.entry(name.clone()).or_insert(true) &= has_few;
        }
    }
}

/// Returns the sets of dimensions to roll up, from the smallest to the largest. They are each dimension alone and with
/// `model`, which the dashboard groups by, then those of a statement with an invoice, then all that a request's caller
/// chooses, and then all together, for the requests and for the attempts.
fn dimension_sets(labels: &Labels) -> Vec<Vec<Dimension>> {
    let model = Dimension::Column(Column::Model);
    let labels = labels.has_few_values.iter().filter(|(_, has_few)| **has_few);
    let labels: Vec<_> = labels.map(|(name, _)| Dimension::Label(name.clone())).take(MAX_LABELS).collect();
    let others: Vec<_> = COLUMNS.iter().copied().map(Dimension::Column).chain(labels.clone()).collect();

    let mut sets = vec![vec![], vec![model.clone()]];
    sets.extend(others.iter().map(|other| vec![other.clone()]));
    sets.extend(others.iter().map(|other| vec![model.clone(), other.clone()]));
    sets.push(vec![Dimension::BACKEND, Dimension::Column(Column::Tenant)]);
    // All dimensions together often have too many groups, and a filter on a tenant and a label must stay quick then.
    let of_caller = [Column::Model, Column::Tenant, Column::TaskType, Column::Api].map(Dimension::Column);
    sets.push(of_caller.into_iter().chain(labels).collect());
    let mut all: Vec<_> = std::iter::once(model).chain(others).collect();
    // Each outcome and cause would add a small group beside most of the others.
    all.retain(|dimension| !matches!(dimension, Dimension::Column(Column::Outcome | Column::ErrorCause)));
    sets.push(all.iter().filter(|dimension| **dimension != Dimension::BACKEND).cloned().collect());
    sets.push(all);
    sets
}

/// True if a shorter period has shown that these dimensions give too many groups.
fn has_too_many_groups(part: &Directory, dimensions: &[Dimension]) -> bool {
    let too_large = part.rollups.iter().filter(|rollup| rollup.groups > MAX_GROUPS);
    too_large.map(|rollup| &rollup.dimensions).any(|fewer| includes(dimensions, fewer))
}

fn includes(larger: &[Dimension], smaller: &[Dimension]) -> bool {
    smaller.iter().all(|dimension| larger.contains(dimension))
}
