//! The series of requests and their attempts.

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use parking_lot::Mutex;

use super::{
    cardinality::{CardinalityLimiter, Evidence, Origin},
    catalog,
    histogram::{COARSE_GAPS, COARSE_WAITS, DELAYS, DURATIONS, GAPS, Histogram, WAITS},
    labels::{LabelId, Labels},
    page::{Page, Section},
};
use crate::record::{Attempt, CacheMissCause, CodedEnum, ErrorCause, Outcome, Record, Usd};

const OUTCOMES: usize = Outcome::ALL.len();
const TOKEN_KINDS: [&str; 5] = ["input", "cached_input", "cache_write", "output", "reasoning"];
/// These limit the combinations of label values, as multiples of `max_label_values`. Histograms get the lower limit
/// because a set of them takes ten times as many lines of the page as a set of counters.
const HISTOGRAM_SETS_PER_VALUE: usize = 2;
const COUNTER_SETS_PER_VALUE: usize = 8;

/// The labels of one set of `Counters`.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct CounterKey {
    model: LabelId,
    backend: LabelId,
    tenant: LabelId,
    task_type: LabelId,
}

/// The latency histograms of one model on one backend, and its attempts by outcome and by cause of error.
struct Histograms {
    first_token: Histogram,
    first_answer: Histogram,
    caller_wait: Histogram,
    no_first_token: Histogram,
    gap: Histogram,
    max_gap: Histogram,
    silence: Histogram,
    tpot: Histogram,
    duration: Histogram,
    proxy_delay: Histogram,
    attempts: [AtomicU64; OUTCOMES],
    attempt_errors: [AtomicU64; ErrorCause::ALL.len()],
}

/// The requests, tokens and cost of one combination of model, backend, tenant and task type.
#[derive(Clone, Default)]
struct Counters {
    requests: [u64; OUTCOMES],
    errors: u64,
    client_retries: u64,
    unpriced: u64,
    slo_met: u64,
    slo_missed: u64,
    tokens: [u64; TOKEN_KINDS.len()],
    cost: Usd,
    /// Only the causes that have occurred have series, since most traffic has no miss.
    cache_misses: BTreeMap<CacheMissCause, MissCounters>,
}

#[derive(Clone, Copy, Default)]
struct MissCounters {
    requests: u64,
    tokens: u64,
    cost: Usd,
}

/// Owns the series of requests.
///
/// For each request, `first_token` is called if it gets a token, then `ended`, and then `joined`. `hourly_cost` may
/// follow later, more than once.
pub struct RequestMetrics {
    labels: Arc<Labels>,
    /// The key is the model and the backend.
    histograms: CardinalityLimiter<(LabelId, LabelId), Arc<Histograms>>,
    counters: CardinalityLimiter<CounterKey, Arc<Mutex<Counters>>>,
}

impl RequestMetrics {
    pub(super) fn new(labels: Arc<Labels>) -> Self {
        let requests =
            Self { labels, histograms: CardinalityLimiter::default(), counters: CardinalityLimiter::default() };
        // The series with `(none)` for every label exist from the start, so the first scrape shows every metric.
        let no_labels = CounterKey {
            model: LabelId::NONE,
            backend: LabelId::NONE,
            tenant: LabelId::NONE,
            task_type: LabelId::NONE,
        };
        requests.histograms.reserve(&(LabelId::NONE, LabelId::NONE), |_| Arc::default());
        let cache_misses = BTreeMap::from([(CacheMissCause::Unknown, MissCounters::default())]);
        requests.counters.reserve(&no_labels, |_| Arc::new(Counters { cache_misses, ..Counters::default() }.into()));
        requests
    }

    pub(super) fn set_limit(&self, max_label_values: usize, tenants: usize) {
        self.histograms.set_capacity(max_label_values.saturating_mul(HISTOGRAM_SETS_PER_VALUE), tenants);
        self.counters.set_capacity(max_label_values.saturating_mul(COUNTER_SETS_PER_VALUE), tenants);
    }

    /// Runs on the data path. It takes a lock only to admit a new name, and never one that a scrape holds.
    pub fn first_token(&self, record: &Record, backend: &str) {
        let origin = self.labels.origin(record.tenant.as_deref(), Evidence::Accepted);
        let model = self.labels.model.intern(record.model.as_deref(), origin);
        self.histograms_for(model, self.labels.backend(Some(backend)), origin).first_token.observe(record.first_token);
    }

