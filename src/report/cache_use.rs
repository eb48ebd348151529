//! How well prompt caches worked: the hit rate, and the misses by cause.

use serde::{Deserialize, Serialize};

use super::{Distribution, Histogram, ratio, row::Row, scorecard::as_map};
use crate::record::{CacheMissCause, CodedEnum, Usd};

/// The running totals of one group.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(super) struct CacheAggregate {
    /// The input of the rows whose backend reported a count of cached tokens, and that count.
    input: u64,
    cached_input: u64,
    hit_ttft: Histogram,
    miss_ttft: Histogram,
    by_cause: [Misses; CacheMissCause::ALL.len()],
}

/// The cache's figures of one group. The field names are part of the scorecard's JSON.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct CacheUse {
    /// The share of input tokens that was read from a cache, where backends report that.
    pub hit_rate: Option<f64>,
    /// The time to first token of the requests that read from the cache and had no miss.
    pub hit_ttft_ms: Distribution,
    pub miss_ttft_ms: Distribution,
    pub misses: Misses,
    #[serde(serialize_with = "as_map")]
    pub by_cause: Vec<(CacheMissCause, Misses)>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Misses {
    pub requests: u64,
    pub tokens: u64,
    /// This is `None` if no miss has a price, and so also if there is no miss.
    pub cost_usd: Option<Usd>,
    /// The misses that have no price per token, and so are missing from the cost.
    pub unpriced_requests: u64,
}

impl Misses {
    fn merge(&mut self, other: &Self) {
        self.requests += other.requests;
        self.tokens = self.tokens.saturating_add(other.tokens);
        self.unpriced_requests += other.unpriced_requests;
        if let Some(cost) = other.cost_usd {
            *self.cost_usd.get_or_insert_default() += cost;
        }
    }
}

impl CacheUse {
    /// Returns the causes that occurred, the dearest first.
    pub fn causes(&self) -> Vec<(CacheMissCause, Misses)> {
        let mut causes: Vec<_> = self.by_cause.iter().copied().filter(|(_, misses)| misses.requests > 0).collect();
        causes.sort_by_key(|(_, misses)| std::cmp::Reverse((misses.cost_usd, misses.tokens)));
        causes
    }

    /// True if any request read from a cache, or should have.
    pub fn is_in_use(&self) -> bool {
        self.hit_rate > Some(0.0) || self.misses.requests > 0
    }
}

impl CacheAggregate {
    #[inline]
    pub fn add(&mut self, row: &Row<'_>) {
        let Some(attempt) = row.attempts.last() else { return };
        let miss = row.request.cache_miss.filter(|_| row.is_last);
        let Some(cached) = attempt.cached_input.or(miss.map(|_| 0)) else { return };
        self.input = self.input.saturating_add(attempt.input.unwrap_or(0));
        self.cached_input = self.cached_input.saturating_add(cached);
        match (miss, row.timings.first_token) {
            (Some(_), Some(ttft)) => self.miss_ttft.add(ttft),
            (None, Some(ttft)) if cached > 0 => self.hit_ttft.add(ttft),
            _ => {}
        }
        if let Some(miss) = miss {
            let unpriced_requests = miss.cost.is_none().into();
            let misses = Misses { requests: 1, tokens: miss.tokens, cost_usd: miss.cost, unpriced_requests };
            self.by_cause[usize::from(miss.cause.code())].merge(&misses);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.input = self.input.saturating_add(other.input);
        self.cached_input = self.cached_input.saturating_add(other.cached_input);
        self.hit_ttft.merge(&other.hit_ttft);
        self.miss_ttft.merge(&other.miss_ttft);
        for (misses, other) in self.by_cause.iter_mut().zip(&other.by_cause) {
            misses.merge(other);
        }
    }

    pub fn finish(self) -> CacheUse {
        let mut misses = Misses::default();
        self.by_cause.iter().for_each(|of_cause| misses.merge(of_cause));
        CacheUse {
            hit_rate: ratio(self.cached_input, self.input),
            hit_ttft_ms: self.hit_ttft.into(),
            miss_ttft_ms: self.miss_ttft.into(),
            misses,
            by_cause: CacheMissCause::ALL.iter().copied().zip(self.by_cause).collect(),
        }
    }
}
