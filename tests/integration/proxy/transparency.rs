//! What crosses the proxy unchanged, and the little that does not.

use std::{
    io::{self, Read, Write},
    net::TcpListener,
    thread,
    time::Duration,
};

use serde_json::json;

use super::{backends, of_attempts, quick};
use crate::support::*;

#[test]
fn headers_go_on_except_ours_and_those_of_the_hop() {
    let backend = Backend::always(quick().header("x-request-id", "req_9").header("keep-alive", "timeout=5"));
    let gauge = Gauge::with_config(&backends(&[(&format!("{}/base/v2?v=1", backend.url.trim_end_matches("/v1")), "")]));
    let dropped = [
        ("x-task-id", "t"),
        ("x-task-type", "k"),
        ("x-task-labels", "a=b"),
        ("connection", "x-hop"),
        ("x-hop", "1"),
        ("te", "trailers"),
        ("proxy-authorization", "p"),
    ];
    let request = Request::post("/v1/chat/completions?q=2", json!({"model": "m", "stream": true}));
    let request = dropped.iter().fold(request, |request, (name, value)| request.header(name, value));
    let answer = gauge.ask(
        request.bearer("own").header("x-custom", "kept").header("accept-encoding", "gzip").header("host", "elsewhere"),
    );

    let got = &backend.received()[0];
    assert_eq!(got.path, "/base/v2/chat/completions?v=1&q=2");
    assert!(dropped.iter().all(|(name, _)| got.header(name).is_none()), "{:?}", got.headers);
    let kept = ["authorization", "x-custom", "accept-encoding", "host"].map(|name| got.header(name).unwrap());
    assert_eq!(kept, ["Bearer own", "kept", "identity", &backend.address.to_string()]);
    assert_eq!(
        (answer.task_id(), answer.header("x-accel-buffering"), answer.header("keep-alive")),
        ("t", Some("no"), None)
    );
    let record = gauge.record(&answer);
    assert_eq!((&record["backend_request_id"], &record["labels"]), (&json!("req_9"), &json!({"a": "b"})));
}

#[test]
fn each_event_is_passed_on_before_the_next_exists() {
    let gate = Gate::default();
    let reply = Reply::stream().token("Low").after(&gate).token(" tide").finish("stop", 9, 2);
    let backend = Backend::always(reply.clone());
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_until("Low");
    gate.open();
    let answer = exchange.finish();
    assert_eq!(answer.body, reply.body());
    assert_eq!(backend.received()[0].json()["stream_options"], json!({"include_usage": true}));
    assert_eq!(gauge.record(&answer)["usage_source"], "reported");
}

#[test]
fn a_backend_that_refuses_to_be_asked_for_usage_is_asked_once() {
    let backend = Backend::start(|got| match got.json().get("stream_options") {
        Some(_) => Reply::json(422, json!({"detail": "stream_options: extra fields not permitted"})),
        None => quick(),
    });
    let gauge = Gauge::in_front_of(&backend);
    let outcomes = |model| of_attempts(&gauge.record(&gauge.ask(Request::chat(model))), "outcome").join(" ");
    assert_eq!([outcomes("m"), outcomes("m"), outcomes("other")], ["rejected ok", "ok", "rejected ok"]);
    assert_eq!(backend.received()[1].body, Request::chat("m").body);
}

#[test]
fn another_400_is_passed_on_and_asking_can_be_switched_off() {
    let backend = Backend::always(Reply::error(400));
    let answer = Gauge::in_front_of(&backend).ask(Request::chat("m"));
    assert_eq!((answer.status, answer.body, backend.received().len()), (400, Reply::error(400).body(), 1));
    Gauge::with_config(&backends(&[(&backend.url, "ask_for_usage = false")])).ask(Request::chat("m"));
    assert_eq!(backend.received()[1].body, Request::chat("m").body);
}

#[test]
fn malformed_json_goes_on_as_it_is_and_is_recorded() {
    let backend = Backend::always(Reply::error(400));
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[[routes]]\nmodel = 'chat*'"));
    let body = &b"{\"model\": \"m\", \"stream\": tr\xff"[..];
    let record = gauge.record(&gauge.ask(Request::chat("m").body(body)));
    assert_eq!(backend.received()[0].body, body);
    assert_eq!((&record["outcome"], &record["model"]), (&json!("rejected"), &json!(null)));
}

#[test]
fn a_large_chunked_upload_arrives_whole() {
    let backend = Backend::always(Reply::completion(9, 2));
    let gauge = Gauge::in_front_of(&backend);
    let body = json!({"model": "m", "messages": [{"role": "user", "content": "tide ".repeat(200_000)}]}).to_string();
    let mut exchange = Exchange::connect(gauge.proxy);
    exchange.write(b"POST /v1/chat/completions HTTP/1.1\r\nhost: h\r\ntransfer-encoding: chunked\r\n\r\n");
    for piece in body.as_bytes().chunks(70_000).chain([&[][..]]) {
        exchange.write(&[format!("{:x}\r\n", piece.len()).as_bytes(), piece, b"\r\n"].concat());
    }
    assert_eq!(gauge.record(&exchange.finish())["outcome"], "ok");
    assert!(backend.received()[0].body == body.as_bytes());
}

