//! Encodes a batch as spool entries. Each entry can be decoded alone, so a torn entry costs no other.
//!
//! An entry is the batch's run, number and time, then a tag, and then either one record or the batch's side data.

use anyhow::Result;
use jiff::Timestamp;

use super::{RecordColumns, Stored, decode, encode};
use crate::{
    ledger::{Batch, HourlyReading, Timing, schema::format_1},
    record::Record,
};

const FORMAT_1_RECORD_TAG: u8 = 0;
const SIDE_DATA_TAG: u8 = 1;
const RECORD_TAG: u8 = 2;

/// The run, the number and the time of the batch.
type Header = (i64, (i64, Timestamp));

enum Payload {
    Record(Box<Record>),
    SideData(Vec<Timing>, Vec<HourlyReading>),
}

impl Batch {
    pub fn spool_entries(&self) -> impl Iterator<Item = Vec<u8>> {
        let Self { run, number, cut_at, records, timings, hourly_readings } = self;
        let header = encode(&(*run, (*number, *cut_at)));
        let mut side_data = header.clone();
        put_side_data(timings, hourly_readings, &mut side_data);
        let records = records.iter().map(move |record| {
            let mut entry = header.clone();
            put_record(record, &mut entry);
            entry
        });
        std::iter::once(side_data).chain(records)
    }

    /// Adds an entry to the last of `batches` if it belongs to that batch, and otherwise starts a new batch with it.
    pub fn read_spool_entry(batches: &mut Vec<Self>, entry: &[u8]) -> Result<()> {
        let ((run, (number, cut_at)), payload): (Header, Payload) = decode(entry)?;
        let same_batch = batches.pop_if(|last| last.run == run && last.number == number);
        let mut batch = same_batch.unwrap_or(Self { run, number, cut_at, ..Self::default() });
        match payload {
            Payload::Record(record) => batch.records.push(*record),
            Payload::SideData(timings, hourly_readings) => {
                batch.timings = timings;
                batch.hourly_readings = hourly_readings;
            }
        }
        batches.push(batch);
        Ok(())
    }
}

impl Stored for Payload {
    fn put(&self, out: &mut Vec<u8>) {
        match self {
            Self::Record(record) => put_record(record, out),
            Self::SideData(timings, hourly_readings) => put_side_data(timings, hourly_readings, out),
        }
    }

    fn take(input: &mut &[u8]) -> Option<Self> {
        match u8::take(input)? {
            RECORD_TAG => Some(Self::Record(take_record(input)?.into())),
            FORMAT_1_RECORD_TAG => {
                let mut record = take_record(input)?;
                format_1::upgrade(&mut record);
                Some(Self::Record(record.into()))
            }
            SIDE_DATA_TAG => Some(Self::SideData(Stored::take(input)?, Stored::take(input)?)),
            _ => None,
        }
    }
}

/// The spool has no columns, so the fields of `RecordColumns` follow the record's body.
fn put_record(record: &Record, out: &mut Vec<u8>) {
    RECORD_TAG.put(out);
    record.put(out);
    record.id.put(out);
    record.call_id.put(out);
    record.arrived_at.put(out);
    record.task_id.put(out);
    record.gaps.put(out);
    record.outline.put_field(out);
}

fn take_record(input: &mut &[u8]) -> Option<Record> {
    let body = Record::take(input)?;
    let columns = RecordColumns {
        id: Stored::take(input)?,
        call_id: Stored::take(input)?,
        arrived_at: Stored::take(input)?,
        task_id: Stored::take(input)?,
        gaps: Stored::take(input)?,
        // Most records have no outline, and their entries end here.
        outline: if input.is_empty() { None } else { Stored::take_field(input)? },
    };
    Some(columns.complete(body))
}

fn put_side_data(timings: &[Timing], hourly_readings: &[HourlyReading], out: &mut Vec<u8>) {
    SIDE_DATA_TAG.put(out);
    timings.to_vec().put(out);
    hourly_readings.to_vec().put(out);
}
