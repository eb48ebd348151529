//! Why a request or an attempt failed.

use super::{Attempt, ErrorCause, Outcome, Record};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ErrorDetail {
    pub cause: ErrorCause,
    /// The backend's own code or type for the error, if that looks like an identifier.
    pub code: Option<String>,
    /// It may quote the prompt, so it is kept only with `record_error_messages`.
    pub message: Option<String>,
}

impl From<ErrorCause> for ErrorDetail {
    fn from(cause: ErrorCause) -> Self {
        Self { cause, ..Self::default() }
    }
}

impl ErrorCause {
    /// The cause that an HTTP status gives when nothing else is known.
    pub fn of_status(status: u16) -> Self {
        match status {
            401 | 403 => Self::Auth,
            402 => Self::Quota,
            429 => Self::RateLimit,
            503 | 529 => Self::Overloaded,
            408 | 504 | 524 => Self::Timeout,
            _ => Self::Other,
        }
    }

    /// The cause of an error with no details, as those that version 0.1.0 stored are.
    fn of_ending(outcome: Outcome, status: Option<u16>) -> Self {
        match outcome {
            Outcome::Timeout => Self::Timeout,
            _ => status.map_or(Self::Other, Self::of_status),
        }
    }

    /// Says what the cause means, as a phrase.
    pub fn meaning(self) -> &'static str {
        match self {
            Self::Auth => "the key was refused",
            Self::Quota => "the credit, quota or budget is spent",
            Self::RateLimit => "a rate limit was reached",
            Self::ContextLength => "the prompt is too long for the model",
            Self::OutOfMemory => "the engine ran out of memory",
            Self::Overloaded => "there was no room for the request",
            Self::ModelNotFound => "the model is not known",
            Self::Connect => "no connection could be made",
            Self::Dns => "the backend's name could not be looked up",
            Self::Tls => "TLS could not be set up",
            Self::Reset => "the connection broke",
            Self::Timeout => "a time limit passed",
            Self::Other => "no cause was recognised",
        }
    }
}

impl Record {
    /// For a copy that is handed to others, since a message may quote the prompt.
    pub fn without_error_messages(mut self) -> Self {
        let of_attempts = self.attempts.iter_mut().map(|attempt| &mut attempt.error);
        for error in of_attempts.chain([&mut self.error]).flatten() {
            error.message = None;
        }
        self
    }

    /// It is `Some` exactly if the request is an error.
    pub fn error_cause(&self) -> Option<ErrorCause> {
        self.is_error().then(|| cause_of(self.error.as_deref(), self.outcome, self.status))
    }

    pub fn error_code(&self) -> Option<&str> {
        self.error.as_ref()?.code.as_deref()
    }

    pub fn error_message(&self) -> Option<&str> {
        self.error.as_ref()?.message.as_deref()
    }
}

impl Attempt {
    /// It is `Some` exactly if the attempt failed.
    pub fn error_cause(&self) -> Option<ErrorCause> {
        // Only `error` tells whether an attempt that reached its token limit had answered.
        let has_failed = self.error.is_some() || self.outcome.is_error(true);
        has_failed.then(|| cause_of(self.error.as_deref(), self.outcome, self.status))
    }

    pub fn error_code(&self) -> Option<&str> {
        self.error.as_ref()?.code.as_deref()
    }

    pub fn error_message(&self) -> Option<&str> {
        self.error.as_ref()?.message.as_deref()
    }
}

fn cause_of(error: Option<&ErrorDetail>, outcome: Outcome, status: Option<u16>) -> ErrorCause {
    error.map_or_else(|| ErrorCause::of_ending(outcome, status), |error| error.cause)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_can_lose_its_messages_and_keep_its_causes() {
        let failed = |message: Option<&str>| {
            let error = ErrorDetail { message: message.map(Into::into), ..ErrorCause::Quota.into() };
            let error = Some(Box::new(error));
            Record {
                attempts: vec![Attempt { error: error.clone(), ..Attempt::default() }],
                error,
                ..Record::default()
            }
        };
        assert_eq!(failed(Some("my diary")).without_error_messages(), failed(None));
    }

    #[test]
    fn an_error_with_no_details_has_the_cause_that_its_ending_gives() {
        for (outcome, status, cause) in [
            (Outcome::Ok, 200, None),
            (Outcome::Cancelled, 200, None),
            (Outcome::Timeout, 200, Some(ErrorCause::Timeout)),
            (Outcome::Rejected, 401, Some(ErrorCause::Auth)),
            (Outcome::Unreachable, 502, Some(ErrorCause::Other)),
        ] {
            assert_eq!(Record { outcome, status: Some(status), ..Record::default() }.error_cause(), cause);
            assert_eq!(Attempt { outcome, status: Some(status), ..Attempt::default() }.error_cause(), cause);
        }
    }
}
