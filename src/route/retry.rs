//! Decides whether a request gets another attempt, where, and after how long. No other file decides that.

#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use smallvec::SmallVec;

use super::{
    attempt::{AttemptParams, FailureCause, RequestKind, Search},
    backoff::backoff,
    balancer::Grant,
    budget::Budget,
    criteria::{Candidates, Eligibility, InstanceId, PickCriteria, RetryHint, TenantId},
    plan::{Plan, Tier},
};
use crate::config::Retry;

const BUDGET_IS_SPENT: &str = "retry.budget is spent";

/// Indexes of a plan's tiers, in the order in which to ask them for an instance.
pub type TierOrder = SmallVec<[usize; 4]>;

/// What the policy needs to know about a request.
#[derive(Clone, Copy, Debug)]
pub struct RequestProfile {
    pub kind: RequestKind,
    /// True if it asked for a stream of tokens, so that the token deadlines apply.
    pub is_streamed: bool,
    pub stored: StoredState,
    /// True for a call that is no work for a model, and so does not wait for `max_in_flight`.
    pub skips_queue: bool,
    /// A hash of its task, if it belongs to a named one.
    pub task_hash: Option<u64>,
    pub tenant: TenantId,
    /// When its body had been read, from which `max_hold` counts.
    pub read_at: Instant,
}

/// Whether a request depends on something that one instance has stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StoredState {
    None,
    /// Its API lets it refer to stored items anywhere in its input.
    Possible,
    /// It names a stored response whose holder is not known.
    HolderUnknown,
    HeldBy(InstanceId),
}

/// What a decision depends on outside the request.
pub struct Conditions<'a> {
    pub candidates: &'a dyn Candidates,
    pub budget: &'a Budget,
    pub config: &'a Retry,
    /// A random number between 0 and 1.
    pub jitter: f64,
    pub now: Instant,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Decision {
    /// Send the request to the same instance again, without `include_usage`.
    Resend,
    /// Take an instance from the first of these tiers that has room, and show it to `accepts`.
    Retry(TierOrder),
    /// Sleep, and then go on as for `Retry` with the tiers from `tiers_after_wait`.
    Wait(Duration),
    /// The reason is for the debug log.
    GiveUp(&'static str),
}

/// How an attempt after the first is paid for from the retry budget.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Payment {
    Settled,
    /// It is free if it goes to an instance whose latest attempt did not fail.
    DependsOnInstance,
    /// It was free, and is charged afterwards if it fails too.
    DueOnFailure,
}

/// How far one request has come through its plan.
///
/// It owns the count of attempts and the history of each tier. The driver calls it in this order:
///
/// 1. `first_tiers`, and takes an instance from one of them with that tier's `criteria`.
/// 2. `begin_attempt`, whose terms go to a `ResponsePolicy`. If the response reaches the client, that is the end.
/// 3. `on_failure`; then `switch_plan` if there has been a reload; then `decide`, which leads back to step 2 or gives up.
pub struct RetryState {
    plan: Arc<Plan>,
    request: RequestProfile,
    /// One for each tier.
    criteria: Vec<PickCriteria>,
    /// The attempts that count against `max_attempts`. A resend and a miss in the search for a holder do not.
    attempts: u32,
    /// How often the request has backed off.
    waits: u32,
    /// The tier and the instance of the latest attempt.
    current: Option<(usize, InstanceId)>,
    last_failure: Option<FailureCause>,
    /// True once an attempt has failed in a way that may pass, and that a client would therefore retry.
    has_passing_failure: bool,
    payment: Payment,
}

