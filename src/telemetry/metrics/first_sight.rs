//! Keeps a series' first increment from being lost to `increase()`.
//!
//! Prometheus takes the first sample of a series as its baseline, so a counter that is born at 3 never rose by 3.
//! Holding it at 0 for a scrape would show a wrong total. So the first time that a Prometheus is shown a series, it gets
//! two samples: a 0 dated at its last scrape, when the series did not exist, and the true value dated now. Each
//! Prometheus gets the 0 once, since it would log a repeat as out of order.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash, Hasher, RandomState},
};

use jiff::{SignedDuration, Timestamp};
use prometheus::proto::{Counter, Metric, MetricFamily, MetricType};

const MAX_SCRAPERS: usize = 16;
/// A scraper that has not been here for longer may know the series under another name, or may refuse so old a sample.
const MAX_BACKDATING: SignedDuration = SignedDuration::from_mins(10);

pub struct FirstSight {
    started: Timestamp,
    hasher: RandomState,
    /// By the hash of the scraper's name.
    visits: HashMap<u64, Visit>,
}

struct Visit {
    at: Timestamp,
    /// Hashes of the series that it was shown.
    shown: HashSet<u64>,
}

impl FirstSight {
    pub fn new(started: Timestamp) -> Self {
        Self { started, hasher: RandomState::new(), visits: HashMap::new() }
    }

    pub fn add_zeros(&mut self, families: &mut [MetricFamily], scraper: &str, now: Timestamp) {
        let scraper = self.hasher.hash_one(scraper);
        let last = self.visits.remove(&scraper).unwrap_or(Visit { at: self.started, shown: HashSet::new() });
        let age = now.duration_since(last.at);
        let can_backdate = (SignedDuration::from_millis(1)..=MAX_BACKDATING).contains(&age);

        let mut shown = HashSet::with_capacity(last.shown.len());
        for family in families.iter_mut().filter(|family| family.get_field_type() != MetricType::GAUGE) {
            for mut metric in family.take_metric() {
                let series = self.identify(family, &metric);
                shown.insert(series);
                if can_backdate && !last.shown.contains(&series) && has_risen(&metric) {
                    family.mut_metric().push(zeroed(&metric, last.at));
                    // Newer versions of Prometheus take a second sample of a series only if it is dated too.
                    metric.set_timestamp_ms(now.as_millisecond());
                }
                family.mut_metric().push(metric);
            }
        }

        if self.visits.len() >= MAX_SCRAPERS {
            let oldest = self.visits.values().map(|visit| visit.at).min();
            self.visits.retain(|_, visit| Some(visit.at) != oldest);
        }
        self.visits.insert(scraper, Visit { at: now, shown });
    }

    fn identify(&self, family: &MetricFamily, metric: &Metric) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        family.name().hash(&mut hasher);
        metric.get_label().iter().for_each(|label| label.value().hash(&mut hasher));
        hasher.finish()
    }
}

fn has_risen(metric: &Metric) -> bool {
    metric.get_counter().get_value() > 0.0 || metric.get_histogram().get_sample_count() > 0
}

fn zeroed(metric: &Metric, at: Timestamp) -> Metric {
    let mut histogram = metric.get_histogram().clone();
    let mut buckets = histogram.get_bucket().to_vec();
    buckets.iter_mut().for_each(|bucket| bucket.set_cumulative_count(0));
    histogram.set_bucket(buckets);
    histogram.set_sample_count(0);
    histogram.set_sample_sum(0.0);

    let mut zero = Metric::from_label(metric.get_label().to_vec());
    zero.set_counter(Counter::default());
    zero.set_histogram(histogram);
    zero.set_timestamp_ms(at.as_millisecond());
    zero
}
