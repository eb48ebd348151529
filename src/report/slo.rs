//! Whether a request kept to its service level objective. Reports and metrics both ask here.

use super::{Dimension, Filter, histogram::nearest_rank};
use crate::{
    config::{Config, Slo},
    ledger::summary::{Column, GapCounts, Timings, bucket_of, gap_counts, pace_of},
    record::{Elapsed, Outcome, Record},
};

/// `None` where there is no SLO, or the request is left out: it was not streamed, or cancelled within every limit.
pub fn judge(config: &Config, record: &Record) -> Option<bool> {
    let slo = of_model(config, record.model.as_deref()).filter(|_| record.streamed)?;
    let gaps = if slo.itl.is_some() { gap_counts(&record.gaps) } else { Vec::new() };
    let timings = Timings { tpot: pace_of(record), ..Timings::of(record) };
    is_met(slo, record.outcome, record.is_served(), &timings, GapCounts::read(&gaps))
}

/// By the routes as they are now, which may not be those that served the request.
pub(super) fn of_model<'a>(config: &'a Config, model: Option<&str>) -> Option<&'a Slo> {
    let route = config.routes.iter().find(|route| route.model.matches(model.unwrap_or_default()));
    route.and_then(|route| route.slo.as_ref()).or(config.slo.as_ref())
}

/// The SLO of every request that `filter` lets in, unless routes may give them different ones.
pub fn common_to<'a>(config: &'a Config, filter: &Filter) -> Option<&'a Slo> {
    let models = filter.conditions.iter().find(|(dimension, _)| *dimension == Dimension::Column(Column::Model));
    let slos: Vec<_> = match models {
        Some((_, models)) => models.iter().map(|model| of_model(config, Some(model))).collect(),
        None => config.routes.iter().map(|route| route.slo.as_ref().or(config.slo.as_ref())).collect(),
    };
    let first = slos.first().copied().unwrap_or(config.slo.as_ref());
    first.filter(|_| slos.iter().all(|slo| *slo == first))
}

/// `timings.tpot` is the pace, so that a limit is not met merely because TPOT is unknown.
#[inline]
pub(super) fn is_met(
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

/// Counts of the requests that were judged.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Attainment {
    pub judged: u64,
    pub met: u64,
    /// The sum of the percentiles of their SLOs, which may differ by route, in millionths.
    due: u64,
}

impl Attainment {
    #[inline]
    pub fn add(&mut self, slo: &Slo, is_met: bool) {
        self.judged += 1;
        self.met += u64::from(is_met);
        self.due += (slo.percentile * 1e4 + 0.5) as u64;
    }

    pub fn merge(&mut self, other: &Self) {
        self.judged += other.judged;
        self.met += other.met;
        self.due += other.due;
    }

    pub fn share(&self) -> Option<f64> {
        super::ratio(self.met, self.judged)
    }

    pub fn held(&self) -> Option<bool> {
        (self.judged > 0).then_some(self.met * 1_000_000 >= self.due)
    }

    /// Too few for the percentile to allow a single miss. An SLO for every request is given as many as p99.
    pub fn is_thin(&self) -> bool {
        let allowed = self.judged * 1_000_000 - self.due;
        if allowed == 0 { self.judged < 100 } else { allowed < 1_000_000 }
    }
}
