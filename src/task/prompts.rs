//! What a task remembers of its prompts: which were answered, and how they grew.

use jiff::Timestamp;

use super::retry;
use crate::record::Record;

/// A task remembers this many different prompts, so a longer loop is not noticed.
const MAX_ANSWERED: usize = 64;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Prompts {
    /// The latest different prompts that were answered, the least recent first.
    pub answered: Vec<AnsweredPrompt>,
    pub repeated_calls: u64,
    /// The input of the earliest request that was served, and of the largest.
    pub first_input: Option<u64>,
    pub max_input: Option<u64>,
    /// The arrival of the request that `first_input` comes from.
    pub first_input_at: Option<Timestamp>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct AnsweredPrompt {
    /// The start of its `prompt_hash`.
    pub hash: u32,
    pub last_asked_at: Timestamp,
    pub first_answered_at: Timestamp,
}

impl AnsweredPrompt {
    fn of(record: &Record) -> Option<Self> {
        // The same few new messages mean something else after each stored response.
        let hash = record.prompt_hash.filter(|_| record.is_served() && !record.continues_stored)?;
        Some(Self {
            hash: u32::from_le_bytes(*hash.0.first_chunk()?),
            last_asked_at: record.arrived_at,
            first_answered_at: retry::answered_at(record),
        })
    }

    /// True if one was asked after the other had been answered. Samples that are drawn at the same time do not repeat.
    fn repeats(&self, other: &Self) -> bool {
        self.hash == other.hash
            && (self.last_asked_at >= other.first_answered_at || other.last_asked_at >= self.first_answered_at)
    }
}

impl Prompts {
    pub fn add(&mut self, record: &Record) {
        if let Some(input) = record.usage().input.filter(|_| record.is_served()) {
            if self.first_input_at.is_none_or(|first| record.arrived_at < first) {
                self.first_input = Some(input);
                self.first_input_at = Some(record.arrived_at);
            }
            self.max_input = self.max_input.max(Some(input));
        }

        let Some(mut prompt) = AnsweredPrompt::of(record) else { return };
        if let Some(index) = self.answered.iter().position(|known| known.hash == prompt.hash) {
            let known = self.answered.remove(index);
            self.repeated_calls += u64::from(prompt.repeats(&known));
            prompt.last_asked_at = prompt.last_asked_at.max(known.last_asked_at);
            prompt.first_answered_at = prompt.first_answered_at.min(known.first_answered_at);
        } else if self.answered.len() == MAX_ANSWERED {
            self.answered.remove(0);
        }
        self.answered.push(prompt);
    }

    /// Takes back a repetition that has proved to be a client's retry of a request that the proxy saw succeed.
    pub fn note_retry(&mut self, earlier: &Record, retry: &Record) {
        if let Some((earlier, retry)) = AnsweredPrompt::of(earlier).zip(AnsweredPrompt::of(retry))
            && retry.repeats(&earlier)
        {
            self.repeated_calls = self.repeated_calls.saturating_sub(1);
        }
    }
}
