//! Histograms of durations. They can be merged, and still give percentiles within 1%.

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::{
    record::Elapsed,
    slo::{GapCounts, STRIP, bucket_of, middle_of, nearest_rank},
};

/// Up to this many samples are stored exactly, without bucketing.
const EXACT_SAMPLES: usize = 128;
/// A strip adds at most 15 to a 16-bit lane, so this many strips cannot overflow one.
const STRIPS_IN_LANES: usize = 4096;

/// A histogram of microseconds, with logarithmic buckets.
///
/// It starts by storing exact samples, and moves them into buckets when there are too many. Token gaps arrive already
/// bucketed, in strips: 16 adjacent buckets whose 4-bit counts are packed into one `u64`.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Histogram {
    exact: Vec<u64>,
    /// The counts of bucket `lowest` and upwards. While this is empty, samples go to `exact`.
    buckets: Vec<u64>,
    /// The first bucket's number, which is always a multiple of `STRIP`.
    lowest: usize,
    /// Counts that are still to be added to `buckets`. Each strip has four words of four 16-bit lanes, so four
    /// additions count a whole strip of gaps.
    lanes: Vec<[u64; 4]>,
    strips_in_lanes: usize,
    /// The longest sample. It caps percentiles, because the middle of its bucket may be longer.
    longest: u64,
}

/// One bar of a chart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bin {
    pub from: Elapsed,
    pub to: Elapsed,
    pub count: u64,
}

impl Histogram {
    #[inline]
    pub fn add(&mut self, micros: u64) {
        self.longest = self.longest.max(micros);
        match self.buckets.get_mut(bucket_of(micros).wrapping_sub(self.lowest)) {
            Some(count) => *count += 1,
            None => self.add_outside(micros),
        }
    }

    fn add_outside(&mut self, micros: u64) {
        if self.buckets.is_empty() && self.exact.len() < EXACT_SAMPLES {
            self.exact.push(micros);
        } else {
            self.widen(bucket_of(micros), bucket_of(micros))[0] += 1;
        }
    }

