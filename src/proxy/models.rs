//! Asks backends for their models: for one merged list, and to learn whether they are back.

use std::{collections::HashSet, future::poll_fn, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{HeaderValue, Response, StatusCode, header};
use serde_json::{Value, json};
use smallvec::SmallVec;

use super::{
    refusal::{self, Refusal},
    settings::Settings,
    upstream::{Outgoing, Upstream},
    worker::Worker,
};
use crate::{
    config::Config,
    route::{Grant, Plan, Wish},
};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_LIST: usize = 8 << 20;

pub fn needs_merging(config: &Config) -> bool {
    config.backends.len() > 1 || !config.routes.is_empty()
}

/// The models that clients can ask for: those that a backend lists and is routed for, and those that routes name.
pub async fn merged(worker: &Worker, settings: &Settings, outgoing: &Outgoing) -> Result<Response<Bytes>, Refusal> {
    let plans = &settings.plans;
    let mut names: Vec<_> = settings.config.backends.iter().map(|backend| &backend.name).collect();
    names.retain(|name| plans.all().iter().any(|plan| plan.own_backends().contains(name)));
    // Nothing says which provider a client's key is for, so it goes no further than with a call that names no model.
    let is_meant = |name: &String| plans.all()[0].own_backends().contains(name);
    let answers = join_all(names.iter().map(|name| ask_backend(worker, name, outgoing, is_meant(name)))).await;

    let (mut seen, mut models, mut any_listed) = (HashSet::new(), vec![], false);
    for (name, answer) in names.iter().zip(&answers) {
        let Some((StatusCode::OK, body)) = answer else { continue };
        let Ok(mut list) = serde_json::from_slice::<Value>(body) else { continue };
        let Some(Value::Array(listed)) = list.get_mut("data").map(Value::take) else { continue };
        any_listed = true;
        let is_routed = |id: &&str| plans.for_model(Some(id)).is_some_and(|plan| plan.own_backends().contains(name));
        let is_new =
            |model: &Value| model["id"].as_str().filter(is_routed).is_some_and(|id| seen.insert(id.to_owned()));
        models.extend(listed.into_iter().filter(is_new));
    }
    let named =
        settings.config.routes.iter().map(|route| route.model.to_string()).filter(|id| !id.contains(['*', '?']));
    for id in named.filter(|id| seen.insert(id.clone())) {
        models.push(json!({"id": id, "object": "model", "created": 0, "owned_by": "streamgauge"}));
    }
    if !any_listed && models.is_empty() {
        let error = answers.into_iter().flatten().find(|(status, _)| status.is_client_error());
        return error
            .map(|(status, body)| refusal::json(status, body))
            .ok_or_else(|| Refusal::unreachable("no backend listed its models"));
    }
    let list = json!({"object": "list", "data": models, "has_more": false});
    Ok(refusal::json(StatusCode::OK, list.to_string().into()))
}

async fn ask_backend(worker: &Worker, name: &str, outgoing: &Outgoing, is_meant: bool) -> Option<(StatusCode, Bytes)> {
    let tier = Plan::among(vec![name.into()]).tiers.pop()?;
    let wish = Wish { tier, tried: vec![], affinity: None, skips_queue: true, has_fallback: false };
    let lease = worker.shared.backends.lease(&wish).await?;
    ask(&lease.upstream, &lease.grant, outgoing, is_meant).await
}

/// An instance that refuses the probe, for want of a key or of the route, is alive all the same.
pub async fn is_alive(upstream: &Upstream, grant: &Grant) -> bool {
    let probe = Outgoing { uri: http::Uri::from_static("/v1/models"), ..Outgoing::default() };
    ask(upstream, grant, &probe, false).await.is_some_and(|(status, _)| !status.is_server_error())
}

async fn ask(upstream: &Upstream, grant: &Grant, outgoing: &Outgoing, is_meant: bool) -> Option<(StatusCode, Bytes)> {
    let mut outgoing = outgoing.clone();
    outgoing.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
    let exchange = async {
        let mut connection = upstream.dialer.dial(grant.address).await.ok()?;
        let head = connection.send(upstream.request(&outgoing, SmallVec::new(), is_meant), || ()).await.ok()?;
        let mut whole = vec![];
        while let Some(data) = poll_fn(|cx| connection.poll_data(cx)).await {
            whole.extend_from_slice(&data.ok().filter(|_| whole.len() < MAX_LIST)?);
        }
        Some((head.status, whole.into()))
    };
    tokio::time::timeout(PATIENCE, exchange).await.ok()?
}
