//! Starting, reloading and stopping.

use std::io::Read;

use nix::sys::signal::Signal;
use serde_json::Value;

use super::{backends, of_attempts, quick, under_load};
use crate::support::*;

#[test]
fn what_keeps_it_from_starting_is_one_line() {
    let backend = Backend::always(quick());
    let (taken, free) = (backend.address.to_string(), "127.0.0.1:0");
    let cases = [
        (backend.url.as_str(), taken.as_str(), free, "l.db", "in use"),
        (&backend.url, free, &taken, "l.db", "in use"),
        (&backend.url, free, free, "no/such/folder/l.db", "no/such/folder"),
        ("ftp://127.0.0.1", free, free, "l.db", "http"),
    ];
    for (url, listen, admin, ledger, cause) in cases {
        let flags = ["serve", "--backend", url, "--listen", listen, "--admin-listen", admin, "--ledger", ledger];
        let error = Setup::new().run(&flags).error();
        assert!(error.lines().count() == 1 && error.contains(cause), "{error}");
    }
}

#[test]
fn ten_reloads_under_load_break_no_stream_and_a_bad_one_changes_nothing() {
    let reply = Reply::chat(&[(10, "Low"), (60, " tide")]);
    let pair = [Backend::always(reply.clone()), Backend::always(reply.clone())];
    let config = |turn: usize| format!("[backends.gpu-{turn}]\nurl = '{}'", pair[turn % 2].url);
    let gauge = Gauge::with_config(&config(0));
    let answers = under_load(&gauge, || {
        for turn in 1..=10 {
            gauge.reload(&config(turn));
            wait_until("the reload", || gauge.log().matches("reloaded").count() == turn);
            pair[turn % 2].wait_for(pair[turn % 2].received().len() + 4);
        }
    });
    assert!(answers.iter().all(|answer| answer.ended_cleanly && answer.body == reply.body()));
    gauge.reload("[backends.a]\nurll = 1");
    gauge.wait_for_log("keeping the old configuration");
    assert_eq!(gauge.record(&gauge.ask(Request::chat("m")))["backend"], "gpu-10");
    let reloads = |result| gauge.metrics().sum("streamgauge_config_reloads_total", &[("result", result)]);
    assert_eq!(["applied", "refused"].map(reloads), [Some(10.0), Some(1.0)]);
}

fn exported_outcomes(gauge: &Gauge) -> Vec<Value> {
    let lines = gauge.run(&["export", "requests"]).ok();
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["outcome"].take()).collect()
}

#[test]
fn sigterm_lets_streams_end_until_the_deadline_and_records_the_rest() {
    let gate = Gate::default();
    let begun = || Reply::stream().token("Low");
    let backend = Backend::sequence([begun().after(&gate).finish("stop", 9, 1), begun().hang(), Reply::silence()]);
    let mut gauge = Gauge::with_config(&format!("drain_timeout = '3s'\n{}", backends(&[(&backend.url, "")])));
    let [ending, endless, unanswered] = [1, 2, 3].map(|count| {
        let exchange = gauge.open(Request::chat("m"));
        backend.wait_for(count);
        sleep_ms(2);
        exchange
    });
    gauge.signal(Signal::SIGTERM);
    wait_until("/readyz to fail", || gauge.get("/readyz").status == 503);
    gate.open();
    assert_eq!([ending, endless, unanswered].map(|exchange| exchange.finish().ended_cleanly), [true, false, false]);
    assert!(gauge.wait_for_exit().success());
    assert_eq!(exported_outcomes(&gauge), ["ok", "interrupted", "interrupted"]);
}

#[test]
fn a_second_ctrl_c_does_not_wait_and_still_records() {
    let backend = Backend::always(Reply::stream().token("Low").hang());
    let mut gauge = Gauge::with_config(&format!("drain_timeout = '1h'\n{}", backends(&[(&backend.url, "")])));
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_until("Low");
    gauge.signal(Signal::SIGINT);
    gauge.wait_for_log("stopping");
    gauge.signal(Signal::SIGINT);
    assert!(gauge.wait_for_exit().success());
    assert_eq!(exported_outcomes(&gauge), ["interrupted"]);
}

#[test]
fn a_queued_request_moves_to_the_backend_that_a_reload_brings() {
    let (old, new) = (Backend::always(Reply::silence()), Backend::always(quick()));
    let gauge = Gauge::with_config(&backends(&[(&old.url, "max_in_flight = 1\nqueue_timeout = '1h'")]));
    let _running = gauge.open(Request::chat("m"));
    old.wait_for(1);
    let queued = gauge.open(Request::chat("m"));
    gauge.metric_reaches("streamgauge_requests_queued", &[], 1.0);
    gauge.reload(&format!("[backends.new]\nurl = '{}'", new.url));
    assert_eq!(queued.finish().body, quick().body());
}

