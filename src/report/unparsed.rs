//! Counts the traffic that the proxy could not fully interpret: requests to other APIs, and unknown finish reasons.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Group, Note, ratio, row::Row, text};
use crate::{
    ledger::summary::{Column, Name, Names, Value},
    record::{Api, Usd},
};

/// This limit keeps a backend that invents a reason for every response from filling the note.
const MAX_REASONS: usize = 10;

/// Call `add` for every row that matches the filter, and then `notes`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct UnparsedTraffic {
    other_api_rows: u64,
    other_api_cost: Usd,
    /// The counts of the `MAX_REASONS` unknown reasons that come first in the alphabet.
    finish_reasons: BTreeMap<String, u64>,
    /// The number of rows with any other unknown reason.
    unlisted_reasons: u64,
}

impl UnparsedTraffic {
    #[inline]
    pub fn add(&mut self, names: &Names, row: &Row<'_>) {
        if names.value(row.name(Column::Api)) == Value::One(Api::Other.as_str()) {
            self.other_api_rows += 1;
            self.other_api_cost += row.cost().unwrap_or_default();
        }
        let reason = row.attempts.last().map_or(Name::MISSING, |attempt| attempt.unknown_finish_reason);
        if let Value::One(reason) = names.value(reason) {
            self.count_reason(reason.to_owned(), 1);
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.other_api_rows += other.other_api_rows;
        self.other_api_cost += other.other_api_cost;
        self.unlisted_reasons += other.unlisted_reasons;
        for (reason, count) in other.finish_reasons {
            self.count_reason(reason, count);
        }
    }

    fn count_reason(&mut self, reason: String, count: u64) {
        *self.finish_reasons.entry(reason).or_default() += count;
        if self.finish_reasons.len() > MAX_REASONS
            && let Some((_, count)) = self.finish_reasons.pop_last()
        {
            self.unlisted_reasons += count;
        }
    }

    pub fn notes(&self, total: &Group, counts_attempts: bool) -> impl Iterator<Item = Note> {
        let noun = if counts_attempts { "attempt" } else { "request" };
        self.note_on_other_apis(total, noun).into_iter().chain(self.note_on_finish_reasons())
    }

    fn note_on_other_apis(&self, total: &Group, noun: &str) -> Option<Note> {
        if self.other_api_rows == 0 {
            return None;
        }
        let share = ratio(self.other_api_rows, total.requests)?;
        let cost = match self.other_api_cost {
            Usd::ZERO => "none".to_owned(),
            cost => text::usd(cost),
        };
        let message = format!(
            "Other APIs: {} of {} ({}) went to routes such as images or audio, whose responses are not parsed \
             (api=other). They account for {cost} of the known cost.",
            text::count(self.other_api_rows),
            text::counted(total.requests, noun),
            text::percent(share),
        );
        Some(Note { kind: "other_api", message })
    }

    fn note_on_finish_reasons(&self) -> Option<Note> {
        if self.finish_reasons.is_empty() {
            return None;
        }
        let mut listed: Vec<_> =
            self.finish_reasons.iter().map(|(reason, &count)| format!("`{reason}` ({})", text::count(count))).collect();
        if self.unlisted_reasons > 0 {
            listed.push(format!("others ({})", text::count(self.unlisted_reasons)));
        }
        let message = format!(
            "Some responses count as `unmeasured` because their finish reason is unknown: {}. Set `finish_reasons` on \
             the backend to say what each means.",
            listed.join(", ")
        );
        Some(Note { kind: "unknown_finish_reasons", message })
    }
}
