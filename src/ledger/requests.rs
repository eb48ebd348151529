//! Rows of requests and their gaps.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use super::{
    Ledger, Page, codec,
    sql::{Row, Value},
};
use crate::{
    record::{Record, RequestId, TaskKey, TaskSource},
    slo::gap_counts,
};

const COLUMNS: &str = "requests.id, requests.arrived_at, call_id, task_id, superseded, itl, requests.body";

/// A stored request.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Entry {
    pub record: Record,
    /// Its client tried again.
    pub superseded: bool,
    /// Its gaps in brief, which outlive the gaps themselves.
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

fn entry(row: Row, gaps: Gaps) -> Result<Entry> {
    let mut record: Record = codec::decode(row.blob(6)?)?;
    record.id = row.request_id(0)?;
    record.arrived_at = row.time(1)?;
    record.call_id = if row.blob(2)?.is_empty() { record.id } else { row.request_id(2)? };
    record.task_id = row.optional_text(3)?.map_or_else(|| record.id.to_string(), str::to_owned);
    if gaps == Gaps::With && !row.blob(7)?.is_empty() {
        record.gaps = codec::decode(row.blob(7)?)?;
    }
    Ok(Entry { record, superseded: row.int(4)? != 0, itl: row.blob(5)?.to_vec() })
}

fn columns<'a>(record: &'a Record, superseded: bool, itl: Value<'a>) -> [Value<'a>; 7] {
    let names_its_task = record.task_source == TaskSource::Own && request_named_by(&record.task_id) == Some(record.id);
    [
        (&record.id).into(),
        record.arrived_at.into(),
        (record.call_id != record.id).then_some(&record.call_id).into(),
        (!names_its_task).then_some(record.task_id.as_str()).into(),
        i64::from(superseded).into(),
        itl,
        codec::encode(record).into(),
    ]
}

/// The request whose id has exactly this text.
pub(super) fn request_named_by(task_id: &str) -> Option<RequestId> {
    let is_our_spelling = task_id.len() == 36 && !task_id.bytes().any(|byte| byte.is_ascii_uppercase());
    task_id.parse().ok().filter(|_| is_our_spelling)
}

impl Ledger {
    pub fn request(&mut self, id: RequestId) -> Result<Option<Record>> {
        Ok(self.entries(&[id], Gaps::With)?.pop().map(|entry| entry.record))
    }

    /// By arrival.
    pub fn requests(&mut self, page: &Page, gaps: Gaps) -> Result<Vec<Entry>> {
        let (from, stop, [beyond, within, order]) = page.bounds();
        let rest = format!(
            "WHERE (arrived_at, id) {beyond} (?1, ?2) AND arrived_at {within} ?3 \
             ORDER BY arrived_at {order}, id {order} LIMIT ?4"
        );
        let from_id = if from.request == RequestId::default() { &[] } else { from.request.as_bytes().as_slice() };
        let parameters = [from.at.into(), from_id.into(), stop.into(), page.row_limit().into()];
        self.sql.rows(&select(gaps, &rest), &parameters, |row| entry(row, gaps))
    }

    /// Visits those that arrived in `window`, oldest first, in constant memory.
    pub fn scan_requests(
        &mut self,
        window: Range<Timestamp>,
        gaps: Gaps,
        mut visit: impl FnMut(Entry) -> Result<()>,
    ) -> Result<()> {
        let statement = select(gaps, "WHERE arrived_at >= ?1 AND arrived_at < ?2 ORDER BY arrived_at, id");
        self.sql.query(&statement, &[window.start.into(), window.end.into()], |row| visit(entry(row, gaps)?))
    }

    /// The first `limit` requests of a task, by arrival. `key` is the task's own, not another name for it.
    pub fn requests_of_task(&mut self, key: &TaskKey, gaps: Gaps, limit: usize) -> Result<Vec<Entry>> {
        let mut entries = self.entries(request_named_by(&key.id).as_slice(), gaps)?;
        entries.retain(|entry| entry.record.task_source == TaskSource::Own && entry.record.id == entry.record.call_id);
        entries.retain(|entry| entry.record.tenant == key.tenant && entry.record.task_id == key.id);
        let (statement, namesakes) = (select(gaps, "WHERE task_id = ?1 ORDER BY arrived_at, id"), entries.len());
        self.sql.query(&statement, &[key.id.as_str().into()], |row| {
            if entries.len() - namesakes < limit {
                entries.extend(Some(entry(row, gaps)?).filter(|entry| entry.record.tenant == key.tenant));
            }
            Ok(())
        })?;
        entries.sort_by_key(|entry| (entry.record.arrived_at, entry.record.id));
        entries.truncate(limit);
        Ok(entries)
    }

    pub fn has_request(&mut self, id: RequestId) -> Result<bool> {
        Ok(self.sql.int("SELECT 1 FROM requests WHERE id = ?1", &[(&id).into()])?.is_some())
    }

    /// Visits those that arrived at one of `instants`, which are distinct and in order, by arrival.
    pub(super) fn requests_at(&mut self, instants: &[i64], mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
        let keys: Vec<_> = instants.iter().copied().map(Value::Int).collect();
        let statement = select(Gaps::Without, "WHERE arrived_at = ?* ORDER BY arrived_at, id");
        self.sql.query_keys(&statement, &keys, |row| visit(entry(row, Gaps::Without)?))
    }

    /// Those of `ids` that are stored, in no order.
    pub(super) fn entries(&mut self, ids: &[RequestId], gaps: Gaps) -> Result<Vec<Entry>> {
        let (keys, mut entries) = (ids.iter().map(Value::from).collect::<Vec<_>>(), Vec::new());
        let statement = select(gaps, "WHERE id = ?*");
        self.sql.query_keys(&statement, &keys, |row| entry(row, gaps).map(|entry| entries.push(entry)))?;
        Ok(entries)
    }

    pub(super) fn insert_requests<'a>(&mut self, records: &[&'a Record]) -> Result<()> {
        let row = |&record: &&'a Record| {
            let itl = gap_counts(&record.gaps);
            self.touched.new_request(record, &itl);
            columns(record, false, itl.into())
        };
        let rows: Vec<_> = records.iter().map(row).collect();
        self.sql.insert("requests", "", &rows)?;
        let with_gaps = records.iter().filter(|record| !record.gaps.is_empty());
        let rows: Vec<_> = with_gaps
            .map(|record| [record.arrived_at.into(), (&record.id).into(), codec::encode(&record.gaps).into()])
            .collect();
        self.sql.insert("gaps", "", &rows)
    }

    /// Gaps never change.
    pub(super) fn rewrite_requests<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) -> Result<()> {
        let entries = entries.into_iter().inspect(|entry| self.touched.request(entry.record.arrived_at));
        let row = |entry: &'a Entry| columns(&entry.record, entry.superseded, entry.itl.as_slice().into());
        let update = "ON CONFLICT (id) DO UPDATE SET call_id = excluded.call_id, task_id = excluded.task_id, \
            superseded = excluded.superseded, body = excluded.body";
        self.sql.insert("requests", update, &entries.map(row).collect::<Vec<_>>())
    }
}
