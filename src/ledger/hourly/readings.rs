//! Adds the replicas' readings to their minutes.
//!
//! Every replica has readings for the same minute. So that they need not wait for each other, each only queues its own,
//! and whichever holds `Lock::Amendments` adds them all.

use anyhow::Result;
use jiff::Timestamp;

use super::{
    MinuteCache,
    minute::{SECOND, index_of, split_at_multiples},
};
use crate::{
    ledger::{HourlyReading, Ledger, codec, sql::Row, unreadable::Table},
    record::RequestId,
};

/// One transaction takes this many rows from the queue. A row holds the readings of one ingest transaction.
const ROWS_AT_ONCE: usize = 256;

const PENDING_READINGS: Table = Table { name: "pending_readings", key: &[("id", 0)], time: 1, mark_removed: |_, _| {} };

impl Ledger {
    pub(in crate::ledger) fn queue_readings(&mut self, readings: &Vec<HourlyReading>, now: Timestamp) -> Result<()> {
        if readings.is_empty() {
            return Ok(());
        }
        let id = RequestId::generate();
        self.sql.insert("pending_readings", "", &[[(&id).into(), now.into(), codec::encode(readings).into()]])
    }
}

impl MinuteCache {
    /// Takes readings from the queue. Returns true if that has emptied it.
    pub fn add_pending_readings(&mut self, ledger: &mut Ledger) -> Result<bool> {
        let statement = "SELECT id, stored_at, body FROM pending_readings ORDER BY id LIMIT ?1";
        let decode = |row: Row| Ok((row.request_id(0)?, codec::decode::<Vec<HourlyReading>>(row.blob(2)?)?));
        let rows = ledger.readable_page(&PENDING_READINGS, statement, &[], ROWS_AT_ONCE as i64, decode)?;
        for (_, readings) in &rows {
            self.add_readings(ledger, readings)?;
        }
        let ids: Vec<_> = rows.iter().map(|(id, _)| [id.into()]).collect();
        ledger.sql.delete("pending_readings", ["id"], &ids)?;
        Ok(rows.len() < ROWS_AT_ONCE)
    }

    fn add_readings(&mut self, ledger: &mut Ledger, readings: &[HourlyReading]) -> Result<()> {
        let parts = readings.iter().flat_map(|reading| {
            let from = reading.from.as_microsecond();
            split_at_multiples(from..from + reading.length.micros() as i64, SECOND).map(move |part| (reading, part))
        });
        for (reading, part) in parts {
            let from = part.start;
            let minute = self.edit(ledger, &reading.endpoint, from)?;
            let second = minute.second_at(from);
            let before = *second;
            second.watch(&part);
            second.busy += reading.busy.micros();
            second.attempt_time += reading.attempt_time.micros();
            second.hourly_price = second.hourly_price.or(reading.hourly_price);
            let after = *second;
            if before.shared_time > 0 && after != before {
                minute.is_stale = true;
            }
            if after.hourly_price.is_some() && before.watched() == 0 {
                minute.uncounted |= 1 << index_of(from);
            }
        }
        Ok(())
    }
}
