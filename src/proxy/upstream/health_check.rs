//! Probes ejected instances with a free GET, such as for their list of models, and brings back those that answer.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use http::{HeaderValue, StatusCode, Uri};

use super::{
    backends::Backends,
    endpoint::{OutgoingHead, Upstream},
};
use crate::{
    record::{CodedEnum, Endpoint, Family},
    route::Grant,
    wire::{backend_error, dialect},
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
    let mut families: Vec<_> = Family::ALL.iter().copied().filter(|&family| backend.serves(family)).collect();
    let is_own = |family| backend.provider.is_some() && backend.provider.as_deref() == dialect::spec(family).provider;
    families.sort_by_key(|&family| !is_own(family));
    let Some(&likeliest) = families.first() else { return false };
    let Some((status, body)) = probe(upstream, grant, likeliest).await else { return false };
    if !backend.has_key || !backend_error::is_account_failure(status.as_u16(), &body) {
        return !status.is_server_error();
    }
    // The backend may have another of these APIs, and want its key in that one's header.
    let mut refused = vec![upstream.key_headers(likeliest)];
    for family in families {
        if refused.contains(&upstream.key_headers(family)) {
            continue;
        }
        if probe(upstream, grant, family).await.is_some_and(|(status, _)| status.is_success()) {
            return true;
        }
        refused.push(upstream.key_headers(family));
    }
    false
}

async fn probe(upstream: &Upstream, grant: &Grant, family: Family) -> Option<(StatusCode, bytes::Bytes)> {
    let spec = dialect::spec(family);
    let mut head = OutgoingHead { uri: Uri::from_static(spec.probe), family, ..OutgoingHead::default() };
    for &(name, value) in spec.probe_headers {
        head.headers.insert(name, HeaderValue::from_static(value));
    }
    tokio::time::timeout(TIMEOUT, upstream.fetch(grant.address, head, false)).await.ok()?
}
