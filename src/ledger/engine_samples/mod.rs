//! Stores samples of the engines' metrics pages, and summarizes them over a window.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use jiff::Timestamp;
use serde::Serialize;

use super::{
    Ledger,
    sql::{Lock, Row, Value},
};
use crate::engines::{Figures, Mean, Sample};

#[cfg(test)]
mod tests;

/// The column `turn` is the sample's slot: the start of the scrape interval in which the page was read. Replicas that
/// read the same instance share one row for each slot, so that an engine's counters are counted once.
pub const SCHEMA: &str = "
CREATE TABLE engine_samples (
    turn BIGINT NOT NULL,
    backend TEXT NOT NULL,
    instance TEXT NOT NULL,
    engine TEXT,
    stale TEXT,
    kv_cache_usage DOUBLE PRECISION,
    waiting DOUBLE PRECISION,
    running DOUBLE PRECISION,
    preemptions DOUBLE PRECISION,
    prefix_hits DOUBLE PRECISION,
    prefix_queries DOUBLE PRECISION,
    step_tokens DOUBLE PRECISION,
    steps DOUBLE PRECISION,
    queue_seconds DOUBLE PRECISION,
    queue_count DOUBLE PRECISION,
    prefill_seconds DOUBLE PRECISION,
    prefill_count DOUBLE PRECISION,
    decode_seconds DOUBLE PRECISION,
    decode_count DOUBLE PRECISION,
    PRIMARY KEY (turn, backend, instance)
);
";

/// Every column that is not part of the key.
const FIGURE_COLUMNS: [&str; 16] = [
    "engine",
    "stale",
    "kv_cache_usage",
    "waiting",
    "running",
    "preemptions",
    "prefix_hits",
    "prefix_queries",
    "step_tokens",
    "steps",
    "queue_seconds",
    "queue_count",
    "prefill_seconds",
    "prefill_count",
    "decode_seconds",
    "decode_count",
];

const GAUGE_AGGREGATES: &str = "backend, MAX(engine), COUNT(DISTINCT instance), COUNT(*), COUNT(stale), MAX(turn),
    AVG(kv_cache_usage), MAX(kv_cache_usage), AVG(waiting), MAX(waiting), AVG(running), MAX(running)";
const COUNTER_SUMS: &str = "SUM(preemptions), SUM(prefix_hits), SUM(prefix_queries), SUM(step_tokens), SUM(steps),
    SUM(queue_seconds), SUM(queue_count), SUM(prefill_seconds), SUM(prefill_count), SUM(decode_seconds), SUM(decode_count)";

const EXPIRY_STEP: i64 = 2000;

/// The metrics of a backend's engines over a window. They cover all of the engines' traffic, not only the proxy's. A
/// figure that the engines do not export is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct EngineSummary {
    pub backend: String,
    pub engine: Option<String>,
    pub instances: u64,
    pub samples: u64,
    /// The number of samples that failed. They count toward no figure.
    pub stale_samples: u64,
    /// True if the last sample of the window failed.
    pub stale: bool,
    pub stale_reason: Option<String>,
    /// A fraction from 0 to 1.
    pub kv_cache_usage: Option<Level>,
    pub waiting: Option<Level>,
    pub running: Option<Level>,
    pub preemptions: Option<u64>,
    pub prefix_cache_hit_rate: Option<f64>,
    pub tokens_per_step: Option<f64>,
    /// This and the next two fields are means per request.
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    pub decode_ms: Option<f64>,
}

/// The mean and the maximum of one instance's gauge, over all samples.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Level {
    pub mean: f64,
    pub max: f64,
}

/// Stores samples. The first good sample of each slot is kept, so storing one twice does no harm.
pub fn insert(ledger: &mut Ledger, samples: &[Sample]) -> Result<()> {
    let mut rows = BTreeMap::new();
    for sample in samples {
        let key = (slot_of(sample.at, sample.interval), &sample.endpoint);
        if rows.get(&key).is_none_or(|kept: &&Sample| kept.figures.is_err()) {
            rows.insert(key, sample);
        }
    }
    ledger.write(|ledger| {
        ledger.sql.lock(Lock::EngineSamples)?;
        let mut remainders = Vec::new();
        for sample in rows.into_values() {
            remainders.push(subtract_stored_counts(ledger, sample)?);
        }
        let rows: Vec<_> = remainders.iter().map(row_of).collect();
        let updates = FIGURE_COLUMNS.map(|column| format!("{column} = excluded.{column}")).join(", ");
        let replace_failed = format!(
            "ON CONFLICT (turn, backend, instance) DO UPDATE SET {updates} WHERE engine_samples.stale IS NOT NULL"
        );
        ledger.sql.insert("engine_samples", &replace_failed, &rows)
    })
}

