//! Arrival and delivery.

use nix::sys::signal::Signal;

use super::{backends, burst, flood, quick};
use crate::support::*;

#[test]
fn the_first_token_is_timed_and_not_the_role_chunk() {
    let backend = Backend::always(Reply::chat(&[(140, "Low"), (170, " tide"), (230, ".")]));
    let gauge = Gauge::in_front_of(&backend);
    let answer = gauge.ask(Request::chat("m"));
    let record = gauge.record(&answer);
    let times =
        ["dispatch_ms", "first_byte_ms", "first_token_ms", "last_token_ms", "total_ms"].map(|at| number(&record[at]));
    assert!(times.is_sorted() && times[2] >= 140.0 && times[3] >= 230.0, "{record}");
    assert!(times[2] <= answer.ms_until("Low") + 1.0, "{record}");
    assert!((number(&record["tpot_ms"]) - (times[3] - times[2]) / 2.0).abs() < 0.01, "{record}");
    assert_eq!(record["client_blocked_ms"], 0.0);
    assert_eq!(record["arrival_clock"], if cfg!(target_os = "linux") { "kernel" } else { "read" });
}

#[cfg(target_os = "linux")]
#[test]
fn time_before_a_stopped_proxy_reads_counts_on_new_and_kept_connections() {
    let backend = Backend::always(quick());
    let gauge = Gauge::in_front_of(&backend);
    let mut kept = gauge.open(Request::chat("m"));
    kept.read_to_end();

    gauge.signal(Signal::SIGSTOP);
    sleep_ms(50);
    kept.send(&Request::chat("m"));
    let new = gauge.open(Request::chat("m"));
    sleep_ms(300);
    gauge.signal(Signal::SIGCONT);
    for answer in [new.finish(), kept.finish()] {
        let record = gauge.record(&answer);
        assert!(number(&record["first_token_ms"]) >= 300.0 && number(&record["dispatch_ms"]) >= 300.0, "{record}");
        assert!(number(&record["client_rtt_ms"]) > 0.0, "{record}");
    }
}

#[test]
fn an_idle_connection_does_not_age_its_next_request() {
    let backend = Backend::always(quick());
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = Exchange::connect(gauge.proxy);
    for stray_bytes in ["", "", "\r\n"] {
        exchange.write(stray_bytes.as_bytes());
        sleep_ms(300);
        exchange.send(&Request::chat("m"));
        let answer = exchange.read_to_end();
        let (record, waited) = (gauge.record(answer), answer.ms_until("Low"));
        assert!(number(&record["first_token_ms"]) <= waited + 1.0, "{record}");
    }
}

#[test]
fn a_slow_upload_counts_from_its_first_bytes() {
    let backend = Backend::always(quick());
    let gauge = Gauge::in_front_of(&backend);
    let (mut exchange, bytes) = (Exchange::connect(gauge.proxy), Request::chat("m").bytes(gauge.proxy));
    exchange.write(&bytes[..20]);
    sleep_ms(1000);
    exchange.write(&bytes[20..]);
    assert!(number(&gauge.record(&exchange.finish())["dispatch_ms"]) >= 1000.0);
}

#[cfg(target_os = "linux")]
#[test]
fn a_stall_of_the_proxy_is_put_down_to_it_and_trips_no_deadline() {
    let steady = |reply: Reply, step: u64| reply.at(step * 25).write(": ping\n\n").token(" tide");
    let backend = Backend::always((1..120).fold(Reply::stream().token("Low"), steady).finish("stop", 9, 120));
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[[routes]]\nstall_timeout = '1s'"));
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_until("tide");
    gauge.signal(Signal::SIGSTOP);
    sleep_ms(1500);
    gauge.signal(Signal::SIGCONT);
    let record = gauge.record(&exchange.finish());
    assert_eq!(record["outcome"], "ok");
    assert!(number(&record["proxy_delay_ms"]) >= 1000.0, "{record}");
    assert!(record["stalls"].as_array().unwrap().iter().any(|stall| number(&stall["proxy_ms"]) >= 1000.0), "{record}");
}

#[test]
fn a_client_that_stops_reading_is_blamed_and_trips_no_stall_timeout() {
    let reply = flood(500).finish("stop", 9, 500);
    let backend = Backend::always(reply.clone());
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[[routes]]\nstall_timeout = '1500ms'"));
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_head();
    sleep_ms(3000);
    let answer = exchange.finish();
    assert!(answer.ended_cleanly && answer.body == reply.body());
    let record = gauge.record(&answer);
    let blocked = number(&record["client_blocked_ms"]);
    assert_eq!(record["outcome"], "ok");
    assert!(
        blocked >= 1500.0 && number(&record["proxy_delay_ms"]) < blocked / 2.0,
        "{blocked} {}",
        record["proxy_delay_ms"]
    );
    let stalls = record["stalls"].as_array().unwrap();
    let longest = stalls.iter().max_by_key(|stall| number(&stall["gap_ms"]) as u64).unwrap();
    assert!(number(&longest["client_ms"]) > 0.8 * number(&longest["gap_ms"]), "{longest}");
}

#[test]
fn tokens_that_a_slow_client_was_sent_count_though_others_wait_behind_them() {
    // With the head, a burst goes through hyper. After it, past hyper.
    for reply in [burst(), Reply::stream().at(100).write(burst().body())] {
        let backend = Backend::always(reply.hang());
        let gauge = Gauge::in_front_of(&backend);
        let mut exchange = Exchange::connect_with_small_buffer(gauge.proxy);
        exchange.send(&Request::chat("m"));
        exchange.read_until(" tide");
        let answer = exchange.leave();
        let record = gauge.record(&answer);
        assert!(
            record["status"] == 200 && number(&record["first_token_ms"]) <= answer.ms_until("Low") + 1.0,
            "{record}"
        );
        let received = answer.text().matches("\n\n").count() as f64;
        assert!((received..1000.0).contains(&number(&record["token_events"])), "{received} {record}");
    }
}

#[cfg(target_os = "linux")]
#[test]
fn a_client_that_gave_up_on_a_stopped_proxy_keeps_its_model_and_its_wait() {
    let backend = Backend::always(quick());
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[slo]\nttft = '200ms'"));
    gauge.signal(Signal::SIGSTOP);
    sleep_ms(50);
    let (sized, mut chunked) = (gauge.open(Request::chat("m")), Exchange::connect(gauge.proxy));
    chunked.write(b"POST /v1/chat/completions HTTP/1.1\r\nhost: h\r\ntransfer-encoding: chunked\r\n\r\n");
    chunked.write(b"d\r\n{\"model\":\"m\",\r\ne\r\n\"stream\":true}\r\n0\r\n\r\n");
    sleep_ms(600);
    drop((sized, chunked));
    gauge.signal(Signal::SIGCONT);
    for record in gauge.records(2) {
        assert!(record["outcome"] == "cancelled" && record["model"] == "m" && record["streamed"] == true, "{record}");
        assert!(number(&record["total_ms"]) >= 500.0, "{record}");
    }
    assert_eq!(gauge.get("/api/v1/scorecard").json()["groups"][0]["slo_attainment"], 0.0);
}
