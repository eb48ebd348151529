//! The attempt loop: which backend is asked, whether another is, and what the client gets when none has answered.

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    sync::Arc,
    time::{Duration, Instant},
};

use http::StatusCode;
use smallvec::SmallVec;

use super::{
    attempt::{Cause, Failure, Reply, Terms},
    backends::Lease,
    call::Call,
    exchange::Exchange,
    outlet::ClientGone,
    refusal::{Abort, Refusal},
};
use crate::{
    record::TaskSource,
    route::{self, Plan, Rebuff, Standing, Tier, Wish},
};

/// How far a request has come through its plan.
struct Course {
    plan: Arc<Plan>,
    /// One for each tier.
    wishes: Vec<Wish>,
    /// Without those that were only sent again for their usage.
    attempts: u32,
    repeats: u32,
    is_transparent: bool,
    /// The attempt under way was not taken from the budget.
    is_free: bool,
}

/// A lease, and the index of the tier that it is from.
type Placed = (Lease, usize);

impl Exchange {
    pub async fn forward(&mut self, call: &mut Call) -> Result<(), Abort> {
        let (mut course, mut placed) = Box::pin(self.place_first(call)).await?;
        loop {
            let (lease, tier) = placed;
            course.attempts += 1;
            let Some(failure) = self.try_on(&lease, &course, tier, call).await else { return Ok(()) };
            let rebuff = match failure.cause {
                Cause::Status { retry_after, is_rate_limit } => Rebuff {
                    not_before: retry_after.and_then(|pause| Instant::now().checked_add(pause)),
                    is_rate_limit,
                },
                _ => Rebuff::default(),
            };
            course.wishes[tier].tried.push((lease.grant.id, rebuff));
            drop(lease);
            match Box::pin(self.place_retry(&mut course, &failure, call)).await? {
                Some(next) => placed = next,
                None => return self.give_up(*failure, course.attempts > 1),
            }
        }
    }

    /// A request waits once in each queue. A reload or a recovery meanwhile may have brought it others, or room.
    async fn place_first(&mut self, call: &Call) -> Result<(Course, Placed), Abort> {
        let mut waited_for = Vec::<Arc<Tier>>::new();
        loop {
            let course = self.course(call)?;
            let tiers = self.fittest_tiers(&course).map(|(_, tiers)| tiers).unwrap_or_default();
            let was_waited_for =
                |&tier: &usize| waited_for.iter().any(|old| old.backends == course.plan.tiers[tier].backends);
            let (old, new): (SmallVec<[_; 4]>, SmallVec<_>) = tiers.iter().copied().partition(was_waited_for);
            let at_once =
                |&tier: &usize| Some((self.worker.shared.backends.lease_at_once(&course.wishes[tier])?, tier));
            let placed = match old.iter().find_map(at_once) {
                None => self.lease_among(&course, new.clone()).await?,
                placed => placed,
            };
            if let Some(placed) = placed {
                if !course.is_transparent {
                    self.settings.retry_budget.deposit();
                }
                return Ok((course, placed));
            }
            if !self.take_new_settings() && new.is_empty() {
                return Err(Abort::Refused(match tiers.is_empty() {
                    true => Refusal::unreachable("no backend for this model has an address"),
                    false => Refusal::overloaded(
                        "every backend for this model is at max_in_flight, and its queue is full or too slow",
                    ),
                }));
            }
            waited_for.extend(new.iter().map(|&tier| course.plan.tiers[tier].clone()));
        }
    }

    /// False if there has been no reload.
    fn take_new_settings(&mut self) -> bool {
        let current = self.worker.shared.settings.load_full();
        !Arc::ptr_eq(&std::mem::replace(&mut self.settings, current), &self.settings)
    }

