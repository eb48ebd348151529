use std::time::{Duration, SystemTime};

use opentelemetry::{Key, trace::Status};
use opentelemetry_sdk::trace::SpanData;

use super::{
    SpanSource,
    sampler::Sampler,
    settings::{Settings, Variables},
};
use crate::{
    config::Config,
    record::{Attempt, Outcome, Record, Stall, TaskSource, Trace, TraceParent, UsageSource, Verdict, VerdictSource},
    task::Judgement,
    telemetry::tests::{ARRIVAL, ms, served, settled},
};

/// From `NAME=VALUE` words, without the `OTEL_` or, for the exporter's options, the `OTEL_EXPORTER_OTLP_`.
fn settings(words: &str) -> anyhow::Result<Option<Settings>> {
    let look_up = |name: &str| {
        let name = name.trim_start_matches("OTEL_").trim_start_matches("EXPORTER_OTLP_");
        words.split(' ').filter_map(|word| word.split_once('=')).find(|word| word.0 == name).map(|word| word.1.into())
    };
    Variables(&look_up).settings()
}

#[test]
fn spans_are_sent_only_where_the_variables_ask() {
    for (words, endpoint) in [
        ("", None),
        ("ENDPOINT= SERVICE_NAME=a", None),
        ("ENDPOINT=http://c:1 SDK_DISABLED=TRUE", None),
        ("ENDPOINT=http://c:1 TRACES_EXPORTER=none", None),
        ("TRACES_EXPORTER=console,otlp", Some("http://localhost:4318/v1/traces")),
        ("TRACES_EXPORTER=otlp PROTOCOL=grpc", Some("http://localhost:4317/")),
        ("ENDPOINT=https://c/base/", Some("https://c/base/v1/traces")),
        ("ENDPOINT=http://c:1 TRACES_ENDPOINT=http://d/exact", Some("http://d/exact")),
        ("ENDPOINT=c:4317 PROTOCOL=http/protobuf TRACES_PROTOCOL=grpc", Some("https://c:4317/")),
        ("ENDPOINT=c:4317 PROTOCOL=grpc INSECURE=true", Some("http://c:4317/")),
    ] {
        assert_eq!(
            settings(words).unwrap().map(|settings| settings.endpoint.to_string()).as_deref(),
            endpoint,
            "{words}"
        );
    }
}

