//! The first step of a request: checks who sends it, reads its body, and answers it if it is for the proxy itself.

use std::{io, time::Duration};

use bytes::Bytes;
use http::{HeaderMap, HeaderValue, Request, StatusCode, Version, header, request};
use hyper::body::Incoming;

use super::{context::RequestContext, limits};
use crate::{
    net::Stamp,
    proxy::{
        headers,
        local::{
            feedback, models,
            refusal::{Abort, Refusal},
        },
        request::{
            Allowance, BackendCall, BufferedRequest, Charge, RequestBody, RoutedBy, Target, TenantShare, access, body,
            decompress::{self, Coding, InflateError},
        },
        upstream::OutgoingHead,
    },
    route::TenantId,
};

/// How long the body of a request that is shed is waited for.
const SHED_BODY_TIME: Duration = Duration::from_secs(1);
/// The bodies of requests that are shed share this much memory.
const MAX_SHED_BUFFERED: usize = 16 << 20;

pub struct Arrived {
    pub request: Request<Incoming>,
    pub arrival: Stamp,
    pub target: Result<Target, Refusal>,
    /// Set if the proxy has no room for the request.
    pub refusal: Option<Refusal>,
}

/// Gives what there is to send on, or `None` if the proxy has answered itself.
pub async fn admit(context: &mut RequestContext, arrived: Box<Arrived>) -> Result<Option<BufferedRequest>, Abort> {
    let Arrived { request, arrival, target, refusal } = *arrived;
    let (mut head, body) = request.into_parts();
    let settings = context.settings.clone();
    let limits = &settings.config.limits;

    let is_guarded = settings.lends_keys || matches!(target, Ok(Target::Verdict(_) | Target::Timings(_)));
    let origin = access::admit_origin(&head.headers, &settings.config, is_guarded);
    context.allowed_origin = origin.inspect_err(|_| not_admitted(context))?;
    if context.allowed_origin.is_some()
        && let Some(response) = access::preflight(&head)
    {
        context.answer(response);
        return Ok(None);
    }
    let tenant = access::authenticate(&mut head, &settings.config.tenants);
    let tenant = tenant.inspect_err(|_| not_admitted(context))?;
    context.tenant = TenantId::of(tenant.as_deref());
    context.admitted(tenant.clone());
    if let Some(refusal) = refusal {
        Box::pin(record_shed_request(context, &head, target, body)).await;
        return Err(refusal.into());
    }
    let target = target?;
    check_h2_head(&head, limits.max_head)?;
    check_no_websocket(&head.headers)?;

    let shared = context.worker.shared.clone();
    let allowance = allowance(context, tenant.as_deref());
    // A client that gave up on a slow proxy must still count for its model and against the SLO.
    let body = context.writer.until_gone(body::read(body, &allowance, limits.body_timeout)).await??;
    context.writer.request_was_read();

    let intake = &*shared.consumers.intake;
    let mut call = match target {
        Target::Backend(call) => call,
        Target::Verdict(task) => {
            context.answer(Box::pin(feedback::verdict(intake, tenant, task, &body)).await?);
            return Ok(None);
        }
        Target::Timings(request) => {
            context.answer(feedback::timings(intake, tenant, &request, &body)?);
            return Ok(None);
        }
        Target::ModelList(call) => {
            if models::needs_merging(&settings.config) {
                shared.consumers.probe.passed_through();
                let head = outgoing_head(head, &call);
                let list =
                    context.writer.unless_gone(Box::pin(models::merged(&shared.backends, &settings, &head))).await??;
                context.answer(list);
                return Ok(None);
            }
            call
        }
    };

    call.settle_dialect(&body);
    let body = match Coding::of(&head.headers) {
        Some(coding) if !body.is_empty() && call.routed_by != RoutedBy::Path => {
            Box::pin(scan_compressed(context, &call, coding, body, allowance)).await?
        }
        _ => RequestBody::scan(call.dialect, body, None),
    };
    if call.charge == Charge::IfItNamesAModel && (body.is_unreadable || body.model().is_some()) {
        call.charge = Charge::Paid;
        context.begin_record(call.dialect, arrival, &head.uri, &head.headers);
        context.admitted(tenant);
    }
    match &mut context.recorder {
        Some(recorder) => {
            recorder.body_read(&head, &call, &body);
            recorder.label_from_body(&body, &settings.config);
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
        }
        None => shared.consumers.probe.passed_through(),
    }
    let head = outgoing_head(head, &call);
    let request = BufferedRequest::new(call, head, body);
    limits::check(context, &request).await?;
    Ok(Some(request))
}

