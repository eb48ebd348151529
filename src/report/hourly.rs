//! What a scorecard says about hourly backends: the filter's share of their cost, and the time that was not watched.

use super::{
    Dimension, Filter, Group, HourlyBackend, Note,
    idle::{IdleAllocator, IdleInterval},
    scorecard::HourlyCost,
    text,
    window_context::WindowContext,
};
use crate::record::{Elapsed, Usd};

impl HourlyBackend {
    /// Returns the cost that belongs to the report's filter.
    pub fn shown_cost(&self) -> HourlyCost {
        self.matching.unwrap_or(HourlyCost {
            allocated_cost_usd: self.allocated_cost_usd,
            idle_cost_usd: self.idle_cost_usd,
            unwatched_cost_usd: self.unwatched_cost_usd,
        })
    }

    /// False if the report's filter matches nothing of this backend.
    pub fn is_shown(&self) -> bool {
        self.matching != Some(HourlyCost::default())
    }

    pub fn unwatched_time(&self) -> Elapsed {
        Elapsed::from_micros((self.hours_unwatched * 3.6e9).round() as u64)
    }
}

/// Returns the backends that the filter allows. `allocator` must have been given every row of the window.
pub(super) fn backends(context: &WindowContext, filter: &Filter, allocator: &mut IdleAllocator) -> Vec<HourlyBackend> {
    let mut backends = context.hourly_backends.clone();
    backends.retain(|hourly| filter.allows(&Dimension::BACKEND, &hourly.backend));
    if filter.dimensions().all(|dimension| *dimension == Dimension::BACKEND) {
        return backends;
    }
    for hourly in &mut backends {
        let allocated_cost_usd = allocator.matching_use(&hourly.backend);
        let mut share_of = |intervals: &[IdleInterval]| {
            let own = intervals.iter().filter(|interval| interval.backend == hourly.backend);
            own.map(|interval| allocator.matching_cost(interval)).sum()
        };
        hourly.matching = Some(HourlyCost {
            allocated_cost_usd,
            idle_cost_usd: share_of(&context.idle),
            unwatched_cost_usd: share_of(&context.unwatched),
        });
    }
    backends
}

fn with_unwatched_cost(backends: &[HourlyBackend]) -> impl Iterator<Item = &HourlyBackend> {
    backends.iter().filter(|hourly| hourly.shown_cost().unwatched_cost_usd > Usd::ZERO)
}

/// Marks a group's idle cost as a lower bound if it may come from a backend that was not always watched.
pub(super) fn mark_unwatched(group: &mut Group, backends: &[HourlyBackend]) {
    let is_another = |hourly: &HourlyBackend, (dimension, value): &(Dimension, String)| {
        *dimension == Dimension::BACKEND && *value != hourly.backend && value != super::MIXED
    };
    let may_use = |hourly| !group.key.iter().any(|pair| is_another(hourly, pair));
    let has_idle_cost = group.idle_cost_usd + group.task_idle_cost_usd > Usd::ZERO;
    group.lacks_unwatched_cost = has_idle_cost && with_unwatched_cost(backends).any(may_use);
}

pub(super) fn note_on_unwatched(backends: &[HourlyBackend]) -> Option<Note> {
    let gaps = with_unwatched_cost(backends).map(|hourly| (hourly, hourly.shown_cost().unwatched_cost_usd));
    let message = format!(
        "{} That is in no figure, so idle cost and cost per success are lower bounds. `streamgauge statement \
         --charge-unwatched` includes it.",
        describe_unwatched(gaps)?
    );
    Some(Note { kind: "unwatched", message })
}

/// Returns a sentence such as `Unwatched, with no replica running: gpu for 2.00 h ($8.00).`
pub(super) fn describe_unwatched<'a>(gaps: impl Iterator<Item = (&'a HourlyBackend, Usd)>) -> Option<String> {
    let describe = |(hourly, cost): (&HourlyBackend, Usd)| {
        let whose = if cost == hourly.unwatched_cost_usd { "" } else { " for this filter" };
        format!("{} for {} ({}{whose})", hourly.backend, text::time(hourly.unwatched_time()), text::usd(cost))
    };
    let list = gaps.map(describe).reduce(|list, next| format!("{list}, {next}"))?;
    Some(format!("Unwatched, with no replica running: {list}."))
}
