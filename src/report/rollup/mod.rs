//! Rollups: the running totals of a report over one past period, stored so that later reports can merge them instead of
//! reading that period's requests.
//!
//! A period has a rollup for each of several sets of dimensions, which its `directory` lists. A report's `plan` takes
//! the smallest one that has its dimensions, and scans the time that none covers. `builder` makes them with the same
//! `Aggregator` that makes a scorecard, and `parts` stores and merges its state.
//!
//! A rollup holds nothing that depends on what happened outside its period. `unresolved` keeps those things apart, so
//! that a verdict makes only one period stale, however long its task ran.

mod builder;
mod directory;
mod parts;
mod plan;
mod unresolved;

pub use self::builder::RollupBuilder;
pub(super) use self::{plan::aggregate_window, unresolved::Unresolved};

/// Rollups of any other version are made again. It is the checksum of a sample rollup, so a test fails until it is
/// changed together with what a rollup holds.
pub(super) const VERSION: u32 = 3_813_132_551;

/// The length of the top lists that rollups hold: a list's first page, and a row to show that there are more.
pub const TOP_LENGTH: usize = 51;
