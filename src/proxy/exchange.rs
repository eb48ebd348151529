//! One request, from its head to its record. It runs as a task of its own, so it ends in good order even when
//! hyper drops the response.

use std::{
    rc::Rc,
    sync::Arc,
    time::{Duration, Instant},
};

use bytes::Bytes;
use http::{HeaderValue, Method, Request, Response, Version, header, request};
use hyper::body::Incoming;

use super::{
    access,
    call::Call,
    digest::{Content, Digesting},
    feedback,
    headers::{self, REQUEST_ID},
    identity::TASK_ID,
    models,
    outlet::{BodyEnd, Outlet, PendingResponse},
    recording::Recording,
    refusal::{Abort, Refusal},
    settings::Settings,
    target::Target,
    upload,
    upstream::Outgoing,
    worker::Worker,
};
use crate::{
    config::Limits,
    net::Link,
    record::{Api, Outcome, Record},
};

/// How long the body of a request that is shed is waited for.
const REFUSED_BODY_TIME: Duration = Duration::from_secs(1);
/// Such bodies have room of their own, so that they take none from requests that were let in.
const MAX_SHED_BUFFERED: usize = 16 << 20;

pub struct Exchange {
    pub worker: Rc<Worker>,
    pub settings: Arc<Settings>,
    pub outlet: Outlet,
    /// `None` for what is not measured.
    pub recording: Option<Box<Recording>>,
    origin: Option<HeaderValue>,
    wants_head_only: bool,
    takes_chunks: bool,
}

struct Arrived {
    request: Request<Incoming>,
    target: Result<Target, Refusal>,
    refusal: Option<Refusal>,
}

/// Starts the exchange of a request that has just been parsed. `refusal` is one that holds for its whole connection.
pub fn start(
    worker: &Rc<Worker>,
    link: &Rc<Link>,
    request: Request<Incoming>,
    refusal: Option<Refusal>,
) -> PendingResponse {
    let (arrival, settings) = (link.arrival(), worker.shared.settings.load_full());
    let (outlet, response) = Outlet::new(link.clone(), arrival.at);
    let target = Target::of(request.method(), request.uri().path());
    let begin = |api| Recording::begin(worker.clone(), api, arrival, request.headers(), &settings.config);
    let recording = target.as_ref().ok().and_then(Target::api).map(begin);
    let wants_head_only = request.method() == Method::HEAD;
    let takes_chunks = request.version() == Version::HTTP_11 && !wants_head_only;
    let mut exchange =
        Exchange { worker: worker.clone(), settings, outlet, recording, origin: None, wants_head_only, takes_chunks };
    let arrived = Box::new(Arrived { request, target, refusal });
    let token = worker.exchange_token();
    tokio::task::spawn_local(async move {
        // The first steps are boxed, so that a stream does not keep their memory.
        let ending = match Box::pin(exchange.take_in(arrived)).await {
            Ok(Some(mut call)) => exchange.forward(&mut call).await,
            other => other.map(drop),
        };
        Box::pin(exchange.finish(ending)).await;
        drop(token);
    });
    response
}

impl Exchange {
    /// Admits the request and reads its body. Gives what there is to send on, unless the proxy has answered itself.
    async fn take_in(&mut self, arrived: Box<Arrived>) -> Result<Option<Call>, Abort> {
        let Arrived { request, target, refusal } = *arrived;
        let (mut head, body) = request.into_parts();
        let settings = self.settings.clone();
        let is_own_route = matches!(target, Ok(Target::Verdict(_) | Target::Timings(_)));
        let admitted = access::admit_origin(&head.headers, &settings.config, settings.lends_keys || is_own_route);
        self.origin = admitted.inspect_err(|_| self.not_admitted())?;
        if let Some(response) = self.origin.as_ref().and_then(|_| access::preflight(&head)) {
            self.answer(response);
            return Ok(None);
        }
        let tenant = access::authenticate(&mut head.headers, &settings.config.tenants);
        let tenant = tenant.inspect_err(|_| self.not_admitted())?;
        if let Some(recording) = &mut self.recording {
            recording.admitted(tenant.clone());
        }
        if let Some(refusal) = refusal {
            Box::pin(self.describe_refused(head, body)).await;
            return Err(refusal.into());
        }
        let (target, limits) = (target?, &settings.config.limits);
        check_h2_head(&head, limits.max_head)?;
        if head.headers.get(header::UPGRADE).is_some_and(|name| name.as_bytes().eq_ignore_ascii_case(b"websocket")) {
            let message = "WebSockets are not proxied; send this request over HTTP";
            return Err(Refusal::new(http::StatusCode::UPGRADE_REQUIRED, "websocket_not_supported", message).into());
        }
        // A client that gave up on a slow proxy must still count for its model and against the SLO.
        let body = self.outlet.until_gone(upload::read(body, limits, &self.worker.shared.buffered)).await??;
        self.outlet.request_was_read();

        let intake = &*self.worker.shared.intake;
        let response = match target {
            Target::Verdict(task) => Box::pin(feedback::verdict(intake, tenant, task, &body)).await?,
            Target::Timings(request) => feedback::timings(intake, tenant, &request, &body)?,
            Target::ModelList if models::needs_merging(&settings.config) => {
                let outgoing = outgoing(head);
                self.outlet.unless_gone(Box::pin(models::merged(&self.worker, &settings, &outgoing))).await??
            }
            Target::ModelList => return Ok(Some(Call::new(Api::Other, outgoing(head), body, None))),
            Target::PassThrough(model) => return Ok(Some(Call::new(Api::Other, outgoing(head), body, model))),
            Target::Measured(api) => return Ok(Some(self.measured_call(api, head, body))),
        };
        self.answer(response);
        Ok(None)
    }

