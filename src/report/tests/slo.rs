//! Attainment and goodput.

use super::*;
use crate::slo::judge;

const LIMITS: &str = "[slo]\nttft = '500ms'\ntpot = '100ms'\nmax_gap = '1s'";

/// As reports see it, having checked that metrics see the same.
fn judged(config: &str, record: Record) -> Option<bool> {
    let books = Books::of([record]).configured(config);
    let attainment = books.group("").slo_attainment.map(|share| share == 1.0);
    assert_eq!(judge(&books.config, &books.records[0]), attainment);
    attainment
}

#[test]
fn a_stream_must_be_served_within_every_limit() {
    let stalled: Vec<_> = (0..20).chain([1020]).collect();
    assert_eq!(judged(LIMITS, stream(0, &[500, 600])), Some(true));
    assert_eq!(judged(LIMITS, stream(0, &[501, 502])), Some(false));
    assert_eq!(judged(LIMITS, stream(0, &[1, 102])), Some(false));
    assert_eq!(judged(LIMITS, stream(0, &stalled)), Some(false));
    assert_eq!(judged(LIMITS, stream(0, &[]).ending(Outcome::UpstreamError, 3)), Some(false));
    assert_eq!(judged(LIMITS, served(0).ending(Outcome::Truncated, 200)), Some(false));
    let thinking = served(0).changed(|record| record.first_answer = Some(ms(200)));
    assert_eq!(judged("[slo]\nfirst_answer = '150ms'", thinking), Some(false));
}

#[test]
fn a_cancel_is_a_miss_only_if_a_limit_had_passed() {
    let cancelled = |tokens: &[u64], left| judged(LIMITS, stream(0, tokens).ending(Outcome::Cancelled, left));
    assert_eq!(cancelled(&[], 400), None);
    assert_eq!(cancelled(&[], 600), Some(false));
    assert_eq!(cancelled(&[100], 900), None);
    assert_eq!(cancelled(&[100], 1200), Some(false));
    assert_eq!(cancelled(&[700], 701), Some(false));
}

#[test]
fn nothing_is_judged_without_an_slo_or_a_stream() {
    assert_eq!(judged("", served(0)), None);
    assert_eq!(judged(LIMITS, served(0).changed(|record| record.streamed = false)), None);
    assert_eq!(Books::of([served(0)]).group("").goodput_tokens_per_s, None);
}

#[test]
fn the_itl_limit_holds_for_a_requests_gaps_at_the_percentile() {
    let slo = "[slo]\nitl = '50ms'\npercentile = 90";
    assert_eq!(judged(slo, stream(0, &[0, 50, 100, 150, 200, 250, 300, 350, 400, 450, 900])), Some(true));
    assert_eq!(judged(slo, stream(0, &[0, 50, 100, 150, 200, 250, 300, 350, 400, 452, 900])), Some(false));
}

#[test]
fn a_route_may_have_its_own_slo() {
    let config = "[slo]\nttft = '1s'\n[backends.a]\nurl = 'http://127.0.0.1:1'\n[[routes]]\nmodel = 'chat*'\nbackends = ['a']\nslo = { ttft = '50ms' }";
    assert_eq!(judged(config, served(0)), Some(true));
    for served_by in [Some("chat*"), Some("an older pattern"), None] {
        let record = served(0).of_model("chat-1").changed(|record| record.route = served_by.map(Into::into));
        assert_eq!(judged(config, record), Some(false));
    }
}

#[test]
fn goodput_is_the_output_of_requests_within_the_slo() {
    let left_out = stream(0, &[]).ending(Outcome::Cancelled, 10);
    let group = Books::of([stream(0, &[100, 110, 120]), stream(0, &[1000]), left_out]).configured(LIMITS).group("");
    assert_eq!((group.output_tokens_per_s, group.goodput_tokens_per_s), (Some(4.0), Some(3.0)));
    assert_eq!((group.slo_attainment, group.slo_held), (Some(0.5), Some(false)));
}

#[test]
fn without_a_tpot_the_pace_is_judged() {
    let uncounted = |tokens: &[u64], estimate| {
        stream(0, tokens).changed(|record| record.tpot = None).with_attempt(|attempt| {
            (attempt.usage.output, attempt.usage_source) = (estimate, UsageSource::Estimated);
        })
    };
    assert_eq!(judged(LIMITS, uncounted(&[0, 300, 600], Some(3))), Some(false));
    assert_eq!(judged(LIMITS, uncounted(&[0, 300, 600], None)), Some(false));
    assert_eq!(judged(LIMITS, uncounted(&[0, 300, 600], Some(7))), Some(true));
    assert_eq!(judged(LIMITS, uncounted(&[0], Some(1))), Some(true));
    assert_eq!(judged(LIMITS, uncounted(&[0, 300, 600], Some(3)).ending(Outcome::Cancelled, 610)), Some(false));
    assert_eq!(judged(LIMITS, uncounted(&[0, 100, 200], Some(3)).ending(Outcome::Cancelled, 210)), None);
}

#[test]
fn charts_get_an_slo_only_where_one_holds_for_all_that_they_show() {
    let ttft = |config: &str, filter: &str| {
        let config = format!("[backends.a]\nurl = 'http://a'\n[slo]\nttft = '80ms'\n{config}");
        crate::report::common_slo(&Books::default().configured(&config).config, &query(filter).filter)
            .and_then(|slo| slo.ttft)
    };
    let routes = "[[routes]]\nmodel = 'fast'\nslo = { ttft = '30ms' }\n[[routes]]";
    assert_eq!([ttft("", ""), ttft(routes, "where=model=m")], [Some(ms(80)); 2]);
    assert_eq!([ttft(routes, "where=model=fast"), ttft(routes, "")], [Some(ms(30)), None]);
}
