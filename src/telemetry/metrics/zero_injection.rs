//! Zero injection, which keeps a series' first increment from being lost to `increase()`.
//!
//! Prometheus takes the first sample of a series as its baseline, so a counter that first appears at 3 never increased
//! by 3. Holding it at 0 for one scrape would show a wrong total. Instead, the first time that a Prometheus server sees
//! a series, it gets two samples: a 0 with the timestamp of its previous scrape, when the series did not exist, and the
//! true value with the present time. Each server gets the 0 only once, since it would log a repeat as out of order.

use std::{
    collections::{HashMap, HashSet},
    hash::{BuildHasher, Hash, Hasher, RandomState},
};

use jiff::{SignedDuration, Timestamp};
use prometheus::proto::{Counter, Metric, MetricFamily, MetricType};

const MAX_SCRAPERS: usize = 16;
/// A scraper that has been away for longer may know the series under another name, or may refuse so old a sample.
const MAX_BACKDATING: SignedDuration = SignedDuration::from_mins(10);

/// Remembers which series each Prometheus server saw in its last scrape. `add_zeros` is called once for each scrape,
/// in order of time.
pub struct ZeroInjector {
    /// This stands in for the previous scrape of a scraper that is not known yet.
    started: Timestamp,
    hasher: RandomState,
    /// The key is the hash of the scraper's name.
    last_scrapes: HashMap<u64, Scrape>,
}

struct Scrape {
    at: Timestamp,
    /// The hashes of the counters and histograms that it got.
    series: HashSet<u64>,
}

impl ZeroInjector {
    pub fn new(started: Timestamp) -> Self {
        Self { started, hasher: RandomState::new(), last_scrapes: HashMap::new() }
    }

    pub fn add_zeros(&mut self, families: &mut [MetricFamily], scraper: &str, now: Timestamp) {
        let scraper = self.hasher.hash_one(scraper);
        let last = self.last_scrapes.remove(&scraper).unwrap_or(Scrape { at: self.started, series: HashSet::new() });
        let age = now.duration_since(last.at);
        let can_backdate = (SignedDuration::from_millis(1)..=MAX_BACKDATING).contains(&age);

        let mut series = HashSet::with_capacity(last.series.len());
        for family in families.iter_mut().filter(|family| family.get_field_type() != MetricType::GAUGE) {
            for mut metric in family.take_metric() {
                let hash = self.series_hash(family, &metric);
                series.insert(hash);
                if can_backdate && !last.series.contains(&hash) && is_above_zero(&metric) {
                    family.mut_metric().push(zeroed(&metric, last.at));
                    // Newer versions of Prometheus take a second sample of a series only if it has a timestamp too.
                    metric.set_timestamp_ms(now.as_millisecond());
                }
                family.mut_metric().push(metric);
            }
        }

        if self.last_scrapes.len() >= MAX_SCRAPERS {
            let oldest = self.last_scrapes.values().map(|scrape| scrape.at).min();
            self.last_scrapes.retain(|_, scrape| Some(scrape.at) != oldest);
        }
        self.last_scrapes.insert(scraper, Scrape { at: now, series });
    }

    fn series_hash(&self, family: &MetricFamily, metric: &Metric) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        family.name().hash(&mut hasher);
        for label in metric.get_label() {
            label.value().hash(&mut hasher);
        }
        hasher.finish()
    }
}

fn is_above_zero(metric: &Metric) -> bool {
    metric.get_counter().get_value() > 0.0 || metric.get_histogram().get_sample_count() > 0
}

/// Copies a counter or histogram with every value at 0. The encoder uses whichever of the two the family's type says.
fn zeroed(metric: &Metric, at: Timestamp) -> Metric {
    let mut histogram = metric.get_histogram().clone();
    let mut buckets = histogram.get_bucket().to_vec();
    for bucket in &mut buckets {
        bucket.set_cumulative_count(0);
    }
    histogram.set_bucket(buckets);
    histogram.set_sample_count(0);
    histogram.set_sample_sum(0.0);

    let mut zero = Metric::from_label(metric.get_label().to_vec());
    zero.set_counter(Counter::default());
    zero.set_histogram(histogram);
    zero.set_timestamp_ms(at.as_millisecond());
    zero
}
