//! Load curves: each backend's throughput and latency at each level of concurrency.
//!
//! A level's throughput is everything that the instance generated while the attempts dispatched at that level were
//! running, divided by their running time. An attempt's tokens are assumed to be spread evenly over its duration.

use std::{
    cmp::Ordering,
    collections::{BTreeMap, BinaryHeap},
};

use serde::{Deserialize, Serialize};

use super::{Distribution, Histogram, attainment::Attainment, get_or_grow, grouping::Interner, ratio, row::Row};
use crate::{
    config::Slo,
    ledger::summary::{Column, Names},
};

/// The tolerance for floating-point error, as a share of output, so that an SLO that held exactly is not failed.
const ROUNDING: f64 = 1e-6;

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoadCurve {
    pub backend: String,
    /// The levels are in ascending order of concurrency.
    pub levels: Vec<LoadLevel>,
    /// The level with the highest throughput among those at which the SLO held.
    pub best_within_slo: Option<LoadLevel>,
    /// False if the SLO failed at no level above that one, so that the backend may hold more. It is `None` if no level
    /// was judged.
    pub slo_limit_reached: Option<bool>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct LoadLevel {
    /// A band such as `5-8`.
    pub concurrency: &'static str,
    pub attempts: u64,
    pub error_rate: Option<f64>,
    /// The throughput of one instance, not of the whole backend.
    pub output_tokens_per_s: f64,
    pub ttft_ms: Distribution,
    pub no_first_token_ms: Distribution,
    pub itl_ms: Distribution,
    /// Unlike the times above, this includes the wait before dispatch.
    pub slo_attainment: Option<f64>,
    /// True if the SLO held both for the level's own attempts and for all the output that counts towards its
    /// throughput.
    pub slo_held: Option<bool>,
    /// True if too few attempts were judged for the SLO's percentile to allow one miss.
    pub few_samples: bool,
}

/// The running totals behind one `LoadLevel`.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct LevelAggregate {
    attempts: u64,
    errors: u64,
    micros: u64,
    /// What the instance generated while this level's attempts were running.
    concurrent_output: Output,
    ttft: Histogram,
    no_first_token: Histogram,
    itl: Histogram,
    attainment: Attainment,
}

/// The totals of one cell, each with its backend and the index of its band. Those of a backend are adjacent, in order of
/// their bands.
pub(super) type Levels = Vec<(String, usize, LevelAggregate)>;

/// An amount of output, or a rate of output per microsecond.
#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Output {
    tokens: f64,
    /// The tokens that met the SLO, minus those that its percentile requires. It is negative if the SLO failed.
    surplus: f64,
}

impl Output {
    fn add(&mut self, other: Self, factor: f64) {
        self.tokens += other.tokens * factor;
        self.surplus += other.surplus * factor;
    }
}

/// Integrates one instance's rate of output over time.
#[derive(Default)]
struct OutputMeter {
    at: i64,
    in_flight: i64,
    rate: Output,
    output: Output,
}

/// The start or the end of an attempt.
struct AttemptEvent {
    at: i64,
    rate: Output,
    meter: u32,
    /// `None` for an attempt that the filter excludes, which still loads the backend.
    level: Option<u32>,
    /// 1 at the start of an attempt, and -1 at its end.
    delta: i8,
}

/// Builds load curves by replaying the starts and ends of attempts in time order.
///
/// It owns a meter for each instance, the totals of each level, and the events that are still ahead. Call `add` for
/// every attempt, in the order in which their requests arrived, and then `finish`. A report has only cell 0, while
/// a rollup has a cell for each group.
#[derive(Default)]
pub(super) struct LoadAggregate {
    names: Interner,
    /// Maps a backend and an instance, as numbered by `names`, to an index into `meters`.
    meter_numbers: BTreeMap<(usize, usize), u32>,
    meters: Vec<OutputMeter>,
    /// For each cell, the positions of its totals in `levels`. The inner index is the backend's number in `names` times
    /// the number of bands, plus the band.
    positions: Vec<Vec<Option<u32>>>,
    levels: Vec<LevelAggregate>,
    events: BinaryHeap<AttemptEvent>,
}

