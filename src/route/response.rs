//! Decides what happens to one backend's response: whether it is held back, when it is late, whether another attempt
//! may replace it, and what it says about the instance's health.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use super::{
    attempt::{AttemptParams, FailureCause, RequestKind, Search},
    backoff::is_retryable_status,
    balancer::FailurePoint,
};
use crate::{
    record::Outcome,
    wire::{End, Progress, backend_error},
};

/// How long an error's body is waited for before the next attempt.
const ERROR_BODY_TIME: Duration = Duration::from_secs(2);
/// How long the end of a held stream is waited for once it has sent an error.
const AFTER_ERROR_TIME: Duration = Duration::from_millis(250);
/// How long the backend is read on for its usage, once it has finished and the client has left.
const LINGER: Duration = Duration::from_millis(500);

/// What the policy needs from the head of a response.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResponseHead {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// True if it has `x-should-retry: false`.
    pub forbids_retry: bool,
}

/// What has been read of the body.
#[derive(Clone, Copy, Debug, Default)]
pub struct ResponseSoFar<'a> {
    pub progress: Progress,
    /// True for a stream that cannot be parsed, so that `progress` says nothing.
    pub is_blind: bool,
    /// True if clients of the API accept a stream that ends right after its finish reason.
    pub may_end_at_finish_reason: bool,
    /// The start of the body of an HTTP error.
    pub error_body: &'a [u8],
}

/// What an attempt says about its instance.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Health {
    Succeeded,
    RateLimited,
    Failed(FailurePoint),
    NoEvidence,
}

impl Health {
    /// What an attempt that got no response at all says about its instance.
    pub fn without_response(cause: FailureCause) -> Self {
        if cause == FailureCause::Local { Self::NoEvidence } else { Self::Failed(FailurePoint::BeforeToken) }
    }
}

/// Why a response is kept from the client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    /// It is an HTTP error that another attempt may replace, which its body may have to tell.
    Error,
    /// It is a success so far, on a route that fails over until the first token.
    UntilFirstToken,
}

/// The policy for one response, from its head to its end.
///
/// It owns the hold and the deadlines. The relay makes it from the head, and calls an `on_` method for each event.
/// After each one the relay passes on what it has held if `is_holding` has become false, and sets its timer to
/// `deadline`. When the body has ended, it asks for `health` and `failure`.
#[derive(Debug)]
pub struct ResponsePolicy {
    params: AttemptParams,
    head: ResponseHead,
    hold: Option<Hold>,
    /// When the backend is no longer waited for.
    give_up_at: Option<Instant>,
    has_first_token: bool,
    client_has_left: bool,
}

impl ResponsePolicy {
    pub fn new(params: AttemptParams, head: ResponseHead, now: Instant) -> Self {
        let mut policy =
            Self { params, head, hold: None, give_up_at: None, has_first_token: false, client_has_left: false };
        if Outcome::of_status(head.status).is_none() {
            policy.give_up_at = params.first_token_deadline;
            let may_hold = params.hold_deadline.is_none_or(|deadline| now < deadline);
            if params.first_token_deadline.is_some() && may_hold {
                policy.hold = Some(Hold::UntilFirstToken);
            }
        } else if policy.error_may_be_replaced() {
            policy.hold = Some(Hold::Error);
            policy.give_up_at = Some(now + ERROR_BODY_TIME);
        }
        policy
    }

    fn error_may_be_replaced(&self) -> bool {
        let status = self.head.status;
        self.is_retried_for_its_status()
            || self.is_rejection_by_stand_in()
            || (self.params.asks_for_usage && matches!(status, 400 | 422))
            || (self.params.may_fail_over && matches!(status, 400..=403 | 429))
            || (self.params.search != Search::Off && matches!(status, 400 | 404 | 422))
    }

    fn is_rejection_by_stand_in(&self) -> bool {
        self.params.is_stand_in && matches!(self.head.status, 400..500) && !is_retryable_status(self.head.status)
    }

    fn is_retried_for_its_status(&self) -> bool {
        self.params.may_retry && is_retryable_status(self.head.status) && !self.head.forbids_retry
    }

    pub fn status(&self) -> u16 {
        self.head.status
    }

    pub fn is_holding(&self) -> bool {
        self.hold.is_some()
    }

    /// True if `failure` needs the outcome of reading the response.
    pub fn needs_outcome(&self) -> bool {
        self.hold == Some(Hold::UntilFirstToken)
    }

    pub fn client_has_left(&self) -> bool {
        self.client_has_left
    }

    /// When `on_deadline` is due.
    pub fn deadline(&self) -> Option<Instant> {
        match (self.give_up_at, self.release_at()) {
            (Some(give_up_at), Some(release_at)) => Some(give_up_at.min(release_at)),
            (give_up_at, release_at) => give_up_at.or(release_at),
        }
    }

    fn release_at(&self) -> Option<Instant> {
        match self.hold {
            Some(Hold::UntilFirstToken) => self.params.hold_deadline,
            Some(Hold::Error) | None => None,
        }
    }

    /// A token event has arrived. True if it is the first.
    pub fn on_token(&mut self, now: Instant) -> bool {
        let is_first = !self.has_first_token && !self.client_has_left;
        self.has_first_token |= is_first;
        self.on_progress(now);
        is_first
    }

    /// The backend has shown that it is at work, as with a partial image. Comments and pings do not show that.
    pub fn on_progress(&mut self, now: Instant) {
        self.hold = None;
        if !self.client_has_left {
            self.give_up_at = self.params.stall_timeout.and_then(|limit| now.checked_add(limit));
        }
    }

    /// The body has turned out not to be a stream, so it has no first token to wait for.
    pub fn on_whole_body(&mut self) {
        if self.hold != Some(Hold::Error) {
            self.give_up_at = None;
        }
    }

