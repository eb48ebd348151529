//! What spans say, and where they stand in a trace.

use super::{
    CALLER_SPAN, TRACE_ID,
    collector::{Collector, as_json, hex},
    priced, traceparent,
};
use crate::support::{Backend, Gauge, Reply, Request, Setup, number};

#[test]
fn two_tasks_give_one_cost_per_success_in_the_report_the_metrics_and_the_spans() {
    let (backend, collector) = (Backend::always(Reply::chat(&[(0, "Low"), (1, " tide")])), Collector::start());
    let gauge = collector.fed_by(priced(&backend, "")).start();
    for (task, requests, verdict) in [("won", 1, "success"), ("lost", 2, "failure")] {
        for _ in 0..requests {
            gauge.record(&gauge.ask(Request::chat("m").header("x-task-id", task)));
        }
        assert_eq!(gauge.ask(Request::verdict(task, verdict)).status, 200);
    }
    let tasks = collector.named("task", 2);

    // Three requests of ten tokens in and two out.
    let report = gauge.run(&["report", "--format", "json"]).json();
    assert_eq!(report["groups"][0]["cost_per_successful_task_usd"], "0.9");

    let metrics = gauge.metrics();
    let sum = |name, labels| metrics.sum(name, labels).unwrap();
    let successes = sum("streamgauge_tasks_total", &[("verdict", "success"), ("verdict_source", "reported")]);
    assert!((sum("streamgauge_task_cost_usd_total", &[]) / successes - 0.9).abs() < 1e-12);
    assert_eq!(sum("streamgauge_cost_usd_total", &[]), 0.9);
    assert_eq!(sum("streamgauge_wasted_cost_usd_total", &[("cause", "failed_task")]), 0.6);
    assert_eq!(sum("streamgauge_dropped_total", &[]), 0.0);

    let told =
        tasks.iter().map(|task| (&task.attributes["streamgauge.verdict"], &task.attributes["streamgauge.cost_usd"]));
    assert_eq!(told.collect::<Vec<_>>(), [(&"success".into(), &0.3.into()), (&"failure".into(), &0.6.into())]);
    assert_eq!(tasks[1].attributes["streamgauge.waste_usd.failed_task"], 0.6);
    let requests = collector.named("POST", 3);
    let linked: Vec<_> = tasks[1].raw.links.iter().map(|link| (&link.trace_id, &link.span_id)).collect();
    assert_eq!(linked, requests[1..].iter().map(|span| (&span.raw.trace_id, &span.raw.span_id)).collect::<Vec<_>>());
}

#[test]
fn a_trace_runs_from_the_caller_through_each_attempt_to_the_backend() {
    let backend = Backend::sequence([Reply::error(503), Reply::chat(&[(20, "a"), (21, "b"), (900, "c")])]);
    let collector = Collector::start();
    let gauge = collector.fed_by(priced(&backend, "[[routes]]\nmodel = \"m\"\nmax_attempts = 2")).start();
    let answer = gauge.ask(Request::chat("m").header("traceparent", traceparent("01")).header("tracestate", "a=1"));
    let record = gauge.record(&answer);

    let attributes = collector.named("POST", 1).remove(0).attributes;
    assert_eq!([&attributes["url.scheme"], &attributes["url.path"]], ["http", "/v1/chat/completions"]);
    let (request, attempts) = (collector.named("POST", 1).remove(0).raw, collector.named("chat m", 2));
    assert_eq!((hex(&request.trace_id), hex(&request.parent_span_id)), (TRACE_ID.into(), CALLER_SPAN.into()));
    for (attempt, received) in attempts.iter().zip(backend.wait_for(2)) {
        assert_eq!((&attempt.raw.trace_id, &attempt.raw.parent_span_id), (&request.trace_id, &request.span_id));
        assert_eq!(received.header("traceparent").unwrap(), format!("00-{TRACE_ID}-{}-01", hex(&attempt.raw.span_id)));
        assert_eq!(received.header("tracestate"), Some("a=1"));
    }
    let status = |span: &opentelemetry_proto::tonic::trace::v1::Span| span.status.clone().unwrap().message;
    assert_eq!([&request, &attempts[0].raw, &attempts[1].raw].map(status), ["", "upstream_error", ""]);

    let since_arrival = |nanos: u64| (nanos - request.start_time_unix_nano) as f64 / 1e6;
    assert_eq!(since_arrival(request.end_time_unix_nano), number(&record["total_ms"]));
    let (first_token, stall) = (&request.events[0], request.events.last().unwrap());
    assert_eq!((&*first_token.name, &*stall.name), ("first_token", "stall"));
    assert_eq!(since_arrival(first_token.time_unix_nano), number(&record["first_token_ms"]));
    assert_eq!(as_json(&stall.attributes)["streamgauge.gap_ms"], record["max_gap_ms"]);
}

