//! Counts errors by their cause.

use serde::{Deserialize, Serialize, Serializer};

use super::row::Row;
use crate::record::{CodedEnum, ErrorCause};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ErrorCauses([u64; ErrorCause::ALL.len()]);

impl ErrorCauses {
    #[inline]
    pub(super) fn add(&mut self, row: &Row<'_>) {
        if let Some(cause) = row.error_cause() {
            self.0[usize::from(cause.code())] += 1;
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (count, other) in self.0.iter_mut().zip(other.0) {
            *count += other;
        }
    }

    pub fn count(&self, cause: ErrorCause) -> u64 {
        self.0[usize::from(cause.code())]
    }

    /// Returns the causes that occurred, the most frequent first.
    pub fn ranked(&self) -> Vec<(ErrorCause, u64)> {
        let mut causes: Vec<_> = self.all().filter(|&(_, count)| count > 0).collect();
        causes.sort_by_key(|&(_, count)| std::cmp::Reverse(count));
        causes
    }

    /// Writes the counts as the scorecard's JSON has them: an object with every cause.
    pub(super) fn by_name<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.all())
    }

    fn all(&self) -> impl Iterator<Item = (ErrorCause, u64)> {
        ErrorCause::ALL.iter().copied().zip(self.0)
    }
}
