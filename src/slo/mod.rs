//! Whether a request kept to its service level objective. Reports and metrics both ask here.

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

/// `None` where there is no SLO, or the request is left out: it awaited no token, or was cancelled within every limit.
pub fn judge(config: &Config, record: &Record) -> Option<bool> {
    let slo = config.slo_for(record.model.as_deref()).filter(|_| record.awaited_tokens())?;
    let gaps = if slo.itl.is_some() { gap_counts(&record.gaps) } else { Vec::new() };
    let timings = Timings { tpot: timings::pace_of(record), ..Timings::of(record) };
    is_met(slo, record.outcome, record.is_served(), &timings, GapCounts::read(&gaps))
}

/// `timings.tpot` is the pace, so that a limit is not met merely because TPOT is unknown.
#[inline]
pub fn is_met(
    slo: &Slo,
    outcome: Outcome,
    is_served: bool,
    timings: &Timings,
    gaps: Option<GapCounts<'_>>,
) -> Option<bool> {
    let is_cancelled = outcome == Outcome::Cancelled;
    let passed =
        |limit: Option<Elapsed>, time: Option<u64>| limit.zip(time).is_some_and(|(limit, time)| time > limit.micros());
    let was_late = passed(slo.ttft, timings.first_token.or(Some(timings.total)))
        || passed(slo.first_answer, timings.first_answer.or(Some(timings.total)))
        || passed(slo.tpot, timings.tpot)
        || passed(slo.max_gap, timings.longest_silence(is_served))
        || slo.itl.zip(gaps).is_some_and(|(limit, gaps)| gaps_passed(limit, slo.percentile, gaps));
    (was_late || !is_cancelled).then_some(is_served && !was_late)
}

fn gaps_passed(limit: Elapsed, percentile: f64, gaps: GapCounts<'_>) -> bool {
    let (above, all) = (gaps.count_from(bucket_of(limit.micros()) + 1), || gaps.count_from(0));
    above > 0 && all() - above < nearest_rank(percentile, all())
}

/// From 1.
pub fn nearest_rank(percentile: f64, count: u64) -> u64 {
    // In whole numbers, since 99.9% of 1,000 comes out above 999 in floating point.
    let millionths = (percentile * 1e4).round() as u128;
    ((millionths * u128::from(count)).div_ceil(1_000_000) as u64).max(1)
}