    /// `met_slo` is `None` for a request that is not judged.
    pub fn ended(&self, record: &Record, met_slo: Option<bool>) {
        let origin = self.origin_of(record, Evidence::Recurring);
        let key = self.key_of(record, origin);
        let histograms = self.histograms_for(key.model, key.backend, origin);
        let counters = self.counters_for(key, origin);
        histograms.observe(record);
        counters.lock().add_request(record, met_slo);

        let Some((last, earlier)) = record.attempts.split_last() else { return };
        histograms.count_attempt(last);
        counters.lock().add_attempt(last);
        for attempt in earlier {
            let key = CounterKey { backend: self.labels.backend(Some(&attempt.backend)), ..key };
            self.histograms_for(key.model, key.backend, origin).count_attempt(attempt);
            self.counters_for(key, origin).lock().add_attempt(attempt);
        }
    }

    /// Counts what is known only after correlation: the caller's wait, a client's retry and a cache miss.
    pub fn joined(&self, record: &Record) {
        if record.caller_wait.is_none() && record.client_retry == 0 && record.cache_miss.is_none() {
            return;
        }
        let origin = self.origin_of(record, Evidence::Accepted);
        let key = self.key_of(record, origin);
        self.histograms_for(key.model, key.backend, origin).caller_wait.observe(record.caller_wait);
        if record.client_retry > 0 {
            self.counters_for(key, origin).lock().client_retries += 1;
        }
        if let Some(miss) = record.cache_miss {
            let counters = self.counters_for(key, origin);
            let mut counters = counters.lock();
            let misses = counters.cache_misses.entry(miss.cause).or_default();
            misses.requests += 1;
            misses.tokens = misses.tokens.saturating_add(miss.tokens);
            misses.cost += record.cache_miss_cost().unwrap_or_default();
        }
    }

    /// Adds a share of an hourly price, which is known some seconds after its request was counted.
    pub fn hourly_cost(&self, record: &Record, attempt: &Attempt, usd: Usd) {
        let origin = self.origin_of(record, Evidence::Accepted);
        let key = CounterKey { backend: self.labels.backend(Some(&attempt.backend)), ..self.key_of(record, origin) };
        self.counters_for(key, origin).lock().cost += usd.max(Usd::ZERO);
    }

    /// The evidence is `if_accepted` if a backend answered the request with a 2xx, and `Unproven` otherwise.
    fn origin_of(&self, record: &Record, if_accepted: Evidence) -> Origin {
        let status = record.last_attempt().and_then(|attempt| attempt.status);
        let evidence = if matches!(status, Some(200..=299)) { if_accepted } else { Evidence::Unproven };
        self.labels.origin(record.tenant.as_deref(), evidence)
    }

    fn key_of(&self, record: &Record, origin: Origin) -> CounterKey {
        CounterKey {
            model: self.labels.model.intern(record.model.as_deref(), origin),
            backend: self.labels.backend(record.last_attempt().map(|attempt| attempt.backend.as_str())),
            tenant: origin.tenant,
            task_type: self.labels.task_type.intern(record.task_type.as_deref(), origin),
        }
    }

    fn histograms_for(&self, model: LabelId, backend: LabelId, origin: Origin) -> Arc<Histograms> {
        self.histograms.get_or_overflow((model, backend), origin, (LabelId::OTHER, backend))
    }

    /// On overflow only the labels that clients choose become `(other)`, so sums by backend and by tenant stay right.
    fn counters_for(&self, key: CounterKey, origin: Origin) -> Arc<Mutex<Counters>> {
        self.counters.get_or_overflow(
            key,
            origin,
            CounterKey { model: LabelId::OTHER, task_type: LabelId::OTHER, ..key },
        )
    }

    pub(super) fn collect(&self, page: &mut Page) {
        let all_histograms = self.histograms.entries();
        let all_counters = self.counters.entries();
        let models = self.labels.model.texts();
        let backends = self.labels.backend.texts();
        let tenants = self.labels.tenant.texts();
        let task_types = self.labels.task_type.texts();
        for ((model, backend), histograms) in all_histograms {
            histograms.collect(page.section(&[("model", models.of(model)), ("backend", backends.of(backend))]));
        }
        for (key, counters) in all_counters {
            let counters = counters.lock().clone();
            counters.collect(page.section(&[
                ("model", models.of(key.model)),
                ("backend", backends.of(key.backend)),
                ("tenant", tenants.of(key.tenant)),
                ("task_type", task_types.of(key.task_type)),
            ]));
        }
    }
}

impl Default for Histograms {
    fn default() -> Self {
        Self {
            first_token: Histogram::new(WAITS),
            first_answer: Histogram::new(WAITS),
            caller_wait: Histogram::new(WAITS),
            no_first_token: Histogram::new(COARSE_WAITS),
            gap: Histogram::new(GAPS),
            max_gap: Histogram::new(COARSE_GAPS),
            silence: Histogram::new(COARSE_GAPS),
            tpot: Histogram::new(GAPS),
            duration: Histogram::new(DURATIONS),
            proxy_delay: Histogram::new(DELAYS),
            attempts: Default::default(),
            attempt_errors: Default::default(),
        }
    }
}

