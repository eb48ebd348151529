//! The rules that find a request's predecessor, and say whether and why it missed the backend's prompt cache.

use std::collections::HashSet;

use jiff::Timestamp;

use super::conversation;
use crate::record::{
    Api, Attempt, CacheMiss, CacheMissCause, Elapsed, Endpoint, EngineTimings, Extra, PromptShape, Record, RequestId,
    UsageSource,
};

/// The shortest time for which providers keep a prompt.
const DEFAULT_CACHE_MINUTES: u32 = 5;

/// Caches hold whole blocks, so a hit falls a little short too. A miss is a shortfall of a fifth of the expected tokens,
/// or of `LARGE_MISS` tokens, and never less than a few blocks.
const LEAST_SHARE_MISSED: u64 = 5;
const LARGE_MISS: u64 = 8192;
const LEAST_MISS: u64 = 256;
const LEAST_MISS_ON_AN_ENGINE: u64 = 64;

/// A finished request whose prompt the backend should have in its cache.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CachedPrompt {
    pub id: RequestId,
    pub arrived_at: Timestamp,
    pub finished_at: Timestamp,
    pub model: Option<String>,
    pub endpoint: Endpoint,
    pub input: u64,
    /// True if it read from the cache or wrote to it, which proves that its prompt can be cached.
    pub used_cache: bool,
    pub shape: PromptShape,
}

/// How much of an earlier prompt a later one carries on. More is better.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Overlap {
    /// True if all of the earlier messages start the later list.
    is_prefix: bool,
    messages: usize,
    has_same_setup: bool,
}

/// Returns the tokens that the attempt read from the cache, if the backend's counts can be compared between requests.
fn cached_tokens(api: Api, attempt: &Attempt) -> Option<u64> {
    // A backend that runs searches or other models reports the sum of several prompts.
    let is_one_prompt = attempt.usage.extras[Extra::WebSearches] == 0
        && attempt.usage.extras[Extra::FileSearches] == 0
        && attempt.other_models.is_empty();
    if attempt.usage_source != UsageSource::Reported || !is_one_prompt {
        return None;
    }
    // Gemini leaves out a count of zero.
    attempt.usage.cached_input.or((api == Api::Gemini).then_some(0))
}

/// Only self-hosted engines report their own timings. They cache prompts of any size, without being asked to.
fn is_engine(attempt: &Attempt) -> bool {
    attempt.engine != EngineTimings::default()
}

fn is_model(attempt: &Attempt, name: &str) -> bool {
    [&attempt.model, &attempt.served_model].into_iter().flatten().any(|model| model.contains(name))
}

/// The smallest prompt that is sure to be cacheable. It is the highest limit within each family of models.
fn least_cacheable(attempt: &Attempt) -> u64 {
    if is_engine(attempt) {
        return LEAST_MISS_ON_AN_ENGINE;
    }
    let has_high_limit = ["claude-opus", "haiku", "gemini"].into_iter().any(|name| is_model(attempt, name));
    if has_high_limit { 4096 } else { 1024 }
}

fn used_cache(attempt: &Attempt) -> bool {
    attempt.usage.cached_input > Some(0) || attempt.usage.cache_write > Some(0)
}

/// True if the request can have a miss, or be the predecessor of one.
pub fn is_comparable(record: &Record) -> bool {
    record.last_attempt().is_some_and(|attempt| {
        let is_cacheable = used_cache(attempt) || attempt.usage.input >= Some(least_cacheable(attempt));
        is_cacheable && cached_tokens(record.api, attempt).is_some()
    })
}

impl CachedPrompt {
    pub fn of(record: &Record, shape: PromptShape) -> Option<Self> {
        let attempt = record.last_attempt()?;
        Some(Self {
            id: record.id,
            arrived_at: record.arrived_at,
            finished_at: conversation::finished_at(record),
            model: attempt.model.clone(),
            endpoint: Endpoint { backend: attempt.backend.clone(), instance: attempt.instance.clone() },
            input: attempt.usage.input?,
            used_cache: used_cache(attempt),
            shape,
        })
    }