    /// The stream has sent its first error event.
    pub fn on_stream_error(&mut self, now: Instant) {
        if self.is_holding() {
            self.give_up_at = Some(now + AFTER_ERROR_TIME);
            // The end is near, and passing the error on now would waste the chance to fail over.
            self.params.hold_deadline = None;
        }
    }

    /// The response is too large to hold any longer.
    pub fn on_hold_full(&mut self) {
        if self.hold == Some(Hold::Error) {
            self.give_up_at = None;
        }
        self.hold = None;
    }

    /// The backend was not read for this long because the client was slow, which is not the backend's fault.
    pub fn on_client_wait(&mut self, waited: Duration) {
        self.give_up_at = self.give_up_at.and_then(|at| at.checked_add(waited));
    }

    /// The client's connection has ended. `None` if the backend is still read for a moment, to get its usage.
    pub fn on_client_left(&mut self, progress: Progress, is_shutdown: bool, now: Instant) -> Option<End> {
        if is_shutdown {
            return Some(End::Interrupted);
        }
        self.client_has_left = true;
        if !progress.finished || progress.failed {
            return Some(End::ClientLeft);
        }
        self.give_up_at = Some(now + LINGER);
        None
    }

    /// The backend's body has ended, cleanly or not.
    pub fn on_body_end(&self, end: End) -> End {
        if self.client_has_left { End::ClientLeft } else { end }
    }

    /// `deadline` has passed. `None` if that only ends the hold, and the response goes on.
    pub fn on_deadline(&mut self, so_far: ResponseSoFar<'_>) -> Option<End> {
        if self.deadline() != self.give_up_at {
            self.hold = None;
            return None;
        }
        // An error that was held only to be looked at is the client's to wait for.
        if self.hold == Some(Hold::Error) && self.error_cause(so_far.error_body).is_none() {
            self.on_hold_full();
            return None;
        }
        let progress = so_far.progress;
        let end = if progress.terminal {
            End::Clean
        } else if progress.failed || Outcome::of_status(self.head.status).is_some() {
            End::Broken
        } else if progress.finished && so_far.may_end_at_finish_reason {
            // The answer is whole without its usage and `[DONE]`, and breaking it would fail it for the client.
            End::Clean
        } else {
            End::TimedOut
        };
        Some(self.on_body_end(end))
    }

    /// Why the attempt failed, if its response is still held and another attempt may do better. `outcome` is given where
    /// `needs_outcome` asks for it.
    pub fn failure(&self, end: End, so_far: ResponseSoFar<'_>, outcome: Option<Outcome>) -> Option<FailureCause> {
        if matches!(end, End::ClientLeft | End::Interrupted) {
            return None;
        }
        if self.hold? == Hold::Error {
            return self.error_cause(so_far.error_body);
        }
        if !matches!(outcome?, Outcome::Timeout | Outcome::StreamError | Outcome::Truncated) {
            return None;
        }
        let has_died = end == End::Broken && !so_far.progress.failed;
        Some(if has_died { FailureCause::ConnectionLost } else { FailureCause::NoToken })
    }

    /// The first rule that applies wins. `x-should-retry: false` is about asking again with the same key for the same
    /// thing, so it stops only the last of them.
    fn error_cause(&self, body: &[u8]) -> Option<FailureCause> {
        let status = self.head.status;
        if self.params.asks_for_usage && backend_error::rejects_usage_option(status, body) {
            return Some(FailureCause::UsageOptionRejected);
        }
        if self.params.may_fail_over && (matches!(status, 401..=403) || backend_error::is_account_failure(status, body))
        {
            return Some(FailureCause::KeyRefused);
        }
        let is_not_holder = match self.params.search {
            Search::Off => false,
            Search::IfErrorSaysSo => backend_error::is_unknown_stored_item(status, body),
            Search::OnAnyNotFound => status == 404 || backend_error::is_unknown_stored_item(status, body),
        };
        if is_not_holder {
            return Some(FailureCause::NotHolder);
        }
        if self.is_rejection_by_stand_in() {
            return Some(FailureCause::FallbackRejected);
        }
        if self.is_retried_for_its_status() {
            return Some(FailureCause::Status { retry_after: self.head.retry_after, is_rate_limit: status == 429 });
        }
        None
    }

    pub fn health(&self, end: End, so_far: ResponseSoFar<'_>) -> Health {
        let status = self.head.status;
        let progress = so_far.progress;
        // An engine may list its models while it cannot generate, so a free call proves nothing.
        let is_work = self.params.kind != RequestKind::Free;
        if is_work && self.params.has_own_key && backend_error::is_account_failure(status, so_far.error_body) {
            return Health::Failed(FailurePoint::BeforeToken);
        }
        let is_unfinished = match end {
            End::Broken => !progress.finished,
            End::Clean => {
                !progress.finished && self.has_first_token && self.params.requires_finish_reason && !so_far.is_blind
            }
            End::TimedOut => true,
            End::ClientLeft | End::Interrupted => false,
        };
        let has_failed =
            matches!(status, 408 | 500..) || ((is_unfinished || progress.failed) && !progress.blames_request);
        // An engine may well answer 501 to a route that it does not have, so only measured calls count against it.
        if has_failed && self.params.kind == RequestKind::Measured {
            let point = if self.has_first_token { FailurePoint::MidStream } else { FailurePoint::BeforeToken };
            return Health::Failed(point);
        }
        if status == 429 {
            return Health::RateLimited;
        }
        let has_answered = self.has_first_token || (end == End::Clean && status < 300 && is_work);
        if has_answered && !progress.failed { Health::Succeeded } else { Health::NoEvidence }
    }
}
