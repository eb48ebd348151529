//! Indexes which instance holds each stored response, so that any replica can send a follow-up request there.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;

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
        // One statement may not name a key twice, and nothing forces backends to make their ids unique.
        let mut rows = BTreeMap::new();
        for record in records.iter().filter(|record| dialect::of(record.api).stores_responses) {
            let Some(attempt) = record.last_attempt() else { continue };
            let Some(id) = attempt.response_id.as_deref() else { continue };
            let row: [Value; 5] = [
                id.into(),
                attempt.backend.as_str().into(),
                attempt.instance.as_deref().into(),
                record.model.as_deref().into(),
                record.arrived_at.into(),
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