#[test]
fn an_invalid_traceparent_starts_a_trace_and_an_unsampled_one_is_passed_on_but_not_exported() {
    let (backend, collector) = (Backend::always(Reply::chat(&[(0, "a")])), Collector::start());
    let mut gauge = collector.fed_by(priced(&backend, "")).start();
    gauge.ask(Request::chat("m").header("traceparent", traceparent("00")));
    gauge.ask(Request::chat("m").header("traceparent", traceparent("zz")).header("tracestate", "a=1"));
    gauge.records(2);
    gauge.stop();

    let (requests, received) = (collector.named("POST", 1), backend.received());
    assert_eq!((requests.len(), collector.named("chat", 1).len(), collector.named("task", 1).len()), (1, 1, 1));
    let trace_id = hex(&requests[0].raw.trace_id);
    assert!(trace_id != TRACE_ID && requests[0].raw.parent_span_id.is_empty());
    let passed_on = |index: usize| received[index].header("traceparent").unwrap();
    assert!(passed_on(0).contains(TRACE_ID) && passed_on(0).ends_with("-00"));
    assert!(passed_on(1).contains(&trace_id) && received[1].header("tracestate").is_none());
}

#[test]
fn with_tracing_off_the_callers_context_passes_untouched() {
    let backend = Backend::always(Reply::chat(&[(0, "a")]));
    let gauge = Gauge::in_front_of(&backend);
    gauge.ask(Request::chat("m").header("traceparent", traceparent("01")));
    gauge.ask(Request::chat("m"));
    let received = backend.received();
    assert_eq!(
        (received[0].header("traceparent"), received[1].header("traceparent")),
        (Some(&*traceparent("01")), None)
    );
}

#[test]
fn no_prompt_answer_or_key_is_exported() {
    let (backend, collector) = (Backend::always(Reply::chat(&[(0, "secret-answer")])), Collector::start());
    let config = format!("access_log = \"access.log\"\n[backends.b]\nurl = \"{}?k=secret-query\"", backend.url);
    let setup = Setup::new().config(&format!("{config}\napi_key_env = \"KEY\"")).env("KEY", "secret-key");
    let setup = setup.env("OTEL_EXPORTER_OTLP_HEADERS", "token=secret-token").env("RUST_LOG", "trace");
    let mut gauge = collector.fed_by(setup).start();
    let messages = serde_json::json!([{"role": "user", "content": "secret-prompt"}]);
    let answer = gauge.ask(Request::chat("m").with("messages", messages).bearer("secret-client-key"));
    collector.named("task", 1);
    gauge.ask(Request::verdict(answer.task_id(), "failure").with("reason", "it said secret-answer"));
    collector.named("revise", 1);
    let metrics = gauge.metrics().0;
    gauge.stop();

    let spans = format!("{:?}", collector.spans().iter().map(|span| (&span.raw, &span.resource)).collect::<Vec<_>>());
    let access_log = std::fs::read_to_string(gauge.setup.path("access.log")).unwrap();
    assert!(spans.contains(answer.request_id()) && access_log.contains(answer.request_id()));
    for text in [spans, access_log, metrics, gauge.log()] {
        assert!(!text.contains("secret-"), "{text}");
    }
}
