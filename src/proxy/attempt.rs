//! One exchange with one backend, up to the head of its response.

use std::{
    future::poll_fn,
    io,
    pin::pin,
    task::Poll,
    time::{Duration, Instant},
};

use http::{StatusCode, response};

use super::{
    backends::Lease,
    call::Call,
    deadline::Deadline,
    exchange::Exchange,
    outlet::{BodyEnd, Outlet},
    recording::Answer,
    refusal::Refusal,
    relay::{Held, Relay},
};
use crate::{
    net::Http1,
    route::{Fault, Plan, Tier},
};

pub struct Terms<'a> {
    pub lease: &'a Lease,
    pub plan: &'a Plan,
    pub tier: &'a Tier,
    /// Another attempt may follow one that the backend has received.
    pub may_retry: bool,
    pub ask_for_usage: bool,
    /// The attempt before this one was refused for asking for usage.
    pub follows_refusal: bool,
    pub follows_failure: bool,
}

/// An attempt that failed before any of its response went to the client.
pub struct Failure {
    pub cause: Cause,
    /// What the client gets if nothing better comes.
    pub reply: Reply,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The backend cannot have seen the request.
    NotSent,
    /// The connection broke before the client had anything.
    Broke,
    Status {
        retry_after: Option<Duration>,
        is_rate_limit: bool,
    },
    /// The first token was late, or the response failed before it.
    NoToken,
    RefusedUsage,
    /// No other attempt could do better.
    Final,
}

pub enum Reply {
    Held(Box<Held>, BodyEnd),
    Own(Refusal),
}

/// Why there is no response.
enum Miss {
    ClientGone,
    Late,
    Connect(io::Error),
    Exchange(io::Error),
    Released,
}

impl Exchange {
    /// `None` once the response has gone to the client, or the client has gone.
    pub async fn attempt(&mut self, terms: &Terms<'_>, call: &mut Call) -> Option<Box<Failure>> {
        let began = Instant::now();
        if let Some(recording) = &mut self.recording {
            recording.attempt_began(&terms.lease.grant, call.model_for(terms.tier), began);
        }
        let is_streamed = self.record().is_some_and(|record| record.streamed);
        let deadline =
            terms.plan.first_token_timeout.filter(|_| is_streamed).and_then(|limit| began.checked_add(limit));
        let mut was_sent = false;
        let mut relay = match Box::pin(self.ask(terms, call, deadline, &mut was_sent)).await {
            Ok((connection, head)) => Relay::new(self, terms, call, connection, head, deadline),
            Err(miss) => return self.missed(terms, miss, was_sent),
        };
        let end = relay.run().await;
        relay.conclude(end)
    }

    async fn ask(
        &mut self,
        terms: &Terms<'_>,
        call: &mut Call,
        deadline: Option<Instant>,
        was_sent: &mut bool,
    ) -> Result<(Http1, response::Parts), Miss> {
        let (lease, mut limit) = (terms.lease, Deadline::default());
        limit.set(deadline);
        let mut connection = match self.worker.pool.take(lease, Instant::now()) {
            Some(connection) => connection,
            None => {
                let dial = Box::pin(lease.upstream.dialer.dial(lease.grant.address));
                race(&self.outlet, &mut limit, dial).await?.map_err(Miss::Connect)?
            }
        };
        if let Some(record) = self.record()
            && let Some(trace) = &record.trace
        {
            call.continue_trace(trace.of_attempt(record.attempts.len() - 1), trace.parent_span_id.is_some());
        }
        let request = call.request(&lease.upstream, terms.tier, terms.ask_for_usage).ok_or(Miss::Released)?;
        let (digester, recording) = (&self.worker.shared.digester, &mut self.recording);
        let once_sent = || {
            *was_sent = true;
            if !terms.may_retry && !terms.ask_for_usage && !terms.follows_refusal {
                call.release();
            }
            recording.iter_mut().for_each(|recording| recording.digest.start_if_small(digester));
        };
        let head = race(&self.outlet, &mut limit, connection.send(request, once_sent)).await?;
        Ok((connection, head.map_err(Miss::Exchange)?))
    }

    fn missed(&mut self, terms: &Terms<'_>, miss: Miss, was_sent: bool) -> Option<Box<Failure>> {
        let unreachable = |cause: Cause, error: &io::Error| {
            let (backend, reason) = (&terms.lease.grant.backend.name, error.to_string());
            if terms.lease.upstream.complaints.allows(Instant::now()) {
                tracing::warn!(backend, reason, "no response");
            }
            Some((cause, Refusal::unreachable(format!("no response from backend {backend}: {reason}"))))
        };
        let failure = match miss {
            Miss::ClientGone => None,
            Miss::Late => Some((Cause::NoToken, late(terms))),
            Miss::Connect(error) if crate::descriptors::are_exhausted(&error) => {
                self.worker.pool.close_all();
                Some((Cause::Final, Refusal::overloaded("the proxy is at its limit of open files (ulimit -n)")))
            }
            Miss::Connect(error) => unreachable(Cause::NotSent, &error),
            Miss::Exchange(error) => unreachable(Cause::Broke, &error),
            Miss::Released => Some((Cause::Final, Refusal::unreachable("the request cannot be sent again"))),
        };
        if failure.as_ref().is_some_and(|(cause, _)| *cause != Cause::Final) {
            self.blame(terms.lease, Fault::AtStart);
        }
        let outcome = failure.as_ref().map_or(self.outcome_of_leaving(), |(_, refusal)| refusal.outcome);
        if let Some(recording) = &mut self.recording {
            recording.attempt_ended(Answer::Missing { outcome, was_sent }, None, Instant::now());
        }
        failure.map(|(cause, refusal)| Box::new(Failure { cause, reply: Reply::Own(refusal) }))
    }

    /// Counts a failure against an instance's health.
    pub fn blame(&self, lease: &Lease, fault: Fault) {
        lease.failed(fault, self.settings.config.health.eject_after, self.settings.plans.all());
    }
}

pub fn late(terms: &Terms<'_>) -> Refusal {
    let (backend, limit) = (&terms.lease.grant.backend.name, terms.plan.first_token_timeout.unwrap_or_default());
    let message = format!("backend {backend} sent no token within {limit:?} (first_token_timeout)");
    Refusal::new(StatusCode::GATEWAY_TIMEOUT, "first_token_timeout", message)
}

async fn race<T>(outlet: &Outlet, deadline: &mut Deadline, work: impl Future<Output = T>) -> Result<T, Miss> {
    let mut work = pin!(work);
    poll_fn(|cx| {
        if outlet.poll_closed(cx).is_ready() {
            return Poll::Ready(Err(Miss::ClientGone));
        }
        match work.as_mut().poll(cx) {
            Poll::Ready(done) => Poll::Ready(Ok(done)),
            Poll::Pending => deadline.poll(cx).map(|()| Err(Miss::Late)),
        }
    })
    .await
}
