//! The built-in dimensions that reports group and filter requests by.

use crate::record::{Attempt, Record};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Column {
    Model,
    Tenant,
    TaskType,
    TaskSource,
    Api,
    Outcome,
    Client,
    Subagent,
    CacheMissCause,
    ErrorCause,
    Backend,
    ServedModel,
    PromptSize,
    UncachedPromptSize,
    Concurrency,
    /// It stands for `Outcome` in a row that is one attempt.
    AttemptOutcome,
    /// It stands for `ErrorCause` in the same way.
    AttemptErrorCause,
}

/// The ranges of a numeric column, each with the lowest number that it holds.
type Bands = &'static [(u64, &'static str)];

const PROMPT_SIZES: Bands = &[
    (0, "0-250"),
    (250, "250-1k"),
    (1_000, "1k-4k"),
    (4_000, "4k-16k"),
    (16_000, "16k-64k"),
    (64_000, "64k-256k"),
    (256_000, "256k+"),
];

const CONCURRENCIES: Bands = &[
    (1, "1"),
    (2, "2"),
    (3, "3-4"),
    (5, "5-8"),
    (9, "9-16"),
    (17, "17-32"),
    (33, "33-64"),
    (65, "65-128"),
    (129, "129-256"),
    (257, "257-512"),
    (513, "513-1024"),
    (1025, "1025+"),
];

impl Column {
    pub const OF_REQUESTS: [Self; 10] = [
        Self::Model,
        Self::Tenant,
        Self::TaskType,
        Self::TaskSource,
        Self::Api,
        Self::Outcome,
        Self::Client,
        Self::Subagent,
        Self::CacheMissCause,
        Self::ErrorCause,
    ];
    pub const OF_ATTEMPTS: [Self; 7] = [
        Self::Backend,
        Self::ServedModel,
        Self::PromptSize,
        Self::UncachedPromptSize,
        Self::Concurrency,
        Self::AttemptOutcome,
        Self::AttemptErrorCause,
    ];

    /// Returns the column that has this one's value for a single attempt.
    #[inline]
    pub fn of_attempt(self) -> Self {
        match self {
            Self::Outcome => Self::AttemptOutcome,
            Self::ErrorCause => Self::AttemptErrorCause,
            _ => self,
        }
    }

    /// Returns the column's index in `OF_ATTEMPTS`. For any other column, its discriminant is its index in
    /// `OF_REQUESTS`.
    #[inline]
    pub fn among_attempts(self) -> Option<usize> {
        (self as usize).checked_sub(Self::OF_REQUESTS.len())
    }

    pub fn value<'a>(self, record: &'a Record, attempt: Option<&'a Attempt>) -> Option<&'a str> {
        match self {
            Self::Model => record.model.as_deref(),
            Self::Tenant => record.tenant.as_deref(),
            Self::TaskType => record.task_type.as_deref(),
            Self::TaskSource => Some(record.task_source.as_str()),
            Self::Api => Some(record.api.as_str()),
            Self::Outcome => Some(record.outcome.as_str()),
            Self::Client => record.client.as_deref(),
            Self::Subagent => record.subagent.as_deref(),
            Self::CacheMissCause => record.cache_miss.map(|miss| miss.cause.as_str()),
            Self::AttemptOutcome => Some(attempt?.outcome.as_str()),
            Self::ErrorCause => record.error_cause().map(|cause| cause.as_str()),
            Self::AttemptErrorCause => attempt?.error_cause().map(|cause| cause.as_str()),
            Self::Backend => Some(&attempt?.backend),
            Self::ServedModel => attempt?.served_model.as_deref(),
            Self::PromptSize => self.band(attempt?.usage.input?),
            Self::UncachedPromptSize => {
                let usage = attempt?.usage;
                self.band(usage.input?.saturating_sub(usage.cached_input.unwrap_or(0)))
            }
            Self::Concurrency => self.band(attempt?.concurrency.into()),
        }
    }

    /// True if only a request that got an answer has a value for this column.
    pub fn comes_with_answer(self) -> bool {
        matches!(self, Self::ServedModel | Self::PromptSize | Self::UncachedPromptSize)
    }

    /// Returns the bands in ascending order. A column that is not numeric has none.
    pub fn bands(self) -> Bands {
        match self {
            Self::PromptSize | Self::UncachedPromptSize => PROMPT_SIZES,
            Self::Concurrency => CONCURRENCIES,
            _ => &[],
        }
    }

    fn band(self, number: u64) -> Option<&'static str> {
        self.bands().iter().take_while(|&&(lowest, _)| lowest <= number).last().map(|&(_, band)| band)
    }
}
