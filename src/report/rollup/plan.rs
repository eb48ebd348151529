//! Decides which rollups a report reads and which time it scans, and feeds both to its `Aggregator`.

use std::ops::Range;

use anyhow::Result;

use super::{
    TOP_LENGTH,
    directory::{Directories, SloKey, read_directories, slo_key},
    parts::{Part, Source},
};
use crate::{
    config::Config,
    ledger::{
        Ledger,
        rollups::{LENGTHS, MARGIN, PartKey, Period},
        summary::SummaryReader,
    },
    report::{Dimension, Extras, Query, aggregate::Aggregator, series::SeriesAggregate},
};

/// A series of more rolled-up requests than this has steps of at least an hour, because shorter ones need a scan.
const MAX_REQUESTS_TO_SCAN_FOR_SERIES: u64 = 200_000;

const PARTS: [Part; 4] = [Part::CrossingTasks, Part::Groups, Part::Load, Part::Top];

/// What an aggregator must be fed.
pub struct Needs {
    pub window: Range<i64>,
    /// The arrivals that count as load for the load curves. They include the window.
    pub load_window: Range<i64>,
    /// Every dimension that it groups or filters by, except those of time.
    pub dimensions: Vec<Dimension>,
    pub extras: Extras,
    pub slo: SloKey,
}

/// Covers a window exactly once, with rollups and with ranges to scan.
pub struct Plan<'a> {
    needs: &'a Needs,
    directories: &'a Directories,
    /// Each period with the number of the rollup that stands for it.
    rollups: Vec<(Period, usize)>,
    scans: Vec<Range<i64>>,
}

/// Feeds the aggregator of a report with everything in the query's window. Call it inside a snapshot.
pub fn aggregate_window(
    ledger: &mut Ledger,
    config: &Config,
    query: &Query,
    extras: Extras,
    uses_rollups: bool,
    aggregator: &mut Aggregator,
) -> Result<()> {
    let window = query.window.micros();
    let reader = SummaryReader::new(ledger)?;
    let directories =
        if uses_rollups { usable_directories(ledger, &reader, window.clone())? } else { Directories::new() };
    let dimensions = query.dimensions().filter(|dimension| dimension.period().is_none()).cloned().collect();
    let needs = Needs { load_window: window.clone(), window, dimensions, extras, slo: slo_key(config) };

    let series = match aggregator.series_until {
        Some(until) => {
            let first = ledger.first_arrival_in(&needs.window)?.into_iter().chain(aggregator.idle_since).min();
            first.map(|first| (first, until, series_step(first, until, &directories)))
        }
        None => None,
    };
    // A rollup cannot be split between two steps, nor between two of the hours, days or months that the query uses.
    let mut calendar = query.calendar();
    let is_undivided = |period: Period| {
        series.is_none_or(|(_, _, step)| step % period.length == 0)
            && calendar.as_mut().is_none_or(|calendar| period.end() <= calendar.period_holding(period.start).end)
    };
    let plan = Plan::new(&needs, &directories, is_undivided);
    if let Some((first, until, step)) = series.filter(|_| !plan.rollups.is_empty()) {
        aggregator.series = Some(SeriesAggregate::new(first, until, step));
    }
    for (period, _) in &plan.rollups {
        aggregator.note_label_names(directories[period].labels.has_few_values.keys().map(String::as_str));
    }
    reader.tasks_across(ledger, needs.window.end, |names, task| aggregator.add_task(names, task))?;
    plan.feed(ledger, &reader, aggregator)
}

/// Reads the directories whose periods start in `starts`, except those that the journal has made stale.
pub fn usable_directories(ledger: &mut Ledger, reader: &SummaryReader, starts: Range<i64>) -> Result<Directories> {
    let mut directories = read_directories(ledger, starts)?;
    directories.retain(|period, _| !period.is_changed_by(&reader.changes));
    Ok(directories)
}