    #[inline]
    pub fn add_gaps(&mut self, gaps: GapCounts<'_>, longest: Option<u64>) {
        self.longest = self.longest.max(longest.unwrap_or(u64::MAX));
        for (strip, counts) in gaps.strips() {
            if self.strips_in_lanes == STRIPS_IN_LANES || strip.wrapping_sub(self.lowest / STRIP) >= self.lanes.len() {
                self.widen(strip * STRIP, strip * STRIP);
                self.lanes.resize(self.buckets.len() / STRIP, [0; 4]);
            }
            self.strips_in_lanes += 1;
            let lanes = &mut self.lanes[strip - self.lowest / STRIP];
            for (word, lanes) in lanes.iter_mut().enumerate() {
                *lanes += counts >> (4 * word) & 0x000f_000f_000f_000f;
            }
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.longest = self.longest.max(other.longest);
        for &micros in &other.exact {
            self.add(micros);
        }
        if let Some(last) = other.buckets.len().checked_sub(1) {
            let counts = self.widen(other.lowest, other.lowest + last);
            for (count, added) in counts.iter_mut().zip(other.counts()) {
                *count += added;
            }
        }
    }

    /// Returns the count of each bucket from `lowest` upwards, including what is still in `lanes`.
    fn counts(&self) -> impl Iterator<Item = u64> {
        let in_lanes = |index: usize| {
            self.lanes.get(index / STRIP).map_or(0, |lanes| lanes[index % 4] >> (index % STRIP / 4 * 16) & 0xffff)
        };
        self.buckets.iter().enumerate().map(move |(index, count)| count + in_lanes(index))
    }

    /// Moves all samples into `buckets`, extends those to cover `lowest..=highest`, and returns that range's counts.
    #[cold]
    fn widen(&mut self, lowest: usize, highest: usize) -> &mut [u64] {
        if self.strips_in_lanes > 0 {
            self.buckets = self.counts().collect();
        }
        self.lanes.clear();
        self.strips_in_lanes = 0;
        let from = lowest - lowest % STRIP;
        let to = (highest + 1).next_multiple_of(STRIP);
        if self.buckets.is_empty() {
            self.lowest = from;
        }
        self.buckets.splice(..0, std::iter::repeat_n(0, self.lowest.saturating_sub(from)));
        self.lowest = self.lowest.min(from);
        self.buckets.resize(self.buckets.len().max(to - self.lowest), 0);
        for micros in std::mem::take(&mut self.exact) {
            self.add(micros);
        }
        &mut self.buckets[lowest - self.lowest..=highest - self.lowest]
    }

    /// True while the samples are stored exactly.
    pub fn is_exact(&self) -> bool {
        self.buckets.is_empty()
    }

    pub fn count(&self) -> u64 {
        self.exact.len() as u64 + self.counts().sum::<u64>()
    }

    /// Returns each value with its count, in ascending order.
    pub fn values(&self) -> impl Iterator<Item = (u64, u64)> {
        let mut exact = self.exact.clone();
        exact.sort_unstable();
        let counted = (self.lowest..).zip(self.counts()).filter(|&(_, count)| count > 0);
        let counted = counted.map(|(bucket, count)| (middle_of(bucket).min(self.longest), count));
        exact.into_iter().map(|micros| (micros, 1)).chain(counted)
    }

    /// Uses the nearest-rank method.
    pub fn percentile(&self, percentile: f64) -> Option<Elapsed> {
        value_at_rank(self.values(), nearest_rank(percentile, self.count())).map(Elapsed::from_micros)
    }

    /// Counts the samples in a higher bucket than `limit`. One in the same bucket may not be longer, so it is left out.
    pub fn count_above(&self, limit: Elapsed) -> u64 {
        let above = self.values().filter(|&(micros, _)| bucket_of(micros) > bucket_of(limit.micros()));
        above.map(|(_, count)| count).sum()
    }

    /// Returns at most `limit` bins of equal width on a logarithmic scale. The first includes everything below 0.1 ms.
    pub fn bins(&self, limit: usize) -> Vec<Bin> {
        let bucket = |micros: u64| bucket_of(micros.max(100));
        let Some((shortest, _)) = self.values().next() else { return Vec::new() };
        let first = bucket(shortest);
        let last = bucket(self.values().last().map_or(0, |(longest, _)| longest));
        let width = (last - first + 1).div_ceil(limit.max(1));
        let edge = |bucket: usize| Elapsed::from_micros(middle_of(bucket - 1).midpoint(middle_of(bucket) + 1));
        let mut bins: Vec<_> =
            (first..=last).step_by(width).map(|at| Bin { from: edge(at), to: edge(at + width), count: 0 }).collect();
        bins[0].from = bins[0].from.min(Elapsed::from_micros(shortest));
        for (micros, count) in self.values() {
            bins[(bucket(micros) - first) / width].count += count;
        }
        bins
    }
}

/// This is the form in which rollups store a histogram.
impl Serialize for Histogram {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        (&self.exact, self.counts().collect::<Vec<_>>(), self.lowest, self.longest).serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Histogram {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let (exact, buckets, lowest, longest) = Deserialize::deserialize(deserializer)?;
        Ok(Self { exact, buckets, lowest, longest, ..Self::default() })
    }
}

/// `values` must be in ascending order, each with its count.
fn value_at_rank(values: impl Iterator<Item = (u64, u64)>, rank: u64) -> Option<u64> {
    let mut seen = 0;
    for (value, count) in values {
        seen += count;
        if seen >= rank {
            return Some(value);
        }
    }
    None
}

/// A histogram with the percentiles that the JSON shows.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Distribution {
    pub count: u64,
    pub p50: Option<Elapsed>,
    pub p95: Option<Elapsed>,
    pub p99: Option<Elapsed>,
    #[serde(skip)]
    pub histogram: Histogram,
}

impl From<Histogram> for Distribution {
    fn from(histogram: Histogram) -> Self {
        let [p50, p95, p99] = Self::PERCENTILES.map(|percentile| histogram.percentile(percentile.into()));
        Self { count: histogram.count(), p50, p95, p99, histogram }
    }
}

impl Distribution {
    pub const PERCENTILES: [u8; 3] = [50, 95, 99];

    pub fn percentile(&self, percentile: u8) -> Option<Elapsed> {
        self.histogram.percentile(percentile.into())
    }

    /// True if the percentile is just the longest sample, as p95 is with under 20 samples and p99 with under 100.
    pub fn has_too_few_for(&self, percentile: u8) -> bool {
        self.count > 0 && nearest_rank(percentile.into(), self.count) == self.count
    }
}
