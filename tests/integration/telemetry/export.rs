//! The way to the collector: protocols, TLS, and a collector that is down, slow or refusing.

use std::{sync::Arc, time::Instant};

use rustls::{RootCertStore, ServerConfig, pki_types::PrivatePkcs8KeyDer, server::WebPkiClientVerifier};

use super::{
    collector::{Collector, Manner},
    priced,
};
use crate::support::{Backend, ClosedPort, Gauge, Reply, Request, Setup, wait_until};

const PROTOCOLS: [&str; 2] = ["http/protobuf", "grpc"];
/// A request of its own task has three: itself, its attempt and the task.
const SPANS_PER_REQUEST: f64 = 3.0;

fn backend() -> Backend {
    Backend::always(Reply::chat(&[(0, "a")]))
}

fn drops_reach(gauge: &Gauge, least: f64) -> f64 {
    gauge.metric_reaches("streamgauge_dropped_total", &[("sink", "spans")], least)
}

/// A collector that takes only clients with its own certificate, and a setup that has the files.
fn collector_with_mutual_tls(setup: Setup) -> (Collector, Setup) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
    #[expect(deprecated, reason = "the program is built with ring alone")]
    let provider = Arc::new(rustls::crypto::ring::default_provider());
    let mut roots = RootCertStore::empty();
    roots.add(identity.cert.der().clone()).unwrap();
    let clients = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build().unwrap();
    let key = PrivatePkcs8KeyDer::from(identity.signing_key.serialize_der());
    let builder = ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions().unwrap();
    let builder = builder.with_client_cert_verifier(clients);
    let mut config = builder.with_single_cert(vec![identity.cert.der().clone()], key.into()).unwrap();
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    let setup = setup.file("cert.pem", identity.cert.pem()).file("key.pem", identity.signing_key.serialize_pem());
    (Collector::with_tls(Some(Arc::new(config).into())), setup)
}

#[test]
fn both_protocols_take_tls_headers_compression_and_a_resource_from_the_variables() {
    for (protocol, encoding) in PROTOCOLS.into_iter().zip(["content-encoding", "grpc-encoding"]) {
        let backend = backend();
        let (collector, setup) = collector_with_mutual_tls(priced(&backend, ""));
        let gauge = collector
            .fed_by(setup)
            .env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
            .env("OTEL_EXPORTER_OTLP_CERTIFICATE", "cert.pem")
            .env("OTEL_EXPORTER_OTLP_CLIENT_CERTIFICATE", "cert.pem")
            .env("OTEL_EXPORTER_OTLP_TRACES_CLIENT_KEY", "key.pem")
            .env("OTEL_EXPORTER_OTLP_HEADERS", "authorization=Basic%20YQ==,team=search")
            .env("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "")
            .env("OTEL_EXPORTER_OTLP_COMPRESSION", "gzip")
            .env("OTEL_RESOURCE_ATTRIBUTES", "deployment.environment.name=test")
            .start();
        gauge.ask(Request::chat("m"));
        let span = collector.named("POST", 1).remove(0);
        assert_eq!(
            [&span.headers["authorization"], &span.headers["team"], &span.headers[encoding]],
            ["Basic YQ==", "search", "gzip"]
        );
        assert_eq!(
            [&span.resource["service.name"], &span.resource["deployment.environment.name"]],
            ["streamgauge", "test"]
        );
    }
}

#[test]
fn a_collector_with_an_unknown_certificate_gets_nothing() {
    for protocol in PROTOCOLS {
        let backend = backend();
        let (collector, setup) = collector_with_mutual_tls(priced(&backend, ""));
        let other = rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap();
        let setup = setup.file("other.pem", other.cert.pem()).env("OTEL_EXPORTER_OTLP_CERTIFICATE", "other.pem");
        let setup = setup.env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).env("OTEL_EXPORTER_OTLP_TIMEOUT", "1500");
        let gauge = collector.fed_by(setup).start();
        gauge.ask(Request::chat("m"));
        gauge.wait_for_log("certificate");
        drops_reach(&gauge, SPANS_PER_REQUEST);
    }
}

