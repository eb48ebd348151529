//! A cache of compact summaries of requests and tasks, packed in blocks, which reports read instead of the rows.
//!
//! A block covers a range of time. A reader takes the time that no usable block covers from the rows, so a block may be
//! missing, outdated or damaged at any moment, and the `Packer` makes it again.
//!
//! Each write lists in a journal the *instants* that it changed: a request's arrival or a task's end, in microseconds.
//! The `Packer` later moves those changes into the blocks. Until then a reader takes those instants from the rows too,
//! so it never sees a stale figure and never has to write.

mod attributes;
mod block;
mod column;
mod dimensions;
mod journal;
mod layout;
mod names;
mod numbers;
mod pack;
mod read;
mod request;
mod task;
#[cfg(test)]
mod tests;

use anyhow::Result;

pub use self::{
    block::TaskList,
    column::Column,
    dimensions::{MIXED, TaskDimensions, Value, fold_dimensions, mark_as_conversation},
    journal::{Changes, DirtyJournal, within},
    names::{Memo, Name, Names},
    pack::Packer,
    read::{SummaryReader, find_requests, find_tasks},
    request::{AttemptSummary, MissSummary, RequestSummary, id_hash, request_tag},
    task::{TaskSteps, TaskSummary, task_tag},
};
use super::sql::{Database, Sql};

/// Blocks of any other version are made again. It is the checksum of a sample block, so a test fails until it is changed
/// together with what a block holds.
const VERSION: i64 = 2_401_300_575;

const SCHEMA: &str = "
    CREATE TABLE summary_journal (id BYTEA NOT NULL PRIMARY KEY, requests BYTEA NOT NULL, tasks BYTEA NOT NULL);
    CREATE TABLE summary_blocks (
        kind BIGINT NOT NULL, start_at BIGINT NOT NULL, end_at BIGINT NOT NULL, version BIGINT NOT NULL,
        earliest_start BIGINT NOT NULL, data BYTEA NOT NULL, PRIMARY KEY (kind, start_at));
    CREATE INDEX summary_block_headers ON summary_blocks (kind, start_at, end_at, version, earliest_start);
";

pub(super) fn create_tables(sql: &mut Sql) -> Result<()> {
    sql.0.script(SCHEMA)?;
    if sql.database() == Database::Postgres {
        // Compression saves little space, and takes longer than all the rest of a report.
        sql.0.script("ALTER TABLE summary_blocks ALTER data SET STORAGE EXTERNAL")?;
    }
    Ok(())
}

fn encode(value: &impl serde::Serialize, buffer: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, buffer).expect("plain data can be written to memory")
}
