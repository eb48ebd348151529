//! The rows of given instants.

use std::ops::Range;

use anyhow::Result;
use jiff::Timestamp;

use crate::{
    ledger::{Entry, Gaps, Ledger},
    task::Task,
};

fn instant(at: i64) -> Result<Range<Timestamp>> {
    Ok(Timestamp::from_microsecond(at)?..Timestamp::from_microsecond(at + 1)?)
}

pub fn requests_at(ledger: &mut Ledger, instants: &[i64], mut visit: impl FnMut(Entry) -> Result<()>) -> Result<()> {
    instants.iter().try_for_each(|&at| ledger.scan_requests(instant(at)?, Gaps::Without, &mut visit))
}

pub fn tasks_at(ledger: &mut Ledger, instants: &[i64], mut visit: impl FnMut(Task) -> Result<()>) -> Result<()> {
    instants.iter().try_for_each(|&at| ledger.scan_tasks(instant(at)?, &mut visit))
}
