//! Reads and writes the rows of requests and of their gaps.

use std::{cell::Cell, ops::Range};

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Ledger, Page,
    codec::{self, RecordColumns},
    page::Bounds,
    schema::format_1,
    sql::{Row, Value},
    unreadable::{Bind, Table},
    views,
};
use crate::{
    record::{Record, RequestId, TaskKey, TaskSource},
    slo::gap_counts,
};

/// A row has no typed columns, such as `task_source`, if it is still of format 1.
const COLUMNS: &str =
    "requests.id, requests.arrived_at, call_id, task_id, superseded, itl, requests.body, task_source IS NULL";

const REQUESTS: Table = Table {
    name: "requests",
    key: &[("id", 0)],
    time: 1,
    mark_removed: |ledger, arrived_at| ledger.journal.mark_request(arrived_at),
};

/// A stored request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub record: Record,
    /// True if the client retried this request.
    pub superseded: bool,
    /// A histogram of the inter-token gaps, which is kept after retention has removed the gaps themselves.
    pub itl: Vec<u8>,
}

/// Whether a read fills in `Record::gaps`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Gaps {
    With,
    Without,
}

fn select(gaps: Gaps, rest: &str) -> String {
    match gaps {
        Gaps::Without => format!("SELECT {COLUMNS} FROM requests {rest}"),
        Gaps::With => format!(
            "SELECT {COLUMNS}, (SELECT body FROM gaps WHERE gaps.arrived_at = requests.arrived_at AND gaps.id = \
             requests.id) FROM requests {rest}"
        ),
    }
}

fn read_entry(row: Row, gaps: Gaps) -> Result<Entry> {
    let id = row.request_id(0)?;
    let has_gaps = gaps == Gaps::With && !row.blob(8)?.is_empty();
    let columns = RecordColumns {
        id,
        arrived_at: row.time(1)?,
        call_id: if row.blob(2)?.is_empty() { id } else { row.request_id(2)? },
        task_id: row.optional_text(3)?.map_or_else(|| id.to_string(), str::to_owned),
        gaps: if has_gaps { codec::decode(row.blob(8)?)? } else { Vec::new() },
        outline: None,
    };
    let mut record = columns.complete(codec::decode(row.blob(6)?)?);
    if row.int(7)? != 0 {
        format_1::upgrade(&mut record);
    }
    Ok(Entry { record, superseded: row.int(4)? != 0, itl: row.blob(5)?.to_vec() })
}

/// Returns the values of a request's row in the table `requests`.
fn request_row<'a>(record: &'a Record, superseded: bool, itl: Value<'a>) -> impl Iterator<Item = Value<'a>> {
    let names_its_task = record.task_source == TaskSource::Own && request_named_by(&record.task_id) == Some(record.id);
    // An id that follows from the request's own id is stored as NULL.
    let call_id = if record.call_id == record.id { None } else { Some(&record.call_id) };
    let task_id = if names_its_task { None } else { Some(record.task_id.as_str()) };
    let own_columns = [
        (&record.id).into(),
        record.arrived_at.into(),
        call_id.into(),
        task_id.into(),
        superseded.into(),
        itl,
        codec::encode(record).into(),
    ];
    own_columns.into_iter().chain(views::request_values(record))
}

/// Returns a request's rows in the table `earlier_attempts`.
fn earlier_attempt_rows(record: &Record) -> impl Iterator<Item = impl Iterator<Item = Value<'_>>> {
    let earlier = &record.attempts[..record.attempts.len().saturating_sub(1)];
    earlier.iter().zip(0_i64..).map(|(attempt, index)| {
        let key = [record.arrived_at.into(), (&record.id).into(), index.into()];
        key.into_iter().chain(views::attempt_values(attempt))
    })
}

/// Returns the request id whose text is exactly `task_id`, if there is one.
pub(super) fn request_named_by(task_id: &str) -> Option<RequestId> {
    let is_our_spelling = task_id.len() == 36 && !task_id.bytes().any(|byte| byte.is_ascii_uppercase());
    if !is_our_spelling {
        return None;
    }
    task_id.parse().ok()
}

impl Ledger {
    pub fn request(&mut self, id: RequestId) -> Result<Option<Record>> {
        Ok(self.entries(&[id], Gaps::With)?.pop().map(|entry| entry.record))
    }

    /// Returns a page of requests, ordered by arrival.
    pub fn requests(&mut self, page: &Page, gaps: Gaps) -> Result<Vec<Entry>> {
        let Bounds { from, stop, beyond, within, order } = page.bounds();
        let rest = format!(
            "WHERE (arrived_at, id) {beyond} (?1, ?2) AND arrived_at {within} ?3 \
             ORDER BY arrived_at {order}, id {order} LIMIT ?4"
        );
        let from_id = if from.request == RequestId::default() { &[] } else { from.request.as_bytes().as_slice() };
        let parameters = [from.at.into(), from_id.into(), stop.into()];
        self.readable_page(&REQUESTS, &select(gaps, &rest), &parameters, page.row_limit(), |row| read_entry(row, gaps))
    }

    /// Visits the requests that arrived in `window`, oldest first, in constant memory.
    pub fn scan_requests(
        &mut self,
        window: Range<Timestamp>,
        gaps: Gaps,
        visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        let statement = select(gaps, "WHERE arrived_at >= ?1 AND arrived_at < ?2 ORDER BY arrived_at, id");
        self.visit_entries(&statement, Bind::Parameters(&[window.start.into(), window.end.into()]), gaps, visit)
    }

