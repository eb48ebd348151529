//! Throughput at a latency bound: how each backend did at each level of concurrency.
//!
//! The throughput of a level is all that the instance put out while the attempts dispatched at that level ran. An
//! attempt's tokens are spread evenly over its length.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BinaryHeap},
};

use serde::Serialize;

use super::{Distribution, Histogram, attainment::Attainment, grouping::Numbering, ratio, row::Row};
use crate::{
    config::Slo,
    ledger::summary::{Column, Names},
};

/// The share of output by which sums of floats may fall short of an SLO that held exactly.
const ROUNDING: f64 = 1e-6;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoadCurve {
    pub backend: String,
    /// Rising.
    pub levels: Vec<LoadLevel>,
    /// The level with the highest throughput among those at which the SLO held.
    pub best_within_slo: Option<LoadLevel>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoadLevel {
    /// A band such as `5-8`.
    pub concurrency: &'static str,
    pub attempts: u64,
    pub error_rate: Option<f64>,
    /// Of one instance.
    pub output_tokens_per_s: f64,
    pub ttft_ms: Distribution,
    pub no_first_token_ms: Distribution,
    pub itl_ms: Distribution,
    /// Unlike the times above, it takes in the wait before dispatch.
    pub slo_attainment: Option<f64>,
    /// For its own attempts, and for the output that it is credited with.
    pub slo_held: Option<bool>,
    /// Too few attempts were judged for the SLO's percentile to allow one miss.
    pub few_samples: bool,
}

#[derive(Clone, Default)]
struct Level {
    attempts: u64,
    errors: u64,
    micros: u64,
    meanwhile: Output,
    ttft: Histogram,
    no_first_token: Histogram,
    itl: Histogram,
    attainment: Attainment,
}

/// An amount, or one for each microsecond.
#[derive(Clone, Copy, Default)]
struct Output {
    tokens: f64,
    /// The tokens within the SLO, less the share of judged tokens that its percentile asks for.
    surplus: f64,
}

impl Output {
    fn add(&mut self, other: Self, factor: f64) {
        self.tokens += other.tokens * factor;
        self.surplus += other.surplus * factor;
    }
}

/// The output of one instance so far.
#[derive(Default)]
struct Meter {
    at: i64,
    in_flight: i64,
    rate: Output,
    output: Output,
}

/// An attempt begins or ends.
struct Change {
    at: i64,
    rate: Output,
    meter: u32,
    /// `None` for an attempt that the filter keeps out, which still loads the backend.
    level: Option<u32>,
    /// 1 or -1.
    step: i8,
}

#[derive(Default)]
pub(super) struct Load {
    names: Numbering,
    meter_numbers: BTreeMap<(usize, usize), u32>,
    meters: Vec<Meter>,
    /// For each name of `names`, a level for each band.
    levels: Vec<Level>,
    changes: BinaryHeap<Change>,
}

impl Load {
    /// Attempts must come in the order in which their requests arrived.
    pub fn add(&mut self, names: &Names, row: &Row<'_>, slo: Option<&Slo>, is_chosen: bool) {
        let Some(attempt) = row.attempts.last() else { return };
        self.advance(row.request.arrived_at);
        let place = (self.names.number(names, attempt.backend()), self.names.number(names, attempt.instance));
        let meter = *self.meter_numbers.entry(place).or_insert_with(|| {
            self.meters.push(Meter::default());
            self.meters.len() as u32 - 1
        });
        let bands = Column::Concurrency.bands();
        let band = bands.iter().take_while(|&&(lowest, _)| lowest <= attempt.concurrency.into()).count().checked_sub(1);
        let level = band.filter(|_| is_chosen).map(|band| place.0 * bands.len() + band);
        let micros = attempt.length().max(1);
        // A backend that is kept fast by a queue in front of it has not held the SLO.
        let judgement = row.judge(slo, row.waited);
        if let Some(level) = level {
            self.levels.resize_with(self.levels.len().max((place.0 + 1) * bands.len()), Level::default);
            self.levels[level].add(row, judgement, micros);
        }
        let (tokens, level) = (attempt.output as f64 / micros as f64, level.map(|level| level as u32));
        let surplus = judgement.map_or(0.0, |(slo, is_met)| tokens * (f64::from(is_met) - slo.percentile / 100.0));
        for (at, step) in [(row.began_at, 1), (row.began_at.saturating_add_unsigned(micros), -1)] {
            self.changes.push(Change { at, rate: Output { tokens, surplus }, meter, level, step });
        }
    }

    fn advance(&mut self, until: i64) {
        while self.changes.peek().is_some_and(|change| change.at <= until)
            && let Some(change) = self.changes.pop()
        {
            let (meter, step) = (&mut self.meters[change.meter as usize], f64::from(change.step));
            meter.output.add(meter.rate, (change.at - meter.at) as f64);
            meter.at = change.at;
            meter.rate.add(change.rate, step);
            meter.in_flight += i64::from(change.step);
            if let Some(level) = change.level {
                self.levels[level as usize].meanwhile.add(meter.output, -step);
            }
            // Rounding errors end with each busy spell.
            if meter.in_flight == 0 {
                *meter = Meter::default();
            }
        }
    }

    pub fn finish(mut self) -> Vec<LoadCurve> {
        self.advance(i64::MAX);
        let bands = Column::Concurrency.bands();
        let curves = self.names.texts.into_iter().zip(self.levels.chunks(bands.len())).map(|(backend, levels)| {
            let used = levels.iter().zip(bands).filter(|(level, _)| level.attempts > 0);
            let levels: Vec<_> = used.map(|(level, &(_, band))| level.clone().finish(band)).collect();
            // A level with enough samples is better evidence than a faster one without.
            let best = levels.iter().filter(|level| level.slo_held == Some(true)).max_by(|one, other| {
                other
                    .few_samples
                    .cmp(&one.few_samples)
                    .then(one.output_tokens_per_s.total_cmp(&other.output_tokens_per_s))
            });
            LoadCurve { backend, best_within_slo: best.cloned(), levels }
        });
        let mut curves: Vec<_> = curves.filter(|curve| !curve.levels.is_empty()).collect();
        curves.sort_by(|one, other| one.backend.cmp(&other.backend));
        curves
    }
}

impl Level {
    fn add(&mut self, row: &Row<'_>, judgement: Option<(&Slo, bool)>, micros: u64) {
        self.attempts += 1;
        self.errors += u64::from(row.is_error());
        self.micros += micros;
        row.timings.first_token.inspect(|&micros| self.ttft.add(micros));
        row.time_without_token().inspect(|&micros| self.no_first_token.add(micros));
        row.gaps.inspect(|&gaps| self.itl.add_gaps(gaps, row.timings.max_gap));
        judgement.inspect(|&(slo, is_met)| self.attainment.add(slo, is_met));
    }

    fn finish(self, concurrency: &'static str) -> LoadLevel {
        LoadLevel {
            concurrency,
            attempts: self.attempts,
            error_rate: ratio(self.errors, self.attempts),
            output_tokens_per_s: (self.meanwhile.tokens * 1e6 / self.micros as f64).max(0.0),
            ttft_ms: self.ttft.into(),
            no_first_token_ms: self.no_first_token.into(),
            itl_ms: self.itl.into(),
            slo_attainment: self.attainment.share(),
            slo_held: self
                .attainment
                .held()
                .map(|held| held && self.meanwhile.surplus >= -ROUNDING * self.meanwhile.tokens),
            few_samples: self.attainment.judged > 0 && self.attainment.is_thin(),
        }
    }
}

/// The earliest is the greatest, so that it leaves the heap first.
impl Ord for Change {
    fn cmp(&self, other: &Self) -> Ordering {
        other.at.cmp(&self.at)
    }
}

impl PartialOrd for Change {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Change {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at
    }
}

impl Eq for Change {}