impl LoadAggregate {
    /// The attempt counts towards the levels of `cell`. Without one, it only loads its backend.
    pub fn add(&mut self, names: &Names, row: &Row<'_>, slo: Option<&Slo>, cell: Option<usize>) {
        let Some(attempt) = row.attempts.last() else { return };
        // No later attempt can start before this request's arrival, so the events up to then are complete.
        self.advance(row.request.arrived_at);
        let backend = self.names.intern(names, attempt.backend());
        let instance = self.names.intern(names, attempt.instance);
        let meter = *self.meter_numbers.entry((backend, instance)).or_insert_with(|| {
            self.meters.push(OutputMeter::default());
            self.meters.len() as u32 - 1
        });
        let micros = attempt.length().max(1);
        // The wait before dispatch counts, because a backend that a queue keeps fast has not held the SLO.
        let slo_result = row.judge(slo, row.waited);

        let bands = Column::Concurrency.bands();
        let band = bands.iter().take_while(|&&(lowest, _)| lowest <= attempt.concurrency.into()).count().checked_sub(1);
        let mut level = None;
        if let Some((cell, band)) = cell.zip(band) {
            let position = self.position(cell, backend, band);
            self.levels[position as usize].add(row, slo_result, micros);
            level = Some(position);
        }

        let tokens = attempt.output as f64 / micros as f64;
        let surplus = slo_result.map_or(0.0, |(slo, is_met)| tokens * (f64::from(is_met) - slo.percentile / 100.0));
        let rate = Output { tokens, surplus };
        let ended_at = row.began_at.saturating_add_unsigned(micros);
        self.events.push(AttemptEvent { at: row.began_at, rate, meter, level, delta: 1 });
        self.events.push(AttemptEvent { at: ended_at, rate, meter, level, delta: -1 });
    }

    fn position(&mut self, cell: usize, backend: usize, band: usize) -> u32 {
        let index = backend * Column::Concurrency.bands().len() + band;
        *get_or_grow(get_or_grow(&mut self.positions, cell), index).get_or_insert_with(|| {
            self.levels.push(LevelAggregate::default());
            self.levels.len() as u32 - 1
        })
    }

    pub fn merge(&mut self, cell: usize, levels: Levels) {
        for (backend, band, level) in levels {
            let backend = self.names.intern_text(&backend);
            let position = self.position(cell, backend, band);
            self.levels[position as usize].merge(&level);
        }
    }

    /// Removes the totals of one cell. Call it only after the last `add`.
    pub fn take(&mut self, cell: usize) -> Levels {
        self.advance(i64::MAX);
        let bands = Column::Concurrency.bands().len();
        let mut levels = Vec::new();
        for (index, position) in std::mem::take(get_or_grow(&mut self.positions, cell)).into_iter().enumerate() {
            let Some(position) = position else { continue };
            let level = std::mem::take(&mut self.levels[position as usize]);
            levels.push((self.names.texts[index / bands].clone(), index % bands, level));
        }
        levels
    }

    fn advance(&mut self, until: i64) {
        while self.events.peek().is_some_and(|event| event.at <= until)
            && let Some(event) = self.events.pop()
        {
            let meter = &mut self.meters[event.meter as usize];
            let delta = f64::from(event.delta);
            meter.output.add(meter.rate, (event.at - meter.at) as f64);
            meter.at = event.at;
            meter.rate.add(event.rate, delta);
            meter.in_flight += i64::from(event.delta);
            // Subtracting the meter's total at the start and adding it at the end leaves the output in between.
            if let Some(level) = event.level {
                self.levels[level as usize].concurrent_output.add(meter.output, -delta);
            }
            // Resetting an idle meter keeps rounding errors from building up.
            if meter.in_flight == 0 {
                *meter = OutputMeter::default();
            }
        }
    }

