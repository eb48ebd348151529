//! The enums of the public interface. Each variant's public name is spelt once, here.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Declares an enum whose variants each have a public name and a stored code. The first variant is the default.
///
/// A variant's code is its position, and the ledger stores it, so a new variant must go at the end.
macro_rules! coded_enum {
    ($(#[$doc:meta])* $name:ident { $first:ident = $first_text:literal $(, $variant:ident = $text:literal)* $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub enum $name {
            #[default]
            #[serde(rename = $first_text)]
            $first,
            $(#[serde(rename = $text)] $variant,)*
        }

        impl CodedEnum for $name {
            const ALL: &[Self] = &[Self::$first $(, Self::$variant)*];

            fn code(self) -> u8 {
                self as u8
            }
        }

        impl $name {
            pub fn as_str(self) -> &'static str {
                match self {
                    Self::$first => $first_text,
                    $(Self::$variant => $text,)*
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
                Self::ALL.iter().copied().find(|variant| variant.as_str() == text).ok_or_else(|| {
                    let accepted: Vec<_> = Self::ALL.iter().map(|variant| variant.as_str()).collect();
                    format!("{text:?} is not one of {}", accepted.join(", "))
                })
            }
        }
    };
}

/// An enum whose variants have stable one-byte codes, for storage.
pub trait CodedEnum: Copy + 'static {
    const ALL: &[Self];

    fn code(self) -> u8;

    fn from_code(code: u8) -> Option<Self> {
        Self::ALL.get(usize::from(code)).copied()
    }
}

coded_enum!(Api {
    Chat = "chat",
    Completions = "completions",
    Responses = "responses",
    Embeddings = "embeddings",
    Messages = "messages",
    Other = "other",
    Gemini = "gemini",
    Converse = "converse",
    Ollama = "ollama",
});
coded_enum!(
    /// A group of APIs that one provider defined, and that a backend serves together or not at all.
    Family {
        OpenAi = "openai",
        Anthropic = "anthropic",
        Azure = "azure",
        Gemini = "gemini",
        Vertex = "vertex",
        Bedrock = "bedrock",
        Ollama = "ollama",
    }
);
coded_enum!(ArrivalClock { Read = "read", Kernel = "kernel" });
coded_enum!(UsageSource { None = "none", Reported = "reported", Estimated = "estimated" });
coded_enum!(CostSource {
    Unpriced = "unpriced",
    Configured = "configured",
    Backend = "backend",
    Catalog = "catalog",
    Hourly = "hourly",
    Mixed = "mixed",
});
coded_enum!(
    /// Something that may have a rate of its own. `Reasoning` and `Requests` are not kept in `Usage::extras`, since
    /// their counts are `Usage::reasoning` and 1.
    Extra {
        CacheWrite12h = "cache_write_12h",
        InputAudio = "input_audio",
        InputImage = "input_image",
        InputVideo = "input_video",
        CachedAudio = "cached_audio",
        CachedImage = "cached_image",
        CachedVideo = "cached_video",
        OutputAudio = "output_audio",
        OutputImage = "output_image",
        OutputVideo = "output_video",
        Reasoning = "reasoning",
        Citations = "citations",
        WebSearches = "web_searches",
        FileSearches = "file_searches",
        Requests = "requests",
    }
);
coded_enum!(TaskSource {
    Own = "own",
    Header = "header",
    Turn = "turn",
    Session = "session",
    Trace = "trace",
    Run = "run",
    Conversation = "conversation",
});
coded_enum!(
    /// Why a prompt was not read from the cache. The first cause that applies counts.
    CacheMissCause {
        NotRequested = "not_requested",
        ModelChanged = "model_changed",
        OtherBackend = "other_backend",
        ToolsChanged = "tools_changed",
        SystemChanged = "system_changed",
        HistoryChanged = "history_changed",
        Expired = "expired",
        Unknown = "unknown",
    }
);
coded_enum!(
    /// Why a request or an attempt failed.
    ErrorCause {
        Other = "other",
        Auth = "auth",
        Quota = "quota",
        RateLimit = "rate_limit",
        ContextLength = "context_length",
        OutOfMemory = "out_of_memory",
        Overloaded = "overloaded",
        ModelNotFound = "model_not_found",
        Connect = "connect",
        Dns = "dns",
        Tls = "tls",
        Reset = "reset",
        Timeout = "timeout",
    }
);
coded_enum!(Verdict { Unknown = "unknown", Success = "success", Failure = "failure", Abandoned = "abandoned" });
coded_enum!(VerdictSource { Inferred = "inferred", Reported = "reported" });
coded_enum!(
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
        OverBudget = "over_budget",
    }
);

impl TaskSource {
    /// True if the client gave the task's id.
    pub fn is_named(self) -> bool {
        !matches!(self, Self::Own | Self::Conversation)
    }
}

impl Outcome {
    /// True if the client got a usable response. `answered` is true if there was output other than reasoning.
    pub fn is_served(self, answered: bool) -> bool {
        self == Self::Ok || (self == Self::Length && answered)
    }

    /// True for a failed request. Cancelled and unmeasured requests are not errors.
    pub fn is_error(self, answered: bool) -> bool {
        !self.is_served(answered) && !matches!(self, Self::Cancelled | Self::Unmeasured)
    }

    /// True for a request that was served with no output at all, as a compaction or a cache pre-warming is.
    pub fn needed_no_token(self, answered: bool, had_token: bool) -> bool {
        self == Self::Ok && !answered && !had_token
    }

    /// True if this outcome is kept even when the client also disconnected.
    pub fn outranks_disconnect(self) -> bool {
        match self {
            Self::Refused
            | Self::OverBudget
            | Self::Overloaded
            | Self::Unreachable
            | Self::Timeout
            | Self::RateLimited
            | Self::Rejected
            | Self::UpstreamError
            | Self::StreamError => true,
            Self::Ok
            | Self::Cancelled
            | Self::Interrupted
            | Self::Unmeasured
            | Self::Truncated
            | Self::ContentFilter
            | Self::Length
            | Self::MalformedToolCall
            | Self::Empty => false,
        }
    }

    /// Returns the outcome that an error status implies. For a 2xx it is `None`, since the body decides.
    pub fn of_status(status: u16) -> Option<Self> {
        match status {
            200..=299 => None,
            429 => Some(Self::RateLimited),
            400..=499 => Some(Self::Rejected),
            _ => Some(Self::UpstreamError),
        }
    }
}