#[test]
fn other_calls_pass_through_unrecorded_and_none_leaves_the_base_path() {
    let backend = Backend::start(|got| Reply::json(200, json!({"asked": format!("{} {}", got.method, got.path)})));
    let gauge = Gauge::in_front_of(&backend);
    for (method, path) in [("GET", "/v1/models"), ("DELETE", "/v1/files/f?x=1"), ("POST", "/v1/messages/count_tokens")]
    {
        let answer = gauge.ask(Request::new(method, path));
        assert_eq!(answer.json()["asked"], format!("{method} {path}"));
        assert_eq!(answer.header("x-streamgauge-request-id"), None);
    }
    let other = Backend::always(quick());
    let absolute = gauge.ask(Request::get(&format!("http://{}/v1/models", other.address)));
    assert_eq!((absolute.json()["asked"].as_str(), other.requests().len()), (Some("GET /v1/models"), 0));
    assert_eq!(["/v1/%2e%2e/metrics", "/metrics"].map(|path| gauge.ask(Request::get(path)).status), [400, 404]);
    assert_eq!(backend.requests().len(), 4);
}

#[test]
fn one_backend_without_routes_is_never_asked_twice() {
    let backend = Backend::sequence([Reply::error(503).header("retry-after", 1), Reply::hang_up(), quick()]);
    let gauge = Gauge::in_front_of(&backend);
    let unavailable = gauge.ask(Request::chat("m"));
    assert_eq!((unavailable.status, unavailable.header("x-should-retry")), (503, None));
    assert_eq!(gauge.ask(Request::chat("m")).status, 502);
    assert_eq!(backend.received().len(), 2);
}

#[test]
fn a_connection_is_used_again_unless_the_backend_has_closed_it() {
    let backend = Backend::always(quick());
    let gauge = Gauge::with_config(&format!("workers = 1\n{}", backends(&[(&backend.url, "")])));
    let ask = || assert!(gauge.ask(Request::chat("m")).ended_cleanly);
    ask();
    ask();
    backend.close_connections();
    sleep_ms(100);
    ask();
    assert_eq!(backend.received().iter().map(|got| got.connection).collect::<Vec<_>>(), [0, 0, 1]);
}

#[test]
fn no_request_fails_on_one_of_many_closed_connections() {
    let gate = Gate::default();
    let backend = Backend::always(quick().head_after(&gate));
    let gauge = Gauge::with_config(&format!("workers = 1\n{}", backends(&[(&backend.url, "")])));
    let open: Vec<_> = (0..200).map(|_| gauge.open(Request::chat("m"))).collect();
    backend.wait_for(200);
    gate.open();
    open.into_iter().for_each(|exchange| assert!(exchange.finish().ended_cleanly));
    backend.close_connections();
    sleep_ms(100);
    assert_eq!(gauge.ask(Request::chat("m")).status, 200);
}

#[test]
fn cookies_are_joined_and_a_checksum_goes_only_with_its_own_body() {
    let backend = Backend::always(quick());
    let gauge = Gauge::in_front_of(&backend);
    for is_streamed in [true, false] {
        let body = json!({"model": "m", "stream": is_streamed}).to_string();
        let head = "POST /v1/chat/completions HTTP/1.1\r\nhost: h\r\ncookie: a=1\r\ncookie: b=2\r\ncontent-md5: x";
        let mut exchange = Exchange::connect(gauge.proxy);
        exchange.write(format!("{head}\r\ncontent-length: {}\r\n\r\n{body}", body.len()).as_bytes());
        exchange.finish();
    }
    let got = backend.received();
    assert_eq!(got[0].header("cookie"), Some("a=1; b=2"));
    assert_eq!([got[0].header("content-md5"), got[1].header("content-md5")], [None, Some("x")]);
}

#[test]
fn an_upload_goes_on_after_an_early_200() {
    const SIZE: u64 = 16 << 20;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let gauge = Gauge::with_config(&backends(&[(&format!("http://{}", listener.local_addr().unwrap()), "")]));
    let backend = thread::spawn(move || {
        let (mut socket, _) = listener.accept().unwrap();
        socket.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        socket.write_all(b"HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n").unwrap();
        sleep_ms(200);
        let read = io::copy(&mut (&socket).take(SIZE), &mut io::sink()).unwrap();
        socket.write_all(b"ok").unwrap();
        (read, socket)
    });
    assert_eq!(gauge.ask(Request::new("POST", "/v1/files").body(vec![b'x'; SIZE as usize])).text(), "ok");
    assert_eq!(backend.join().unwrap().0, SIZE);
}

