//! Finds the plan for a request, and the instance that holds the stored response that it refers to.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::Instant,
};

use http::StatusCode;

use super::context::RequestContext;
use crate::{
    ports::Holder,
    proxy::{downstream::ClientGone, local::refusal::Refusal, request::BufferedRequest, upstream::Lease},
    record::{Record, TaskSource},
    route::{Plan, RequestProfile, RetryState, StoredState},
};

/// Asks this replica's memory and then the ledger. Nothing is asked where the request has only one place to go.
pub async fn find_holder(context: &RequestContext, request: &BufferedRequest) -> Result<Option<Holder>, ClientGone> {
    let Some(id) = &request.stored_id else { return Ok(None) };
    let Ok(plan) = plan(context, request, None) else { return Ok(None) };
    if !plan.has_alternatives && context.settings.plans.for_stored(request.family, None).is_none() {
        return Ok(None);
    }
    let shared = &context.worker.shared;
    let mut holder = shared.recent_holders.lock().get(id).cloned();
    if holder.is_none() {
        holder = context.writer.unless_gone(shared.consumers.response_index.find(id.clone())).await?;
    }
    tracing::debug!(holder = ?holder.as_ref().map(|holder| &holder.endpoint), "looked for a stored response");
    Ok(holder)
}

/// Notes that the leased instance holds a response or a conversation.
pub fn remember_holder(context: &RequestContext, request: &BufferedRequest, lease: &Lease, id: &str) {
    let holder = Holder { endpoint: lease.grant.endpoint(), model: request.model.clone() };
    context.worker.shared.recent_holders.lock().insert(id.to_owned(), holder);
}

/// Tells the other replicas at once that the leased instance holds a response that is still streaming. They would
/// otherwise have to search for it, and a search does not take the client's own key beyond the default route.
pub fn publish_holder(context: &RequestContext, request: &BufferedRequest, lease: &Lease, id: &str) {
    let backend = &lease.grant.backend;
    if !backend.has_key && !context.settings.plans.is_default_backend(request.family, &backend.name) {
        let holder = Holder { endpoint: lease.grant.endpoint(), model: request.model.clone() };
        context.worker.shared.consumers.response_index.publish(id.to_owned(), holder);
    }
}

pub fn plan(
    context: &RequestContext,
    request: &BufferedRequest,
    holder: Option<&Holder>,
) -> Result<Arc<Plan>, Refusal> {
    let plans = &context.settings.plans;
    let family = request.family;
    if request.stored_id.is_some()
        && request.model.is_none()
        && let Some(plan) = plans.for_stored(family, holder)
    {
        return Ok(plan.clone());
    }
    if let Some(plan) = plans.for_request(family, request.kind, request.model.as_deref()) {
        // A follow-up with another model takes that model's route first, whose backends may share the holder's store.
        return Ok(match holder {
            Some(holder) if !plan.uses(&holder.endpoint.backend) => {
                plan.with_last_resort(&holder.endpoint.backend).into()
            }
            _ => plan.clone(),
        });
    }
    Err(match &request.model {
        Some(model) if plans.serve(family) => {
            let message = format!("no route serves the model `{model}` on the {family} API");
            Refusal::new(StatusCode::NOT_FOUND, "model_not_found", message)
        }
        _ => Refusal::new(StatusCode::NOT_FOUND, "not_found", format!("no backend has `{family}` among its `apis`")),
    })
}

/// Routes the request by the context's settings.
pub fn route(
    context: &mut RequestContext,
    request: &BufferedRequest,
    holder: Option<&Holder>,
    read_at: Instant,
) -> Result<RetryState, Refusal> {
    let plan = plan(context, request, holder)?;
    tracing::debug!(model = request.model, route = plan.pattern, "routed");
    if let Some(recorder) = &mut context.recorder {
        recorder.routed(plan.pattern.as_ref());
    }
    if request.is_signed {
        check_signature_is_replaced(context, &plan)?;
    }
    let is_in_route = |holder: &&Holder| {
        request.model.is_none()
            || self::plan(context, request, None).is_ok_and(|plan| plan.uses(&holder.endpoint.backend))
    };
    let holder = holder.filter(is_in_route).filter(|holder| plan.uses(&holder.endpoint.backend));
    let stored = match holder.and_then(|holder| context.worker.shared.backends.find(&holder.endpoint)) {
        Some(instance) => StoredState::HeldBy(instance),
        None if request.stored_id.is_some() => StoredState::HolderUnknown,
        None if request.may_use_stored => StoredState::Possible,
        None => StoredState::None,
    };
    let profile = RequestProfile {
        kind: request.kind,
        is_streamed: context.record().is_some_and(|record| record.streamed),
        stored,
        skips_queue: request.skips_queue,
        task_hash: context.record().and_then(task_hash),
        tenant: context.tenant,
        read_at,
    };
    Ok(RetryState::new(plan, profile))
}

/// AWS would refuse the signature with a message about mismatched keys, which sends people looking in the wrong place.
fn check_signature_is_replaced(context: &RequestContext, plan: &Plan) -> Result<(), Refusal> {
    let backends = &context.settings.config.backends;
    let Some(keyless) = backends.iter().find(|backend| !backend.has_key && plan.own_backends().contains(&backend.name))
    else {
        return Ok(());
    };
    let message = format!(
        "this request is signed with SigV4, and that signature covers the proxy's address, so AWS cannot accept it; \
         give the client a Bedrock API key in AWS_BEARER_TOKEN_BEDROCK, or give backend {} one in `api_key_env`",
        keyless.name
    );
    Err(Refusal::new(StatusCode::BAD_REQUEST, "signature_not_forwardable", message))
}

fn task_hash(record: &Record) -> Option<u64> {
    if record.task_source == TaskSource::Own {
        return None;
    }
    let mut hasher = DefaultHasher::new();
    (&record.tenant, &record.task_id).hash(&mut hasher);
    Some(hasher.finish())
}