#[test]
fn a_bad_endpoint_or_certificate_names_its_variable_and_no_password() {
    for (words, variable) in [
        ("ENDPOINT=collector:4318", "OTEL_EXPORTER_OTLP_ENDPOINT"),
        ("TRACES_ENDPOINT=http://me:hunter2@c", "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT"),
        ("ENDPOINT=https://c CERTIFICATE=/no/such/file", "OTEL_EXPORTER_OTLP_CERTIFICATE"),
        ("ENDPOINT=https://c CLIENT_KEY=Cargo.toml", "OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE"),
    ] {
        let error = format!("{:#}", settings(words).err().unwrap());
        assert!(error.contains(variable) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn other_bad_values_get_their_defaults() {
    let words = "ENDPOINT=http://c PROTOCOL=thrift TIMEOUT=soon BSP_MAX_QUEUE_SIZE=0 TRACES_SAMPLER=xray";
    let Settings { grpc, timeout, queue_size, sampler, .. } = settings(words).unwrap().unwrap();
    assert_eq!((grpc, timeout, queue_size), (false, Duration::from_secs(10), 16_384));
    assert_eq!(sampler, Sampler { follows_parent: true, ratio: 1.0 });
}

#[test]
fn the_service_name_beats_the_resource_attributes() {
    let attribute = |words: &str, key| {
        let resource = settings(&format!("ENDPOINT=http://c {words}")).unwrap().unwrap().resource;
        resource.get(&Key::new(key)).unwrap().to_string()
    };
    assert_eq!(attribute("", "service.name"), "streamgauge");
    assert_eq!(attribute("RESOURCE_ATTRIBUTES=service.name=a", "service.name"), "a");
    assert_eq!(attribute("RESOURCE_ATTRIBUTES=service.name=a SERVICE_NAME=b", "service.name"), "b");
    assert_ne!(attribute("", "service.instance.id"), attribute("", "service.instance.id"));
    assert_eq!(attribute("RESOURCE_ATTRIBUTES=service.instance.id=pod-0", "service.instance.id"), "pod-0");
    assert_eq!(attribute("RESOURCE_ATTRIBUTES=a=1,team=x%2Cy", "team"), "x,y");
}

#[test]
fn samplers_decide_as_the_specification_says() {
    fastrand::seed(6);
    let sampler = |words| settings(&format!("ENDPOINT=http://c TRACES_SAMPLER={words}")).unwrap().unwrap().sampler;
    let parents = [None, Some(true), Some(false)];
    let parents =
        parents.map(|sampled| sampled.map(|sampled| TraceParent { trace_id: u128::MAX, span_id: 1, sampled }));
    for (name, expected) in [
        ("", [true, true, false]),
        ("always_on", [true, true, true]),
        ("always_off", [false, false, false]),
        ("parentbased_always_off", [false, true, false]),
        ("parentbased_traceidratio TRACES_SAMPLER_ARG=0", [false, true, false]),
    ] {
        assert_eq!(parents.map(|parent| sampler(name).start_trace(parent, None).sampled), expected, "{name}");
    }
    let quarter = sampler("traceidratio TRACES_SAMPLER_ARG=0.25");
    assert!((2300..2700).contains(&(0..10_000).filter(|_| quarter.start_trace(None, None).sampled).count()));
    assert_eq!(quarter.start_trace(None, Some("vendor=1")).state, None);
}

fn trace() -> Trace {
    Trace {
        trace_id: 7,
        span_id: 8,
        parent_span_id: Some(9),
        sampled: true,
        state: Some("a=1, b=2".into()),
        ..Trace::default()
    }
}

fn build(source: SpanSource) -> Vec<SpanData> {
    let mut spans = Vec::new();
    let expected = source.span_count();
    source.build(&Config::default(), &mut spans);
    assert_eq!(spans.len(), expected);
    spans
}

fn attribute(span: &SpanData, key: &str) -> Option<String> {
    span.attributes.iter().find(|attribute| attribute.key.as_str() == key).map(|attribute| attribute.value.to_string())
}

fn at(millis: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(ARRIVAL.as_millisecond() as u64 + millis)
}

#[test]
fn spans_carry_the_measured_times_and_an_event_for_each_stall() {
    let stall = |at, gap| Stall { at: ms(at), gap: ms(gap), ..Stall::default() };
    let record = Record { stalls: vec![stall(900, 730)], ..served("m") };
    let [request, attempt] = &build(SpanSource::Request(record.into(), trace()))[..] else { panic!() };
    assert_eq!([request.start_time, request.end_time, attempt.start_time, attempt.end_time], [0, 240, 10, 238].map(at));
    let events: Vec<_> = request.events.iter().map(|event| (&*event.name, event.timestamp)).collect();
    assert_eq!(events, [("first_token", at(140)), ("stall", at(900))]);
    assert_eq!((request.parent_span_id, attempt.parent_span_id), (9.into(), 8.into()));
    assert_eq!(attempt.span_context.trace_state().header(), "a=1,b=2");
    assert_eq!(attribute(request, "streamgauge.first_token_ms").unwrap(), "140");
    assert_eq!(attribute(attempt, "gen_ai.response.time_to_first_chunk").unwrap(), "0.125");
    assert_eq!(attribute(request, "streamgauge.tenant"), None);
}

#[test]
fn the_status_follows_each_outcome_and_an_estimate_is_not_passed_off_as_usage() {
    let mut record = Record { outcome: Outcome::Cancelled, ..served("m") };
    let last =
        Attempt { outcome: Outcome::Cancelled, usage_source: UsageSource::Estimated, ..record.attempts[0].clone() };
    record.attempts[0].outcome = Outcome::Timeout;
    record.attempts.push(last);
    let spans = build(SpanSource::Request(record.into(), trace()));
    let statuses: Vec<_> = spans.iter().map(|span| span.status.clone()).collect();
    assert_eq!(statuses, [Status::Unset, Status::error("timeout"), Status::Unset]);
    assert_eq!(attribute(&spans[1], "error.type").unwrap(), "timeout");
    assert_eq!(attribute(&spans[2], "gen_ai.usage.output_tokens"), None);
    assert_eq!(attribute(&spans[2], "streamgauge.output_tokens").unwrap(), "3");
}

#[test]
fn a_task_links_to_its_requests_and_a_revision_repeats_no_cost() {
    let record = Record { trace: Some(trace()), labels: [("run_usd".into(), "1.50".into())].into(), ..served("m") };
    let task = settled(&record, Judgement { verdict: Verdict::Failure, source: VerdictSource::Reported });
    let span = &build(SpanSource::Task(task.clone().into()))[0];
    assert_eq!((&*span.name, span.start_time, span.end_time), ("task chat", at(0), at(240)));
    assert_eq!((span.links[0].span_context.span_id(), &span.status), (8.into(), &Status::error("failure")));
    for (key, value) in [("task_id", "t1"), ("verdict", "failure"), ("cost_usd", "0.1"), ("labels.run_usd", "1.50")] {
        assert_eq!(attribute(span, &format!("streamgauge.{key}")).unwrap(), value);
    }
    let revision = &build(SpanSource::Revision { task: task.into(), from: Judgement::default(), at: at(900) })[0];
    assert_eq!(attribute(revision, "streamgauge.from_verdict").unwrap(), "unknown");
    assert_eq!(attribute(revision, "streamgauge.cost_usd"), None);
}

#[test]
fn all_spans_of_a_task_are_in_one_session() {
    for (task_source, session_id, expected) in
        [(TaskSource::Header, None, "t1"), (TaskSource::Turn, Some("s"), "s"), (TaskSource::Run, Some("s"), "t1")]
    {
        let record =
            Record { trace: Some(trace()), task_source, session_id: session_id.map(Into::into), ..served("m") };
        let task = settled(&record, Judgement::default());
        let mut spans = build(SpanSource::Request(record.into(), trace()));
        spans.extend(build(SpanSource::Task(task.into())));
        let sessions: Vec<_> = spans.iter().map(|span| attribute(span, "session.id").unwrap()).collect();
        assert_eq!(sessions, [expected; 3]);
    }
}

#[test]
fn viewers_see_one_model_call_with_its_whole_cost_and_its_first_token() {
    let mut record = served("m");
    let [request, attempt] = &build(SpanSource::Request(record.clone().into(), trace()))[..] else { panic!() };
    for (key, value) in [("openinference.span.kind", "CHAIN"), ("langfuse.observation.type", "span")] {
        assert_eq!((attribute(request, key).as_deref(), attribute(attempt, key)), (Some(value), None));
    }
    let cost = |span| attribute(span, "gen_ai.usage.cost");
    assert_eq!((cost(request), cost(attempt).as_deref()), (None, Some("0.1")));
    let first_token = attribute(attempt, "langfuse.observation.completion_start_time").unwrap();
    assert_eq!(first_token.parse::<jiff::Timestamp>().unwrap(), ms(135).after(ARRIVAL));

    record.attempts[0].cost.missing_price = Some("web_search".into());
    assert_eq!(attribute(&build(SpanSource::Request(record.into(), trace()))[1], "gen_ai.usage.cost"), None);
}

#[test]
fn a_provider_has_the_name_that_the_conventions_give_it() {
    assert_eq!(super::names::provider(Some("moonshotai"), crate::record::Api::Chat), "moonshot_ai");
}
