//! The public SQL views, and the typed columns that they read.
//!
//! The program itself reads a row's encoded `body`. The typed columns beside it are written from the same value in the
//! same statement, and only the views read them.

mod columns;
mod definitions;
mod table;
#[cfg(test)]
mod tests;

pub(super) use self::{
    columns::{attempt_values, minute_values, request_values, task_values},
    definitions::create_views,
    table::{EARLIER_ATTEMPTS, MINUTES, REQUESTS, TASKS, create_or_extend_tables},
};
