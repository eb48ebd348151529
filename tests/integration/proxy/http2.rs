//! Clients that speak HTTP/2.

use std::{
    io::{Read, Write},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{Response, body::Incoming, client::conn::http2};
use hyper_util::rt::{TokioExecutor, TokioIo};
use nix::sys::signal::Signal;
use serde_json::Value;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
};

use super::{flood, quick};
use crate::support::*;

pub struct Client(http2::SendRequest<Full<Bytes>>);

impl Client {
    pub async fn over(io: impl AsyncRead + AsyncWrite + Unpin + Send + 'static) -> Self {
        let mut builder = http2::Builder::new(TokioExecutor::new());
        let (sender, connection) =
            builder.initial_stream_window_size(16_384).handshake(TokioIo::new(io)).await.unwrap();
        tokio::spawn(connection);
        Self(sender)
    }

    async fn to(gauge: &Gauge) -> Self {
        Self::over(TcpStream::connect(gauge.proxy).await.unwrap()).await
    }

    pub async fn chat(&mut self, padding: usize) -> Response<Incoming> {
        let request = hyper::Request::post("http://localhost/v1/chat/completions").header("x-pad", "x".repeat(padding));
        self.0.send_request(request.body(Request::chat("m").body.into()).unwrap()).await.unwrap()
    }
}

/// Reads the body as far as it goes, and then the record.
pub async fn finish(gauge: &Gauge, response: Response<Incoming>) -> (Vec<u8>, bool, Value) {
    let (head, mut body) = response.into_parts();
    let (mut bytes, mut is_clean) = (vec![], true);
    while is_clean && let Some(frame) = body.frame().await {
        is_clean = frame.map(|frame| bytes.extend(frame.into_data().unwrap())).is_ok();
    }
    let id = head.headers["x-streamgauge-request-id"].to_str().unwrap();
    (bytes, is_clean, gauge.get_when(&format!("/api/v1/requests/{id}"), |_| true))
}

#[tokio::test]
async fn streams_on_one_connection_end_each_in_their_own_way() {
    let broken = Reply::stream().token("Low").reset();
    let backend = Backend::sequence([Reply::stream().token("Low").hang(), broken.clone(), quick()]);
    let gauge = Gauge::in_front_of(&backend);
    let mut client = Client::to(&gauge).await;
    let left = client.chat(0).await;

    let (bytes, is_clean, record) = finish(&gauge, client.chat(0).await).await;
    assert_eq!((bytes, is_clean, record["outcome"].as_str()), (broken.body(), false, Some("truncated")));
    drop(left);
    tokio::time::sleep(Duration::from_millis(1000)).await;
    let asked = std::time::Instant::now();
    let response = client.chat(0).await;
    let waited = asked.elapsed().as_secs_f64() * 1e3;
    let (bytes, is_clean, record) = finish(&gauge, response).await;
    assert_eq!((bytes, is_clean, record["token_events"].as_u64()), (quick().body(), true, Some(2)));
    assert!(number(&record["dispatch_ms"]) <= waited, "{record}");
    backend.abandoned(0);
    assert_eq!(gauge.records(3)[0]["outcome"], "cancelled");
}

#[tokio::test]
async fn a_closed_window_is_the_clients_doing() {
    let reply = flood(30).finish("stop", 9, 30);
    let backend = Backend::always(reply.clone());
    let gauge = Gauge::in_front_of(&backend);
    let response = Client::to(&gauge).await.chat(0).await;
    tokio::time::sleep(Duration::from_millis(1500)).await;
    let (bytes, is_clean, record) = finish(&gauge, response).await;
    assert!(is_clean && bytes == reply.body());
    assert!(number(&record["client_blocked_ms"]) >= 750.0 && number(&record["max_gap_ms"]) >= 750.0, "{record}");
    assert!(number(&record["attempts"][0]["ended_ms"]) < number(&record["last_token_ms"]) - 500.0, "{record}");
}

#[tokio::test]
async fn an_oversized_head_is_refused_by_name() {
    let gauge = Gauge::in_front_of(&Backend::always(quick()));
    let (bytes, _, record) = finish(&gauge, Client::to(&gauge).await.chat(70_000).await).await;
    assert!(record["status"] == 431 && String::from_utf8(bytes).unwrap().contains("64 KiB"));
}

#[test]
fn sigterm_waits_for_a_client_that_is_behind_and_still_sends() {
    let frame = |kind: u8, flags: u8, stream: u8, payload: &[u8]| {
        [&(payload.len() as u32).to_be_bytes()[1..], &[kind, flags, 0, 0, 0, stream], payload].concat()
    };
    let (headers, data, settings, window_update, last_of_stream) = (1, 0, 4, 8, 1);
    let reply = flood(5).finish("stop", 9, 5);
    let backend = Backend::always(reply.clone());
    let mut gauge = Gauge::in_front_of(&backend);
    let mut socket = small_buffered(gauge.proxy);
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // In HPACK: POST, http, and the path.
    let head = frame(headers, 4, 1, b"\x83\x86\x04\x14/v1/chat/completions");
    let body = frame(data, last_of_stream, 1, &Request::chat("m").body);
    socket
        .write_all(&[&b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..], &frame(settings, 0, 0, &[]), &head, &body].concat())
        .unwrap();
    assert_eq!(gauge.records(1)[0]["outcome"], "ok");
    gauge.signal(Signal::SIGTERM);
    sleep_ms(1500);

    let (mut received, mut start) = (Vec::new(), [0; 9]);
    while start[3..5] != [data, last_of_stream] {
        socket.write_all(&frame(window_update, 0, 0, &1_u32.to_be_bytes())).unwrap();
        socket.read_exact(&mut start).unwrap();
        let mut payload = vec![0; u16::from_be_bytes([start[1], start[2]]).into()];
        socket.read_exact(&mut payload).unwrap();
        received.extend(payload.into_iter().filter(|_| start[3] == data));
    }
    assert!(received == reply.body());
    drop(socket);
    assert!(gauge.wait_for_exit().success());
}

#[tokio::test]
async fn streams_past_the_reserve_of_descriptors_are_overloaded_and_the_admin_listener_answers() {
    let gate = Gate::default();
    let backend = Backend::always(Reply::stream().token("Low").after(&gate).finish("stop", 9, 1));
    let gauge = Setup::new().config("workers = 1").backend(&backend).open_files(128).start();
    let mut client = Client::to(&gauge).await;
    let mut responses = Vec::new();
    for _ in 0..150 {
        responses.push(client.chat(0).await);
    }
    let count = |status| responses.iter().filter(|response| response.status() == status).count();
    assert_eq!([count(200), count(503)], [63, 87]);
    assert_eq!(gauge.get("/healthz").status, 200);
    gate.open();
    assert_eq!(finish(&gauge, responses.pop().unwrap()).await.2["outcome"], "overloaded");
    assert_eq!(backend.received()[0].header("via"), Some("2 streamgauge"));
}
