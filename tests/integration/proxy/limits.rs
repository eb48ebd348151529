//! Clients that send too much, too slowly or too often.

use std::io::Read;

use super::{backends, flood, quick};
use crate::support::*;

fn limited(backend: &Backend, limits: &str) -> Gauge {
    Gauge::with_config(&format!("{}[limits]\n{limits}", backends(&[(&backend.url, "")])))
}

/// Sends the head of a request alone.
fn announce(gauge: &Gauge, length: usize) -> Exchange {
    gauge.open(Request::chat("m").body("").header("content-length", length))
}

#[test]
fn a_body_over_the_limit_is_refused_before_it_is_sent_and_also_while_it_is() {
    let backend = Backend::always(quick());
    let gauge = Gauge::in_front_of(&backend);
    let answer = announce(&gauge, (64 << 20) + 1).finish();
    assert!(answer.status == 413 && answer.text().contains("64 MiB"), "{}", answer.text());
    assert_eq!(gauge.record(&answer)["outcome"], "refused");

    let gauge = limited(&backend, "max_body = 1000");
    assert_eq!(gauge.ask(Request::chat("m").body(vec![b' '; 8 << 20])).status, 413);
    let mut chunked = Exchange::connect(gauge.proxy);
    chunked.write(b"POST /v1/embeddings HTTP/1.1\r\nhost: h\r\ntransfer-encoding: chunked\r\n\r\n1000\r\n");
    chunked.write(&[b' '; 2000]);
    assert_eq!((chunked.finish().status, backend.requests().len()), (413, 0));
}

#[test]
fn an_oversized_head_is_refused_by_name_and_recorded() {
    let gauge = Gauge::in_front_of(&Backend::always(quick()));
    let many = (0..150).fold(Request::chat("m"), |request, number| request.header(&format!("x-{number}"), 1));
    for request in [
        Request::chat("m").header("x-big", "x".repeat(70_000)),
        Request::chat("m").header("x-big", "x".repeat(2 << 20)),
        many,
    ] {
        let answer = gauge.ask(request);
        assert!(answer.status == 431 && answer.text().contains("64 KiB"), "{} {}", answer.status, answer.text());
        assert_eq!(gauge.record(&answer)["outcome"], "refused");
    }
}

#[test]
fn a_backends_own_431_is_passed_on() {
    let backend = Backend::always(Reply::error(431));
    assert_eq!(Gauge::in_front_of(&backend).ask(Request::chat("m")).body, Reply::error(431).body());
}

#[test]
fn silent_and_slow_clients_time_out_but_a_long_stream_does_not() {
    let backend = Backend::always(Reply::chat(&[(2500, "Low")]));
    let gauge = limited(&backend, "head_timeout = '1s'\nbody_timeout = '1s'");
    let long = gauge.open(Request::chat("m"));
    let slow_body = announce(&gauge, 100);
    let (silent, mut slow_head) = (Exchange::connect(gauge.proxy), Exchange::connect(gauge.proxy));
    slow_head.write(b"POST /v1/chat");
    for exchange in [silent, slow_head] {
        assert_eq!(exchange.socket().read(&mut [0]).unwrap(), 0);
    }
    let answer = slow_body.finish();
    assert!(answer.status == 408 && answer.text().contains("body_timeout"));
    assert!(long.finish().ended_cleanly);
}

#[test]
fn a_client_that_never_reads_is_dropped_with_its_backend() {
    let backend = Backend::always(flood(500).hang());
    let gauge = limited(&backend, "send_timeout = '300ms'");
    let _never_read = gauge.open(Request::chat("m"));
    assert_eq!(gauge.records(1)[0]["outcome"], "cancelled");
    backend.abandoned(0);
}

#[test]
fn dropping_a_client_does_not_hide_the_backends_error() {
    let backend = Backend::always(flood(50).event(r#"{"error": {"message": "engine died"}}"#));
    let gauge = limited(&backend, "send_timeout = '300ms'");
    let mut never_read = Exchange::connect_with_small_buffer(gauge.proxy);
    never_read.send(&Request::chat("m"));
    assert_eq!(gauge.records(1)[0]["outcome"], "stream_error");
}

#[test]
fn large_bodies_share_a_limit_that_leaves_small_ones_alone() {
    let backend = Backend::always(quick());
    let gauge = limited(&backend, "max_body = '1MiB'\nmax_buffered = '1MiB'");
    let large = || gauge.ask(Request::chat("m").with("padding", " ".repeat(500_000)));
    let mut hog = announce(&gauge, 1_000_000);
    hog.write(&[b' '; 900_000]);
    sleep_ms(500);
    let refused = wait_for("a refusal", || Some(large()).filter(|answer| answer.status == 503));
    assert!(refused.text().contains("max_buffered"));
    assert_eq!(gauge.ask(Request::chat("m")).status, 200);
    hog.leave();
    wait_until("room again", || large().status == 200);
}

#[test]
fn connections_past_the_limit_are_told_so() {
    let backend = Backend::always(quick());
    let gauge = limited(&backend, "max_connections = 2");
    let idle = [Exchange::connect(gauge.proxy), Exchange::connect(gauge.proxy)];
    let answer = gauge.ask(Request::chat("m"));
    assert!(answer.status == 503 && answer.text().contains("limit of 2 connections"));
    let record = gauge.record(&answer);
    assert!(record["outcome"] == "overloaded" && record["model"] == "m" && record["streamed"] == true, "{record}");
    assert_eq!(announce(&gauge, 100).finish().status, 503);
    drop(idle);
    wait_until("room again", || gauge.ask(Request::chat("m")).status == 200);
}

#[cfg(target_os = "linux")]
#[test]
fn running_out_of_descriptors_is_survived() {
    let backend = Backend::always(quick());
    let gauge = Gauge::in_front_of(&backend);
    gauge.record(&gauge.ask(Request::chat("m")));
    let limit = libc::rlimit { rlim_cur: 64, rlim_max: 64 };
    // SAFETY: the call only reads `limit`.
    let result = unsafe { libc::prlimit(gauge.pid() as i32, libc::RLIMIT_NOFILE, &limit, std::ptr::null_mut()) };
    assert_eq!(result, 0);
    let crowd: Vec<_> = (0..100).map(|_| Exchange::connect(gauge.proxy)).collect();
    gauge.wait_for_log("cannot accept");
    drop(crowd);
    wait_until("service again", || gauge.ask(Request::chat("m")).status == 200);
}