    /// Shed load counts for its model and against the SLO, which takes its body.
    async fn describe_refused(&mut self, head: request::Parts, body: Incoming) {
        let Some(api) = self.record().map(|record| record.api) else { return };
        if head.headers.contains_key(header::EXPECT) {
            return;
        }
        let limits = Limits { max_buffered: MAX_SHED_BUFFERED, ..self.settings.config.limits.clone() };
        let reading = upload::read(body, &limits, &self.worker.shared.shed_buffered);
        if let Ok(Ok(body)) = tokio::time::timeout(REFUSED_BODY_TIME, reading).await {
            self.measured_call(api, head, body);
        }
    }

    fn not_admitted(&mut self) {
        if let Some(recording) = &mut self.recording {
            recording.not_admitted();
        }
    }

    fn measured_call(&mut self, api: Api, mut head: request::Parts, body: Bytes) -> Call {
        let key = self.worker.shared.hash_key;
        let Some(recording) = &mut self.recording else { return Call::new(Api::Other, outgoing(head), body, None) };
        let content = Content::new(api, key, &recording.record, &head, body.clone());
        recording.digest = Digesting::Waiting(Box::new(content));
        head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        let call = Call::new(api, outgoing(head), body, None);
        call.describe(recording);
        call
    }

    pub fn record(&self) -> Option<&Record> {
        self.recording.as_ref().map(|recording| &recording.record)
    }

    /// Sends the head of the response, whoever made it.
    pub fn begin_response(&mut self, mut head: Response<()>) {
        if let Some(recording) = &mut self.recording {
            recording.record.status = Some(head.status().as_u16());
            add_ids(head.headers_mut(), &recording.record);
        }
        if let Some(origin) = self.origin.take() {
            access::allow_origin(head.headers_mut(), origin);
        }
        self.outlet.begin(head, self.takes_chunks);
    }

    fn answer(&mut self, response: Response<Bytes>) {
        let (head, body) = response.into_parts();
        self.begin_response(Response::from_parts(head, ()));
        if !self.wants_head_only {
            self.outlet.send(body, &[], Instant::now());
        }
        self.outlet.end(BodyEnd::Clean);
    }

    /// The outcome of a request whose client is gone.
    pub fn outcome_of_leaving(&self) -> Outcome {
        if self.worker.is_interrupting() { Outcome::Interrupted } else { Outcome::Cancelled }
    }

    async fn finish(&mut self, ending: Result<(), Abort>) {
        let outcome = match ending {
            Ok(()) => None,
            Err(Abort::Refused(refusal)) => {
                self.answer(refusal.response(self.record().map(|record| record.api)));
                Some(refusal.outcome)
            }
            Err(Abort::ClientGone) => {
                self.outlet.abandon();
                Some(self.outcome_of_leaving())
            }
        };
        let delivered = self.outlet.close(self.settings.config.limits.send_timeout).await;
        let is_cut_short = delivered.left_bytes_behind && (delivered.was_cut || self.worker.is_interrupting());
        let cut = is_cut_short.then(|| self.outcome_of_leaving());
        if let Some(mut recording) = self.recording.take() {
            recording.finish(Box::new(delivered), outcome, cut).await;
        }
    }
}

pub fn add_ids(headers: &mut http::HeaderMap, record: &Record) {
    for (name, id) in [(REQUEST_ID, record.id.to_string()), (TASK_ID, record.task_id.clone())] {
        if let Ok(value) = HeaderValue::try_from(id.into_bytes()) {
            headers.insert(name, value);
        }
    }
}

fn outgoing(mut head: request::Parts) -> Outgoing {
    headers::strip_request(&mut head.headers);
    Outgoing { method: head.method, uri: head.uri, headers: head.headers }
}

/// hyper's own limit for HTTP/2 is set higher, because its refusal cannot name it.
fn check_h2_head(head: &request::Parts, limit: usize) -> Result<(), Refusal> {
    let fields = || head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    let path = head.uri.path_and_query().map_or(0, |path| path.as_str().len());
    if head.version == Version::HTTP_2 && path + fields().sum::<usize>() > limit {
        return Err(Refusal::head_too_large(limit));
    }
    Ok(())
}
