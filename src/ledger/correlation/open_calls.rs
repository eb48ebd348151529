//! The table `open_calls`, in which a request that hands back a tool's result finds the answer that called the tool.

use std::collections::{BTreeMap, HashMap};

use anyhow::{Context, Result};
use jiff::Timestamp;

use crate::{
    ledger::{Ledger, earlier, sql::Value},
    record::{CallKeys, Digest, Elapsed, Record, RequestId},
    task::conversation::{self, Choice, OpenCall},
};

/// A request is linked when it ends, which may be this long after it arrived.
const LONGEST_REQUEST: Elapsed = Elapsed::from_millis(3_600_000);

/// This many answers are read for a key, beside one for each request that has it. A key with more links nothing.
const MAX_SPARE_ANSWERS: usize = 2000;

/// Returns the time after which nothing can continue an answer that was known at `known_at`.
pub fn expiry(known_at: Timestamp, idle_timeout: Elapsed) -> Timestamp {
    (idle_timeout + LONGEST_REQUEST).after(known_at)
}

/// Owns the answers that the requests of one batch may continue. Call `load`, then `find` for each request in order of
/// arrival, and then `save`.
pub struct OpenCalls {
    by_key: HashMap<Digest, Answers>,
    idle_timeout: Elapsed,
    continued: Vec<(Digest, OpenCall)>,
}

struct Answers {
    calls: Vec<OpenCall>,
    /// If this many were read, there may be more.
    limit: usize,
    first_arrival: Timestamp,
    last_arrival: Timestamp,
}

pub enum Found {
    Continues(RequestId),
    Ambiguous,
    Nothing,
}

impl OpenCalls {
    /// Takes the arrival of each request, with the calls whose results it hands back.
    pub fn load<'a>(
        ledger: &mut Ledger,
        requests: impl Iterator<Item = (Timestamp, &'a CallKeys)>,
        idle_timeout: Elapsed,
    ) -> Result<Self> {
        let mut by_key = HashMap::new();
        for (arrival, handed_back) in requests {
            for &key in &handed_back.keys {
                let answers = by_key.entry(key).or_insert_with(|| Answers {
                    calls: Vec::new(),
                    limit: MAX_SPARE_ANSWERS,
                    first_arrival: arrival,
                    last_arrival: arrival,
                });
                answers.limit += 1;
                answers.first_arrival = answers.first_arrival.min(arrival);
                answers.last_arrival = answers.last_arrival.max(arrival);
            }
        }
        let probes = by_key.iter().map(|(key, answers)| {
            let from = earlier(answers.first_arrival, idle_timeout);
            [key.0.to_vec().into(), from.into(), answers.last_arrival.into(), (answers.limit as i64).into()]
        });
        let probes: Vec<[Value; 4]> = probes.collect();
        let statement = "SELECT call_key, id, likeness, known_at, is_continued FROM open_calls \
            WHERE call_key = ?1 AND known_at >= ?2 AND known_at <= ?3 LIMIT ?4";
        ledger.sql.query_each(statement, &probes, |row| {
            let key = row.blob(0)?.try_into().ok().and_then(|key| by_key.get_mut(&Digest(key)));
            key.context("the ledger returned a tool call that was not asked for")?.calls.push(OpenCall {
                request: row.request_id(1)?,
                likeness: row.int(2)? as u64,
                known_at: row.time(3)?,
                is_continued: row.int(4)? != 0,
            });
            Ok(())
        })?;
        Ok(Self { by_key, idle_timeout, continued: Vec::new() })
    }

    /// Finds the answer that `record` continues. If `record` was served, that answer is no longer open. After a failure
    /// it stays open, since the client may send the same results again.
    pub fn find(&mut self, record: &Record, handed_back: &CallKeys) -> Found {
        for key in &handed_back.keys {
            let Some(answers) = self.by_key.get_mut(key) else { continue };
            if answers.calls.len() >= answers.limit {
                return Found::Ambiguous;
            }
            match conversation::choose(&answers.calls, handed_back.likeness, record.arrived_at, self.idle_timeout) {
                Choice::One(index) => {
                    let call = &mut answers.calls[index];
                    if record.is_served() && !call.is_continued {
                        call.is_continued = true;
                        self.continued.push((*key, *call));
                    }
                    return Found::Continues(call.request);
                }
                Choice::Ambiguous => return Found::Ambiguous,
                Choice::None => {}
            }
        }
        Found::Nothing
    }

    /// Stores which answers were continued, except the postponed ones, whose next steps must find them again.
    /// Returns the key and the request of each one that it stored.
    pub fn save(
        mut self,
        ledger: &mut Ledger,
        is_postponed: impl Fn(&RequestId) -> bool,
    ) -> Result<Vec<(Digest, RequestId)>> {
        self.continued.retain(|(_, call)| !is_postponed(&call.request));
        let rows: Vec<_> = self.continued.iter().map(|(key, call)| row(key, call, self.idle_timeout)).collect();
        let update = "ON CONFLICT (call_key, known_at, id) DO UPDATE SET is_continued = excluded.is_continued";
        ledger.sql.insert("open_calls", update, &rows)?;
        Ok(self.continued.iter().map(|(key, call)| (*key, call.request)).collect())
    }
}

fn row<'a>(key: &'a Digest, call: &'a OpenCall, idle_timeout: Elapsed) -> [Value<'a>; 6] {
    [
        key.0.as_slice().into(),
        call.known_at.into(),
        (&call.request).into(),
        (call.likeness as i64).into(),
        call.is_continued.into(),
        expiry(call.known_at, idle_timeout).into(),
    ]
}

impl Ledger {
    /// Indexes the tool calls that the answers of new records made.
    pub(in crate::ledger) fn index_open_calls(&mut self, records: &[&Record], idle_timeout: Elapsed) -> Result<()> {
        let mut calls = BTreeMap::new();
        for record in records {
            let Some(outline) = &record.outline else { continue };
            let call = OpenCall {
                request: record.id,
                likeness: outline.made.likeness,
                known_at: conversation::known_at(record),
                is_continued: false,
            };
            calls.extend(outline.made.keys.iter().map(|key| ((key, record.id), call)));
        }
        for &(&key, request) in calls.keys() {
            self.spend_log.note_call(key, request);
        }
        let rows: Vec<_> = calls.iter().map(|((key, _), call)| row(key, call, idle_timeout)).collect();
        self.sql.insert("open_calls", "", &rows)
    }
}
