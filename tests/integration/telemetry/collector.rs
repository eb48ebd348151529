//! An OTLP receiver for both protocols, which can also be slow or refuse.

use std::{convert::Infallible, io::Read, sync::Arc};

use bytes::Bytes;
use http::{HeaderMap, Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::{Body, Incoming};
use hyper_util::{
    rt::{TokioExecutor, TokioIo},
    server::conn::auto,
};
use opentelemetry_proto::tonic::{
    collector::trace::v1::{ExportTracePartialSuccess, ExportTraceServiceRequest, ExportTraceServiceResponse},
    common::v1::{KeyValue, any_value},
    trace::v1,
};
use parking_lot::Mutex;
use prost::Message;
use serde_json::{Map, Value};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpListener,
    sync::oneshot,
};
use tokio_rustls::TlsAcceptor;

use crate::support::{Setup, wait_for};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Manner {
    #[default]
    Takes,
    RejectsOneSpan,
    Refuses,
    /// It asks for another try.
    IsBusy,
    Hangs,
}

#[derive(Clone, Debug)]
pub struct Span {
    pub raw: v1::Span,
    pub attributes: Map<String, Value>,
    pub resource: Map<String, Value>,
    /// Of the export that brought it.
    pub headers: HeaderMap,
}

#[derive(Default)]
struct State {
    manner: Manner,
    spans: Vec<Span>,
    busy_answers: usize,
}

pub struct Collector {
    pub url: String,
    state: Arc<Mutex<State>>,
    _stop: oneshot::Sender<()>,
}

impl Collector {
    pub fn start() -> Self {
        Self::with_tls(None)
    }

    pub fn with_tls(tls: Option<TlsAcceptor>) -> Self {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("{}://{}", if tls.is_some() { "https" } else { "http" }, listener.local_addr().unwrap());
        let (state, (stop, stopped)) = (Arc::<Mutex<State>>::default(), oneshot::channel());
        let shared = state.clone();
        runtime.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let Some(tls) = &tls else {
                    serve(stream, shared.clone());
                    continue;
                };
                if let Ok(stream) = tls.accept(stream).await {
                    serve(stream, shared.clone());
                }
            }
        });
        std::thread::spawn(move || runtime.block_on(stopped));
        Self { url, state, _stop: stop }
    }

    pub fn behave(&self, manner: Manner) {
        self.state.lock().manner = manner;
    }

    pub fn fed_by(&self, setup: Setup) -> Setup {
        setup.env("OTEL_EXPORTER_OTLP_ENDPOINT", &self.url).env("OTEL_BSP_SCHEDULE_DELAY", "20")
    }

    pub fn busy_answers(&self) -> usize {
        self.state.lock().busy_answers
    }

    pub fn spans(&self) -> Vec<Span> {
        self.state.lock().spans.clone()
    }

    /// Waits for that many spans whose names begin so, and gives them in order of their start.
    #[track_caller]
    pub fn named(&self, beginning: &str, count: usize) -> Vec<Span> {
        wait_for(&format!("{count} spans named {beginning}"), || {
            let mut spans = self.spans();
            spans.retain(|span| span.raw.name.starts_with(beginning));
            spans.sort_by_key(|span| span.raw.start_time_unix_nano);
            (spans.len() >= count).then_some(spans)
        })
    }
}

pub fn hex(id: &[u8]) -> String {
    id.iter().map(|byte| format!("{byte:02x}")).collect()
}

fn serve(stream: impl AsyncRead + AsyncWrite + Send + Unpin + 'static, state: Arc<Mutex<State>>) {
    let service = hyper::service::service_fn(move |request| answer(request, state.clone()));
    let server = auto::Builder::new(TokioExecutor::new());
    tokio::spawn(server.serve_connection(TokioIo::new(stream), service).into_owned());
}

async fn answer(
    request: Request<Incoming>,
    state: Arc<Mutex<State>>,
) -> hyper::Result<Response<impl Body<Data = Bytes, Error = Infallible>>> {
    let (head, body) = request.into_parts();
    let is_grpc = head.uri.path() == "/opentelemetry.proto.collector.trace.v1.TraceService/Export";
    let body = body.collect().await?.to_bytes();
    let manner = if is_grpc || head.uri.path() == "/v1/traces" { state.lock().manner } else { Manner::Refuses };
    match manner {
        Manner::Hangs => std::future::pending().await,
        Manner::Takes => state.lock().spans.extend(decode(&body[if is_grpc { 5 } else { 0 }..], &head.headers)),
        Manner::IsBusy => state.lock().busy_answers += 1,
        Manner::RejectsOneSpan | Manner::Refuses => {}
    }

    let rejection = ExportTracePartialSuccess { rejected_spans: 1, error_message: String::new() };
    let partial_success = (manner == Manner::RejectsOneSpan).then_some(rejection);
    let mut body = ExportTraceServiceResponse { partial_success }.encode_to_vec();
    let (mut response, mut trailers) = (Response::builder(), HeaderMap::new());
    if is_grpc {
        body.splice(..0, [0, 0, 0, 0, body.len() as u8]);
        response = response.header("content-type", "application/grpc");
        let status = match manner {
            Manner::Refuses => 16,
            Manner::IsBusy => 14,
            _ => 0,
        };
        trailers.insert("grpc-status", status.into());
    } else if manner == Manner::Refuses {
        response = response.status(401);
    } else if manner == Manner::IsBusy {
        response = response.status(503);
    }
    Ok(response.body(Full::from(body).with_trailers(async move { is_grpc.then_some(Ok(trailers)) })).unwrap())
}

fn decode(message: &[u8], headers: &HeaderMap) -> Vec<Span> {
    let mut plain = message.to_vec();
    if ["content-encoding", "grpc-encoding"].iter().any(|name| headers.get(*name).is_some_and(|value| value == "gzip"))
    {
        plain.clear();
        flate2::read::GzDecoder::new(message).read_to_end(&mut plain).unwrap();
    }
    let mut spans = Vec::new();
    for part in ExportTraceServiceRequest::decode(&*plain).unwrap().resource_spans {
        let resource = as_json(&part.resource.unwrap().attributes);
        for raw in part.scope_spans.into_iter().flat_map(|scope| scope.spans) {
            spans.push(Span {
                attributes: as_json(&raw.attributes),
                raw,
                resource: resource.clone(),
                headers: headers.clone(),
            });
        }
    }
    spans
}

pub fn as_json(attributes: &[KeyValue]) -> Map<String, Value> {
    fn convert(value: &any_value::Value) -> Value {
        match value {
            any_value::Value::StringValue(text) => text.as_str().into(),
            any_value::Value::BoolValue(flag) => (*flag).into(),
            any_value::Value::IntValue(whole) => (*whole).into(),
            any_value::Value::DoubleValue(real) => (*real).into(),
            any_value::Value::ArrayValue(list) => {
                list.values.iter().flat_map(|item| &item.value).map(convert).collect()
            }
            other => panic!("an attribute is {other:?}"),
        }
    }
    let value_of = |attribute: &KeyValue| convert(attribute.value.as_ref().unwrap().value.as_ref().unwrap());
    attributes.iter().map(|attribute| (attribute.key.clone(), value_of(attribute))).collect()
}
