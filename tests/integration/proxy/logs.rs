//! The program's own log.

use std::{
    io::{BufRead, BufReader},
    net::SocketAddr,
    process::Stdio,
};

use super::{backends, quick};
use crate::support::*;

#[test]
fn the_debug_log_tells_a_requests_story_by_its_id_and_the_default_level_says_nothing_of_it() {
    let (down, spare) = (Backend::always(Reply::error(503)), Backend::always(quick()));
    let rest = "[[routes]]\nbackends = ['a']\nfallbacks = ['b']\nfirst_token_timeout = '1m'\n[health]\neject_after = 1";
    let config = backends(&[(&down.url, ""), (&spare.url, "")]) + rest;
    let story = |level| {
        let mut gauge = Setup::new().config(&config).env("STREAMGAUGE_LOG", level).start();
        let answer = gauge.ask(Request::chat("m"));
        gauge.stop();
        gauge.log().lines().filter(|line| line.contains(answer.request_id())).collect::<Vec<_>>().join("\n")
    };
    assert_eq!(story("info"), "");
    let story = story("debug");
    let mut rest = story.as_str();
    for step in [
        "routed",
        r#"backend="a""#,
        "status=503 held=true",
        "ejected",
        "Retry([1])",
        r#"backend="b""#,
        "passed on",
        "outcome=ok",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("{step} is missing or out of order in\n{story}")).1;
    }
}

#[test]
fn a_log_that_nobody_reads_stops_no_stream_and_its_drops_are_counted() {
    let backend = Backend::always(quick());
    let setup = Setup::new().env("STREAMGAUGE_LOG", "debug");
    let serve = ["serve", "--backend", &backend.url, "--listen", "127.0.0.1:0", "--admin-listen", "127.0.0.1:0"];
    let mut server = Running(setup.command(&serve).stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap());
    let mut log = BufReader::new(server.0.stderr.take().unwrap()).lines();
    let line = log.find(|line| line.as_ref().unwrap().contains("listening")).unwrap().unwrap();
    let [proxy, admin] = ["proxy=", "admin="].map(|key| -> SocketAddr {
        line.split_whitespace().find_map(|word| word.strip_prefix(key)).unwrap().parse().unwrap()
    });
    // Each request logs five lines, which is more in all than the pipe and the queue hold.
    for _ in 0..2000 {
        assert_eq!(Request::chat("m").send(proxy).body, quick().body());
    }
    let metrics = Metrics(Request::get("/metrics").send(admin).text());
    assert!(metrics.sum("streamgauge_dropped_total", &[("sink", "log")]) > Some(0.0));
}