#[test]
fn an_event_that_the_socket_takes_only_in_part_arrives_whole_and_in_order() {
    let gate = Gate::default();
    let begun = Reply::stream().token("Low").after(&gate);
    let paced = |reply: Reply, step: u64| reply.token(&step.to_string().repeat(9000)).at(step * 10);
    let reply = (10..100).fold(begun, paced).finish("stop", 9, 91);
    let backend = Backend::always(reply.clone());
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = gauge.open(Request::chat("m"));
    exchange.read_until("Low");
    gate.open();
    sleep_ms(1500);
    let answer = exchange.finish();
    assert!(answer.ended_cleanly && answer.body == reply.body());
    let record = gauge.record(&answer);
    assert!(record["token_events"] == 91 && number(&record["client_blocked_ms"]) >= 500.0, "{}", record["stalls"]);
}

#[test]
fn a_stream_to_an_http_1_0_client_has_no_chunk_framing() {
    let reply = Reply::chat(&[(30, "Low"), (60, " tide"), (90, ".")]);
    let backend = Backend::always(reply.clone());
    let gauge = Gauge::in_front_of(&backend);
    let request = String::from_utf8(Request::chat("m").bytes(gauge.proxy)).unwrap().replace("HTTP/1.1", "HTTP/1.0");
    let (exchange, mut wire) = (Exchange::connect(gauge.proxy), String::new());
    exchange.socket().write_all(request.as_bytes()).unwrap();
    exchange.socket().read_to_string(&mut wire).unwrap();
    assert_eq!(wire.split_once("\r\n\r\n").unwrap().1.as_bytes(), reply.body());
}

#[test]
fn a_task_id_that_is_not_ascii_comes_back() {
    let backend = Backend::always(quick());
    assert_eq!(Gauge::in_front_of(&backend).ask(Request::chat("m").header("x-task-id", "é-ü")).task_id(), "é-ü");
}

#[test]
fn via_is_added_in_both_directions_and_a_space_before_a_headers_colon_is_removed() {
    let backend = Backend::always(quick().header("x-spaced ", "kept"));
    let answer = Gauge::in_front_of(&backend).ask(Request::chat("m"));
    assert_eq!([answer.header("via"), backend.received()[0].header("via")], [Some("1.1 streamgauge"); 2]);
    assert_eq!((answer.status, answer.header("x-spaced")), (200, Some("kept")));
}

#[test]
fn a_websocket_upgrade_is_told_to_use_http() {
    let backend = Backend::always(quick());
    let upgrade = Request::get("/v1/responses").header("connection", "Upgrade").header("upgrade", "WebSocket");
    assert_eq!((Gauge::in_front_of(&backend).ask(upgrade).status, backend.requests().len()), (426, 0));
}

#[test]
fn a_whole_answer_keeps_its_length_and_a_stream_that_is_labelled_as_one_loses_only_its_usage() {
    let usage = format!("data: {}\n\n", json!({"choices": [], "usage": {"prompt_tokens": 9, "completion_tokens": 1}}));
    let events = Reply::stream().token("Low").event(chunk(json!({}), Some("stop"))).body();
    let mislabelled = Reply::labelled_json(200, [&events[..], usage.as_bytes()].concat());
    let whole = Reply::completion(9, 1);
    let backend = Backend::sequence([whole.clone(), mislabelled]);
    let gauge = Gauge::in_front_of(&backend);
    assert_eq!(gauge.ask(Request::chat("m")).header("content-length"), Some(whole.body().len().to_string().as_str()));
    let answer = gauge.ask(Request::chat("m"));
    assert_eq!((answer.ended_cleanly, &answer.body), (true, &events));
    assert_eq!(gauge.record(&answer)["usage_source"], "reported");
}

#[test]
fn a_connection_serves_what_was_sent_during_a_stream_unless_it_was_to_close() {
    let backend = Backend::always(Reply::chat(&[(0, "Low"), (100, " tide"), (200, " now")]));
    let gauge = Gauge::in_front_of(&backend);
    let mut exchange = gauge.open(Request::chat("first"));
    exchange.read_until(" tide");
    exchange.write(&Request::chat("second").header("connection", "close").bytes(gauge.proxy));
    assert!(exchange.read_to_end().text().ends_with("[DONE]\n\n"));

    let mut rest = String::new();
    std::io::Read::read_to_string(&mut exchange.socket(), &mut rest).unwrap();
    assert!(rest.ends_with("[DONE]\n\n\r\n0\r\n\r\n"), "{rest}");
    let records = gauge.records(2);
    assert!(records.iter().all(|record| record["outcome"] == "ok" && record["token_events"] == 3), "{records:?}");
}