impl RetryState {
    pub fn new(plan: Arc<Plan>, request: RequestProfile) -> Self {
        Self {
            criteria: criteria_for(&plan, &request),
            plan,
            request,
            attempts: 0,
            waits: 0,
            current: None,
            last_failure: None,
            has_passing_failure: false,
            payment: Payment::Settled,
        }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn criteria(&self, tier: usize) -> &PickCriteria {
        &self.criteria[tier]
    }

    pub fn has_retried(&self) -> bool {
        self.attempts > 1
    }

    pub fn has_passing_failure(&self) -> bool {
        self.has_passing_failure
    }

    /// True if the request may be sent again after a backend has worked on it. Only such requests fill the budget.
    pub fn is_repeatable(&self) -> bool {
        // Reading, cancelling and deleting a stored response do no harm twice, and one instance that is down must not
        // end the search for it.
        let is_lookup = self.request.kind == RequestKind::Free && self.request.stored == StoredState::HolderUnknown;
        !self.plan.is_transparent && (self.request.kind == RequestKind::Measured || is_lookup)
    }

    fn has_attempts_left(&self) -> bool {
        self.attempts < self.plan.max_attempts
    }

    /// Empty if no tier has an instance.
    pub fn first_tiers(&self, candidates: &dyn Candidates) -> TierOrder {
        self.best_tiers(candidates).map(|(_, tiers)| tiers).unwrap_or_default()
    }

    /// `lacks_usage` says that the answer would have no token counts unless the proxy asks, and that it may ask.
    pub fn begin_attempt(&mut self, tier: usize, grant: &Grant, lacks_usage: bool, now: Instant) -> AttemptParams {
        self.attempts += 1;
        self.current = Some((tier, grant.id));
        let is_resend = self.last_failure == Some(FailureCause::UsageOptionRejected);
        let is_fallback = self.plan.tiers[tier].is_fallback;
        let withholds_clients_key = grant.backend.has_key || is_fallback;
        let has_other_instance = self.plan.has_alternatives && self.criteria[tier].pinned.is_none();
        let search = match self.request.stored {
            _ if !self.plan.has_alternatives => Search::Off,
            StoredState::None => Search::Off,
            StoredState::Possible => Search::IfErrorSaysSo,
            StoredState::HolderUnknown | StoredState::HeldBy(_) => Search::OnAnyNotFound,
        };
        let mut params = AttemptParams {
            kind: self.request.kind,
            may_retry: self.is_repeatable() && self.has_attempts_left(),
            has_own_key: grant.backend.has_key,
            may_fail_over: withholds_clients_key
                && has_other_instance
                && (self.has_attempts_left() || self.has_passing_failure),
            is_stand_in: is_fallback && self.has_passing_failure,
            search,
            // An instance that failed may be the true holder, and this one may only be ignoring the id.
            reveals_holder: self.request.stored == StoredState::HolderUnknown && self.attempts == 1,
            asks_for_usage: lacks_usage && !is_resend,
            follows_usage_rejection: is_resend,
            requires_finish_reason: grant.backend.require_finish_reason,
            stall_timeout: self.plan.stall_timeout,
            first_token_deadline: None,
            hold_deadline: self.plan.max_hold.and_then(|limit| self.request.read_at.checked_add(limit)),
        };
        if self.request.is_streamed {
            params.first_token_deadline = self.plan.first_token_timeout.and_then(|limit| now.checked_add(limit));
        }
        params
    }

    pub fn on_failure(&mut self, cause: FailureCause, now: Instant) {
        let Some((tier, instance)) = self.current else { return };
        self.last_failure = Some(cause);
        let mut hint = RetryHint::default();
        match cause {
            FailureCause::UsageOptionRejected => {
                self.attempts -= 1;
                return;
            }
            FailureCause::NotHolder => {
                self.attempts -= 1;
                self.payment = Payment::Settled;
                // A known holder can be wrong, for example when a reload has given its name to another server.
                if let StoredState::HeldBy(_) = self.request.stored {
                    self.request.stored = StoredState::HolderUnknown;
                }
                for criteria in &mut self.criteria {
                    criteria.pinned = None;
                    criteria.excluded.push(instance);
                }
            }
            // Another tier may ask the same instance for another model, which it may accept.
            FailureCause::KeyRefused | FailureCause::FallbackRejected => self.criteria[tier].excluded.push(instance),
            FailureCause::Status { retry_after, is_rate_limit } => {
                hint = RetryHint { not_before: retry_after.and_then(|pause| now.checked_add(pause)), is_rate_limit };
            }
            FailureCause::NotSent | FailureCause::ConnectionLost | FailureCause::NoToken | FailureCause::Local => {}
        }
        self.has_passing_failure |= cause.replaces_earlier_reply();
        self.criteria[tier].tried.push((instance, hint));
    }

    /// True if the request may have another attempt on a new lease, and has kept its body for that.
    pub fn may_switch_plan(&self) -> bool {
        let is_resend = self.last_failure == Some(FailureCause::UsageOptionRejected);
        self.is_repeatable() && self.has_attempts_left() && !is_resend
    }

    /// Follows the routes as they are after a reload, which may have removed the backends that the old ones name.
    pub fn switch_plan(&mut self, plan: Arc<Plan>) {
        let mut all_new = criteria_for(&plan, &self.request);
        for new in &mut all_new {
            for old in &self.criteria {
                if old.tier.model == new.tier.model && old.tier.shares_a_backend_with(&new.tier) {
                    new.tried.extend(&old.tried);
                    new.excluded.extend(&old.excluded);
                }
            }
        }
        self.criteria = all_new;
        self.plan = plan;
    }

    /// Decides what follows the failure that `on_failure` was told of.
    pub fn decide(&mut self, conditions: &Conditions<'_>) -> Decision {
        let cause = self.last_failure.unwrap_or(FailureCause::Local);
        if cause == FailureCause::UsageOptionRejected {
            return Decision::Resend;
        }
        if self.payment == Payment::DueOnFailure {
            conditions.budget.owe(conditions.now);
        }
        self.payment = Payment::Settled;
        if cause == FailureCause::Local {
            return Decision::GiveUp("no other attempt could do better");
        }
        let best = self.best_tiers(conditions.candidates);
        // An instance that is down does not end the search for a holder, as long as another has not been asked.
        let is_searching = self.request.stored == StoredState::HolderUnknown
            && self.plan.has_alternatives
            && matches!(cause, FailureCause::NotSent | FailureCause::NotHolder)
            && matches!(best, Some((Eligibility::Untried, _)));
        if !self.has_attempts_left() && !is_searching {
            return Decision::GiveUp("max_attempts is reached");
        }
        let Some((eligibility, tiers)) = best else {
            return Decision::GiveUp("no instance is left to ask");
        };
        let had_no_effect = matches!(cause, FailureCause::NotSent | FailureCause::KeyRefused | FailureCause::NotHolder);
        let is_safe = self.is_repeatable() || (had_no_effect && eligibility == Eligibility::Untried);
        if !is_safe {
            return Decision::GiveUp("the request is not one that is repeated");
        }
        match eligibility {
            Eligibility::Untried => self.move_on(cause, tiers, conditions),
            Eligibility::Tried | Eligibility::Ejected => self.back_off(&tiers, conditions),
        }
    }

    /// The budget guards backends that struggle. Leaving one that does no work for one that is well adds no load.
    fn move_on(&mut self, cause: FailureCause, tiers: TierOrder, conditions: &Conditions<'_>) -> Decision {
        match cause {
            FailureCause::NotHolder => {}
            FailureCause::NotSent
            | FailureCause::ConnectionLost
            | FailureCause::KeyRefused
            | FailureCause::FallbackRejected
            | FailureCause::Status { is_rate_limit: true, .. } => self.payment = Payment::DependsOnInstance,
            _ => {
                if !conditions.budget.withdraw(conditions.now) {
                    return Decision::GiveUp(BUDGET_IS_SPENT);
                }
            }
        }
        Decision::Retry(tiers)
    }

    fn back_off(&mut self, tiers: &[usize], conditions: &Conditions<'_>) -> Decision {
        self.waits += 1;
        let best_hint = tiers.iter().filter_map(|&tier| self.hint(tier, conditions.candidates)).min();
        let not_before = best_hint.and_then(|hint| hint.not_before);
        let asked = not_before.map(|until| until.saturating_duration_since(conditions.now));
        let Some(pause) = backoff(conditions.config, self.waits, asked, conditions.jitter) else {
            return Decision::GiveUp("Retry-After is longer than retry.max_backoff");
        };
        if !conditions.budget.withdraw(conditions.now) {
            return Decision::GiveUp(BUDGET_IS_SPENT);
        }
        Decision::Wait(pause)
    }

    /// The best tiers whose `Retry-After` is over, with those that answered 429 last.
    pub fn tiers_after_wait(&self, candidates: &dyn Candidates, now: Instant) -> TierOrder {
        let mut tiers = self.first_tiers(candidates);
        tiers.retain(|tier| self.hint(*tier, candidates).is_some_and(|hint| hint.not_before <= Some(now)));
        tiers.sort_by_cached_key(|&tier| self.hint(tier, candidates));
        tiers
    }

    /// False if a retry on the instance that the balancer has picked is not free, and the budget cannot pay for it.
    pub fn accepts(&mut self, grant: &Grant, budget: &Budget, now: Instant) -> bool {
        if self.payment != Payment::DependsOnInstance {
            return true;
        }
        if grant.last_attempt_ok {
            self.payment = Payment::DueOnFailure;
            return true;
        }
        self.payment = Payment::Settled;
        budget.withdraw(now)
    }

    /// The tiers that have the most eligible instances.
    fn best_tiers(&self, candidates: &dyn Candidates) -> Option<(Eligibility, TierOrder)> {
        let eligibility = |criteria| candidates.eligibility(criteria).map(|(eligibility, _)| eligibility);
        let by_tier: SmallVec<[_; 4]> = self.criteria.iter().map(eligibility).collect();
        let best = by_tier.iter().flatten().copied().min()?;
        let mut tiers: TierOrder = (0..by_tier.len()).filter(|&tier| by_tier[tier] == Some(best)).collect();
        // However many backends a route has, its last attempt goes to a fallback if none has had one.
        let is_last_retry = self.attempts > 0 && self.attempts + 1 == self.plan.max_attempts;
        let fallbacks_are_untried = self.criteria[1..].iter().all(|criteria| criteria.tried.is_empty());
        if is_last_retry && fallbacks_are_untried && tiers[0] == 0 {
            tiers.rotate_left(1);
        }
        Some((best, tiers))
    }

    /// The `Retry-After` hint of the instance that this tier would pick next.
    fn hint(&self, tier: usize, candidates: &dyn Candidates) -> Option<RetryHint> {
        candidates.eligibility(&self.criteria[tier]).map(|(_, hint)| hint)
    }
}

fn criteria_for(plan: &Plan, request: &RequestProfile) -> Vec<PickCriteria> {
    let pinned = match request.stored {
        StoredState::HeldBy(instance) => Some(instance),
        _ => None,
    };
    let of_tier = |(index, tier): (usize, &Arc<Tier>)| PickCriteria {
        tier: tier.clone(),
        tried: Vec::new(),
        excluded: Vec::new(),
        pinned,
        affinity: if plan.task_affinity { request.task_hash } else { None },
        skips_queue: request.skips_queue,
        tenant: request.tenant,
        has_fallback: pinned.is_none() && index + 1 < plan.tiers.len(),
    };
    plan.tiers.iter().enumerate().map(of_tier).collect()
}