    /// Returns the index of this request's predecessor among `earlier`: the one that it carries on most fully, and of
    /// those the latest.
    pub fn predecessor(&self, earlier: &[Self]) -> Option<usize> {
        let messages = self.shape.messages.iter().copied().collect();
        let finished = earlier.iter().enumerate().filter(|(_, other)| other.finished_at <= self.arrived_at);
        let ranked =
            finished.filter_map(|(index, other)| Some((self.overlap(other, &messages)?, other.finished_at, index)));
        ranked.max().map(|(.., index)| index)
    }

    fn overlap(&self, earlier: &Self, own_messages: &HashSet<u32>) -> Option<Overlap> {
        let own = &self.shape;
        let other = &earlier.shape;
        let has_same_setup = own.system == other.system && own.tools == other.tools;
        if own.continues.is_some() {
            // A conversation keeps its id, while each response has a new one.
            let is_previous_response = own.continues == other.stored_as;
            let overlap = Overlap { is_prefix: is_previous_response, messages: 0, has_same_setup: false };
            return (is_previous_response || own.continues == other.continues).then_some(overlap);
        }
        let is_last_kept = own_messages.contains(other.messages.last()?);
        let messages = other.messages.iter().filter(|message| own_messages.contains(message)).count();
        // Subagents that start from the same context differ in their last message, and neither has gone on from there.
        let goes_on = is_last_kept || own.message_count > other.message_count;
        let overlap = Overlap { is_prefix: own.messages.starts_with(&other.messages), messages, has_same_setup };
        (other.continues.is_none() && messages * 2 > other.messages.len() && goes_on).then_some(overlap)
    }

    /// True if whatever would follow `predecessor` is better compared with this request.
    pub fn replaces(&self, predecessor: &Self) -> bool {
        let own = &self.shape;
        let other = &predecessor.shape;
        if own.continues.is_some() {
            return true;
        }
        // Another agent may be given the same messages, and the first one then still goes on from its own.
        let is_same_agent = own.system == other.system && own.tools == other.tools;
        own.messages.starts_with(&other.messages) && (is_same_agent || own.message_count > other.message_count)
    }

    /// Returns the miss of `record`, which is the request that this was made from.
    pub fn miss(&self, record: &Record, predecessor: &Self) -> Option<CacheMiss> {
        let attempt = record.last_attempt()?;
        let expected = self.input.min(predecessor.input);
        let tokens = expected.saturating_sub(cached_tokens(record.api, attempt)?);
        let least = if is_engine(attempt) { LEAST_MISS_ON_AN_ENGINE } else { LEAST_MISS };
        if tokens < (expected / LEAST_SHARE_MISSED).clamp(least, LARGE_MISS) {
            return None;
        }
        let own = &self.shape;
        let other = &predecessor.shape;
        let needs_marker = matches!(record.api, Api::Messages | Api::Converse) || is_model(attempt, "claude");
        let caches_unasked = is_engine(attempt) || self.used_cache || predecessor.used_cache;
        let lifetime = Elapsed::from_millis(60_000 * u64::from(other.cache_minutes.unwrap_or(DEFAULT_CACHE_MINUTES)));
        let changed_message = first_changed_message(own, other);
        let causes = [
            (CacheMissCause::NotRequested, needs_marker && !own.has_cache_marker && !caches_unasked),
            (CacheMissCause::ModelChanged, self.model != predecessor.model),
            (CacheMissCause::OtherBackend, self.endpoint != predecessor.endpoint),
            (CacheMissCause::ToolsChanged, own.tools != other.tools),
            (CacheMissCause::SystemChanged, own.system != other.system),
            (CacheMissCause::HistoryChanged, changed_message.is_some()),
            (CacheMissCause::Expired, Elapsed::between(predecessor.arrived_at, self.arrived_at) > lifetime),
        ];
        let cause =
            causes.into_iter().find(|&(_, applies)| applies).map_or(CacheMissCause::Unknown, |(cause, _)| cause);
        let changed_message = changed_message.filter(|_| cause == CacheMissCause::HistoryChanged);
        Some(CacheMiss { cause, tokens, predecessor: predecessor.id, changed_message })
    }
}

/// Returns the position in the request's own list, from 1.
fn first_changed_message(own: &PromptShape, earlier: &PromptShape) -> Option<u32> {
    if own.continues.is_some() {
        return None;
    }
    let index = own.messages.iter().zip(&earlier.messages).position(|(own, earlier)| own != earlier)?;
    Some(own.leading_messages.saturating_add(index as u32 + 1))
}
