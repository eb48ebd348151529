use std::sync::Arc;

use super::{InstanceState::*, *};
use crate::{
    config::Backend,
    record::{Endpoint, ErrorCause},
};

const fn seconds(count: u64) -> Elapsed {
    Elapsed::from_millis(count * 1000)
}

impl InstanceStatus {
    /// An instance that has had no attempt.
    pub fn named(name: &str) -> Self {
        Self {
            endpoint: Endpoint { backend: name.into(), instance: None },
            backend: Arc::new(Backend::new(name.into(), "http://127.0.0.1:1/v1".parse().unwrap())),
            address: None,
            healthy: true,
            in_flight: 0,
            history: History::default(),
        }
    }

    /// A stream that was sent here on arrival, and has had no token.
    pub fn stream_waiting_for(&self, age_in_seconds: u64) -> InFlightRequest {
        let attempt = CurrentAttempt { backend: self.backend.clone(), address: None, started: Elapsed::ZERO };
        let age = seconds(age_in_seconds);
        InFlightRequest { streamed: true, attempts: 1, attempt: Some(attempt), age, ..InFlightRequest::default() }
    }

    pub fn fail(&mut self, at: Instant, is_mid_stream: bool) {
        self.history.on_failure(Failure { at, status: Some(429), error: ErrorCause::RateLimit.into(), is_mid_stream });
    }
}

fn state(instance: &InstanceStatus, requests: &[InFlightRequest], now: Instant) -> InstanceState {
    InstanceState::of(instance, &InFlight { requests: requests.to_vec(), incomplete: false }, now)
}

#[test]
fn an_instance_fails_from_its_third_failure_or_if_it_has_never_worked() {
    let now = Instant::now();
    let mut instance = InstanceStatus::named("a");
    assert_eq!(state(&instance, &[], now), Untried);
    instance.fail(now, false);
    assert_eq!(state(&instance, &[], now), Failing);
    instance.history.on_success(now);
    assert_eq!(state(&instance, &[], now), Working);
    for expected in [Unsteady, Unsteady, Failing] {
        instance.fail(now, false);
        assert_eq!(state(&instance, &[], now), expected);
    }
    instance.history.on_first_token(now);
    assert_eq!(state(&instance, &[], now), Working);
}

#[test]
fn neither_a_probe_nor_the_start_of_a_stream_that_breaks_ends_the_failing() {
    let now = Instant::now();
    let mut instance = InstanceStatus::named("a");
    instance.history.on_first_token(now);
    instance.fail(now, true);
    instance.history.was_ejected = true;
    instance.history.on_first_token(now);
    assert_eq!((state(&instance, &[], now), instance.history.last_success), (Failing, None));
    instance.history.on_success(now);
    assert_eq!(state(&instance, &[], now), Working);
}

#[test]
fn an_instance_is_silent_only_if_it_owes_a_token_and_sends_none_to_anyone() {
    let start = Instant::now();
    let now = start + Duration::from_secs(60);
    let mut instance = InstanceStatus::named("a");
    instance.history.on_success(start);
    let hung = instance.stream_waiting_for(30);
    assert_eq!(state(&instance, &[hung.clone(), instance.stream_waiting_for(1)], now), Silent(seconds(30)));

    let mut just_sent = hung.clone();
    just_sent.attempt.as_mut().unwrap().started = seconds(25);
    for blameless in [
        just_sent,
        instance.stream_waiting_for(9),
        InstanceStatus::named("b").stream_waiting_for(30),
        InFlightRequest { streamed: false, ..hung.clone() },
        InFlightRequest { awaits_client: true, last_token: Some(seconds(1)), ..hung.clone() },
    ] {
        assert_eq!(state(&instance, std::slice::from_ref(&blameless), now), Working, "{blameless:?}");
    }
    let streaming = InFlightRequest { last_token: Some(seconds(29)), ..hung.clone() };
    assert_eq!(state(&instance, &[hung.clone(), streaming], now), Working);
    assert_eq!(state(&instance, &[hung], start + Duration::from_secs(9)), Working);
}
