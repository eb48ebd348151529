//! What every step of one request works with.

use std::{rc::Rc, sync::Arc, time::Instant};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Method, Request, Response, Uri, Version};
use jiff::Timestamp;

use crate::{
    live::Failure,
    net::Stamp,
    proxy::{
        downstream::{BodyEnd, DownstreamConn, PendingResponse, ResponseWriter},
        error_secrets,
        local::refusal::Abort,
        recorder::Recorder,
        request::access,
        settings::Settings,
        state::Worker,
        tenants::TenantPermit,
        upstream::Lease,
    },
    record::{ErrorDetail, Record},
    route::{self, Health, RequestEnd, SHOULD_RETRY, TenantId},
    wire::{ReportedError, dialect::Dialect},
};

/// Owns the two things that a request produces: its response, and its record.
///
/// Every response begins with `begin_response`, whether it is a backend's or the proxy's own. `finish` comes last.
pub struct RequestContext {
    pub worker: Rc<Worker>,
    /// The settings at the request's arrival, or at its latest retry.
    pub settings: Arc<Settings>,
    pub writer: ResponseWriter,
    /// `None` for a call that is free.
    pub recorder: Option<Box<Recorder>>,
    pub tenant: TenantId,
    /// It is `None` unless the tenant has limits.
    pub tenant_permit: Option<TenantPermit>,
    /// The origin of a page that may read the response.
    pub allowed_origin: Option<HeaderValue>,
    /// True once the request has had a second attempt.
    pub has_retried: bool,
    /// The proxy's own errors have the shape of this dialect's.
    error_dialect: &'static Dialect,
    wants_head_only: bool,
    takes_chunks: bool,
}

impl RequestContext {
    pub fn new<B>(
        worker: Rc<Worker>,
        conn: Rc<DownstreamConn>,
        request: &Request<B>,
        error_dialect: &'static Dialect,
        arrival: Instant,
    ) -> (Self, PendingResponse) {
        let (writer, response) = ResponseWriter::new(conn, arrival);
        let wants_head_only = request.method() == Method::HEAD;
        let context = Self {
            settings: worker.shared.settings.load_full(),
            worker,
            writer,
            recorder: None,
            tenant: TenantId::default(),
            tenant_permit: None,
            allowed_origin: None,
            has_retried: false,
            error_dialect,
            wants_head_only,
            takes_chunks: request.version() == Version::HTTP_11 && !wants_head_only,
        };
        (context, response)
    }

    pub fn begin_record(&mut self, dialect: &'static Dialect, arrival: Stamp, uri: &Uri, headers: &HeaderMap) {
        let config = &self.settings.config;
        let mut recorder = Recorder::begin(self.worker.clone(), dialect, arrival, uri.path(), headers, config);
        if config.record_error_messages {
            recorder.keep_error_messages(error_secrets::of_request(headers, uri));
        }
        if tracing::enabled!(tracing::Level::DEBUG) {
            tracing::Span::current().record("id", tracing::field::display(recorder.record().id));
        }
        self.recorder = Some(recorder);
    }

    pub fn record(&self) -> Option<&Record> {
        self.recorder.as_deref().map(Recorder::record)
    }

    /// Takes over the current settings. False if there has been no reload.
    pub fn refresh_settings(&mut self) -> bool {
        let current = self.worker.shared.settings.load_full();
        let has_changed = !Arc::ptr_eq(&current, &self.settings);
        self.settings = current;
        has_changed
    }

    /// Notes who sent the request, which is listed as in flight from then on.
    pub fn admitted(&mut self, tenant: Option<String>) {
        if let Some(recorder) = &mut self.recorder {
            recorder.admitted(tenant, &self.settings.config, self.writer.progress());
        }
    }

    /// Returns what may be kept of an error.
    pub fn detail_of(&self, error: &ReportedError) -> ErrorDetail {
        error.detail(self.recorder.as_deref().and_then(Recorder::secrets))
    }

    pub fn report_failure(&self, lease: &Lease, health: Health, failure: Failure) {
        lease.failed(health, failure, self.settings.config.health.eject_after, self.settings.plans.all());
    }

    pub fn begin_response(&mut self, mut head: Response<()>) {
        let status = head.status();
        let retry = &self.settings.config.retry;
        if self.has_retried && route::stops_client_retries(retry, status.as_u16(), head.headers(), Timestamp::now()) {
            head.headers_mut().insert(SHOULD_RETRY, HeaderValue::from_static("false"));
        }
        if let Some(recorder) = &mut self.recorder {
            recorder.head_sent(status, head.headers_mut());
        }
        if let Some(origin) = self.allowed_origin.take() {
            access::allow_origin(head.headers_mut(), origin);
        }
        self.writer.begin(head, self.takes_chunks);
    }

    /// Sends a whole response of the proxy's own.
    pub fn answer(&mut self, response: Response<Bytes>) {
        let (head, body) = response.into_parts();
        self.begin_response(Response::from_parts(head, ()));
        if !self.wants_head_only {
            self.writer.send(body, &[], Instant::now());
        }
        self.writer.end(BodyEnd::Clean);
    }

    /// Sends the refusal if there is one, waits for the response to be delivered, and submits the record.
    pub async fn finish(&mut self, result: Result<(), Abort>) {
        // A client that keeps exactly to `max_in_flight` sends its next request as soon as it has this answer.
        self.tenant_permit = None;
        let mut end = RequestEnd::default();
        match result {
            Ok(()) => {}
            Err(Abort::Refused(refusal)) => {
                tracing::debug!(code = refusal.code, "answered with an error of the proxy's own");
                self.answer(refusal.response(self.error_dialect));
                end.refusal = Some(refusal.outcome);
                if let Some(recorder) = &mut self.recorder {
                    recorder.refused(&refusal.error());
                }
            }
            Err(Abort::ClientGone) => {
                self.writer.abandon();
                end.left_between_attempts = true;
            }
        }
        let delivered = self.writer.close(self.settings.config.limits.send_timeout).await;
        end.left_bytes_behind = delivered.left_bytes_behind;
        end.left_answer_behind = match self.record() {
            Some(record) if record.streamed => delivered.undelivered_token_events > 0,
            _ => delivered.left_bytes_behind,
        };
        end.was_too_slow = delivered.was_too_slow;
        end.is_shutdown = self.worker.is_interrupting();
        if let Some(mut recorder) = self.recorder.take() {
            recorder.finish(Box::new(delivered), end).await;
            let record = recorder.record();
            tracing::debug!(outcome = %record.outcome, status = record.status, total_ms = record.total.millis(), "ended");
        }
    }
}
