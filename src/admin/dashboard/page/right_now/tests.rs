use std::time::Duration;

use super::*;
use crate::admin::dashboard::{tests::words, view::OVERVIEW};

fn card_of(instances: Vec<InstanceStatus>, requests: Vec<InFlightRequest>, at: Instant) -> String {
    let snapshot = Snapshot::new(InFlight { requests, incomplete: false }, instances, at);
    words(&render(&View::of(OVERVIEW), &snapshot, None))
}

#[test]
fn a_backend_that_hangs_is_named_with_the_requests_that_wait_for_it() {
    let instance = InstanceStatus { in_flight: 25, ..InstanceStatus::named("gpu") };
    let requests = vec![instance.stream_waiting_for(40); 25];
    assert_eq!(
        card_of(vec![instance], requests, Instant::now()),
        "Right now gpu is silent: it has 25 attempts in flight, and has kept one waiting for 40.0 s. \
         25 requests are overdue, with nothing for up to 40.0 s. \
         This replica has 25 requests in flight: 25 waiting on a backend for up to 40.0 s."
    );
}

#[test]
fn one_slow_request_among_many_is_no_problem() {
    let instance = InstanceStatus::named("gpu");
    let streaming = InFlightRequest { last_token: Some(Elapsed::ZERO), ..instance.stream_waiting_for(1) };
    let requests = [vec![instance.stream_waiting_for(40)], vec![streaming; 30]].concat();
    let card = card_of(vec![instance], requests, Instant::now());
    assert!(card.ends_with("up to 40.0 s, 30 streaming. No backend is known to be failing."), "{card}");
}

#[test]
fn a_failing_backend_has_its_reason_and_its_times_and_a_large_outage_is_cut_short() {
    let start = Instant::now();
    let mut instance = InstanceStatus { healthy: false, ..InstanceStatus::named("api") };
    instance.history.on_success(start);
    for _ in 0..3 {
        instance.fail(start + Duration::from_secs(50), false);
    }
    let card = card_of(vec![instance; 20], vec![], start + Duration::from_secs(60));
    let problem = "api is failing and ejected: a rate limit was reached (rate_limit, status 429). \
        3 failures in a row, the last 10.0 s ago. Its last success was 60.0 s ago.";
    assert_eq!(card.matches(problem).count(), 7, "{card}");
    assert!(card.contains("13 more instances"), "{card}");
}
