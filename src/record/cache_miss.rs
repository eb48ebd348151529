//! A request's cache miss, and its price.

use super::{AppliedPrice, CacheMissCause, Record, RequestId, Usd};

/// Input tokens that an earlier request should have left in the backend's cache, and that were not read from it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CacheMiss {
    pub cause: CacheMissCause,
    pub tokens: u64,
    pub predecessor: RequestId,
    /// With `HistoryChanged`, the position of the first changed message in the request's own list, from 1.
    pub changed_message: Option<u32>,
}

impl CacheMissCause {
    /// Says what to change so that such misses stop.
    pub fn advice(self) -> &'static str {
        match self {
            Self::NotRequested => "Add cache_control to the requests: this API caches nothing without it.",
            Self::ModelChanged => "Keep one model for a whole conversation, since each model has its own cache.",
            Self::OtherBackend => "Set affinity on the route, and send a task or session id for it to follow.",
            Self::ToolsChanged => "Send the same tools, in the same order, at every step.",
            Self::SystemChanged => "Move what changes, such as a clock, from the system prompt to the last message.",
            Self::HistoryChanged => "Only append to the messages, or edit earlier ones seldom and all at once.",
            Self::Expired => "Ask for a longer cache lifetime, or shorten the pauses between calls.",
            Self::Unknown => "No change was seen. Check the cache markers, the settings, and the engine's cache size.",
        }
    }
}

impl Record {
    /// Returns what the missed tokens cost above the cached rate, or `None` if there was no miss or no price per token.
    ///
    /// It follows from the rates of the last attempt, so a repricing corrects it too.
    pub fn cache_miss_cost(&self) -> Option<Usd> {
        let mut unassigned = self.cache_miss?.tokens;
        let attempt = self.last_attempt()?;
        let AppliedPrice::Tokens(rates) = attempt.cost.price? else { return None };
        let written_for_an_hour = attempt.usage.cache_write_1h.unwrap_or(0);
        let written = attempt.usage.cache_write.unwrap_or(0).saturating_sub(written_for_an_hour);
        let mut cost = Usd::ZERO;
        // The missed tokens come first in the prompt, and a prompt is billed in this order.
        for (count, rate) in
            [(written_for_an_hour, rates.cache_write_1h), (written, rates.cache_write), (u64::MAX, rates.input)]
        {
            let tokens = count.min(unassigned);
            unassigned -= tokens;
            cost += (rate - rates.cached_input).max(Usd::ZERO).scaled(tokens, 1_000_000)?;
        }
        Some(cost)
    }
}
