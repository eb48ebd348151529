//! The order of CSV columns. Spreadsheets and scripts find a column by its position, so a new one goes at the end.
//!
//! Each list has one name on a line. Add a new column at the end of its list before it is released.

/// The columns of one kind of CSV file, in their released order.
#[derive(Clone, Copy)]
pub struct ColumnOrder(&'static str);

impl ColumnOrder {
    pub const REQUESTS: Self = Self(include_str!("requests.txt"));
    pub const ATTEMPTS: Self = Self(include_str!("attempts.txt"));
    pub const TASKS: Self = Self(include_str!("tasks.txt"));
    pub const IDLE: Self = Self(include_str!("idle.txt"));
    /// These follow the columns of a group's key.
    pub const SCORECARD: Self = Self(include_str!("scorecard.txt"));

    /// Returns a key to sort columns by. One that is not listed comes last.
    pub fn position(self, name: &str) -> usize {
        self.0.lines().position(|listed| listed == name).unwrap_or(usize::MAX)
    }
}
