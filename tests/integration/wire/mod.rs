//! What backends send, through the built program.

#[path = "../../wire/case.rs"]
pub mod case;

use std::thread;

use serde_json::{Value, json};

use self::case::Case;
use crate::support::{Answer, Backend, Gauge, Reply, Request, number};

fn reply(case: &Case) -> Reply {
    let response = &case.response;
    let head =
        response.headers.iter().fold(Reply::status(response.status), |reply, (name, value)| reply.header(name, value));
    let reply = response.writes.iter().fold(head, |reply, write| reply.at(write.at_ms).write(write.bytes()));
    if response.is_reset() { reply.reset() } else { reply }
}

/// The unit tests hold times to the microsecond. Here a token must lie between its write and the end of the request.
fn assert_recorded(case: &Case, record: &Value) {
    for (field, expected) in &case.expect {
        let (found, at) = (record.get(field).unwrap_or(&json!("absent")).clone(), format!("{field} of {}", case.name));
        match expected {
            Value::Array(gaps) => assert_eq!(found.as_array().map(Vec::len), Some(gaps.len()), "{at}"),
            Value::Number(_) if field == "tpot_ms" => assert!(found.is_number(), "{at}"),
            Value::Number(_) if field.ends_with("_ms") => {
                assert!((number(expected)..=number(&record["total_ms"])).contains(&number(&found)), "{at} is {found}");
            }
            _ => assert_eq!(&found, expected, "{at}"),
        }
    }
}

#[test]
fn every_case_passes_unchanged_and_gives_its_record() {
    let cases = Case::all();
    let replies: Vec<_> = cases.iter().map(reply).collect();
    let backend = Backend::start(move |request| match request.header("x-case") {
        Some(index) => replies[index.parse::<usize>().unwrap()].clone(),
        None => Reply::status(200),
    });
    let gauge = Gauge::in_front_of(&backend);
    let ask = |(index, case): (usize, &Case)| {
        let request = Request::post(&case.request.path, case.request.body.clone()).header("x-case", index);
        let exchange = gauge.open(request);
        thread::spawn(move || exchange.finish())
    };
    let clients: Vec<_> = cases.iter().enumerate().map(ask).collect();
    let answers: Vec<Answer> = clients.into_iter().map(|client| client.join().unwrap()).collect();

    let received = backend.received();
    assert_eq!(received.len(), cases.len());
    for (index, (case, answer)) in cases.iter().zip(&answers).enumerate() {
        let mut sent = case.request.body.clone();
        if case.lacks_stream_options() {
            sent["stream_options"] = json!({"include_usage": true});
        }
        let forwarded = received.iter().find(|request| request.headers["x-case"] == index.to_string()).unwrap();
        assert_eq!(forwarded.body, sent.to_string().as_bytes(), "{}", case.name);
        assert_eq!(
            (answer.status, answer.ended_cleanly),
            (case.response.status, !case.response.is_reset()),
            "{}",
            case.name
        );
        assert_eq!(answer.body, case.response.body(), "{}", case.name);
        assert_recorded(case, &gauge.record(answer));
    }
}

#[test]
fn what_cannot_be_parsed_reaches_the_client_whole() {
    let endless_line = Reply::stream().token("Low").write("data: ").write(vec![b'x'; 3 << 20]);
    let deep = Reply::stream().token("Low").event(format!("{}{}", "[".repeat(100_000), "]".repeat(100_000)));
    let not_sse = Reply::stream().write((0..=255).cycle().take(1 << 16).collect::<Vec<u8>>());
    let not_gzip = Reply::chat(&[(0, "Low")]).header("content-encoding", "gzip");
    let page = Reply::status(200).header("content-type", "text/html").write("<html>Sign in</html>");
    let replies = [endless_line, deep, not_sse, not_gzip, page];
    let backend = Backend::sequence(replies.clone());
    let gauge = Gauge::in_front_of(&backend);
    for (index, reply) in replies.iter().enumerate() {
        let asks_itself = index == 3;
        let request =
            if asks_itself { Request::chat("m").with("stream_options", json!({})) } else { Request::chat("m") };
        let answer = gauge.ask(request);
        assert!(answer.ended_cleanly && answer.body == reply.body(), "reply {index}");
        let record = gauge.record(&answer);
        assert_eq!((&record["outcome"], &record["partial"]), (&json!("unmeasured"), &json!(true)), "reply {index}");
    }
}

#[test]
fn large_embeddings_still_give_their_usage() {
    let data = vec![json!({"object": "embedding", "embedding": vec![-0.012_345_678; 1024]}); 200];
    let reply = Reply::json(200, json!({"data": data, "model": "e", "usage": {"prompt_tokens": 4321}}));
    let backend = Backend::always(reply.clone());
    let gauge = Gauge::in_front_of(&backend);
    let answer = gauge.ask(Request::post("/v1/embeddings", json!({"model": "e", "input": "hi"})));
    assert!(answer.body.len() > 2 << 20 && answer.body == reply.body());
    let record = gauge.record(&answer);
    assert_eq!(json!([record["outcome"], record["input_tokens"], record["partial"]]), json!(["ok", 4321, false]));
}

#[test]
fn a_cancelled_stream_is_estimated_from_its_text_and_not_its_image() {
    let backend = Backend::always(Reply::stream().role().token("Low").token(" tide").token(" now").hang());
    let gauge = Gauge::in_front_of(&backend);
    let image =
        json!({"type": "image_url", "image_url": {"url": format!("data:image/png;base64,{}", "iVBO".repeat(50_000))}});
    let text = json!({"type": "text", "text": "When is the tide low? ".repeat(100)});
    let mut exchange =
        gauge.open(Request::chat("m").with("messages", json!([{"role": "user", "content": [text, image]}])));
    exchange.read_until(" now");
    let record = gauge.record(&exchange.leave());
    assert_eq!(
        json!([record["outcome"], record["usage_source"], record["output_tokens"]]),
        json!(["cancelled", "estimated", 3])
    );
    assert!((500.0..750.0).contains(&number(&record["input_tokens"])), "{record}");
}
