//! A client's request, kept for as long as it may have to be sent again.

use std::ops::Range;

use bytes::Bytes;
use http::{HeaderName, HeaderValue, header};
use smallvec::smallvec;

use super::target::{BackendCall, Charge};
use crate::{
    background::survive,
    credentials::signing_key_id,
    net::WireRequest,
    proxy::{
        headers::{TRACEPARENT, TRACESTATE},
        upstream::{OutgoingBody, OutgoingHead, Upstream},
    },
    record::{Api, Family, TraceParent, text},
    route::{RequestKind, Tier},
    uri,
    wire::{
        dialect::{self, Dialect, ModelInPath},
        multipart, request,
    },
};

/// A request's body, and what was read in it.
pub struct RequestBody {
    /// The bytes as the client sent them.
    original: Bytes,
    /// The same bytes, or a copy that has been inflated.
    pub plain: Bytes,
    is_compressed: bool,
    /// `None` for a body that is not a JSON object, which goes on as it is.
    pub fields: Option<request::Request>,
    /// Where in `plain` a multipart form has its model.
    model_in_form: Option<Range<usize>>,
    /// True if it could not be inflated, or its parser panicked.
    pub is_unreadable: bool,
}

impl RequestBody {
    /// `inflated` is given for a compressed body.
    pub fn scan(dialect: &Dialect, original: Bytes, inflated: Option<Bytes>) -> Self {
        let is_compressed = inflated.is_some();
        let plain = inflated.unwrap_or_else(|| original.clone());
        match survive(|| (request::scan(dialect, &plain), multipart::model(&plain))) {
            Some((fields, model_in_form)) => {
                Self { original, plain, is_compressed, fields, model_in_form, is_unreadable: false }
            }
            None => Self::unreadable(original),
        }
    }

    pub fn unreadable(original: Bytes) -> Self {
        let plain = original.clone();
        Self { original, plain, is_compressed: false, fields: None, model_in_form: None, is_unreadable: true }
    }

    pub fn model(&self) -> Option<String> {
        match &self.fields {
            Some(fields) => fields.model.clone(),
            None => text::name(&self.plain[self.model_in_form.clone()?], text::MAX_ID_BYTES),
        }
    }

    /// The body with a fallback's model swapped in, or asking for usage. With neither it is the client's own bytes.
    fn outgoing(&self, other_model: Option<&str>, asks_for_usage: bool) -> OutgoingBody {
        let plain = &self.plain;
        let pieces = match (&self.fields, &self.model_in_form, other_model) {
            (Some(fields), _, Some(_)) if fields.model.is_some() => fields.edit(plain, other_model, asks_for_usage),
            (Some(fields), ..) if asks_for_usage => fields.edit(plain, None, true),
            (None, Some(old), Some(new)) => {
                smallvec![plain.slice(..old.start), new.to_owned().into(), plain.slice(old.end..)]
            }
            _ => return OutgoingBody { pieces: smallvec![self.original.clone()], is_edited: false },
        };
        OutgoingBody { pieces, is_edited: true }
    }
}

/// Owns a request's head and body from when they have been read until `release`, and what routing needs after that.
pub struct BufferedRequest {
    pub kind: RequestKind,
    /// True for a free call whose body names no model, which is no work for an engine.
    pub skips_queue: bool,
    pub family: Family,
    pub dialect: &'static Dialect,
    pub model: Option<String>,
    /// The id of the stored response or conversation that it reads, changes or continues.
    pub stored_id: Option<String>,
    /// True if its API lets it refer to what a backend has stored.
    pub may_use_stored: bool,
    /// True if its answer would have no token counts unless the proxy asks for them.
    pub lacks_usage: bool,
    /// True if its only credential is a signature, which no longer holds once the request has another host.
    pub is_signed: bool,
    content: Option<Box<Content>>,
}

struct Content {
    head: OutgoingHead,
    swappable_path: Option<ModelInPath>,
    body: RequestBody,
}

impl BufferedRequest {
    pub fn new(call: BackendCall, head: OutgoingHead, body: RequestBody) -> Self {
        let model_in_body = body.model();
        let dialect = call.dialect;
        let kind = match (call.charge, dialect.api) {
            (Charge::Paid, Api::Other) => RequestKind::Unmeasured,
            (Charge::Paid, _) => RequestKind::Measured,
            (Charge::Free | Charge::IfItNamesAModel, _) => RequestKind::Free,
        };
        let has_signature =
            || head.headers.get(header::AUTHORIZATION).is_some_and(|value| signing_key_id(value.as_bytes()).is_some());
        let fields = body.fields.as_ref();
        let is_bare_stream = fields.is_some_and(|fields| fields.stream && !fields.has_stream_options);
        Self {
            kind,
            skips_queue: kind == RequestKind::Free && model_in_body.is_none(),
            family: head.family,
            dialect,
            model: call.model_in_path.or(model_in_body),
            stored_id: call.stored_id_in_path.or_else(|| fields?.continues.clone()),
            may_use_stored: dialect.stores_responses,
            // Asking would mean sending the body inflated, and it was compressed for a reason.
            lacks_usage: dialect.usage_is_opt_in && is_bare_stream && !body.is_compressed,
            is_signed: dialect::spec(head.family).is_signed_by_default && has_signature(),
            content: Some(Box::new(Content { head, swappable_path: call.swappable_path, body })),
        }
    }

    /// It is `None` once the request has been released.
    pub fn body(&self) -> Option<&RequestBody> {
        Some(&self.content.as_ref()?.body)
    }

    pub fn header(&self, name: &HeaderName) -> Option<&HeaderValue> {
        self.content.as_ref()?.head.headers.get(name)
    }

    /// Frees the head and the body. The request cannot be sent after this.
    pub fn release(&mut self) {
        self.content = None;
    }

    /// The model that a tier's backends are asked for.
    pub fn model_for<'a>(&'a self, tier: &'a Tier) -> Option<&'a str> {
        self.model.as_deref().map(|model| tier.model.as_deref().unwrap_or(model))
    }

    /// Makes the backend's span a child of `parent`. A trace that the proxy began has none of the caller's state.
    pub fn continue_trace(&mut self, parent: TraceParent, is_callers_trace: bool) {
        let Some(Content { head, .. }) = self.content.as_deref_mut() else { return };
        let Ok(parent) = HeaderValue::try_from(parent.to_string()) else { return };
        head.headers.insert(TRACEPARENT, parent);
        if !is_callers_trace {
            head.headers.remove(TRACESTATE);
        }
    }

    /// The request as it goes to one backend; `None` once it has been released.
    pub fn to_wire(&self, upstream: &Upstream, tier: &Tier, asks_for_usage: bool) -> Option<WireRequest> {
        let Content { head, swappable_path, body } = self.content.as_deref()?;
        let body = body.outgoing(tier.model.as_deref(), asks_for_usage);
        let (Some(path), Some(model)) = (swappable_path, &tier.model) else {
            return Some(upstream.request(head, body, !tier.is_fallback));
        };
        let uri = uri::with_query(path.path_with(model), uri::parameters(&head.uri)).parse().ok()?;
        Some(upstream.request(&OutgoingHead { uri, ..head.clone() }, body, !tier.is_fallback))
    }
}
