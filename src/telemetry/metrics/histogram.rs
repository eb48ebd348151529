//! Histograms of durations that any thread can add to without a lock.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use prometheus::proto;

use crate::record::Elapsed;

/// Upper bounds in microseconds. Each list includes the bounds of vLLM's equivalent series, so the two can be compared.
pub type Bounds = &'static [u64];

const MAX_BUCKETS: usize = 48;

const fn from_millis<const N: usize>(millis: [f64; N]) -> [u64; N] {
    assert!(N < MAX_BUCKETS);
    let mut micros = [0; N];
    let mut index = 0;
    while index < N {
        micros[index] = (millis[index] * 1e3 + 0.5) as u64;
        index += 1;
    }
    micros
}

#[rustfmt::skip]
pub const WAITS: Bounds = &from_millis([
    1., 5., 10., 20., 30., 40., 50., 60., 80., 100., 125., 150., 175., 200., 225., 250., 275., 300., 325., 350., 400.,
    450., 500., 600., 750., 1e3, 1.25e3, 1.5e3, 2e3, 2.5e3, 3e3, 4e3, 5e3, 7.5e3, 10e3, 15e3, 20e3, 30e3, 40e3, 60e3,
    80e3, 160e3, 640e3, 2560e3,
]);
#[rustfmt::skip]
pub const COARSE_WAITS: Bounds = &from_millis([
    1., 5., 10., 20., 40., 60., 80., 100., 250., 500., 750., 1e3, 2.5e3, 5e3, 7.5e3, 10e3, 20e3, 40e3, 80e3, 160e3,
    640e3, 2560e3,
]);
#[rustfmt::skip]
pub const GAPS: Bounds = &from_millis([
    1., 2.5, 5., 7.5, 10., 12., 14., 15., 16., 18., 20., 22.5, 25., 30., 35., 40., 50., 60., 75., 100., 125., 150.,
    200., 300., 400., 500., 750., 1e3, 2.5e3, 5e3, 7.5e3, 10e3, 20e3, 40e3, 80e3,
]);
#[rustfmt::skip]
pub const COARSE_GAPS: Bounds = &from_millis([
    10., 25., 50., 75., 100., 150., 200., 300., 400., 500., 750., 1e3, 2.5e3, 5e3, 7.5e3, 10e3, 20e3, 40e3, 80e3,
]);
#[rustfmt::skip]
pub const DURATIONS: Bounds = &from_millis([
    10., 25., 50., 100., 200., 300., 500., 800., 1e3, 1.5e3, 2e3, 2.5e3, 3.5e3, 5e3, 7.5e3, 10e3, 15e3, 20e3, 30e3,
    40e3, 50e3, 60e3, 120e3, 240e3, 480e3, 960e3, 1920e3, 7680e3,
]);
pub const DELAYS: Bounds = &from_millis([0.05, 0.1, 0.25, 0.5, 1., 2.5, 5., 10., 25., 100., 1e3]);

pub struct Histogram {
    bounds: Bounds,
    /// One count for each bound, and a last one for `+Inf`. They are not cumulative.
    counts: Box<[AtomicU64]>,
    sum_micros: AtomicU64,
}

impl Histogram {
    pub fn new(bounds: Bounds) -> Self {
        Self { bounds, counts: (0..=bounds.len()).map(|_| AtomicU64::new(0)).collect(), sum_micros: AtomicU64::new(0) }
    }

    fn bucket_of(&self, time: Elapsed) -> usize {
        self.bounds.partition_point(|&bound| bound < time.micros())
    }

    /// Ignores `None`, which means that the event did not happen.
    pub fn observe(&self, time: Option<Elapsed>) {
        if let Some(time) = time {
            self.counts[self.bucket_of(time)].fetch_add(1, Relaxed);
            self.sum_micros.fetch_add(time.micros(), Relaxed);
        }
    }

    /// Counts locally first, so that a stream's gaps take one atomic addition for each bucket that they touch.
    pub fn observe_all(&self, times: &[Elapsed]) {
        let mut counts = [0; MAX_BUCKETS];
        for &time in times {
            counts[self.bucket_of(time)] += 1;
        }
        for (shared, count) in self.counts.iter().zip(counts).filter(|&(_, count)| count > 0) {
            shared.fetch_add(count, Relaxed);
        }
        self.sum_micros.fetch_add(times.iter().copied().sum::<Elapsed>().micros(), Relaxed);
    }

    /// Takes a snapshot. Its count is the sum of the buckets as they were read, so the two agree despite other threads.
    pub fn read(&self) -> proto::Histogram {
        let mut total = 0;
        let mut buckets = Vec::with_capacity(self.bounds.len());
        for (&bound, count) in self.bounds.iter().zip(&self.counts) {
            total += count.load(Relaxed);
            let mut bucket = proto::Bucket::default();
            bucket.set_upper_bound(Elapsed::from_micros(bound).seconds());
            bucket.set_cumulative_count(total);
            buckets.push(bucket);
        }
        let mut histogram = proto::Histogram::default();
        histogram.set_bucket(buckets);
        histogram.set_sample_count(total + self.counts[self.bounds.len()].load(Relaxed));
        histogram.set_sample_sum(Elapsed::from_micros(self.sum_micros.load(Relaxed)).seconds());
        histogram
    }
}
