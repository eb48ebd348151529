//! Pages of requests and tasks, newest first.

use anyhow::Result;

use super::{failure::Failure, parameters::Parameters};
use crate::{
    ledger::{Cursor, Gaps, Ledger, Page},
    record::Record,
    report::{Filter, Window},
    task::Task,
};

/// A filter that matches little ends its page early, instead of reading the whole ledger for it.
const MAX_ROWS_READ: usize = 50_000;
const ROWS_PER_FILTERED_READ: usize = 1000;

#[derive(Clone)]
pub struct Listing {
    first: Page,
    filter: Filter,
}

pub struct Rows<T> {
    pub rows: Vec<T>,
    /// `None` at the end of the window.
    pub next: Option<Cursor>,
}

impl Listing {
    pub fn new(window: Window, filter: Filter, limit: usize, parameters: &Parameters) -> Result<Self, Failure> {
        let after = parameters.get("cursor").map(str::parse).transpose().map_err(Failure::bad_parameter)?;
        Ok(Self { first: Page { window: window.since..window.until, newest_first: true, after, limit }, filter })
    }

    pub fn requests(&self, ledger: &mut Ledger, gaps: Gaps) -> Result<Rows<Record>> {
        let read = |page: &Page| Ok(ledger.requests(page, gaps)?.into_iter().map(|entry| entry.record).collect());
        self.collect(read, |record| self.filter.matches_request(record), |record| record.into())
    }

    pub fn tasks(&self, ledger: &mut Ledger) -> Result<Rows<Task>> {
        let matches = |task: &Task| self.filter.matches_task(&task.traits, task.ended_at);
        self.collect(|page| ledger.tasks(page), matches, |task| task.into())
    }

    fn collect<T>(
        &self,
        mut read: impl FnMut(&Page) -> Result<Vec<T>>,
        matches: impl Fn(&T) -> bool,
        cursor: impl Fn(&T) -> Cursor,
    ) -> Result<Rows<T>> {
        let wanted = self.first.limit;
        // One row more than is wanted shows whether there is a next page.
        let limit = if self.filter.conditions.is_empty() { wanted + 1 } else { ROWS_PER_FILTERED_READ };
        let (mut page, mut rows) = (Page { limit, ..self.first.clone() }, Vec::new());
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
