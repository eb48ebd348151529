//! A batch as entries of the spool. Each stands alone, so that a torn one costs no other.

use anyhow::Result;
use jiff::Timestamp;

use super::{Stored, decode, encode};
use crate::{
    ledger::{Batch, Timing, Watch},
    record::Record,
};

/// Run, number and time of the batch.
type Head = (i64, (i64, Timestamp));

enum Part {
    Record(Box<Record>),
    Rest(Vec<Timing>, Vec<Watch>),
}

impl Batch {
    pub fn spool_entries(&self) -> impl Iterator<Item = Vec<u8>> {
        let head = encode(&(self.run, (self.number, self.cut_at)));
        let mut rest = head.clone();
        put_rest(&self.timings, &self.watches, &mut rest);
        let records = self.records.iter().map(move |record| {
            let mut entry = head.clone();
            put_record(record, &mut entry);
            entry
        });
        std::iter::once(rest).chain(records)
    }

    /// Adds an entry to the last of `batches` if it is part of that one, and otherwise as the start of another.
    pub fn read_spool_entry(batches: &mut Vec<Self>, entry: &[u8]) -> Result<()> {
        let ((run, (number, cut_at)), part): (Head, Part) = decode(entry)?;
        let same = batches.pop_if(|last| (last.run, last.number) == (run, number));
        let mut batch = same.unwrap_or(Self { run, number, cut_at, ..Self::default() });
        match part {
            Part::Record(record) => batch.records.push(*record),
            Part::Rest(timings, watches) => (batch.timings, batch.watches) = (timings, watches),
        }
        batches.push(batch);
        Ok(())
    }
}

fn put_record(record: &Record, out: &mut Vec<u8>) {
    0_u8.put(out);
    record.put(out);
    (record.id, (record.call_id, record.arrived_at)).put(out);
    record.task_id.put(out);
    record.gaps.put(out);
}

fn put_rest(timings: &[Timing], watches: &[Watch], out: &mut Vec<u8>) {
    (1_u8, (timings.to_vec(), watches.to_vec())).put(out);
}

impl Stored for Part {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Record(record) => put_record(record, out),
            Self::Rest(timings, watches) => put_rest(timings, watches, out),
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        match u8::take(input)? {
            0 => {
                let mut record = Record::take(input)?;
                (record.id, (record.call_id, record.arrived_at)) = Stored::take(input)?;
                (record.task_id, record.gaps) = Stored::take(input)?;
                Some(Self::Record(record.into()))
            }
            1 => Some(Self::Rest(Stored::take(input)?, Stored::take(input)?)),
            _ => None,
        }
    }
}
