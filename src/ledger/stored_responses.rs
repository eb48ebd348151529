//! Indexes which instance holds each stored response, so that any replica can send a follow-up request there.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use jiff::Timestamp;

use super::{Ledger, sql::Value};
use crate::{
    ports::Holder,
    record::{Endpoint, Record},
    wire::dialect,
};

pub const SCHEMA: &str = "
    CREATE TABLE stored_responses (
        id TEXT NOT NULL PRIMARY KEY, backend TEXT NOT NULL, instance TEXT, model TEXT, arrived_at BIGINT NOT NULL);
    CREATE INDEX stored_responses_by_age ON stored_responses (arrived_at);
";

impl Ledger {
    pub(super) fn index_stored_responses(&mut self, records: &[&Record]) -> Result<()> {
        let storing = records.iter().filter(|record| dialect::of(record.api).stores_responses);
        self.put_holders(storing.filter_map(|record| {
            let attempt = record.last_attempt()?;
            let id = attempt.response_id.as_deref()?;
            let endpoint = Endpoint { backend: attempt.backend.clone(), instance: attempt.instance.clone() };
            Some((id, Holder { endpoint, model: record.model.clone() }, record.arrived_at))
        }))
    }

    /// Stores the holder of each response id, with the time from which its retention counts.
    pub fn put_holders<'a>(&mut self, holders: impl Iterator<Item = (&'a str, Holder, Timestamp)>) -> Result<()> {
        let holders: Vec<_> = holders.collect();
        // One statement may not name a key twice, and nothing forces backends to make their ids unique.
        let mut rows = BTreeMap::new();
        for (id, Holder { endpoint, model }, at) in &holders {
            let row: [Value; 5] = [
                (*id).into(),
                endpoint.backend.as_str().into(),
                endpoint.instance.as_deref().into(),
                model.as_deref().into(),
                (*at).into(),
            ];
            rows.insert(id, row);
        }
        let update = "ON CONFLICT (id) DO UPDATE SET backend = excluded.backend, instance = excluded.instance, \
            model = excluded.model, arrived_at = excluded.arrived_at";
        self.sql.insert("stored_responses", update, &rows.into_values().collect::<Vec<_>>())
    }

    /// Returns the holder of each response id that the ledger knows.
    pub fn holders_of<'a>(&mut self, response_ids: impl Iterator<Item = &'a str>) -> Result<HashMap<String, Holder>> {
        let keys: Vec<_> = response_ids.collect::<BTreeSet<_>>().into_iter().map(Value::from).collect();
        let mut holders = HashMap::new();
        let statement = "SELECT id, backend, instance, model FROM stored_responses WHERE id = ?*";
        self.sql.query_keys(statement, &keys, |row| {
            let endpoint =
                Endpoint { backend: row.text(1)?.to_owned(), instance: row.optional_text(2)?.map(str::to_owned) };
            let model = row.optional_text(3)?.map(str::to_owned);
            holders.insert(row.text(0)?.to_owned(), Holder { endpoint, model });
            Ok(())
        })?;
        Ok(holders)
    }
}