fn allowance(context: &RequestContext, tenant: Option<&str>) -> Allowance {
    let shared = &context.worker.shared;
    let config = &context.settings.config;
    let tenants = config.tenants.len();
    let mut allowance = Allowance::new(config.limits.max_body, config.limits.max_buffered, shared.buffered.clone());
    if let Some(name) = tenant.filter(|_| tenants > 1) {
        allowance.share = Some(TenantShare { buffered: shared.tenants.get(name).buffered.clone(), tenants });
    }
    allowance
}

fn not_admitted(context: &mut RequestContext) {
    if let Some(recorder) = &mut context.recorder {
        recorder.not_admitted();
    }
}

/// Shed load counts for its model and against the SLO, which only its body can tell.
async fn record_shed_request(
    context: &mut RequestContext,
    head: &request::Parts,
    target: Result<Target, Refusal>,
    body: Incoming,
) {
    let (Some(recorder), Ok(Target::Backend(mut call))) = (&mut context.recorder, target) else { return };
    if head.headers.contains_key(header::EXPECT) {
        return;
    }
    let limits = &context.settings.config.limits;
    let buffered = context.worker.shared.shed_buffered.clone();
    let allowance = Allowance::new(limits.max_body, MAX_SHED_BUFFERED, buffered);
    let Ok(body) = body::read(body, &allowance, SHED_BODY_TIME.min(limits.body_timeout)).await else { return };
    call.settle_dialect(&body);
    // An overloaded proxy does not take on the work of inflating what it refuses.
    let body = match Coding::of(&head.headers) {
        Some(_) => RequestBody::unreadable(body),
        None => RequestBody::scan(call.dialect, body, None),
    };
    recorder.body_read(head, &call, &body);
    recorder.label_from_body(&body, &context.settings.config);
}

async fn scan_compressed(
    context: &RequestContext,
    call: &BackendCall,
    coding: Coding,
    body: Bytes,
    allowance: Allowance,
) -> Result<RequestBody, Abort> {
    let compressed = body.clone();
    let inflating = context.worker.shared.decoder.run(move || decompress::inflate(coding, &compressed, allowance));
    let result = context.writer.until_gone(inflating).await?;
    let result = result.unwrap_or_else(|_| Err(decompress::corrupt(io::ErrorKind::InvalidData.into())));
    let needs_model = call.routed_by == RoutedBy::Model && context.settings.plans.depend_on_model();
    match result {
        Ok(inflated) => Ok(RequestBody::scan(call.dialect, body, Some(inflated))),
        Err(InflateError::Unreadable(_)) if !needs_model => Ok(RequestBody::unreadable(body)),
        Err(InflateError::Unreadable(refusal) | InflateError::Limit(refusal)) => Err(refusal.into()),
    }
}

fn outgoing_head(mut head: request::Parts, call: &BackendCall) -> OutgoingHead {
    headers::forward_request(&mut head.headers, head.version);
    OutgoingHead { family: call.family, method: head.method, uri: head.uri, headers: head.headers }
}

/// hyper's own limit for HTTP/2 is set higher, because its refusal cannot name the limit.
fn check_h2_head(head: &request::Parts, limit: usize) -> Result<(), Refusal> {
    if head.version != Version::HTTP_2 {
        return Ok(());
    }
    let fields = head.headers.iter().map(|(name, value)| name.as_str().len() + value.len() + ": \r\n".len());
    let path = head.uri.path_and_query().map_or(0, |path| path.as_str().len());
    if path + fields.sum::<usize>() > limit {
        return Err(Refusal::head_too_large(limit));
    }
    Ok(())
}

/// After a 426 Codex uses HTTP at once. After any other error it tries again for six seconds.
fn check_no_websocket(headers: &HeaderMap) -> Result<(), Refusal> {
    let mut protocols =
        headers.get_all(header::UPGRADE).iter().flat_map(|list| list.as_bytes().split(|&byte| byte == b','));
    if protocols.any(|name| name.trim_ascii().eq_ignore_ascii_case(b"websocket")) {
        let message = "WebSockets are not proxied; send this request over HTTP";
        return Err(Refusal::new(StatusCode::UPGRADE_REQUIRED, "websocket_not_supported", message));
    }
    Ok(())
}