    /// Returns the first `limit` requests of a task, ordered by arrival. `key` must be the task's own key, not an
    /// alias.
    pub fn requests_of_task(&mut self, key: &TaskKey, gaps: Gaps, limit: usize) -> Result<Vec<Entry>> {
        // The request that a task is named after has a NULL `task_id`, so it is looked up by its id.
        let mut entries = self.entries(request_named_by(&key.id).as_slice(), gaps)?;
        entries.retain(|entry| entry.record.task_source == TaskSource::Own && entry.record.id == entry.record.call_id);
        entries.retain(|entry| entry.record.tenant == key.tenant && entry.record.task_id == key.id);
        let statement = select(gaps, "WHERE task_id = ?1 ORDER BY arrived_at, id");
        let found_by_id = entries.len();
        // A task may have far more requests than `limit`, and those beyond it are not worth decoding.
        let is_full = Cell::new(limit == 0);
        let decode = |row: Row| if is_full.get() { Ok(None) } else { read_entry(row, gaps).map(Some) };
        self.visit_readable(&REQUESTS, &statement, Bind::Parameters(&[key.id.as_str().into()]), decode, |entry| {
            entries.extend(entry.filter(|entry| entry.record.tenant == key.tenant));
            is_full.set(entries.len() - found_by_id >= limit);
            Ok(())
        })?;
        entries.sort_by_key(|entry| (entry.record.arrived_at, entry.record.id));
        entries.truncate(limit);
        Ok(entries)
    }

    /// Returns the requests that name one of these tasks, of any tenant. That leaves out the request that a task is
    /// named after.
    pub(super) fn requests_naming(&mut self, task_ids: &[Value]) -> Result<Vec<Entry>> {
        self.collect_entries(&select(Gaps::Without, "WHERE task_id = ?*"), task_ids, Gaps::Without)
    }

    pub fn has_request(&mut self, id: RequestId) -> Result<bool> {
        Ok(self.sql.int("SELECT 1 FROM requests WHERE id = ?1", &[(&id).into()])?.is_some())
    }

    /// Visits the requests that arrived at one of `instants`, in order. The instants must be sorted and distinct.
    pub(super) fn requests_at(&mut self, instants: &[i64], visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let keys: Vec<_> = instants.iter().copied().map(Value::Int).collect();
        let statement = select(Gaps::Without, "WHERE arrived_at = ?* ORDER BY arrived_at, id");
        self.visit_entries(&statement, Bind::Keys(&keys), Gaps::Without, visit)
    }

    /// Returns those of `ids` that are stored, in no particular order.
    pub(super) fn entries(&mut self, ids: &[RequestId], gaps: Gaps) -> Result<Vec<Entry>> {
        let keys = ids.iter().map(Value::from).collect::<Vec<_>>();
        self.collect_entries(&select(gaps, "WHERE id = ?*"), &keys, gaps)
    }

    fn collect_entries(&mut self, statement: &str, keys: &[Value], gaps: Gaps) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        self.visit_entries(statement, Bind::Keys(keys), gaps, |entry| {
            entries.push(entry);
            Ok(())
        })?;
        Ok(entries)
    }

    fn visit_entries(
        &mut self,
        statement: &str,
        bind: Bind,
        gaps: Gaps,
        visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        self.visit_readable(&REQUESTS, statement, bind, |row| read_entry(row, gaps), visit)?;
        Ok(())
    }

    pub(super) fn insert_requests(&mut self, records: &[&Record]) -> Result<()> {
        for record in records {
            self.journal.mark_request(record.arrived_at);
            self.spend_log.add(record);
        }
        let rows = records.iter().map(|record| request_row(record, false, gap_counts(&record.gaps).into()));
        views::REQUESTS.insert(&mut self.sql, rows)?;
        let rows = records.iter().copied().flat_map(earlier_attempt_rows);
        views::EARLIER_ATTEMPTS.insert(&mut self.sql, rows)?;
        let with_gaps = records.iter().filter(|record| !record.gaps.is_empty());
        let rows: Vec<_> = with_gaps
            .map(|record| [record.arrived_at.into(), (&record.id).into(), codec::encode(&record.gaps).into()])
            .collect();
        self.sql.insert("gaps", "", &rows)
    }

    /// Updates stored requests, whose gaps never change. The transaction must hold `Lock::Amendments` from before it
    /// read them, unless it has inserted them itself.
    pub(super) fn rewrite_requests<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry> + Clone) -> Result<()> {
        for entry in entries.clone() {
            self.journal.mark_request(entry.record.arrived_at);
            self.spend_log.note_task(&entry.record);
        }
        self.put_requests(entries)
    }

    /// Like `rewrite_requests`, for requests whose summaries stay the same.
    pub(super) fn put_requests<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<()> {
        let entries = Vec::from_iter(entries);
        let rows =
            entries.iter().map(|entry| request_row(&entry.record, entry.superseded, entry.itl.as_slice().into()));
        views::REQUESTS.upsert(&mut self.sql, rows)?;
        let rows = entries.iter().flat_map(|entry| earlier_attempt_rows(&entry.record));
        views::EARLIER_ATTEMPTS.upsert(&mut self.sql, rows)
    }
}
