//! Probes ejected instances with `GET /models`, and brings back those that answer.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::{HeaderValue, StatusCode, Uri};

use super::{
    backends::Backends,
    endpoint::{OutgoingHead, Upstream},
};
use crate::{
    proxy::headers::ANTHROPIC_VERSION,
    record::{Endpoint, Family},
    route::Grant,
    wire::backend_error,
};

const TIMEOUT: Duration = Duration::from_secs(5);

pub async fn run(backends: &Arc<Backends>, interval: impl Fn() -> Duration) {
    loop {
        tokio::time::sleep(interval()).await;
        let probes = backends.ejected().into_iter().map(async |(grant, upstream)| {
            if is_alive(&upstream, &grant).await {
                let Endpoint { backend, instance } = grant.endpoint();
                tracing::info!(backend, instance, "answered a probe, and is back");
                backends.reinstate(grant.id);
            }
        });
        join_all(probes).await;
    }
}

/// An instance that refuses the probe, for want of a client's key or of the route, is alive all the same. One that
/// refuses its own key is not.
async fn is_alive(upstream: &Upstream, grant: &Grant) -> bool {
    let backend = &upstream.backend;
    let is_anthropic = backend.provider.as_deref() == Some("anthropic") || !backend.serves(Family::OpenAi);
    let family = if is_anthropic { Family::Anthropic } else { Family::OpenAi };
    let Some((status, body)) = probe(upstream, grant, family).await else { return false };
    if !backend.has_key || !backend_error::is_account_failure(status.as_u16(), &body) {
        return !status.is_server_error();
    }
    // Nothing says which API this backend has, and it may want its key in Anthropic's header.
    let may_be_anthropic = !is_anthropic && backend.serves(Family::Anthropic);
    may_be_anthropic && probe(upstream, grant, Family::Anthropic).await.is_some_and(|(status, _)| status.is_success())
}

async fn probe(upstream: &Upstream, grant: &Grant, family: Family) -> Option<(StatusCode, bytes::Bytes)> {
    let mut head = OutgoingHead { uri: Uri::from_static("/v1/models"), family, ..OutgoingHead::default() };
    match family {
        Family::OpenAi => {}
        Family::Anthropic => {
            head.headers.insert(ANTHROPIC_VERSION, HeaderValue::from_static("2023-06-01"));
        }
    }
    tokio::time::timeout(TIMEOUT, upstream.fetch(grant.address, head, false)).await.ok()?
}
