//! Merges the backends' lists of models into one answer, in the shape of the family that asks.

use std::{collections::HashSet, sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::join_all;
use http::{Response, StatusCode, Uri};
use serde_json::Value;

use super::refusal::{self, Refusal};
use crate::{
    config::Config,
    proxy::{
        settings::Settings,
        upstream::{Backends, OutgoingHead},
    },
    record::ErrorCause,
    route::{PickCriteria, RequestKind, Tier},
    uri,
    wire::dialect::{self, ModelList},
};

/// How long one backend gets for all its pages.
const TIMEOUT: Duration = Duration::from_secs(5);
const MAX_PAGES: usize = 100;

enum Listing {
    Models(Vec<Value>),
    /// A 4xx, or a list in another shape. It is passed on if no backend lists anything.
    Other(StatusCode, Bytes),
    Unavailable,
}

pub fn needs_merging(config: &Config) -> bool {
    config.backends.len() > 1 || !config.routes.is_empty()
}

/// The models that clients can ask for: those that a backend lists and is routed for, and those that routes name.
pub async fn merged(
    backends: &Arc<Backends>,
    settings: &Settings,
    head: &OutgoingHead,
) -> Result<Response<Bytes>, Refusal> {
    let plans = &settings.plans;
    let shape = &dialect::spec(head.family).model_list;
    let plan_for = |model: &str| plans.for_request(head.family, RequestKind::Measured, Some(model));
    let mut names: Vec<_> = settings.config.backends.iter().map(|backend| &backend.name).collect();
    names.retain(|name| plans.of_routes(head.family).iter().any(|plan| plan.own_backends().contains(name)));
    let listings = names.iter().map(async |name| {
        // Nothing says which provider a client's key is for, so it goes no further than with a call that names no model.
        let listing = list(backends, name, head, plans.is_default_backend(head.family, name));
        tokio::time::timeout(TIMEOUT, listing).await.unwrap_or(Listing::Unavailable)
    });
    let listings = join_all(listings).await;

    let mut models = Vec::new();
    let mut seen = HashSet::new();
    let mut has_any_list = false;
    let mut first_other = None;
    for (name, listing) in names.iter().zip(listings) {
        match listing {
            Listing::Models(listed) => {
                has_any_list = true;
                for model in listed {
                    let Some(id) = (shape.name_of)(&model) else { continue };
                    let is_routed = plan_for(id).is_some_and(|plan| plan.own_backends().contains(name));
                    if is_routed && seen.insert(id.to_owned()) {
                        models.push(model);
                    }
                }
            }
            Listing::Other(status, body) => first_other = first_other.or(Some(refusal::json(status, body))),
            Listing::Unavailable => {}
        }
    }
    for route in settings.config.routes.iter() {
        let id = route.model.to_string();
        if !id.contains(['*', '?']) && plan_for(&id).is_some() && seen.insert(id.clone()) {
            models.push((shape.entry)(&id));
        }
    }
    if !has_any_list && models.is_empty() {
        return first_other.ok_or_else(|| Refusal::unreachable(ErrorCause::Other, "no backend listed its models"));
    }
    let list = (shape.page)(models);
    Ok(refusal::json(StatusCode::OK, list.to_string().into()))
}

/// Reads all the pages of one backend's list.
async fn list(backends: &Arc<Backends>, name: &str, head: &OutgoingHead, is_meant: bool) -> Listing {
    let tier = Arc::new(Tier { backends: vec![name.into()], ..Tier::default() });
    let criteria = PickCriteria { tier, skips_queue: true, ..PickCriteria::default() };
    let Some(lease) = backends.lease_at_once(&criteria) else { return Listing::Unavailable };
    let mut models = Vec::new();
    let shape = &dialect::spec(head.family).model_list;
    let mut cursor = None;
    for _ in 0..MAX_PAGES {
        let Some(uri) = page_uri(shape, &head.uri, cursor.as_deref()) else { return Listing::Unavailable };
        let page = lease.upstream.fetch(lease.grant.address, OutgoingHead { uri, ..head.clone() }, is_meant).await;
        let Some((status, body)) = page else { return or_earlier_pages(models, Listing::Unavailable) };
        let mut page: Value = serde_json::from_slice(&body).unwrap_or_default();
        let next_cursor = (shape.next_cursor)(&page).map(str::to_owned);
        let listed = match page.get_mut(shape.models_key).map(Value::take) {
            Some(Value::Array(listed)) if status == StatusCode::OK => listed,
            _ if status == StatusCode::OK || status.is_client_error() => {
                return or_earlier_pages(models, Listing::Other(status, body));
            }
            _ => return or_earlier_pages(models, Listing::Unavailable),
        };
        models.extend(listed);
        // A backend that ignores the cursor gives the same page again.
        if next_cursor.is_none() || next_cursor == cursor {
            break;
        }
        cursor = next_cursor;
    }
    Listing::Models(models)
}

/// A page that fails does not take the pages before it along.
fn or_earlier_pages(models: Vec<Value>, failure: Listing) -> Listing {
    if models.is_empty() { failure } else { Listing::Models(models) }
}

/// The merged list is a single page, so a client's own cursor or limit must not cut the backends' lists short.
fn page_uri(shape: &ModelList, asked: &Uri, cursor: Option<&str>) -> Option<Uri> {
    let is_paging = |name: &str| name == shape.cursor_parameter || shape.limit_parameters.contains(&name);
    let kept = uri::parameters(asked).filter(|parameter| !is_paging(parameter.split('=').next().unwrap_or_default()));
    let cursor = cursor.map(|cursor| {
        form_urlencoded::Serializer::new(String::new()).append_pair(shape.cursor_parameter, cursor).finish()
    });
    uri::with_query(asked.path().to_owned(), kept.chain(cursor.as_deref())).parse().ok()
}
