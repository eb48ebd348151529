//! Scorecards and comparisons, computed from the ledger's summaries.
//!
//! A scorecard is made in four steps:
//!
//! 1. `Query` holds the window, the filter and the dimensions to group by.
//! 2. `Classifier` assigns each task and each `Row` (a request or an attempt) to a group.
//! 3. `Aggregator` adds them to one `GroupAggregate` for each group, and finishes those into a `Scorecard`'s `Group`s.
//!    For past periods it merges a `rollup` instead.
//! 4. `render` writes the result as terminal tables, Markdown, JSON or CSV.
//!
//! `compare` uses the same classifier, but keeps the rows of each side apart so that it can resample them.

mod aggregate;
mod assertion;
mod attainment;
mod cache_use;
mod classifier;
pub mod column_order;
mod compare;
mod dimension;
mod error_causes;
mod filter;
mod first_token;
mod group_aggregate;
mod grouping;
mod histogram;
mod hourly;
mod idle;
mod list;
mod load;
mod mixed;
mod notes;
mod price_notes;
mod query;
mod ranking;
mod render;
mod rollup;
mod row;
mod scorecard;
mod search;
mod series;
mod spend;
pub mod statement;
mod steps;
mod task_outcomes;
#[cfg(test)]
mod tests;
pub mod text;
mod time_text;
mod unparsed;
mod warmup;
mod window;
mod window_context;

use anyhow::Result;
use jiff::Timestamp;

use self::{aggregate::Aggregator, classifier::Classifier, window_context::WindowContext};
pub use self::{
    assertion::Assertion,
    attainment::common_slo,
    cache_use::{CacheUse, Misses},
    compare::{ComparisonSpec, Evidence, compare},
    dimension::{Dimension, MIXED, NONE},
    error_causes::ErrorCauses,
    filter::Filter,
    first_token::FirstTokenParts,
    histogram::{Distribution, Histogram},
    list::{ListPage, Listed},
    load::{LoadCurve, LoadLevel},
    query::{Profile, Query, Selection, ZoneFlag},
    ranking::{Ranking, SortKey, Subset},
    render::{Format, print, render},
    rollup::RollupBuilder,
    scorecard::{Group, HourlyBackend, LoopingTask, Note, Scorecard, SlowRequest, TaskCounts},
    search::{Found, MAX_FOUND_REQUESTS, search},
    series::{Point, Series},
    steps::Steps,
    window::Window,
    window_context::notes_on_missing,
};
use crate::{
    config::Config,
    ledger::{Ledger, engine_samples, rollups::DamagedRollup, summary::Column},
};

const SLOWEST_REQUESTS: usize = 5;

/// Optional results that are computed in the same pass as the groups. Each one makes the pass slower.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    pub series: bool,
    /// The length of each list in `Scorecard::top`.
    pub top: usize,
    pub load: bool,
}

/// Computes the scorecard that `streamgauge report` and the JSON API return, with as much as `format` shows.
pub fn scorecard(ledger: &mut Ledger, config: &Config, query: &Query, format: Format) -> Result<Scorecard> {
    let top = if query.profile == Some(Profile::Agent) { SLOWEST_REQUESTS } else { 0 };
    let has_slo = config.slo.is_some() || config.routes.iter().any(|route| route.slo.is_some());
    let load = match format {
        Format::Json => true,
        Format::Csv => false,
        Format::Table | Format::Markdown => has_slo || query.by.contains(&Dimension::Column(Column::Concurrency)),
    };
    scorecard_with(ledger, config, query, Extras { series: false, top, load })
}

pub fn scorecard_with(ledger: &mut Ledger, config: &Config, query: &Query, extras: Extras) -> Result<Scorecard> {
    with_sound_rollups(ledger, |ledger, uses_rollups| compute_scorecard(ledger, config, query, extras, uses_rollups))
}

/// Calls `compute` with permission to use rollups, and again without it if one turns out to be damaged.
fn with_sound_rollups<T>(ledger: &mut Ledger, compute: impl Fn(&mut Ledger, bool) -> Result<T>) -> Result<T> {
    match compute(ledger, true) {
        Err(error) => {
            let DamagedRollup(period) = error.downcast()?;
            tracing::warn!("a rollup is missing or damaged, so this report reads every request of its window");
            // This lets a server build it again. It fails for a reader that may not write, which loses nothing.
            let _ = ledger.discard_rollups(period);
            compute(ledger, false)
        }
        result => result,
    }
}

fn compute_scorecard(
    ledger: &mut Ledger,
    config: &Config,
    query: &Query,
    extras: Extras,
    uses_rollups: bool,
) -> Result<Scorecard> {
    let window = query.window;
    let now = Timestamp::now();
    ledger.snapshot(|ledger| {
        let mut context = WindowContext::read(ledger, window, now)?;
        let classifier = Classifier::new(config, query, context.has_idle_cost());
        let mut aggregator = Aggregator::new(classifier, extras, now.as_microsecond());
        aggregator
            .start_series_with_idle(&context.idle, context.first_hourly_at.unwrap_or(0).max(window.micros().start));
        rollup::aggregate_window(ledger, config, query, extras, uses_rollups, &mut aggregator)?;
        context.note_unreadable_rows(ledger, window)?;
        let hourly_backends = hourly::backends(&context, &query.filter, &mut aggregator.classifier.idle);
        let mut aggregates = aggregator.finish(&context.idle);
        for group in aggregates.groups.iter_mut().chain([&mut aggregates.total]) {
            hourly::mark_unwatched(group, &hourly_backends);
        }
        context.notes.extend(hourly::note_on_unwatched(&hourly_backends));
        context.notes.extend(notes::on_aggregates(query, &aggregates));
        let top_of = |subset, key| {
            let top = aggregates.top.as_ref().filter(|_| query.profile == Some(Profile::Agent));
            top.map(|top| top.of(Ranking::descending(subset, key))).unwrap_or_default()
        };
        let slowest_requests = list::requests_at(ledger, &top_of(Subset::Requests, SortKey::Duration))?;
        let looping_tasks = list::tasks_at(ledger, &top_of(Subset::LoopingTasks, SortKey::RepeatedCalls))?;

        let mut engines = engine_samples::summaries(ledger, window.since, window.until)?;
        engines.retain(|engine| query.filter.allows(&Dimension::BACKEND, &engine.backend));
        Ok(Scorecard {
            since: window.since,
            until: window.until,
            timezone: query.zone().clone(),
            by: query.by.clone(),
            conditions: query.filter.texts(),
            profile: query.profile,
            counts_attempts: query.counts_attempts(),
            incomplete: context.is_incomplete,
            mixed_tasks: aggregates.mixed.count(),
            notes: context.notes,
            groups: aggregates.groups,
            total: aggregates.total,
            hourly_backends,
            engines,
            load: aggregates.load,
            slowest_requests: slowest_requests.iter().map(SlowRequest::from).collect(),
            looping_tasks: looping_tasks.iter().map(LoopingTask::from).collect(),
            series: aggregates.series,
            top: aggregates.top,
            label_names: aggregates.label_names,
        })
    })
}

/// Returns `None` if `whole` is 0.
fn ratio(part: u64, whole: u64) -> Option<f64> {
    if whole == 0 { None } else { Some(part as f64 / whole as f64) }
}

/// Returns the item at `index`, after extending `items` with defaults if it is too short.
#[inline]
fn get_or_grow<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}
