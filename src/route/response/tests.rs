use FailureCause::*;

use super::*;

const QUOTA: &str = r#"{"error": {"code": "insufficient_quota"}}"#;
const FLAGGED: &str = r#"{"error": {"message": "Flagged"}}"#;
const NO_ITEM: &str = r#"{"error": {"message": "Item with id 'rs_1' not found."}}"#;
const NO_OPTION: &str = r#"{"error": {"message": "Unknown field stream_options"}}"#;
const FAILED: Health = Health::Failed(FailurePoint::BeforeToken);

const FINISHED: Progress = Progress { finished: true, terminal: false, failed: false, blames_request: false };
const ERRED: Progress = Progress { finished: false, terminal: false, failed: true, blames_request: false };

fn with(progress: Progress) -> ResponseSoFar<'static> {
    ResponseSoFar { progress, ..ResponseSoFar::default() }
}

#[test]
fn an_http_error_is_a_failure_and_counts_against_health_as_its_body_and_the_terms_say() {
    let last = AttemptParams::default();
    let retried = AttemptParams { may_retry: true, ..last };
    let keyed = AttemptParams { has_own_key: true, may_fail_over: true, ..retried };
    let unavailable = Status { retry_after: None, is_rate_limit: false };
    let limited = Status { retry_after: None, is_rate_limit: true };
    for (params, status, forbids_retry, body, expected) in [
        (last, 503, false, "", (None, FAILED)),
        (retried, 503, false, "", (Some(unavailable), FAILED)),
        (retried, 503, true, "", (None, FAILED)),
        (retried, 429, false, QUOTA, (Some(limited), Health::RateLimited)),
        (retried, 401, false, "", (None, Health::NoEvidence)),
        (keyed, 401, true, "", (Some(KeyRefused), FAILED)),
        (keyed, 402, false, "", (Some(KeyRefused), FAILED)),
        (keyed, 403, false, FLAGGED, (Some(KeyRefused), Health::NoEvidence)),
        (keyed, 429, false, QUOTA, (Some(KeyRefused), FAILED)),
        (keyed, 429, false, "", (Some(limited), Health::RateLimited)),
        (AttemptParams { has_own_key: false, ..keyed }, 401, false, "", (Some(KeyRefused), Health::NoEvidence)),
        (AttemptParams { is_stand_in: true, ..last }, 404, false, "", (Some(FallbackRejected), Health::NoEvidence)),
        (AttemptParams { kind: RequestKind::Free, ..last }, 200, false, "", (None, Health::NoEvidence)),
        (keyed, 400, false, FLAGGED, (None, Health::NoEvidence)),
        (AttemptParams { has_own_key: true, ..last }, 401, false, "", (None, FAILED)),
        (AttemptParams { kind: RequestKind::Free, ..keyed }, 401, false, "", (Some(KeyRefused), Health::NoEvidence)),
        (AttemptParams { kind: RequestKind::Unmeasured, ..last }, 501, false, "", (None, Health::NoEvidence)),
        (
            AttemptParams { asks_for_usage: true, ..last },
            422,
            false,
            NO_OPTION,
            (Some(UsageOptionRejected), Health::NoEvidence),
        ),
        (
            AttemptParams { search: Search::OnAnyNotFound, ..last },
            404,
            false,
            "",
            (Some(NotHolder), Health::NoEvidence),
        ),
        (AttemptParams { search: Search::IfErrorSaysSo, ..last }, 404, false, "", (None, Health::NoEvidence)),
        (
            AttemptParams { search: Search::IfErrorSaysSo, ..last },
            404,
            false,
            NO_ITEM,
            (Some(NotHolder), Health::NoEvidence),
        ),
    ] {
        let policy =
            ResponsePolicy::new(params, ResponseHead { status, retry_after: None, forbids_retry }, Instant::now());
        let so_far = ResponseSoFar { error_body: body.as_bytes(), ..ResponseSoFar::default() };
        let result = (policy.failure(End::Clean, so_far, None), policy.health(End::Clean, so_far));
        assert_eq!(result, expected, "{status} {body} {params:?}");
    }
}

#[test]
fn a_slow_error_is_cut_only_if_another_attempt_will_replace_it() {
    let params = AttemptParams { may_retry: true, has_own_key: true, may_fail_over: true, ..AttemptParams::default() };
    let now = Instant::now();
    for (status, expected) in [(503, (Some(End::Broken), true)), (400, (None, false))] {
        let mut policy = ResponsePolicy::new(params, ResponseHead { status, ..ResponseHead::default() }, now);
        assert_eq!(policy.deadline(), Some(now + ERROR_BODY_TIME));
        assert_eq!((policy.on_deadline(ResponseSoFar::default()), policy.is_holding()), expected);
    }
}

/// A 200 at second 0, on a route with a `first_token_timeout` of 10 s and a `stall_timeout` of 3 s.
struct Stream {
    policy: ResponsePolicy,
    start: Instant,
}

impl Stream {
    fn new(max_hold: Option<u64>) -> Self {
        let start = Instant::now();
        let params = AttemptParams {
            requires_finish_reason: true,
            first_token_deadline: Some(start + Duration::from_secs(10)),
            hold_deadline: max_hold.map(|seconds| start + Duration::from_secs(seconds)),
            stall_timeout: Some(Duration::from_secs(3)),
            ..AttemptParams::default()
        };
        Self {
            policy: ResponsePolicy::new(params, ResponseHead { status: 200, ..ResponseHead::default() }, start),
            start,
        }
    }

