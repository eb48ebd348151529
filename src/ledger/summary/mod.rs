//! What reports read: a summary of each request and task, packed in blocks.
//!
//! The rows stay the truth. A write notes in a journal the instants at which it changed something, and `pack` later
//! moves those changes into the blocks. Until then a reader takes those instants from the rows, so it never sees a
//! stale figure and never has to write. The types that blocks hold are part of the ledger's format.

mod block;
mod column;
mod layout;
mod names;
mod numbers;
mod pack;
mod read;
mod request;
mod task;
mod touched;
mod traits;

#[cfg(test)]
pub use self::pack::pack_oldest;
pub use self::{
    column::Column,
    names::{Memo, Name, Names},
    pack::pack,
    read::{find_request, find_task, read_requests, read_tasks},
    request::{AttemptSummary, RequestSummary},
    task::{TaskSummary, task_tag},
    touched::Touched,
    traits::{Traits, Value, fold_traits},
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

/// PostgreSQL would compress summaries: that saves little, and takes longer than all the rest of a report.
pub const POSTGRES_SETTINGS: &str = "
ALTER TABLE summary_journal ALTER new_requests SET STORAGE EXTERNAL, ALTER new_tasks SET STORAGE EXTERNAL;
ALTER TABLE summary_blocks ALTER data SET STORAGE EXTERNAL;
";

fn encode(value: &impl serde::Serialize, buffer: Vec<u8>) -> Vec<u8> {
    postcard::to_extend(value, buffer).expect("plain data can be written to memory")
}
