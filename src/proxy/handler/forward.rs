//! The attempt loop. It takes leases, sleeps and sends as a `RetryState` decides.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use super::{
    attempt,
    context::RequestContext,
    failure::{Failure, Reply},
    relay::AttemptTarget,
    routing,
};
use crate::{
    ports::Holder,
    proxy::{
        downstream::ClientGone,
        local::refusal::{Abort, Refusal},
        request::BufferedRequest,
        upstream::Lease,
    },
    record::ErrorCause,
    route::{Conditions, Decision, RetryState, Tier, TierOrder},
};

const NO_ROOM: &str = "every backend for this model is at max_in_flight, and its queue is full or too slow";

/// A lease, and the index of the tier that it is from.
struct Placement {
    lease: Lease,
    tier: usize,
}

/// A request on its way through its attempts.
struct Forwarding {
    retry: RetryState,
    holder: Option<Holder>,
    /// What the client gets if no later attempt does better, and the index of the attempt that it is from.
    reply: Option<(Reply, usize)>,
}

/// Returns once the client has been given a backend's response, or with the reason why it gets none.
pub async fn forward(context: &mut RequestContext, request: &mut BufferedRequest) -> Result<(), Abort> {
    // The steps around an attempt are boxed, so that a stream does not keep their memory.
    let (mut forwarding, mut placement) = Box::pin(place_first(context, request)).await?;
    loop {
        let now = Instant::now();
        let lease = &placement.lease;
        let model = request.model_for(&forwarding.retry.plan().tiers[placement.tier]);
        let lacks_usage =
            request.lacks_usage && context.worker.shared.backends.may_ask_for_usage(&lease.grant.backend, model, now);
        let params = forwarding.retry.begin_attempt(placement.tier, &lease.grant, lacks_usage, now);
        context.has_retried = forwarding.retry.has_retried();
        let plan = forwarding.retry.plan();
        let target = AttemptTarget { lease, plan, tier: &plan.tiers[placement.tier], params };
        let Some(failure) = attempt::run(context, request, &target, now).await else { return Ok(()) };
        match Box::pin(forwarding.after_failure(context, request, failure, placement)).await? {
            Some(next) => placement = next,
            None => return forwarding.give_up(context),
        }
    }
}

/// A request waits once in each queue. A reload or a recovery meanwhile may have brought it other queues, or room.
async fn place_first(
    context: &mut RequestContext,
    request: &BufferedRequest,
) -> Result<(Box<Forwarding>, Placement), Abort> {
    let read_at = Instant::now();
    let holder = routing::find_holder(context, request).await?;
    let mut waited_for = Vec::<Arc<Tier>>::new();
    loop {
        let retry = routing::route(context, request, holder.as_ref(), read_at)?;
        let backends = &context.worker.shared.backends;
        let tiers = retry.first_tiers(&**backends);
        let was_waited_for =
            |&tier: &usize| waited_for.iter().any(|old| old.backends == retry.plan().tiers[tier].backends);
        let (old_tiers, new_tiers): (TierOrder, TierOrder) = tiers.iter().copied().partition(was_waited_for);
        let at_once = |&tier: &usize| Some(Placement { lease: backends.lease_at_once(retry.criteria(tier))?, tier });
        let mut placement = old_tiers.iter().find_map(at_once);
        if placement.is_none() {
            placement = lease_among(context, &retry, &new_tiers).await?;
        }
        if let Some(placement) = placement {
            if retry.is_repeatable() {
                context.settings.retry_budget.deposit();
            }
            return Ok((Box::new(Forwarding { retry, holder, reply: None }), placement));
        }
        let has_reloaded = context.refresh_settings();
        if !has_reloaded && tiers.is_empty() {
            return Err(Refusal::unreachable(ErrorCause::Dns, "no backend for this model has an address").into());
        }
        if !has_reloaded && new_tiers.is_empty() {
            return Err(Refusal::overloaded(NO_ROOM).into());
        }
        waited_for.extend(new_tiers.iter().map(|&tier| retry.plan().tiers[tier].clone()));
    }
}

