//! A client's request, kept for as long as it may have to be sent again.

use std::ops::Range;

use bytes::Bytes;
use http::HeaderValue;
use smallvec::smallvec;

use super::{
    identity::{TRACEPARENT, TRACESTATE},
    recording::Recording,
    upstream::{Outgoing, Upstream},
};
use crate::{
    net::WireRequest,
    record::{Api, TraceParent, text},
    route::Tier,
    wire::request,
};

pub struct Call(Option<Box<Kept>>);

struct Kept {
    outgoing: Outgoing,
    body: Bytes,
    /// `None` for a body that is not a JSON object, which goes on as it is.
    scanned: Option<request::Request>,
    /// From the path or a form.
    other_model: Option<String>,
    model_in_form: Option<Range<usize>>,
}

impl Call {
    pub fn new(api: Api, outgoing: Outgoing, body: Bytes, model_in_path: Option<String>) -> Self {
        let (scanned, model_in_form) = (request::scan(api, &body), crate::wire::multipart::model(&body));
        let other_model = model_in_path.or_else(|| text::name(&body[model_in_form.clone()?], text::MAX_ID_BYTES));
        Self(Some(Box::new(Kept { outgoing, scanned, body, other_model, model_in_form })))
    }

    /// Frees the request's memory. It cannot be sent after this.
    pub fn release(&mut self) {
        self.0 = None;
    }

    fn scanned(&self) -> Option<&request::Request> {
        self.0.as_ref()?.scanned.as_ref()
    }

    pub fn describe(&self, Recording { record, choices, .. }: &mut Recording) {
        if let Some(scanned) = self.scanned() {
            *choices = scanned.choices();
            (record.model, record.sampling) = (scanned.model.clone(), scanned.sampling.clone());
            record.streamed = scanned.stream && record.api != Api::Embeddings;
        }
    }

    pub fn model(&self) -> Option<&str> {
        self.scanned().and_then(|scanned| scanned.model.as_deref()).or(self.0.as_ref()?.other_model.as_deref())
    }

    /// Its body names a model, so it is work for an engine even if it is not measured.
    pub fn is_work(&self) -> bool {
        self.scanned().is_some_and(|scanned| scanned.model.is_some())
            || self.0.as_ref().is_some_and(|kept| kept.model_in_form.is_some())
    }

    /// The model that a tier's backends are asked for.
    pub fn model_for<'a>(&'a self, tier: &'a Tier) -> Option<&'a str> {
        self.model().map(|model| tier.model.as_deref().unwrap_or(model))
    }

    /// It would get no usage unless the proxy asks.
    pub fn lacks_usage(&self, api: Api) -> bool {
        matches!(api, Api::Chat | Api::Completions)
            && self.scanned().is_some_and(|scanned| scanned.stream && !scanned.has_stream_options)
    }

    /// Makes the backend's span a child of `parent`. A trace that the proxy began has none of the caller's state.
    pub fn continue_trace(&mut self, parent: TraceParent, is_callers: bool) {
        let (Some(kept), Ok(parent)) = (&mut self.0, HeaderValue::try_from(parent.to_string())) else { return };
        kept.outgoing.headers.insert(TRACEPARENT, parent);
        if !is_callers {
            kept.outgoing.headers.remove(TRACESTATE);
        }
    }

    /// `None` once it has been released.
    pub fn request(&self, upstream: &Upstream, tier: &Tier, ask_for_usage: bool) -> Option<WireRequest> {
        let kept = self.0.as_ref()?;
        let body = match &kept.scanned {
            Some(scanned) => {
                scanned.edit(&kept.body, tier.model.as_deref().filter(|_| scanned.model.is_some()), ask_for_usage)
            }
            None => match kept.model_in_form.as_ref().zip(tier.model.clone()) {
                Some((old, new)) => smallvec![kept.body.slice(..old.start), new.into(), kept.body.slice(old.end..)],
                None => smallvec![kept.body.clone()],
            },
        };
        Some(upstream.request(&kept.outgoing, body, !tier.is_fallback))
    }
}
