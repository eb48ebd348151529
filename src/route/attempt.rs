//! What the policy for a request and the policy for one of its responses tell each other.

use std::time::{Duration, Instant};

/// How much the proxy understands of a request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum RequestKind {
    /// Its API has a reader, so it is safe to repeat and its failures say something about the backend.
    #[default]
    Measured,
    /// It is work for a model, but its answer is not understood. It may create something, so it is not safe to repeat.
    Unmeasured,
    /// It costs nothing, as counting tokens and listing files do. Its answer says nothing about the backend's health.
    Free,
}

/// Which answers mean that an instance lacks what the request refers to, so that another instance should be asked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Search {
    #[default]
    Off,
    /// The request may refer to stored items in its input, which only the backend's error message reveals.
    IfErrorSaysSo,
    /// The request names a stored response, so any 404 counts too.
    OnAnyNotFound,
}

/// The terms of one attempt, from `RetryState::begin_attempt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AttemptParams {
    pub kind: RequestKind,
    /// True if another attempt may follow one that the backend has worked on.
    pub may_retry: bool,
    /// True if the backend has a key of its own, so that a refusal of that key counts against its health.
    pub has_own_key: bool,
    /// True if the client's own key does not go with the attempt, and something better than a refusal of the key may be
    /// had: another attempt, or an earlier failure's reply.
    pub may_fail_over: bool,
    /// True for a fallback that stands in for an instance whose failure the client would retry.
    pub is_stand_in: bool,
    pub search: Search,
    /// True if a success shows that this instance holds the stored response or conversation that the request names.
    pub reveals_holder: bool,
    /// True if the proxy adds `include_usage` to the request.
    pub asks_for_usage: bool,
    /// True if the attempt before this one was rejected for `include_usage`.
    pub follows_usage_rejection: bool,
    pub requires_finish_reason: bool,
    pub first_token_deadline: Option<Instant>,
    /// When `max_hold` is over.
    pub hold_deadline: Option<Instant>,
    pub stall_timeout: Option<Duration>,
}

impl AttemptParams {
    /// False if the request's body can be freed as soon as it has been sent.
    pub fn may_need_body_again(&self) -> bool {
        self.may_retry || self.may_fail_over || self.is_stand_in || self.search != Search::Off || self.asks_for_usage
    }
}

/// Why an attempt failed, in the cases where the client has seen nothing of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureCause {
    /// The connection could not be made, so the backend cannot have seen the request.
    NotSent,
    /// The connection broke before there was anything to pass on.
    ConnectionLost,
    /// The backend answered 408, 429 or 5xx.
    Status { retry_after: Option<Duration>, is_rate_limit: bool },
    /// The first token was late, or the response failed before it.
    NoToken,
    /// The backend rejected the `include_usage` that the proxy had added.
    UsageOptionRejected,
    /// The backend refused a key that is not the client's, or that key's account is exhausted.
    KeyRefused,
    /// A fallback rejected the request, which the route's own backend might have served.
    FallbackRejected,
    /// The instance does not hold the stored response that the request refers to.
    NotHolder,
    /// The fault is the proxy's own, so no other attempt could do better.
    Local,
}

impl FailureCause {
    /// True if this failure is what the client should get, rather than that of an earlier attempt.
    ///
    /// A client retries a 503, and gives up on a 401 or a 404. So when one backend is briefly down, the refusal of the
    /// backend that stood in for it must not be what the client sees.
    pub fn replaces_earlier_reply(self) -> bool {
        !matches!(self, Self::KeyRefused | Self::FallbackRejected | Self::NotHolder)
    }
}
