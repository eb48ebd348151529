//! The journal of what has changed since it was packed. Every write to a request or a task must be noted here.

use anyhow::Result;
use jiff::Timestamp;
use uuid::Uuid;

use crate::ledger::sql::Sql;

/// Keeps a row, and so the least that can be packed at once, small.
const INSTANTS_IN_A_ROW: usize = 4096;

/// The instants at which one transaction added, changed or removed something.
#[derive(Debug, Default)]
pub struct Touched {
    requests: Vec<i64>,
    tasks: Vec<i64>,
}

impl Touched {
    pub fn request(&mut self, arrived_at: Timestamp) {
        self.requests.push(arrived_at.as_microsecond());
    }

    /// Where a task's end has moved, both the old and the new one.
    pub fn task(&mut self, ended_at: Timestamp) {
        self.tasks.push(ended_at.as_microsecond());
    }

    /// In the transaction that makes the changes.
    pub fn write(mut self, sql: &mut Sql) -> Result<()> {
        // Sorted, each row of a large change falls in few blocks.
        for instants in [&mut self.requests, &mut self.tasks] {
            instants.sort_unstable();
            instants.dedup();
        }
        for part in 0..self.requests.len().max(self.tasks.len()).div_ceil(INSTANTS_IN_A_ROW) {
            let [requests, tasks] = [&self.requests, &self.tasks].map(|instants| {
                let part = instants.chunks(INSTANTS_IN_A_ROW).nth(part).unwrap_or_default();
                part.iter().flat_map(|at| at.to_le_bytes()).collect::<Vec<_>>()
            });
            sql.execute(
                "INSERT INTO summary_journal (id, requests, tasks) VALUES (?1, ?2, ?3)",
                &[Uuid::now_v7().as_bytes().as_slice().into(), requests.into(), tasks.into()],
            )?;
        }
        Ok(())
    }
}

pub(super) fn instants(bytes: &[u8]) -> impl Iterator<Item = i64> {
    bytes.as_chunks().0.iter().map(|&at| i64::from_le_bytes(at))
}
