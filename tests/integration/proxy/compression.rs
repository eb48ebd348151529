//! Request bodies with a `content-encoding`.

use std::io::Read;

use flate2::{
    Compression,
    read::{GzEncoder, ZlibEncoder},
};
use serde_json::json;

use super::{backends, quick};
use crate::support::*;

const BODY: &[u8] =
    br#"{"model": "m", "stream": true, "messages": [{"role": "user", "content": "When is low tide?"}]}"#;
const BY_MODEL: &str = "[[routes]]\nmodel = 'llama*'\nbackends = ['a']\n[[routes]]\nmodel = 'm'\nbackends = ['b']\n";

fn compressed(coding: &str, plain: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    match coding {
        "gzip" => GzEncoder::new(plain, Compression::fast()).read_to_end(&mut bytes),
        "deflate" => ZlibEncoder::new(plain, Compression::fast()).read_to_end(&mut bytes),
        _ => zstd::stream::read::Encoder::new(plain, 1).unwrap().read_to_end(&mut bytes),
    }
    .unwrap();
    bytes
}

fn chat(coding: &str, body: Vec<u8>) -> Request {
    Request::chat("m").header("content-encoding", coding).body(body)
}

#[test]
fn a_compressed_request_is_routed_and_measured_by_its_model_and_sent_on_as_it_came() {
    let (other, own) = (Backend::always(quick()), Backend::always(quick()));
    let gauge = Gauge::with_config(&(backends(&[(&other.url, ""), (&own.url, "")]) + BY_MODEL));
    for coding in ["gzip", "deflate", "zstd"] {
        let record = gauge.record(&gauge.ask(chat(coding, compressed(coding, BODY))));
        let fields = ["model", "outcome", "token_events", "partial"].map(|field| record[field].clone());
        assert_eq!(fields, [json!("m"), json!("ok"), json!(2), json!(false)]);
        let got = own.received().pop().unwrap();
        assert_eq!((got.header("content-encoding"), &got.body), (Some(coding), &compressed(coding, BODY)));
    }
    assert!(other.requests().is_empty());
}

#[test]
fn a_fallback_with_another_model_gets_the_body_inflated() {
    let (down, spare) = (Backend::always(Reply::error(503)), Backend::always(quick()));
    let route = "[[routes]]\nbackends = ['a']\nfallbacks = [{ backend = 'b', model = 'small' }]";
    let gauge = Gauge::with_config(&(backends(&[(&down.url, ""), (&spare.url, "")]) + route));
    assert_eq!(gauge.ask(chat("zstd", compressed("zstd", BODY))).status, 200);
    let got = &spare.received()[0];
    assert_eq!((got.header("content-encoding"), &got.json()["model"]), (None, &json!("small")));
}

#[test]
fn a_body_that_inflates_past_max_body_is_a_413() {
    let backend = Backend::always(quick());
    let gauge = Gauge::with_config(&(backends(&[(&backend.url, "")]) + "[limits]\nmax_body = '2MiB'"));
    for coding in ["gzip", "zstd"] {
        let answer = gauge.ask(chat(coding, compressed(coding, &vec![b' '; 1 << 20]).repeat(100)));
        assert!(answer.status == 413 && answer.text().contains("once inflated"), "{}", answer.text());
    }
    assert!(backend.requests().is_empty());
}

#[test]
fn an_unreadable_body_is_refused_only_where_routing_needs_its_model() {
    let backend = Backend::always(quick());
    let both = backends(&[(backend.url.as_str(), ""); 2]);
    let (by_model, for_all) =
        (Gauge::with_config(&(both.clone() + BY_MODEL)), Gauge::with_config(&(both + "[[routes]]")));
    for (coding, status, cause) in [("gzip", 400, "corrupt"), ("br", 415, "gzip, deflate and zstd")] {
        let refused = by_model.ask(chat(coding, BODY.to_vec()));
        assert!(refused.status == status && refused.text().contains(cause), "{}", refused.text());
        let count = Request::new("POST", "/v1/messages/count_tokens").header("content-encoding", coding).body(BODY);
        assert_eq!(by_model.ask(count).status, status);
        let record = for_all.record(&for_all.ask(chat(coding, BODY.to_vec())));
        assert_eq!(
            [&record["status"], &record["partial"], &record["model"]],
            [&json!(200), &json!(true), &json!(null)]
        );
    }
    assert_eq!(by_model.ask(Request::new("POST", "/v1/files").header("content-encoding", "br").body(BODY)).status, 200);
    assert!(backend.received().iter().all(|got| got.body == BODY));
}