fn series_step(first: i64, until: i64, directories: &Directories) -> i64 {
    let step = SeriesAggregate::step_for(first, until);
    let hours = directories.iter().filter(|(period, _)| period.length == LENGTHS[0]);
    let requests: u64 = hours.map(|(_, directory)| directory.requests).sum();
    if requests > MAX_REQUESTS_TO_SCAN_FOR_SERIES { step.max(LENGTHS[0]) } else { step }
}

impl Needs {
    fn parts(&self) -> Vec<Part> {
        let is_needed = |part: &Part| match part {
            Part::CrossingTasks | Part::Groups => true,
            Part::Load => self.extras.load,
            Part::Top => self.extras.top > 0,
        };
        PARTS.into_iter().filter(is_needed).collect()
    }

    fn can_use(&self, period: Period, slo: SloKey) -> bool {
        let contains = |outer: &Range<i64>, inner: Range<i64>| outer.start <= inner.start && inner.end <= outer.end;
        contains(&self.window, period.range())
            && (!self.extras.load || contains(&self.load_window, period.range_with_margins()))
            && self.extras.top <= TOP_LENGTH
            && (self.slo.is_none() || self.slo == slo)
    }
}

impl<'a> Plan<'a> {
    /// Takes the longest periods that have a suitable rollup, and that `is_undivided` accepts.
    pub fn new(needs: &'a Needs, directories: &'a Directories, mut is_undivided: impl FnMut(Period) -> bool) -> Self {
        let parts = needs.parts();
        let mut plan = Self { needs, directories, rollups: Vec::new(), scans: Vec::new() };
        let mut uncovered_until = needs.window.end;
        // Of the periods that end together, this order gives the longest first.
        let mut periods: Vec<_> = directories.iter().collect();
        periods.sort_by_key(|(period, _)| std::cmp::Reverse((period.end(), period.length)));
        for (&period, directory) in periods {
            if period.end() <= uncovered_until
                && needs.can_use(period, directory.slo)
                && is_undivided(period)
                && let Some((number, _)) = directory.best_rollup(&needs.dimensions, &parts)
            {
                plan.rollups.push((period, number));
                plan.scans.push(period.end()..uncovered_until);
                uncovered_until = period.start;
            }
        }
        plan.scans.push(needs.window.start..uncovered_until);
        plan.scans.retain(|range| !range.is_empty());
        plan.scans.reverse();
        plan
    }

    /// Feeds the window's tasks and requests. The caller must already have added the tasks that end after the window.
    pub fn feed(&self, ledger: &mut Ledger, reader: &SummaryReader, aggregator: &mut Aggregator) -> Result<()> {
        let parts = self.needs.parts();
        let (task_parts, request_parts) = parts.split_at(1);
        self.merge_rollups(ledger, task_parts, aggregator)?;
        for range in &self.scans {
            reader.tasks(ledger, range.clone(), |names, task| aggregator.add_task(names, task))?;
        }

        let margin = if self.needs.extras.load { MARGIN } else { 0 };
        let load_window = &self.needs.load_window;
        for range in &self.scans {
            let with_margins = (range.start - margin).max(load_window.start)..(range.end + margin).min(load_window.end);
            reader.requests(ledger, with_margins, |names, request, gaps| {
                if range.contains(&request.arrived_at) {
                    aggregator.add_request(names, request, gaps);
                } else {
                    aggregator.add_neighbour(names, request, gaps);
                }
            })?;
        }
        self.merge_rollups(ledger, request_parts, aggregator)
    }

    fn merge_rollups(&self, ledger: &mut Ledger, parts: &[Part], aggregator: &mut Aggregator) -> Result<()> {
        let mut keys = Vec::new();
        for &(period, number) in &self.rollups {
            keys.extend(parts.iter().map(|&part| PartKey { period, number: number as i64, part: part as i64 }));
        }
        ledger.read_rollups(&keys, |key, bytes| {
            let directory = &self.directories[&key.period];
            let source = Source {
                start: key.period.start,
                dimensions: &directory.rollups[key.number as usize].dimensions,
                wanted: &self.needs.dimensions,
                has_unwanted_slo: directory.slo != self.needs.slo,
            };
            aggregator.merge_part(&source, PARTS[key.part as usize], bytes)
        })
    }
}