/// Waits in the queue of each tier in turn. `None` if all of them are full or too slow.
async fn lease_among(
    context: &RequestContext,
    retry: &RetryState,
    tiers: &[usize],
) -> Result<Option<Placement>, ClientGone> {
    for &tier in tiers {
        let lease = context.worker.shared.backends.lease(retry.criteria(tier));
        if let Some(lease) = context.writer.unless_gone(lease).await? {
            return Ok(Some(Placement { lease, tier }));
        }
    }
    Ok(None)
}

async fn back_off(context: &mut RequestContext, pause: Duration) -> Result<(), ClientGone> {
    let began = Instant::now();
    note_backoff(context, pause);
    let slept = context.writer.unless_gone(tokio::time::sleep(pause)).await;
    // The client may have left sooner, and a timer that is late must not look like a wait in a queue.
    note_backoff(context, began.elapsed());
    slept
}

fn note_backoff(context: &mut RequestContext, pause: Duration) {
    if let Some(recorder) = &mut context.recorder {
        recorder.backs_off(pause);
    }
}

impl Forwarding {
    /// Where to try next, after any pause that is due. `None` if there is no further attempt.
    async fn after_failure(
        &mut self,
        context: &mut RequestContext,
        request: &BufferedRequest,
        failure: Box<Failure>,
        placement: Placement,
    ) -> Result<Option<Placement>, ClientGone> {
        let Failure { cause, reply } = *failure;
        self.retry.on_failure(cause, Instant::now());
        self.follow_reload(context, request);
        let backends = context.worker.shared.backends.clone();
        let decision = self.retry.decide(&Conditions {
            candidates: &*backends,
            budget: &context.settings.retry_budget,
            config: &context.settings.config.retry,
            jitter: fastrand::f64(),
            now: Instant::now(),
        });
        tracing::debug!(?cause, ?decision, "the attempt failed");
        if decision == Decision::Resend {
            return Ok(Some(placement));
        }
        drop(placement);
        if self.reply.is_none() || cause.replaces_earlier_reply() {
            let attempt = context.record().map_or(0, |record| record.attempts.len() - 1);
            self.reply = Some((reply, attempt));
        }
        let tiers = match decision {
            Decision::Resend | Decision::GiveUp(_) => return Ok(None),
            Decision::Retry(tiers) => {
                note_backoff(context, Duration::ZERO);
                tiers
            }
            Decision::Wait(pause) => {
                back_off(context, pause).await?;
                self.follow_reload(context, request);
                self.retry.tiers_after_wait(&*backends, Instant::now())
            }
        };
        let Some(next) = lease_among(context, &self.retry, &tiers).await? else {
            tracing::debug!("no instance has room for a retry");
            // The instance that is full may well serve the request in a moment, so the client should try again.
            if !self.retry.has_passing_failure() {
                self.reply = Some((Reply::Own(Refusal::overloaded(NO_ROOM)), 0));
            }
            return Ok(None);
        };
        if !self.retry.accepts(&next.lease.grant, &context.settings.retry_budget, Instant::now()) {
            tracing::debug!("retry.budget is spent");
            return Ok(None);
        }
        Ok(Some(next))
    }

    fn follow_reload(&mut self, context: &mut RequestContext, request: &BufferedRequest) {
        if !self.retry.may_switch_plan() || !context.refresh_settings() {
            return;
        }
        let Ok(plan) = routing::plan(context, request, self.holder.as_ref()) else { return };
        if let Some(recorder) = &mut context.recorder {
            recorder.routed(plan.pattern.as_ref());
        }
        self.retry.switch_plan(plan);
    }

    /// Passes on the failure that the client should see.
    fn give_up(&mut self, context: &mut RequestContext) -> Result<(), Abort> {
        let (reply, attempt) = self.reply.take().expect("a failure is kept before the request gives up");
        match reply {
            Reply::Own(refusal) => Err(refusal.into()),
            Reply::Held(held, end) => {
                if let Some(recorder) = &mut context.recorder {
                    recorder.reply_is_from(attempt);
                }
                held.send(context);
                context.writer.end(end);
                Ok(())
            }
        }
    }
}
