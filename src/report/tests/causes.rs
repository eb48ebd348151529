//! Why requests failed, and what they waited for.

use super::*;
use crate::{
    record::{EngineTimings, ErrorCause},
    report::{FirstTokenParts, Series},
};

fn failed(arrived: u64, cause: ErrorCause) -> Record {
    let error = Some(Box::new(cause.into()));
    let record = Record { error: error.clone(), ..stream(arrived, &[]).ending(Outcome::UpstreamError, 5) };
    record.with_attempt(|attempt| attempt.error = error)
}

fn timed(record: Record, queue: Option<u64>, prefill: u64) -> Record {
    let engine = EngineTimings { queue: queue.map(ms), prefill: Some(ms(prefill)), decode: None };
    record.with_attempt(|attempt| attempt.engine = engine)
}

/// The mean, and then its parts in the order in which they happen, in milliseconds.
fn parts(wait: FirstTokenParts) -> [Option<f64>; 6] {
    let FirstTokenParts { mean_ms, proxy_ms, retries_ms, engine_queue_ms, engine_prefill_ms, .. } = wait;
    let parts = [proxy_ms, retries_ms, engine_queue_ms, engine_prefill_ms, wait.unexplained_ms];
    assert_eq!(mean_ms.unwrap_or_default(), parts.into_iter().flatten().sum());
    std::array::from_fn(|index| if index == 0 { mean_ms } else { parts[index - 1] }.map(Elapsed::millis))
}

#[test]
fn a_request_has_the_cause_that_its_client_got_and_an_attempt_its_own() {
    let books = Books::of([failed(0, ErrorCause::Quota), served(10).after_failure_of("b", 50), served(20)]);
    assert_eq!(books.each("by=error_cause", |group| group.requests), ["quota: 1", "(none): 2"]);
    assert_eq!(books.group("").error_causes.ranked(), [(ErrorCause::Quota, 1)]);
    assert_eq!(books.each("by=backend&where=error_cause%3Dtimeout", |group| group.errors), ["b: 1"]);
}

#[test]
fn errors_are_counted_by_cause_over_time_for_each_backend() {
    let books = Books::of([failed(0, ErrorCause::Quota), served(2500).after_failure_of("b", 50)]);
    let series = books.aggregated("by=backend&until=2026-03-01T00:00:03Z").series;
    let causes = |series: &Series| Vec::from_iter(series.points.iter().map(|point| point.error_causes.ranked()));
    let quota = || vec![(ErrorCause::Quota, 1)];
    let timeout = || vec![(ErrorCause::Timeout, 1)];
    assert_eq!(causes(&series), [quota(), vec![], timeout()]);
    assert_eq!(
        Vec::from_iter(series.backends.iter().map(|(name, series)| (name.as_str(), causes(series)))),
        [("a", vec![quota(), vec![], vec![]]), ("b", vec![vec![], vec![], timeout()])]
    );
}

#[test]
fn each_model_on_a_shared_engine_has_only_its_own_parts() {
    let far = timed(stream(0, &[536]), Some(5), 31).of_model("far");
    let queued = timed(stream(0, &[2100]), Some(2000), 90).of_model("queued");
    let books = Books::of([far, queued]);
    let wait = books.group("by=backend&where=model%3Dfar").before_first_token;
    assert_eq!(parts(wait), [536.0, 0.0, 0.0, 5.0, 31.0, 500.0].map(Some));
}

#[test]
fn the_proxys_queue_and_failed_attempts_are_parts_of_the_wait() {
    let queued = stream(0, &[3160]).with_attempt(|attempt| attempt.started = ms(3000));
    let wait = Books::of([queued]).group("by=backend").before_first_token;
    assert_eq!(parts(wait), [Some(3160.0), Some(3000.0), Some(0.0), None, None, Some(160.0)]);

    let retried = stream(0, &[1000]).after_failure_of("b", 600).with_attempt(|attempt| attempt.started = ms(900));
    let books = Books::of([retried.changed(|record| record.attempts[0].backoff = Some(ms(50)))]);
    let wait = books.group("where=backend%3Da").before_first_token;
    assert_eq!(parts(wait), [Some(1000.0), Some(250.0), Some(650.0), None, None, Some(100.0)]);
    assert_eq!(parts(books.group("where=backend%3Db").before_first_token), [None; 6]);
}

#[test]
fn the_parts_add_up_where_an_engine_says_too_much_or_nothing() {
    let whole = timed(Record { streamed: false, ..stream(0, &[]) }, Some(9000), 9000);
    let books = Books::of([timed(stream(0, &[100]), Some(70), 90), stream(0, &[300]), whole]);
    assert_eq!(parts(books.group("").before_first_token), [200.0, 0.0, 0.0, 5.0, 45.0, 150.0].map(Some));
}