impl Histograms {
    fn observe(&self, record: &Record) {
        self.duration.observe(Some(record.total));
        if !record.awaited_tokens() {
            return;
        }
        self.first_answer.observe(record.first_answer);
        if record.first_token.is_none() {
            self.no_first_token.observe(Some(record.total));
        }
        self.gap.observe_all(&record.gaps);
        self.max_gap.observe(record.max_gap);
        self.silence.observe(record.longest_silence());
        self.tpot.observe(record.tpot);
        self.proxy_delay.observe(record.proxy_delay);
    }

    fn count_attempt(&self, attempt: &Attempt) {
        self.attempts[usize::from(attempt.outcome.code())].fetch_add(1, Relaxed);
        if let Some(cause) = attempt.error_cause() {
            self.attempt_errors[usize::from(cause.code())].fetch_add(1, Relaxed);
        }
    }

    fn collect(&self, mut section: Section) {
        section.histogram(&catalog::FIRST_TOKEN, &self.first_token);
        section.histogram(&catalog::FIRST_ANSWER, &self.first_answer);
        section.histogram(&catalog::CALLER_WAIT, &self.caller_wait);
        section.histogram(&catalog::NO_FIRST_TOKEN, &self.no_first_token);
        section.histogram(&catalog::GAP, &self.gap);
        section.histogram(&catalog::MAX_GAP, &self.max_gap);
        section.histogram(&catalog::SILENCE, &self.silence);
        section.histogram(&catalog::TPOT, &self.tpot);
        section.histogram(&catalog::DURATION, &self.duration);
        section.histogram(&catalog::PROXY_DELAY, &self.proxy_delay);
        for (outcome, count) in Outcome::ALL.iter().zip(&self.attempts) {
            section.count(&catalog::ATTEMPTS, &[("outcome", outcome.as_str())], count.load(Relaxed));
        }
        for (cause, count) in ErrorCause::ALL.iter().zip(&self.attempt_errors) {
            let count = count.load(Relaxed);
            // Most causes never occur, so they get no series until they do. One stands in so that the metric exists.
            if count > 0 || *cause == ErrorCause::Other {
                section.count(&catalog::ATTEMPT_ERRORS, &[("cause", cause.as_str())], count);
            }
        }
    }
}

impl Counters {
    fn add_request(&mut self, record: &Record, met_slo: Option<bool>) {
        self.requests[usize::from(record.outcome.code())] += 1;
        self.errors += u64::from(record.is_error());
        self.unpriced += u64::from(record.is_unpriced());
        self.slo_met += u64::from(met_slo == Some(true));
        self.slo_missed += u64::from(met_slo == Some(false));
    }

    fn add_attempt(&mut self, attempt: &Attempt) {
        let usage = attempt.usage;
        let counts = [usage.input, usage.cached_input, usage.cache_write, usage.output, usage.reasoning];
        for (total, count) in self.tokens.iter_mut().zip(counts) {
            *total = total.saturating_add(count.unwrap_or(0));
        }
        if !attempt.cost.pending {
            self.cost += attempt.cost.usd.unwrap_or_default();
        }
    }

    fn collect(&self, mut section: Section) {
        for (outcome, count) in Outcome::ALL.iter().zip(self.requests) {
            section.count(&catalog::REQUESTS, &[("outcome", outcome.as_str())], count);
        }
        for (kind, count) in TOKEN_KINDS.into_iter().zip(self.tokens) {
            section.count(&catalog::TOKENS, &[("kind", kind)], count);
        }
        section.count(&catalog::REQUEST_ERRORS, &[], self.errors);
        section.count(&catalog::CLIENT_RETRIES, &[], self.client_retries);
        section.count(&catalog::UNPRICED, &[], self.unpriced);
        section.count(&catalog::SLO_REQUESTS, &[("result", "met")], self.slo_met);
        section.count(&catalog::SLO_REQUESTS, &[("result", "missed")], self.slo_missed);
        section.number(&catalog::COST, &[], self.cost.to_f64());
        for (cause, misses) in &self.cache_misses {
            let labels = [("cause", cause.as_str())];
            section.count(&catalog::CACHE_MISSES, &labels, misses.requests);
            section.count(&catalog::CACHE_MISSED_TOKENS, &labels, misses.tokens);
            section.number(&catalog::CACHE_MISS_COST, &labels, misses.cost.to_f64());
        }
    }
}
