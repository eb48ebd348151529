//! The closed vocabularies of the public interface. Each word is spelt once, here.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Declares an enum whose first word is its default. The ledger stores `code`, so new words go at the end.
macro_rules! words {
    ($(#[$doc:meta])* $name:ident { $first:ident = $first_word:literal $(, $variant:ident = $word:literal)* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            #[default]
            #[serde(rename = $first_word)]
            $first,
            $(#[serde(rename = $word)] $variant,)*
        }

        impl Word for $name {
            const ALL: &[Self] = &[Self::$first $(, Self::$variant)*];

            fn code(self) -> u8 {
                self as u8
            }
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    Self::$first => $first_word,
                    $(Self::$variant => $word,)*
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                Self::ALL.iter().copied().find(|word| word.as_str() == text).ok_or_else(|| {
                    let accepted: Vec<_> = Self::ALL.iter().map(|word| word.as_str()).collect();
                    format!("{text:?} is not one of {}", accepted.join(", "))
                })
            }
        }
    };
}

/// A word with a stable number.
pub trait Word: Copy + 'static {
    const ALL: &[Self];

    fn code(self) -> u8;

    fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }
}

words!(Api { Chat = "chat", Completions = "completions", Responses = "responses", Embeddings = "embeddings", Messages = "messages", Other = "other" });
words!(
    /// A group of APIs that one provider defined, and that a backend serves together or not at all.
    Family { OpenAi = "openai", Anthropic = "anthropic" }
);
words!(ArrivalClock { Read = "read", Kernel = "kernel" });
words!(UsageSource { None = "none", Reported = "reported", Estimated = "estimated" });
words!(CostSource {
    Unpriced = "unpriced",
    Configured = "configured",
    Backend = "backend",
    Catalog = "catalog",
    Hourly = "hourly",
    Mixed = "mixed",
});
words!(TaskSource { Own = "own", Header = "header", Turn = "turn", Session = "session", Trace = "trace" });
words!(Verdict { Unknown = "unknown", Success = "success", Failure = "failure", Abandoned = "abandoned" });
words!(VerdictSource { Inferred = "inferred", Reported = "reported" });
words!(
    /// How a request or an attempt ended.
    Outcome {
        Ok = "ok",
        Refused = "refused",
        Overloaded = "overloaded",
        Unreachable = "unreachable",
        Timeout = "timeout",
        RateLimited = "rate_limited",
        Rejected = "rejected",
        UpstreamError = "upstream_error",
        StreamError = "stream_error",
        Cancelled = "cancelled",
        Interrupted = "interrupted",
        Unmeasured = "unmeasured",
        Truncated = "truncated",
        ContentFilter = "content_filter",
        Length = "length",
        MalformedToolCall = "malformed_tool_call",
        Empty = "empty",
    }
);

impl Outcome {
    /// `answered` says that there was output other than reasoning.
    pub fn is_served(self, answered: bool) -> bool {
        self == Self::Ok || (self == Self::Length && answered)
    }

    pub fn is_error(self, answered: bool) -> bool {
        !self.is_served(answered) && !matches!(self, Self::Cancelled | Self::Unmeasured)
    }

    /// True for a request that was served with no output at all, as a compaction or a cache pre-warming is.
    pub fn needed_no_token(self, answered: bool, had_token: bool) -> bool {
        self == Self::Ok && !answered && !had_token
    }

    /// True if this outcome is kept even when the client also disconnected.
    pub fn outranks_leaving(self) -> bool {
        (Self::Refused..Self::Cancelled).contains(&self)
    }

    /// The outcome that an HTTP status decides alone.
    pub fn of_status(status: u16) -> Option<Self> {
        match status {
            200..=299 => None,
            429 => Some(Self::RateLimited),
            400..=499 => Some(Self::Rejected),
            _ => Some(Self::UpstreamError),
        }
    }
}