#[test]
fn what_a_collector_refuses_is_counted_and_export_goes_on_once_it_relents() {
    for protocol in PROTOCOLS {
        let (backend, collector) = (backend(), Collector::start());
        collector.behave(Manner::Refuses);
        let gauge = collector.fed_by(priced(&backend, "")).env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).start();
        assert_eq!(gauge.ask(Request::chat("m")).status, 200);
        assert_eq!(drops_reach(&gauge, SPANS_PER_REQUEST), SPANS_PER_REQUEST);
        collector.behave(Manner::Takes);
        gauge.ask(Request::chat("m"));
        collector.named("task", 1);
        gauge.wait_for_log("takes spans again");
        assert_eq!(drops_reach(&gauge, 0.0), SPANS_PER_REQUEST);
    }
}

#[test]
fn a_busy_collector_is_tried_again_for_as_long_as_the_timeout_allows() {
    for protocol in PROTOCOLS {
        let (backend, collector) = (backend(), Collector::start());
        collector.behave(Manner::IsBusy);
        let gauge = collector.fed_by(priced(&backend, "")).env("OTEL_EXPORTER_OTLP_PROTOCOL", protocol).start();
        gauge.ask(Request::chat("m"));
        wait_until("five tries", || collector.busy_answers() >= 5);
        collector.behave(Manner::Takes);
        collector.named("task", 1);
        assert_eq!((collector.spans().len() as f64, drops_reach(&gauge, 0.0)), (SPANS_PER_REQUEST, 0.0));
    }
}

#[test]
fn spans_that_a_collector_rejects_in_a_good_answer_are_counted() {
    let (backend, collector) = (backend(), Collector::start());
    collector.behave(Manner::RejectsOneSpan);
    let gauge = collector.fed_by(priced(&backend, "")).start();
    gauge.ask(Request::chat("m").header("x-task-id", "still-open"));
    assert_eq!(drops_reach(&gauge, 1.0), 1.0);
}

#[test]
fn a_collector_that_is_down_is_named_in_the_log() {
    let (backend, closed) = (backend(), ClosedPort::new());
    let setup = priced(&backend, "").env("OTEL_EXPORTER_OTLP_ENDPOINT", &closed.url());
    let setup = setup.env("OTEL_EXPORTER_OTLP_TIMEOUT", "1000");
    let mut gauge = setup.env("OTEL_BSP_SCHEDULE_DELAY", "20").start();
    assert_eq!(gauge.ask(Request::chat("m")).status, 200);
    gauge.wait_for_log("Connection refused");
    gauge.stop();
}

#[test]
fn a_collector_that_hangs_holds_up_neither_streams_nor_the_exit_and_the_queue_is_bounded() {
    let (backend, collector) = (backend(), Collector::start());
    collector.behave(Manner::Hangs);
    let setup = priced(&backend, "").env("OTEL_BSP_MAX_QUEUE_SIZE", "2").env("OTEL_EXPORTER_OTLP_TIMEOUT", "30000");
    let mut gauge = collector.fed_by(setup).start();
    let began = Instant::now();
    (0..20).for_each(|_| assert_eq!(gauge.ask(Request::chat("m")).status, 200));
    // What is not dropped is in the export that hangs or in the queue.
    drops_reach(&gauge, 20.0 * SPANS_PER_REQUEST - 8.0);
    gauge.stop();
    assert!(began.elapsed().as_secs() < 25 && gauge.log().contains("last spans"), "{:?}", began.elapsed());
}

#[test]
fn the_last_spans_are_flushed_at_shutdown() {
    let (backend, collector) = (backend(), Collector::start());
    let mut gauge = collector.fed_by(priced(&backend, "")).env("OTEL_BSP_SCHEDULE_DELAY", "600000").start();
    gauge.ask(Request::chat("m"));
    gauge.stop();
    assert_eq!(collector.spans().len() as f64, SPANS_PER_REQUEST);
}

#[test]
fn a_certificate_that_cannot_be_used_stops_the_start_with_its_name() {
    let setup = priced(&backend(), "").file("ca.pem", "none").env("OTEL_EXPORTER_OTLP_CERTIFICATE", "ca.pem");
    let setup = setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", "https://127.0.0.1:1");
    let error = setup.run(&["serve", "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"]).error();
    assert!(error.contains("OTEL_EXPORTER_OTLP_CERTIFICATE holds no PEM certificate"), "{error}");
}