#[test]
fn requests_that_wait_to_be_accepted_at_sigterm_are_served() {
    let backend = Backend::always(quick());
    let gauge = Gauge::with_config(&format!("workers = 1\n{}", backends(&[(&backend.url, "")])));
    gauge.signal(Signal::SIGSTOP);
    let waiting = [(); 4].map(|()| gauge.open(Request::chat("m")));
    gauge.signal(Signal::SIGTERM);
    gauge.signal(Signal::SIGCONT);
    assert_eq!(waiting.map(|exchange| exchange.finish().ended_cleanly), [true; 4]);
}

#[test]
fn the_last_answer_on_a_connection_reaches_a_slow_client_whole() {
    let (gate, mut body) = (Gate::default(), serde_json::from_slice::<Value>(&Reply::completion(9, 2).body()).unwrap());
    body["padding"] = " ".repeat(1_000_000).into();
    let reply = Reply::json(200, body).head_after(&gate);
    let backend = Backend::always(reply.clone());
    let mut gauge = Gauge::in_front_of(&backend);
    let open =
        ["close", "keep-alive"].map(|connection| gauge.open(Request::chat("m").header("connection", connection)));
    backend.wait_for(2);
    gauge.signal(Signal::SIGTERM);
    sleep_ms(300);
    gate.open();
    for exchange in open {
        let mut wire = Vec::new();
        while exchange.socket().take(16 << 10).read_to_end(&mut wire).unwrap() > 0 {
            sleep_ms(10);
        }
        assert!(wire.ends_with(&reply.body()), "{} bytes", wire.len());
    }
    assert!(gauge.wait_for_exit().success());
    assert_eq!(exported_outcomes(&gauge), ["ok", "ok"]);
}

#[test]
fn a_stream_keeps_its_price_when_a_reload_removes_its_backend() {
    let gate = Gate::default();
    let backend = Backend::always(Reply::stream().token("Low").after(&gate).finish("stop", 9, 1));
    let config = |name, terms, price| {
        format!("[backends.{name}]\nurl = '{}'\n{terms}\n[prices.'*']\ninput = 0\noutput = {price}", backend.url)
    };
    let gauge = Gauge::with_config(&config("hourly", "hourly_usd = 3600", 1));
    let open = [("by-token", 2), ("last", 3)].into_iter().zip(1..).map(|((name, price), turn)| {
        let mut exchange = gauge.open(Request::chat("m"));
        exchange.read_until("Low");
        gauge.reload(&config(name, "", price));
        wait_until("the reload", || gauge.log().matches("reloaded").count() == turn);
        exchange
    });
    let open: Vec<_> = open.collect();
    gate.open();
    let records: Vec<_> = open.into_iter().map(|exchange| gauge.record(&exchange.finish())).collect();
    assert_eq!((&records[0]["cost_source"], &records[1]["cost_usd"]), (&"hourly".into(), &"0.000002".into()));
    assert_eq!(gauge.record(&gauge.ask(Request::chat("m")))["cost_usd"], "0.000003");
}

#[test]
fn a_reload_does_not_restart_the_wait_in_a_queue() {
    let backend = Backend::always(Reply::silence());
    let config = backends(&[(&backend.url, "max_in_flight = 1\nqueue_timeout = '3s'")]);
    let gauge = Gauge::with_config(&config);
    let _running = gauge.open(Request::chat("m"));
    backend.wait_for(1);
    let queued = gauge.open(Request::chat("m"));
    gauge.metric_reaches("streamgauge_requests_queued", &[], 1.0);
    gauge.reload(&config);
    let record = gauge.record(&queued.finish());
    assert!(record["outcome"] == "overloaded" && (3000.0..6000.0).contains(&number(&record["total_ms"])), "{record}");
}

#[test]
fn a_retry_goes_to_the_backends_that_a_reload_has_brought() {
    let gate = Gate::default();
    let (failing, healthy) = (Backend::always(Reply::error(500).head_after(&gate)), Backend::always(quick()));
    let config = |name: &str| {
        let route = format!("[backends.{name}]\nurl = '{}'\n[[routes]]\nbackends = ['a']\n", healthy.url);
        backends(&[(&failing.url, "")]) + &route + &format!("fallbacks = ['{name}']")
    };
    let gauge = Gauge::with_config(&config("old"));
    let exchange = gauge.open(Request::chat("m"));
    failing.wait_for(1);
    gauge.reload(&config("new"));
    gauge.wait_for_log("reloaded");
    gate.open();
    assert_eq!(of_attempts(&gauge.record(&exchange.finish()), "backend"), ["a", "new"]);
}

#[test]
fn a_reload_during_a_pause_is_followed() {
    let (limited, healthy) = (Backend::always(Reply::error(429).header("retry-after", 3)), Backend::always(quick()));
    let config = |route| backends(&[(&limited.url, ""), (&healthy.url, "")]) + "[[routes]]\n" + route;
    let gauge = Gauge::with_config(&config("backends = ['a']"));
    let exchange = gauge.open(Request::chat("m"));
    limited.wait_for(1);
    sleep_ms(200);
    gauge.reload(&config("backends = ['a']\nfallbacks = ['b']"));
    assert_eq!(of_attempts(&gauge.record(&exchange.finish()), "backend"), ["a", "b"]);
}
