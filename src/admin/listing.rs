//! The API's lists of requests and tasks, newest first. They have their own rules for filters: a request has its last
//! attempt's backend, and a task matches only as a whole.

use anyhow::Result;

use super::{error::AdminError, parameters::Parameters};
use crate::{
    ledger::{Cursor, Gaps, Ledger, Page},
    record::Record,
    report::{Filter, Window},
    task::Task,
};

/// A page ends early after scanning this many rows, so that a filter with few matches does not read the whole ledger.
const MAX_ROWS_READ: usize = 50_000;
const ROWS_PER_FILTERED_READ: usize = 1000;

/// The parameters of one page of a list. It reads the ledger in batches and applies the filter to them.
#[derive(Clone)]
pub struct Listing {
    first: Page,
    filter: Filter,
}

pub struct Rows<T> {
    pub rows: Vec<T>,
    /// The cursor for the next page, or `None` at the end of the window.
    pub next: Option<Cursor>,
}

impl Listing {
    pub fn new(window: Window, filter: Filter, limit: usize, parameters: &Parameters) -> Result<Self, AdminError> {
        let after = parameters.get("cursor").map(str::parse).transpose().map_err(AdminError::bad_parameter)?;
        Ok(Self { first: Page { window: window.since..window.until, newest_first: true, after, limit }, filter })
    }

    pub fn requests(&self, ledger: &mut Ledger) -> Result<Rows<Record>> {
        let read = |page: &Page| Ok(ledger.requests(page, Gaps::With)?.into_iter().map(|entry| entry.record).collect());
        self.collect(read, |record| self.filter.matches_request(record), |record| record.into())
    }

    pub fn tasks(&self, ledger: &mut Ledger) -> Result<Rows<Task>> {
        let matches = |task: &Task| self.filter.matches_task(task);
        self.collect(|page| ledger.tasks(page), matches, |task| task.into())
    }

    fn collect<T>(
        &self,
        mut read: impl FnMut(&Page) -> Result<Vec<T>>,
        matches: impl Fn(&T) -> bool,
        cursor: impl Fn(&T) -> Cursor,
    ) -> Result<Rows<T>> {
        let wanted = self.first.limit;
        // Reading one extra row shows whether there is a next page.
        let limit = if self.filter.conditions.is_empty() { wanted + 1 } else { ROWS_PER_FILTERED_READ };
        let mut page = Page { limit, ..self.first.clone() };
        let mut rows = Vec::new();
        for _ in 0..MAX_ROWS_READ / limit {
            let batch = read(&page)?;
            let is_last = batch.len() < limit;
            page.after = batch.last().map(&cursor);
            rows.extend(batch.into_iter().filter(&matches));
            if rows.len() > wanted {
                rows.truncate(wanted);
                return Ok(Rows { next: rows.last().map(&cursor), rows });
            }
            if is_last {
                return Ok(Rows { rows, next: None });
            }
        }
        Ok(Rows { rows, next: page.after })
    }
}
