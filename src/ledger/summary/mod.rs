//! Compact summaries of requests and tasks, packed in blocks, which reports read instead of the rows.
//!
//! The rows remain the source of truth. Each write lists in a journal the *instants* that it changed: a request's
//! arrival or a task's end, in microseconds. `pack` later moves those changes into the blocks. Until then a reader
//! takes those instants from the rows, so it never sees a stale figure and never has to write.
//!
//! The types that blocks hold are part of the ledger's format.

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
pub use self::pack::pack_oldest;
pub use self::{
    column::Column,
    dimensions::{TaskDimensions, Value, fold_dimensions},
    journal::DirtyJournal,
    names::{Memo, Name, Names},
    pack::pack,
    read::{find_request, find_task, read_requests, read_tasks},
    request::{AttemptSummary, RequestSummary},
    task::{TaskSummary, task_tag},
};

pub const SCHEMA: &str = "
CREATE TABLE summary_journal (
    id BIGINT NOT NULL PRIMARY KEY,
    requests BYTEA NOT NULL,
    tasks BYTEA NOT NULL,
    new_requests BYTEA NOT NULL,
    new_tasks BYTEA NOT NULL
);
CREATE TABLE summary_blocks (
    kind BIGINT NOT NULL,
    first_at BIGINT NOT NULL,
    last_at BIGINT NOT NULL,
    earliest_start BIGINT NOT NULL,
    entries BIGINT NOT NULL,
    data BYTEA NOT NULL,
    PRIMARY KEY (kind, first_at)
);
";

/// Turns off PostgreSQL's compression of summaries. Compression saves little space, and takes longer than all the rest
/// of a report.
pub const POSTGRES_SETTINGS: &str = "
ALTER TABLE summary_journal ALTER new_requests SET STORAGE EXTERNAL, ALTER new_tasks SET STORAGE EXTERNAL;
ALTER TABLE summary_blocks ALTER data SET STORAGE EXTERNAL;
";

fn encode(value: &impl serde::Serialize, buffer: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, buffer).expect("plain data can be written to memory")
}
