//! The scorecard, and comparisons made from it.

mod attainment;
mod compare;
mod counting;
mod dimension;
mod fates;
mod filter;
mod grouping;
mod histogram;
mod idle;
mod load;
mod mixed;
mod query;
mod render;
mod row;
mod scorecard;
mod series;
mod setting;
mod spend;
mod tally;
#[cfg(test)]
mod tests;
pub mod text;
mod top;
mod unread;
mod window;

use anyhow::Result;
use jiff::Timestamp;

pub use self::{
    attainment::common_slo,
    compare::{Evidence, Question, compare},
    dimension::{Dimension, MIXED, NONE},
    filter::Filter,
    histogram::{Distribution, Histogram},
    load::{LoadCurve, LoadLevel},
    query::{Profile, Query, Selection},
    render::{Format, print, render},
    scorecard::{Group, HourlyBackend, Note, Scorecard, SlowRequest, TaskCounts},
    series::{Point, Series},
    setting::notes_on_missing,
    top::Top,
    window::Window,
};
use self::{
    counting::{Counted, Counting, Sorter},
    grouping::{MAX_GROUPS, OTHER},
    setting::Setting,
};
use crate::{
    config::Config,
    ledger::{Ledger, engine, summary},
};

const SLOWEST_REQUESTS: usize = 5;

/// What is worked out beside the groups, in the same pass. Each makes it slower.
#[derive(Clone, Copy, Debug, Default)]
pub struct Extras {
    pub series: bool,
    /// The length of each list in `Top`.
    pub top: usize,
    pub load: bool,
}

/// As `report` and the API give it.
pub fn scorecard(ledger: &mut Ledger, config: &Config, query: &Query) -> Result<Scorecard> {
    let top = if query.profile == Some(Profile::Agent) { SLOWEST_REQUESTS } else { 0 };
    scorecard_with(ledger, config, query, Extras { series: false, top, load: true })
}

pub fn scorecard_with(ledger: &mut Ledger, config: &Config, query: &Query, extras: Extras) -> Result<Scorecard> {
    let (window, now) = (query.window, Timestamp::now());
    ledger.snapshot(|ledger| {
        let mut setting = Setting::read(ledger, window, now)?;
        let sorter = Sorter::new(config, query, setting.has_idle_cost());
        let mut counting = Counting::new(sorter, extras, now.as_microsecond());
        summary::read_tasks(ledger, window.micros(), |names, task| counting.task(names, task))?;
        summary::read_requests(ledger, window.micros(), |names, request, gaps| counting.request(names, request, gaps))?;
        let Counted { groups, total, mixed, load, series } = counting.finish(&setting.idle);
        let top = counting.top.take().map(|top| top.fetch(ledger)).transpose()?.unwrap_or_default();

        setting.notes.extend(notes_on(query, &total, counting.sorter.grouping.has_overflowed()));
        setting.notes.extend(counting.unread.notes(&total, query.counts_attempts()));
        setting.notes.extend(mixed.note(!query.filter.conditions.is_empty()));
        let is_shown = |backend: &str| query.filter.allows(&Dimension::BACKEND, backend);
        setting.hourly_backends.retain(|hourly| is_shown(&hourly.backend));
        let mut engines = engine::summaries(ledger, window.since, window.until)?;
        engines.retain(|engine| is_shown(&engine.backend));
        Ok(Scorecard {
            since: window.since,
            until: window.until,
            by: query.by.clone(),
            conditions: query.filter.texts(),
            profile: query.profile,
            counts_attempts: query.counts_attempts(),
            incomplete: setting.is_incomplete,
            mixed_tasks: mixed.count(),
            notes: setting.notes,
            groups,
            total,
            hourly_backends: setting.hourly_backends,
            engines,
            load,
            slowest_requests: top.slowest_requests.iter().map(SlowRequest::from).collect(),
            series,
            top,
        })
    })
}

fn notes_on(query: &Query, total: &Group, has_overflowed: bool) -> Vec<Note> {
    let mut notes = Vec::new();
    let mut note = |kind, message| notes.push(Note { kind, message });
    if total.requests == 0 && total.tasks == TaskCounts::default() {
        let which = if query.filter.conditions.is_empty() { "" } else { " that matches the filter" };
        note("empty", format!("The window is empty: no request{which} arrived in it."));
    }
    if total.unpriced_requests > 0 {
        let noun = if query.counts_attempts() { "attempt" } else { "request" };
        let (count, all) = (text::count(total.unpriced_requests), text::counted(total.requests, noun));
        note(
            "unpriced",
            format!("Unpriced: {count} of {all}. Add [prices] or hourly_usd, and run `streamgauge reprice`."),
        );
    }
    if !total.cost_is_final {
        note("cost_pending", "The newest shares of an hourly price are not known yet.".into());
    }
    if total.tasks.has_many_open() && total.tasks.settled() > 0 {
        let all = text::counted(total.tasks.settled() + total.tasks.open, "task");
        let message = format!(
            "Still open: {} of {all}. Failures tend to settle last, so pass rate and cost per success may look better \
             than they will end.",
            text::count(total.tasks.open)
        );
        note("open_tasks", message);
    }
    if has_overflowed {
        let most = text::count(MAX_GROUPS as u64);
        note("too_many_groups", format!("There are more than {most} groups; the rest are counted as {OTHER}."));
    }
    notes
}

/// `None` for a whole of 0.
fn ratio(part: u64, whole: u64) -> Option<f64> {
    (whole > 0).then(|| part as f64 / whole as f64)
}

/// The item at `index`, with the list made long enough to have one.
#[inline]
fn grown<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if index >= items.len() {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}