    /// A retry follows the routes as they are now: a reload may have removed the backends that the old ones name.
    fn follow_reload(&mut self, course: &mut Course, call: &Call) {
        let has_kept_body = !course.is_transparent && course.attempts < course.plan.max_attempts;
        if has_kept_body
            && self.take_new_settings()
            && let Ok(Course { plan, mut wishes, is_transparent, .. }) = self.course(call)
        {
            for wish in &mut wishes {
                let is_alike =
                    |old: &&Wish| old.tier.model == wish.tier.model && old.tier.shares_a_backend_with(&wish.tier);
                wish.tried = course.wishes.iter().filter(is_alike).flat_map(|old| old.tried.iter().copied()).collect();
            }
            *course = Course { plan, wishes, is_transparent, ..*course };
        }
    }

    fn course(&mut self, call: &Call) -> Result<Course, Refusal> {
        let (plans, model) = (&self.settings.plans, call.model());
        let needs_no_model = model.is_none() && self.recording.is_none();
        let plan = if needs_no_model { Some(plans.home()) } else { plans.for_model(model) };
        let plan = plan.cloned().ok_or_else(|| {
            let message = format!("no route serves the model `{}`", model.unwrap_or_default());
            Refusal::new(StatusCode::NOT_FOUND, "model_not_found", message)
        })?;
        let mut affinity = None;
        if let Some(record) = self.recording.as_mut().map(|recording| &mut recording.record) {
            record.route = plan.pattern.as_ref().map(ToString::to_string);
            if plan.task_affinity && record.task_source != TaskSource::Own {
                let mut hasher = DefaultHasher::new();
                (&record.tenant, &record.task_id).hash(&mut hasher);
                affinity = Some(hasher.finish());
            }
        }
        let skips_queue = self.recording.is_none() && !call.is_work();
        let wish = |(index, tier): (usize, &Arc<Tier>)| {
            let has_fallback = index + 1 < plan.tiers.len();
            Wish { tier: tier.clone(), tried: vec![], affinity, skips_queue, has_fallback }
        };
        Ok(Course {
            wishes: plan.tiers.iter().enumerate().map(wish).collect(),
            attempts: 0,
            repeats: 0,
            is_free: false,
            // A call that is passed through may create something, so it is not safe to repeat.
            is_transparent: plan.is_transparent || self.recording.is_none(),
            plan,
        })
    }

    /// The tiers that have the fittest instances, in the order in which to try them.
    fn fittest_tiers(&self, course: &Course) -> Option<(Standing, SmallVec<[usize; 4]>)> {
        let standing = |wish| self.worker.shared.backends.standing(wish).map(|(standing, _)| standing);
        let standings: SmallVec<[_; 4]> = course.wishes.iter().map(standing).collect();
        let best = standings.iter().flatten().copied().min()?;
        let mut tiers: SmallVec<[_; 4]> = (0..standings.len()).filter(|tier| standings[*tier] == Some(best)).collect();
        // However many backends a route has, its last attempt goes to a fallback if none has had one.
        let is_last_chance = course.attempts > 0
            && course.attempts + 1 == course.plan.max_attempts
            && course.wishes[1..].iter().all(|wish| wish.tried.is_empty());
        if is_last_chance && tiers[0] == 0 {
            tiers.rotate_left(1);
        }
        Some((best, tiers))
    }

    async fn lease_among(&self, course: &Course, tiers: SmallVec<[usize; 4]>) -> Result<Option<Placed>, ClientGone> {
        for tier in tiers {
            let lease = self.worker.shared.backends.lease(&course.wishes[tier]);
            if let Some(lease) = self.outlet.unless_gone(lease).await? {
                return Ok(Some((lease, tier)));
            }
        }
        Ok(None)
    }

