//! The step between reading a request and forwarding it: its tenant's limits, and then its budgets.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use http::{HeaderName, HeaderValue, StatusCode, header};

use super::{context::RequestContext, routing};
use crate::{
    background::survive,
    budget::{Admission, Budgets, Claim, RequestSize},
    config::TenantLimits,
    proxy::{
        downstream::ClientGone,
        local::refusal::{Abort, Refusal},
        request::BufferedRequest,
    },
    record::{Api, Outcome, Record, TaskKey, Usd},
    route::{SHOULD_RETRY, TenantRefusal},
    wire::{dialect, prompt},
};

/// How often a request that waits for reservations looks again. Polling also notices reloads and other replicas' spend.
const RECHECK_INTERVAL: Duration = Duration::from_millis(20);
/// The longest that a step waits for the ledger to say whether it belongs to a runaway.
const LINK_TIMEOUT: Duration = Duration::from_secs(3);
/// A larger prompt is read on another thread, so that it does not keep the worker from its streams.
const MAX_INLINE_PROMPT: usize = 64 << 10;
const CODEX_MESSAGE: HeaderName = HeaderName::from_static("x-codex-promo-message");

/// Returns once the request may go on. Free calls are not limited.
pub async fn check(context: &mut RequestContext, request: &BufferedRequest) -> Result<(), Abort> {
    if context.recorder.is_none() {
        return Ok(());
    }
    check_tenant(context)?;
    if context.settings.config.budgets.is_empty() {
        return Ok(());
    }
    Box::pin(check_budgets(context, request)).await
}

fn check_tenant(context: &mut RequestContext) -> Result<(), Refusal> {
    let Some(name) = context.record().and_then(|record| record.tenant.as_ref()) else { return Ok(()) };
    let tenant = context.settings.config.tenants.iter().find(|tenant| tenant.name == *name);
    let limits = tenant.map(|tenant| tenant.limits).unwrap_or_default();
    if limits == TenantLimits::default() {
        return Ok(());
    }
    let (problem, retry_after) = match context.worker.shared.tenants.get(name).admit(limits, Instant::now()) {
        Ok(permit) => {
            context.tenant_permit = Some(permit);
            return Ok(());
        }
        Err(TenantRefusal::InFlight { limit }) => (format!("{limit} requests at once (max_in_flight)"), 1),
        Err(TenantRefusal::Rate { limit, retry_after }) => {
            (format!("{limit} requests a minute (requests_per_minute)"), retry_after.as_secs_f64().ceil() as u64)
        }
    };
    let message = format!("the tenant {name} is at its limit of {problem}");
    let refusal = Refusal::new(StatusCode::TOO_MANY_REQUESTS, "rate_limit_exceeded", message);
    Err(Refusal { outcome: Outcome::RateLimited, ..refusal }.with_header(header::RETRY_AFTER, retry_after.into()))
}

async fn check_budgets(context: &mut RequestContext, request: &BufferedRequest) -> Result<(), Abort> {
    let budgets = context.worker.shared.consumers.budgets.clone();
    let Some(record) = context.record() else { return Ok(()) };
    let conversation = find_conversation(context, request, &budgets).await?;
    let Some(mut claim) = budgets.claim(record, conversation.as_deref()) else { return Ok(()) };
    let guess = guess_cost(context, request, record, &claim).await?;
    loop {
        match claim.admit(guess, budgets.replicas(), Instant::now()) {
            Admission::Admitted => break,
            Admission::Refused(message) => return Err(over_budget(request, message).into()),
            Admission::Wait => context.writer.unless_gone(tokio::time::sleep(RECHECK_INTERVAL)).await?,
        }
        let Some(current) = budgets.claim(record, conversation.as_deref()) else { return Ok(()) };
        claim = current;
    }
    if let Some(recorder) = &mut context.recorder {
        recorder.budgets_claimed(claim);
    }
    Ok(())
}

/// Returns the task that the ledger will probably put a request in, if its client named none.
async fn find_conversation(
    context: &RequestContext,
    request: &BufferedRequest,
    budgets: &Budgets,
) -> Result<Option<Arc<TaskKey>>, ClientGone> {
    let Some(recorder) = &context.recorder else { return Ok(None) };
    let may_be_linked = context.settings.config.tasks.link_conversations && !recorder.record().task_source.is_named();
    let rules = budgets.rules();
    let Some(content) = recorder.content().filter(|_| may_be_linked && !rules.of_tasks.is_empty()) else {
        return Ok(None);
    };
    let Some(keys) = read_prompt(context, request, content.keys_of_turn()).await? else { return Ok(None) };
    let began = Instant::now();
    let tenant = &recorder.record().tenant;
    let may_wait = request.dialect.stores_responses && budgets.replicas() > 1;
    while may_wait && rules.conversations.may_hide_runaway(tenant, &keys) && began.elapsed() < LINK_TIMEOUT {
        if budgets.is_stale(Instant::now()) {
            break;
        }
        context.writer.unless_gone(tokio::time::sleep(RECHECK_INTERVAL)).await?;
    }
    Ok(rules.conversations.task_of(&keys))
}

/// Runs work whose time grows with the prompt. It gives `None` if the work panicked.
async fn read_prompt<T: Send + 'static>(
    context: &RequestContext,
    request: &BufferedRequest,
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<Option<T>, ClientGone> {
    if request.body().is_none_or(|body| body.plain.len() <= MAX_INLINE_PROMPT) {
        return Ok(survive(work));
    }
    Ok(context.writer.unless_gone(context.worker.shared.decoder.run(work)).await?.ok())
}

async fn guess_cost(
    context: &RequestContext,
    request: &BufferedRequest,
    record: &Record,
    claim: &Claim,
) -> Result<Usd, ClientGone> {
    let (Ok(plan), Some(body)) = (routing::plan(context, request, None), request.body()) else { return Ok(Usd::ZERO) };
    let dialect = request.dialect;
    let plain = body.plain.clone();
    let prompt_tokens =
        read_prompt(context, request, move || prompt::estimate(&prompt::Prompt::of(dialect, &plain))).await?;
    let choices = body.fields.as_ref().map_or(1, |fields| fields.choices());
    let size = RequestSize {
        prompt_tokens: prompt_tokens.unwrap_or(0),
        max_tokens: record.sampling.max_tokens,
        choices: if record.api == Api::Embeddings { 0 } else { choices },
    };
    Ok(claim.guess_cost(plan.own_backends(), request.model.as_deref(), size, record.arrived_at))
}

fn over_budget(request: &BufferedRequest, message: String) -> Refusal {
    let agent = request.header(&header::USER_AGENT).map_or(&[][..], HeaderValue::as_bytes);
    let mut refusal = Refusal::new(StatusCode::TOO_MANY_REQUESTS, dialect::INSUFFICIENT_QUOTA, message);
    refusal.outcome = Outcome::OverBudget;
    // Codex shows nothing from the body of a 429. For this one kind of error it shows the text of a header, in ASCII.
    if agent.starts_with(b"codex") || request.header(&HeaderName::from_static("x-codex-turn-metadata")).is_some() {
        let ascii = refusal.message.replace(|letter: char| !matches!(letter, ' '..='~'), "?");
        refusal.code = dialect::USAGE_LIMIT_REACHED;
        refusal
            .headers
            .extend(HeaderValue::try_from(format!("streamgauge: {ascii}")).map(|text| (CODEX_MESSAGE, text)));
    }
    refusal.with_header(SHOULD_RETRY, HeaderValue::from_static("false"))
}
