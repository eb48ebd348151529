//! The series that requests and their attempts feed.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use parking_lot::Mutex;

use super::{
    catalog,
    histogram::{COARSE_GAPS, COARSE_WAITS, DELAYS, DURATIONS, GAPS, Histogram, WAITS},
    labels::{Labels, Value},
    page::{Page, Section},
    roster::{Claim, Roster},
};
use crate::{
    record::{Attempt, Elapsed, Outcome, Record, Usd, Word},
    slo::Timings,
};

const OUTCOMES: usize = Outcome::ALL.len();
const TOKEN_KINDS: [&str; 5] = ["input", "cached_input", "cache_write", "output", "reasoning"];
/// Combinations of label values, as multiples of the cap on one label. A lane has ten times the lines of an account.
const LANES_PER_VALUE: usize = 2;
const ACCOUNTS_PER_VALUE: usize = 8;

/// The labels of an account.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
struct Names {
    model: Value,
    backend: Value,
    tenant: Value,
    task_type: Value,
}

/// How one model does on one backend.
struct Lane {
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
}

/// What one tenant's tasks of one type took of a lane.
#[derive(Clone, Copy, Default)]
struct Account {
    requests: [u64; OUTCOMES],
    errors: u64,
    client_retries: u64,
    unpriced: u64,
    slo_met: u64,
    slo_missed: u64,
    tokens: [u64; TOKEN_KINDS.len()],
    cost: Usd,
}

pub struct Requests {
    labels: Arc<Labels>,
    /// By model and backend.
    lanes: Roster<(Value, Value), Arc<Lane>>,
    accounts: Roster<Names, Arc<Mutex<Account>>>,
}

impl Requests {
    pub(super) fn new(labels: Arc<Labels>) -> Self {
        let requests = Self { labels, lanes: Roster::default(), accounts: Roster::default() };
        // A request with no names at all counts here. Being there from the start, it also shows every series.
        let nameless = Names { model: Value::NONE, backend: Value::NONE, tenant: Value::NONE, task_type: Value::NONE };
        requests.lanes.reserve(&(Value::NONE, Value::NONE), |_| Arc::default());
        requests.accounts.reserve(&nameless, |_| Arc::default());
        requests
    }

    pub(super) fn set_cap(&self, values: usize) {
        self.lanes.set_places(values.saturating_mul(LANES_PER_VALUE));
        self.accounts.set_places(values.saturating_mul(ACCOUNTS_PER_VALUE));
    }

    /// Runs on the data path. It takes a lock only to admit a new name, and never one that a scrape holds.
    pub fn first_token(&self, record: &Record, backend: &str) {
        let model = self.labels.model.of(record.model.as_deref(), Claim::Accepted);
        self.lane(model, self.labels.backend(Some(backend)), Claim::Accepted).first_token.observe(record.first_token);
    }

    /// `met_slo` is `None` for a request that is not judged.
    pub fn ended(&self, record: &Record, met_slo: Option<bool>) {
        let claim = claim_of(record, Claim::Recurring);
        let names = self.names_of(record, claim);
        let (lane, account) = (self.lane(names.model, names.backend, claim), self.account(names, claim));
        lane.observe(record);
        account.lock().add_request(record, met_slo);

        let Some((last, earlier)) = record.attempts.split_last() else { return };
        lane.count_attempt(last);
        account.lock().add_attempt(last);
        for attempt in earlier {
            let names = Names { backend: self.labels.backend(Some(&attempt.backend)), ..names };
            self.lane(names.model, names.backend, claim).count_attempt(attempt);
            self.account(names, claim).lock().add_attempt(attempt);
        }
    }

    /// The request's place in its call is final.
    pub fn joined(&self, record: &Record) {
        if record.caller_wait.is_none() && record.client_retry == 0 {
            return;
        }
        let claim = claim_of(record, Claim::Accepted);
        let names = self.names_of(record, claim);
        self.lane(names.model, names.backend, claim).caller_wait.observe(record.caller_wait);
        if record.client_retry > 0 {
            self.account(names, claim).lock().client_retries += 1;
        }
    }

    /// A share of an hourly price, which is known some seconds after its request was counted.
    pub fn hourly_cost(&self, record: &Record, attempt: &Attempt, usd: Usd) {
        let claim = claim_of(record, Claim::Accepted);
        let names = Names { backend: self.labels.backend(Some(&attempt.backend)), ..self.names_of(record, claim) };
        self.account(names, claim).lock().cost += usd.max(Usd::ZERO);
    }

    fn names_of(&self, record: &Record, claim: Claim) -> Names {
        Names {
            model: self.labels.model.of(record.model.as_deref(), claim),
            backend: self.labels.backend(record.last_attempt().map(|attempt| attempt.backend.as_str())),
            tenant: self.labels.tenant(record.tenant.as_deref()),
            task_type: self.labels.task_type.of(record.task_type.as_deref(), claim),
        }
    }

    fn lane(&self, model: Value, backend: Value, claim: Claim) -> Arc<Lane> {
        self.lanes.seat_or((model, backend), claim, (Value::OTHER, backend))
    }

    /// An overflow gives up the names that clients choose, so that sums by backend and by tenant stay right.
    fn account(&self, names: Names, claim: Claim) -> Arc<Mutex<Account>> {
        self.accounts.seat_or(names, claim, Names { model: Value::OTHER, task_type: Value::OTHER, ..names })
    }

    pub(super) fn show(&self, page: &mut Page) {
        let (lanes, accounts) = (self.lanes.entries(), self.accounts.entries());
        let Labels { model, backend, tenant, task_type } = &*self.labels;
        let [models, backends, tenants, task_types] = [model, backend, tenant, task_type].map(|values| values.texts());
        for ((model, backend), lane) in lanes {
            lane.show(page.section(&[("model", models.of(model)), ("backend", backends.of(backend))]));
        }
        for (names, account) in accounts {
            let account = *account.lock();
            account.show(page.section(&[
                ("model", models.of(names.model)),
                ("backend", backends.of(names.backend)),
                ("tenant", tenants.of(names.tenant)),
                ("task_type", task_types.of(names.task_type)),
            ]));
        }
    }
}

/// `if_accepted` holds where a backend took the request.
fn claim_of(record: &Record, if_accepted: Claim) -> Claim {
    let status = record.last_attempt().and_then(|attempt| attempt.status);
    if matches!(status, Some(200..=299)) { if_accepted } else { Claim::Unproven }
}

impl Default for Lane {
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
        }
    }
}

impl Lane {
    fn observe(&self, record: &Record) {
        self.duration.observe(Some(record.total));
        if !record.awaited_tokens() {
            return;
        }
        self.first_answer.observe(record.first_answer);
        self.no_first_token.observe(record.first_token.is_none().then_some(record.total));
        self.gap.observe_all(&record.gaps);
        self.max_gap.observe(record.max_gap);
        self.silence.observe(Timings::of(record).longest_silence(record.is_served()).map(Elapsed::from_micros));
        self.tpot.observe(record.tpot);
        self.proxy_delay.observe(record.proxy_delay);
    }

    fn count_attempt(&self, attempt: &Attempt) {
        self.attempts[usize::from(attempt.outcome.code())].fetch_add(1, Relaxed);
    }

    fn show(&self, mut section: Section) {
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
    }
}

impl Account {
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

    fn show(&self, mut section: Section) {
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
    }
}