    /// One attempt, or two where the backend refuses to be asked for usage. `None` once the request is dealt with.
    async fn try_on(&mut self, lease: &Lease, course: &Course, tier: usize, call: &mut Call) -> Option<Box<Failure>> {
        let (backend, tier) = (&lease.grant.backend, &*course.wishes[tier].tier);
        let ask_for_usage = self.record().is_some_and(|record| call.lacks_usage(record.api))
            && self.worker.shared.backends.may_ask_for_usage(backend, call.model_for(tier), Instant::now());
        let may_retry = !course.is_transparent && course.attempts < course.plan.max_attempts;
        let mut terms = Terms {
            lease,
            plan: &course.plan,
            tier,
            may_retry,
            ask_for_usage,
            follows_refusal: false,
            follows_failure: course.attempts > 1,
        };
        loop {
            let failure = self.attempt(&terms, call).await?;
            if failure.cause != Cause::RefusedUsage {
                return Some(failure);
            }
            (terms.ask_for_usage, terms.follows_refusal) = (false, true);
        }
    }

    /// Where to try next, after any pause that is due; `None` if the failure stands.
    async fn place_retry(
        &mut self,
        course: &mut Course,
        failure: &Failure,
        call: &Call,
    ) -> Result<Option<Placed>, ClientGone> {
        self.follow_reload(course, call);
        let budget = &self.settings.retry_budget;
        if std::mem::take(&mut course.is_free) {
            budget.owe(Instant::now());
        }
        let may_retry = course.attempts < course.plan.max_attempts && failure.cause != Cause::Final;
        let Some((standing, tiers)) = self.fittest_tiers(course).filter(|_| may_retry) else { return Ok(None) };
        if course.is_transparent && (failure.cause != Cause::NotSent || standing != Standing::Untried) {
            return Ok(None);
        }
        if standing == Standing::Untried {
            // The budget guards backends that struggle. Leaving one that does no work for a sound one adds no load.
            let does_no_work =
                matches!(failure.cause, Cause::NotSent | Cause::Broke | Cause::Status { is_rate_limit: true, .. });
            if !does_no_work && !budget.withdraw(Instant::now()) {
                return Ok(None);
            }
            let placed = self.lease_among(course, tiers).await?;
            course.is_free = does_no_work && placed.as_ref().is_some_and(|(lease, _)| lease.grant.is_sound);
            return Ok(placed.filter(|_| !does_no_work || course.is_free || budget.withdraw(Instant::now())));
        }
        course.repeats += 1;
        let not_before =
            tiers.iter().filter_map(|&tier| self.rebuff(course, tier)).min().and_then(|least| least.not_before);
        let asked = not_before.map(|until| until.saturating_duration_since(Instant::now()));
        let pause = route::backoff(&self.settings.config.retry, course.repeats, asked, fastrand::f64());
        let Some(pause): Option<Duration> = pause.filter(|_| budget.withdraw(Instant::now())) else { return Ok(None) };
        self.outlet.unless_gone(tokio::time::sleep(pause)).await?;
        self.follow_reload(course, call);
        let mut tiers = self.fittest_tiers(course).map(|(_, tiers)| tiers).unwrap_or_default();
        tiers.retain(|tier| self.rebuff(course, *tier).is_some_and(|said| said.not_before <= Some(Instant::now())));
        tiers.sort_by_cached_key(|&tier| self.rebuff(course, tier));
        self.lease_among(course, tiers).await
    }

    /// That of the tier's fittest instance.
    fn rebuff(&self, course: &Course, tier: usize) -> Option<Rebuff> {
        self.worker.shared.backends.standing(&course.wishes[tier]).map(|(_, said)| said)
    }

    /// Passes on the last failure. After retries of ours, SDKs are told not to add their own.
    fn give_up(&mut self, failure: Failure, has_retried: bool) -> Result<(), Abort> {
        match failure.reply {
            Reply::Own(refusal) => {
                let is_final = has_retried && self.settings.config.retry.stop_client_retries;
                Err(Refusal { is_final, ..refusal }.into())
            }
            Reply::Held(held, end) => {
                self.send_held(*held);
                self.outlet.end(end);
                Ok(())
            }
        }
    }
}
