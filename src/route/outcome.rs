//! The outcome of a whole request. That of each attempt comes from `wire::Reading`.

use crate::record::Outcome;

/// What happened to a request on the client's side of the proxy.
#[derive(Clone, Copy, Debug, Default)]
pub struct RequestEnd {
    /// The outcome of the proxy's own error, if that was the answer.
    pub refusal: Option<Outcome>,
    /// True if the client's connection ended while no attempt was under way.
    pub left_between_attempts: bool,
    /// True if some of the response was never sent.
    pub left_bytes_behind: bool,
    /// True if that includes a token event, or part of an answer that is not streamed.
    pub left_answer_behind: bool,
    /// True if the proxy dropped the client for not reading.
    pub was_too_slow: bool,
    /// True if the proxy is shutting down and has cut its connections.
    pub is_shutdown: bool,
}

/// `of_reply` is the outcome of the attempt whose response the client was given, if there was one.
pub fn final_outcome(of_reply: Option<Outcome>, end: RequestEnd) -> Outcome {
    if let Some(refusal) = end.refusal {
        return refusal;
    }
    let of_leaving = if end.is_shutdown { Outcome::Interrupted } else { Outcome::Cancelled };
    if end.left_between_attempts {
        return of_leaving;
    }
    let of_reply = of_reply.unwrap_or(Outcome::Interrupted);
    // An answer that was cut short on its way to the client was not served, even if the backend had finished it.
    let was_cut_by_proxy = end.left_bytes_behind && (end.was_too_slow || end.is_shutdown);
    let was_cut = was_cut_by_proxy || end.left_answer_behind;
    if was_cut && !of_reply.outranks_disconnect() { of_leaving } else { of_reply }
}

#[cfg(test)]
mod tests {
    use Outcome::*;

    use super::*;

    #[test]
    fn a_refusal_comes_first_then_the_clients_leaving_and_then_the_reply() {
        let plain = RequestEnd::default();
        let unsent = RequestEnd { left_bytes_behind: true, ..plain };
        for (of_reply, end, expected) in [
            (Some(Ok), plain, Ok),
            (Some(Unreachable), RequestEnd { refusal: Some(Overloaded), ..plain }, Overloaded),
            (Some(RateLimited), RequestEnd { left_between_attempts: true, ..plain }, Cancelled),
            (None, RequestEnd { left_between_attempts: true, is_shutdown: true, ..plain }, Interrupted),
            (Some(Ok), unsent, Ok),
            (Some(Ok), RequestEnd { left_answer_behind: true, ..unsent }, Cancelled),
            (Some(Ok), RequestEnd { is_shutdown: true, ..plain }, Ok),
            (Some(Ok), RequestEnd { was_too_slow: true, ..unsent }, Cancelled),
            (Some(Ok), RequestEnd { is_shutdown: true, ..unsent }, Interrupted),
            (Some(StreamError), RequestEnd { was_too_slow: true, ..unsent }, StreamError),
        ] {
            assert_eq!(final_outcome(of_reply, end), expected, "{of_reply:?} {end:?}");
        }
    }
}