/// After failed scrapes, a sample's counter increases span several slots. This subtracts what other replicas have
/// stored for those slots.
fn subtract_stored_counts(ledger: &mut Ledger, sample: &Sample) -> Result<Sample> {
    let mut remainder = sample.clone();
    let Ok(figures) = &mut remainder.figures else { return Ok(remainder) };
    let Some(since) = sample.since else { return Ok(remainder) };
    let slot = slot_of(sample.at, sample.interval);
    let previous_slot = slot_of(since, sample.interval);
    let has_missed_slots = u128::from(slot.abs_diff(previous_slot)) > sample.interval.as_micros();
    if !has_missed_slots {
        return Ok(remainder);
    }
    let [_, backend, instance, ..] = row_of(sample);
    let statement = format!(
        "SELECT {COUNTER_SUMS} FROM engine_samples WHERE turn > ?1 AND turn < ?2 AND backend = ?3 AND instance = ?4"
    );
    ledger.sql.query(&statement, &[previous_slot.into(), slot.into(), backend, instance], |stored| {
        let minus_stored = |own: f64, column| anyhow::Ok((own - stored.optional_real(column)?.unwrap_or(0.0)).max(0.0));
        figures.preemptions = figures.preemptions.map(|own| minus_stored(own, 0)).transpose()?;
        let Figures { prefix_cache_hits, tokens_per_step, queue_seconds, prefill_seconds, decode_seconds, .. } =
            figures;
        let means = [prefix_cache_hits, tokens_per_step, queue_seconds, prefill_seconds, decode_seconds];
        for (mean, column) in means.into_iter().zip((1..).step_by(2)) {
            let Some(mean) = mean else { continue };
            let count = minus_stored(mean.count, column + 1)?;
            *mean = Mean { sum: if count > 0.0 { minus_stored(mean.sum, column)? } else { 0.0 }, count };
        }
        Ok(())
    })?;
    Ok(remainder)
}

/// Removes some of the samples before a time. Returns true if there may be more.
pub fn expire(ledger: &mut Ledger, before: Timestamp) -> Result<bool> {
    let step_end = "SELECT turn FROM engine_samples WHERE turn < ?1 ORDER BY turn LIMIT 1 OFFSET ?2";
    let last = ledger.sql.int(step_end, &[before.into(), EXPIRY_STEP.into()])?;
    let end = last.map_or(before.as_microsecond(), |slot| slot + 1);
    ledger.sql.execute("DELETE FROM engine_samples WHERE turn < ?1", &[end.into()])?;
    Ok(last.is_some())
}

/// Returns a summary for each backend that was sampled in the window.
pub fn summaries(ledger: &mut Ledger, since: Timestamp, until: Timestamp) -> Result<Vec<EngineSummary>> {
    let statement = format!(
        "SELECT {GAUGE_AGGREGATES}, {COUNTER_SUMS} FROM engine_samples WHERE turn >= ?1 AND turn < ?2 \
         GROUP BY backend ORDER BY backend"
    );
    let summaries =
        ledger.sql.rows(&statement, &[since.into(), until.into()], |row| Ok((summary_of(row)?, row.int(5)?)))?;
    let with_last_state = summaries.into_iter().map(|(summary, last_slot)| {
        let stale_reason = ledger.sql.row(
            "SELECT stale FROM engine_samples WHERE turn = ?1 AND backend = ?2 AND stale IS NOT NULL LIMIT 1",
            &[last_slot.into(), summary.backend.as_str().into()],
            |row| Ok(row.text(0)?.to_owned()),
        )?;
        Ok(EngineSummary { stale: stale_reason.is_some(), stale_reason, ..summary })
    });
    with_last_state.collect()
}

fn slot_of(at: Timestamp, interval: Duration) -> i64 {
    let at = at.as_microsecond();
    let interval = i64::try_from(interval.as_micros()).unwrap_or(i64::MAX);
    at - at % interval.max(1)
}

fn row_of(sample: &Sample) -> [Value<'_>; 19] {
    let figures = sample.figures.clone().unwrap_or_default();
    let sum = |mean: Option<Mean>| mean.map(|mean| mean.sum).into();
    let count = |mean: Option<Mean>| mean.map(|mean| mean.count).into();
    [
        slot_of(sample.at, sample.interval).into(),
        sample.endpoint.backend.as_str().into(),
        sample.endpoint.instance.as_deref().unwrap_or_default().into(),
        sample.figures.as_ref().ok().map(|figures| figures.engine.as_str()).into(),
        sample.figures.as_ref().err().map_or(Value::Null, |stale| Value::Text(stale.to_string().into())),
        figures.kv_cache_usage.into(),
        figures.waiting.into(),
        figures.running.into(),
        figures.preemptions.into(),
        sum(figures.prefix_cache_hits),
        count(figures.prefix_cache_hits),
        sum(figures.tokens_per_step),
        count(figures.tokens_per_step),
        sum(figures.queue_seconds),
        count(figures.queue_seconds),
        sum(figures.prefill_seconds),
        count(figures.prefill_seconds),
        sum(figures.decode_seconds),
        count(figures.decode_seconds),
    ]
}

fn summary_of(row: Row) -> Result<EngineSummary> {
    let pair = |column| anyhow::Ok(row.optional_real(column)?.zip(row.optional_real(column + 1)?));
    let level = |column| anyhow::Ok(pair(column)?.map(|(mean, max)| Level { mean, max }));
    let mean = |column| anyhow::Ok(pair(column)?.filter(|&(_, count)| count > 0.0).map(|(sum, count)| sum / count));
    let millis = |column| anyhow::Ok(mean(column)?.map(|seconds| seconds * 1e3));
    Ok(EngineSummary {
        backend: row.text(0)?.to_owned(),
        engine: row.optional_text(1)?.map(str::to_owned),
        instances: row.int(2)?.unsigned_abs(),
        samples: row.int(3)?.unsigned_abs(),
        stale_samples: row.int(4)?.unsigned_abs(),
        kv_cache_usage: level(6)?,
        waiting: level(8)?,
        running: level(10)?,
        preemptions: row.optional_real(12)?.map(|count| count as u64),
        // Engines count hits and queries at different moments, so a window's edge can put hits ahead.
        prefix_cache_hit_rate: mean(13)?.map(|rate| rate.min(1.0)),
        tokens_per_step: mean(15)?,
        queue_ms: millis(17)?,
        prefill_ms: millis(19)?,
        decode_ms: millis(21)?,
        ..EngineSummary::default()
    })
}