    fn at(&self, millis: u64) -> Instant {
        self.start + Duration::from_millis(millis)
    }

    /// Whether it is held, and its deadline in milliseconds.
    fn state(&self) -> (bool, Option<u128>) {
        (self.policy.is_holding(), self.policy.deadline().map(|deadline| (deadline - self.start).as_millis()))
    }
}

#[test]
fn each_event_moves_the_hold_and_the_deadline() {
    type Event = fn(&mut ResponsePolicy, Instant);
    let table: [(Event, _); 7] = [
        (|_, _| (), (true, Some(4000))),
        (|policy, now| assert!(policy.on_token(now)), (false, Some(5000))),
        (|policy, now| policy.on_progress(now), (false, Some(5000))),
        (|policy, now| policy.on_stream_error(now), (true, Some(2250))),
        (|policy, _| policy.on_whole_body(), (true, Some(4000))),
        (|policy, _| policy.on_hold_full(), (false, Some(10_000))),
        (|policy, _| assert_eq!(policy.on_deadline(ResponseSoFar::default()), None), (false, Some(10_000))),
    ];
    for (row, (event, expected)) in table.into_iter().enumerate() {
        let mut stream = Stream::new(Some(4));
        let now = stream.at(2000);
        event(&mut stream.policy, now);
        assert_eq!(stream.state(), expected, "row {row}");
    }
    assert_eq!(Stream::new(None).state(), (true, Some(10_000)));
    assert_eq!(Stream::new(Some(0)).state(), (false, Some(10_000)));
}

#[test]
fn waiting_for_a_slow_client_postpones_the_stall_deadline() {
    let mut stream = Stream::new(None);
    assert_eq!([1000, 2000].map(|millis| stream.policy.on_token(stream.at(millis))), [true, false]);
    stream.policy.on_client_wait(Duration::from_secs(60));
    assert_eq!(stream.state(), (false, Some(65_000)));
}

#[test]
fn a_deadline_breaks_a_stream_unless_its_answer_is_whole() {
    for (so_far, expected) in [
        (with(Progress::default()), End::TimedOut),
        (with(ERRED), End::Broken),
        (with(FINISHED), End::TimedOut),
        (ResponseSoFar { may_end_at_finish_reason: true, ..with(FINISHED) }, End::Clean),
        (with(Progress { terminal: true, ..FINISHED }), End::Clean),
    ] {
        assert_eq!(Stream::new(None).policy.on_deadline(so_far), Some(expected), "{so_far:?}");
    }
}

#[test]
fn only_a_held_stream_can_fail_over() {
    for (end, progress, outcome, expected) in [
        (End::TimedOut, Progress::default(), Outcome::Timeout, Some(NoToken)),
        (End::Broken, Progress::default(), Outcome::Truncated, Some(ConnectionLost)),
        (End::Broken, ERRED, Outcome::StreamError, Some(NoToken)),
        (End::Clean, FINISHED, Outcome::Empty, None),
        (End::ClientLeft, ERRED, Outcome::StreamError, None),
    ] {
        assert_eq!(Stream::new(None).policy.failure(end, with(progress), Some(outcome)), expected, "{end:?}");
        assert_eq!(Stream::new(Some(0)).policy.failure(end, with(progress), Some(outcome)), None, "{end:?}");
    }
}

#[test]
fn a_stream_counts_against_its_backend_only_if_the_backend_is_known_to_have_failed() {
    let broken = Health::Failed(FailurePoint::MidStream);
    for (end, so_far, expected) in [
        (End::Clean, with(FINISHED), Health::Succeeded),
        (End::Broken, with(FINISHED), Health::Succeeded),
        (End::ClientLeft, with(Progress::default()), Health::Succeeded),
        (End::Clean, with(Progress::default()), broken),
        (End::Clean, ResponseSoFar { is_blind: true, ..ResponseSoFar::default() }, Health::Succeeded),
        (End::TimedOut, with(Progress::default()), broken),
        (End::Clean, with(ERRED), broken),
        (End::Clean, with(Progress { blames_request: true, ..ERRED }), Health::NoEvidence),
    ] {
        let mut stream = Stream::new(None);
        stream.policy.on_token(stream.at(1));
        assert_eq!(stream.policy.health(end, so_far), expected, "{end:?} {so_far:?}");
    }
}

#[test]
fn a_finished_backend_is_read_on_for_its_usage_after_the_client_has_left() {
    for (progress, is_shutdown, expected) in
        [(Progress::default(), false, End::ClientLeft), (FINISHED, true, End::Interrupted)]
    {
        assert_eq!(Stream::new(None).policy.on_client_left(progress, is_shutdown, Instant::now()), Some(expected));
    }
    let mut stream = Stream::new(None);
    stream.policy.on_token(stream.at(500));
    assert_eq!(stream.policy.on_client_left(FINISHED, false, stream.at(1000)), None);
    assert_eq!((stream.state(), stream.policy.on_body_end(End::Clean)), ((false, Some(1500)), End::ClientLeft));
}
