use std::path::Path;

use FailureCause::*;

use super::*;
use crate::{
    config::Config,
    record::{Endpoint, Family},
    route::{Balancer, Plans},
};

const UNAVAILABLE: FailureCause = Status { retry_after: None, is_rate_limit: false };
const NO_BUDGET: &str = "[retry]\nbudget = 0\nmin_per_second = 0\n";

fn limited_for(seconds: u64) -> FailureCause {
    Status { retry_after: Some(Duration::from_secs(seconds)), is_rate_limit: true }
}

/// Backends with a real balancer and budget, on a clock that moves only while a request waits.
struct Bench {
    config: Config,
    balancer: Balancer<()>,
    budget: Budget,
    now: Instant,
}

impl Bench {
    /// `backends` has one letter for each.
    fn new(backends: &str, rest: &str) -> Self {
        let tables = backends.chars().map(|name| format!("[backends.{name}]\nurl = 'http://127.0.0.1:1/v1'\n"));
        let config = Config::parse(&(tables.collect::<String>() + rest), Path::new("test.toml")).unwrap();
        let mut balancer = Balancer::default();
        balancer.configure(&config.backends);
        Self { budget: Budget::new(&config.retry), config, balancer, now: Instant::now() }
    }

    fn id(&self, backend: &str) -> InstanceId {
        self.balancer.find(&Endpoint { backend: backend.into(), instance: None }).unwrap()
    }

    fn state(&self, kind: RequestKind, stored: StoredState) -> RetryState {
        let plan = Plans::new(&self.config).for_request(Family::OpenAi, kind, Some("m")).unwrap().clone();
        RetryState::new(
            plan,
            RequestProfile {
                kind,
                is_streamed: true,
                stored,
                skips_queue: false,
                task_hash: None,
                tenant: TenantId::default(),
                read_at: self.now,
            },
        )
    }

    fn pick(&mut self, state: &RetryState, tiers: &[usize]) -> (usize, Grant) {
        let grant = self.balancer.grant(state.criteria(tiers[0])).unwrap();
        self.balancer.release(grant.id);
        (tiers[0], grant)
    }

    /// Fails one attempt for each cause, and tells the backends that were asked, the pauses and any giving up.
    fn story(&mut self, mut state: RetryState, causes: &[FailureCause]) -> String {
        let (mut tier, mut grant) = self.pick(&state, &state.first_tiers(&self.balancer));
        let mut story = vec![grant.backend.name.clone()];
        for &cause in causes {
            state.begin_attempt(tier, &grant, false, self.now);
            state.on_failure(cause, self.now);
            let (candidates, budget, config) = (&self.balancer, &self.budget, &self.config.retry);
            let tiers = match state.decide(&Conditions { candidates, budget, config, jitter: 1.0, now: self.now }) {
                Decision::Resend => {
                    story.push("again".into());
                    continue;
                }
                Decision::GiveUp(reason) => {
                    story.push(reason.into());
                    break;
                }
                Decision::Retry(tiers) => tiers,
                Decision::Wait(pause) => {
                    story.push(format!("{pause:?}"));
                    self.now += pause;
                    state.tiers_after_wait(&self.balancer, self.now)
                }
            };
            (tier, grant) = self.pick(&state, &tiers);
            if !state.accepts(&grant, &self.budget, self.now) {
                story.push(BUDGET_IS_SPENT.into());
                break;
            }
            story.push(grant.backend.name.clone());
        }
        story.join(", ")
    }

    fn measured(&mut self, causes: &[FailureCause]) -> String {
        self.story(self.state(RequestKind::Measured, StoredState::None), causes)
    }
}

