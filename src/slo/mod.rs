//! Judges whether a request met its service level objective. Reports and metrics share this code, so they agree.

mod gap_counts;
mod timings;

pub use self::{
    gap_counts::{GapCounts, STRIP, bucket_of, gap_counts, middle_of},
    timings::{Timings, streamed_tokens},
};
use crate::{
    config::{Config, Slo},
    record::{Elapsed, Outcome, Record},
};

/// Says whether a request met its SLO. Returns `None` if it is not judged: it has no SLO, it did not wait for tokens,
/// or it was cancelled before it exceeded any limit.
pub fn judge(config: &Config, record: &Record) -> Option<bool> {
    if !record.awaited_tokens() {
        return None;
    }
    let slo = config.slo_for(record.model.as_deref())?;
    let gaps = if slo.itl.is_some() { gap_counts(&record.gaps) } else { Vec::new() };
    let timings = Timings { tpot: timings::pace_of(record), ..Timings::of(record) };
    is_met(slo, record.outcome, record.is_served(), &timings, GapCounts::read(&gaps))
}

/// Like `judge`, for a request that is already reduced to its timings.
///
/// The caller must set `timings.tpot` to `Timings::pace`, so that a limit is not met merely because TPOT is unknown.
#[inline]
pub fn is_met(
    slo: &Slo,
    outcome: Outcome,
    is_served: bool,
    timings: &Timings,
    gaps: Option<GapCounts<'_>>,
) -> Option<bool> {
    // A request that never got a token waited for as long as it lasted.
    let was_late = exceeds(timings.first_token.or(Some(timings.total)), slo.ttft)
        || exceeds(timings.first_answer.or(Some(timings.total)), slo.first_answer)
        || exceeds(timings.tpot, slo.tpot)
        || exceeds(timings.longest_wait_for_token(is_served), slo.max_gap)
        || slo.itl.zip(gaps).is_some_and(|(limit, gaps)| percentile_exceeds(gaps, slo.percentile, limit));
    if was_late {
        return Some(false);
    }
    if outcome == Outcome::Cancelled {
        return None;
    }
    Some(is_served)
}

#[inline]
fn exceeds(micros: Option<u64>, limit: Option<Elapsed>) -> bool {
    micros.zip(limit).is_some_and(|(micros, limit)| micros > limit.micros())
}

/// True if the gap at `percentile` falls in a higher bucket than `limit` does.
fn percentile_exceeds(gaps: GapCounts<'_>, percentile: f64, limit: Elapsed) -> bool {
    let above_limit = gaps.count_from(bucket_of(limit.micros()) + 1);
    if above_limit == 0 {
        return false;
    }
    let total = gaps.count_from(0);
    total - above_limit < nearest_rank(percentile, total)
}

/// Returns the position, counted from 1, of `percentile` among `count` sorted values.
pub fn nearest_rank(percentile: f64, count: u64) -> u64 {
    // This uses integers, since 99.9% of 1,000 comes out above 999 in floating point.
    let millionths = (percentile * 1e4).round() as u128;
    ((millionths * u128::from(count)).div_ceil(1_000_000) as u64).max(1)
}