    pub fn finish(mut self) -> Vec<LoadCurve> {
        let bands = Column::Concurrency.bands();
        let mut curves = Vec::new();
        for of_backend in self.take(0).chunk_by(|(one, ..), (next, ..)| one == next) {
            let levels: Vec<_> =
                of_backend.iter().map(|(_, band, level)| level.clone().finish(bands[*band].1)).collect();
            let backend = of_backend[0].0.clone();
            let best_within_slo = best_within_slo(&levels).cloned();
            let slo_limit_reached = is_slo_limit_reached(&levels, best_within_slo.as_ref());
            curves.push(LoadCurve { backend, levels, best_within_slo, slo_limit_reached });
        }
        curves.sort_by(|one, other| one.backend.cmp(&other.backend));
        curves
    }
}

/// A level with enough samples is better evidence than a faster one without, so it is preferred.
fn best_within_slo(levels: &[LoadLevel]) -> Option<&LoadLevel> {
    levels.iter().filter(|level| level.slo_held == Some(true)).max_by(|one, other| {
        let by_samples = other.few_samples.cmp(&one.few_samples);
        by_samples.then(one.output_tokens_per_s.total_cmp(&other.output_tokens_per_s))
    })
}

/// A failure below the best level, as at a cold start, says nothing about the limit.
fn is_slo_limit_reached(levels: &[LoadLevel], best: Option<&LoadLevel>) -> Option<bool> {
    if levels.iter().all(|level| level.slo_held.is_none()) {
        return None;
    }
    let is_best = |level: &LoadLevel| best.is_some_and(|best| best.concurrency == level.concurrency);
    Some(levels.iter().rev().take_while(|level| !is_best(level)).any(|level| level.slo_held == Some(false)))
}

impl LevelAggregate {
    fn add(&mut self, row: &Row<'_>, slo_result: Option<(&Slo, bool)>, micros: u64) {
        self.attempts += 1;
        self.errors += u64::from(row.is_error());
        self.micros += micros;
        if let Some(micros) = row.timings.first_token {
            self.ttft.add(micros);
        }
        if let Some(micros) = row.time_without_token() {
            self.no_first_token.add(micros);
        }
        if let Some(gaps) = row.gaps {
            self.itl.add_gaps(gaps, row.timings.max_gap);
        }
        if let Some((slo, is_met)) = slo_result {
            self.attainment.add(slo, is_met);
        }
    }

    fn merge(&mut self, other: &Self) {
        self.attempts += other.attempts;
        self.errors += other.errors;
        self.micros += other.micros;
        self.concurrent_output.add(other.concurrent_output, 1.0);
        self.ttft.merge(&other.ttft);
        self.no_first_token.merge(&other.no_first_token);
        self.itl.merge(&other.itl);
        self.attainment.merge(&other.attainment);
    }

    /// Makes it as if its attempts had had no SLO.
    pub fn forget_slo(&mut self) {
        self.attainment = Attainment::default();
        self.concurrent_output.surplus = 0.0;
    }

    fn finish(self, concurrency: &'static str) -> LoadLevel {
        let output_met_slo = self.concurrent_output.surplus >= -ROUNDING * self.concurrent_output.tokens;
        LoadLevel {
            concurrency,
            attempts: self.attempts,
            error_rate: ratio(self.errors, self.attempts),
            output_tokens_per_s: (self.concurrent_output.tokens * 1e6 / self.micros as f64).max(0.0),
            ttft_ms: self.ttft.into(),
            no_first_token_ms: self.no_first_token.into(),
            itl_ms: self.itl.into(),
            slo_attainment: self.attainment.share(),
            slo_held: self.attainment.held().map(|held| held && output_met_slo),
            few_samples: self.attainment.judged > 0 && self.attainment.has_few_samples(),
        }
    }
}

/// The order is reversed, so that the max-heap pops the earliest event first.
impl Ord for AttemptEvent {
    fn cmp(&self, other: &Self) -> Ordering {
        other.at.cmp(&self.at)
    }
}

impl PartialOrd for AttemptEvent {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for AttemptEvent {
    fn eq(&self, other: &Self) -> bool {
        self.at == other.at
    }
}

impl Eq for AttemptEvent {}