#[test]
fn a_measured_request_is_retried_as_its_plan_and_the_budget_allow() {
    let fallback = "[[routes]]\nbackends = ['a', 'b', 'c']\nfallbacks = ['d']\n";
    let once = "[[routes]]\nmax_attempts = 1\n";
    let table: [(&str, &str, &[FailureCause], &str); 15] = [
        ("a", "", &[UNAVAILABLE], "a, the request is not one that is repeated"),
        ("a", "", &[NotSent], "a, the request is not one that is repeated"),
        ("a", "[[routes]]", &[UNAVAILABLE; 3], "a, 100ms, a, 200ms, a, max_attempts is reached"),
        ("a", "[[routes]]", &[limited_for(2)], "a, 2.05s, a"),
        ("a", "[[routes]]", &[limited_for(6)], "a, Retry-After is longer than retry.max_backoff"),
        ("a", "[[routes]]", &[KeyRefused], "a, no instance is left to ask"),
        ("a", once, &[UsageOptionRejected, NoToken], "a, again, max_attempts is reached"),
        ("ab", "", &[Local], "a, no other attempt could do better"),
        ("ab", "", &[limited_for(60), UNAVAILABLE], "a, b, 100ms, b"),
        ("ab", "", &[UNAVAILABLE, KeyRefused], "a, b, 100ms, a"),
        ("ab", "", &[KeyRefused, KeyRefused], "a, b, no instance is left to ask"),
        ("abcd", fallback, &[NoToken; 3], "a, b, d, max_attempts is reached"),
        ("ab", NO_BUDGET, &[UNAVAILABLE], "a, retry.budget is spent"),
        ("ab", NO_BUDGET, &[KeyRefused, NotSent], "a, b, retry.budget is spent"),
        ("abc", NO_BUDGET, &[ConnectionLost, limited_for(1)], "a, b, c"),
    ];
    for (backends, rest, causes, expected) in table {
        assert_eq!(Bench::new(backends, rest).measured(causes), expected, "{backends} {rest} {causes:?}");
    }
}

#[test]
fn moving_to_an_instance_whose_latest_attempt_failed_is_not_free() {
    let mut bench = Bench::new("ab", NO_BUDGET);
    bench.balancer.rate_limited(bench.id("b"));
    assert_eq!(bench.measured(&[NotSent]), "a, retry.budget is spent");
}

#[test]
fn a_call_that_may_create_something_moves_on_only_if_it_had_no_effect() {
    for (cause, expected) in [
        (NotSent, "a, b"),
        (KeyRefused, "a, b"),
        (ConnectionLost, "a, the request is not one that is repeated"),
        (UNAVAILABLE, "a, the request is not one that is repeated"),
    ] {
        let mut bench = Bench::new("ab", "");
        assert_eq!(bench.story(bench.state(RequestKind::Unmeasured, StoredState::None), &[cause]), expected);
    }
}

#[test]
fn the_search_for_a_holder_takes_no_attempts_and_no_budget_and_asks_each_instance_once() {
    let mut bench = Bench::new("abcd", &format!("{NO_BUDGET}[[routes]]\nmax_attempts = 1"));
    let state = bench.state(RequestKind::Measured, StoredState::HolderUnknown);
    assert_eq!(bench.story(state, &[NotHolder; 4]), "a, b, c, d, no instance is left to ask");
}

#[test]
fn the_search_goes_on_past_an_instance_that_is_down_and_past_a_holder_that_was_wrong() {
    let mut bench = Bench::new("abc", "[[routes]]\nmax_attempts = 1");
    let state = bench.state(RequestKind::Measured, StoredState::HeldBy(bench.id("c")));
    assert_eq!(bench.story(state, &[NotHolder, NotSent]), "c, a, b");
}

#[test]
fn a_request_with_a_known_holder_goes_nowhere_else() {
    let mut bench = Bench::new("abc", "[[routes]]\nbackends = ['a', 'b']\nfallbacks = ['c']");
    let state = bench.state(RequestKind::Measured, StoredState::HeldBy(bench.id("b")));
    assert_eq!(bench.story(state, &[UNAVAILABLE; 3]), "b, 100ms, b, 200ms, b, max_attempts is reached");
}

#[test]
fn max_hold_counts_across_attempts_and_first_token_timeout_within_each() {
    let mut bench = Bench::new("a", "[[routes]]\nfirst_token_timeout = '5s'\nmax_hold = '8s'");
    let mut state = bench.state(RequestKind::Measured, StoredState::None);
    let (tier, grant) = bench.pick(&state, &[0]);
    let at = |seconds| Some(bench.now + Duration::from_secs(seconds));
    let params = state.begin_attempt(tier, &grant, false, bench.now + Duration::from_secs(6));
    assert_eq!((params.first_token_deadline, params.hold_deadline), (at(11), at(8)));
}

#[test]
fn a_reload_keeps_what_has_been_tried() {
    let mut bench = Bench::new("ab", "[[routes]]");
    let mut state = bench.state(RequestKind::Measured, StoredState::None);
    let (tier, grant) = bench.pick(&state, &[0]);
    state.begin_attempt(tier, &grant, false, bench.now);
    state.on_failure(UNAVAILABLE, bench.now);
    state.switch_plan(Plans::new(&bench.config).all()[0].clone());
    assert_eq!(state.criteria(0).tried, [(bench.id("a"), RetryHint::default())]);
}
