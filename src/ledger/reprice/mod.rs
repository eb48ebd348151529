//! Applies corrected prices to a past window.
//!
//! It goes in short transactions, so that servers keep writing. Each one also updates the audit entry, and a run that
//! was cut short can simply be repeated.

mod audit;

use anyhow::Result;

pub use self::audit::{Change, Charge, Repricing, SCHEMA};
use super::{Cursor, Entry, Gaps, Ledger, Page};
use crate::price::Pricer;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Mode {
    Apply,
    DryRun,
}

impl Ledger {
    /// Fills in `run`, which names the window.
    pub fn reprice(&mut self, pricer: &Pricer, run: &mut Repricing, mode: Mode) -> Result<()> {
        let mut page = Page::oldest_first(run.since..run.until);
        loop {
            let step = |ledger: &mut Self| ledger.reprice_page(&page, pricer, run, mode);
            page.after = if mode == Mode::Apply { self.write(step) } else { self.snapshot(step) }?;
            if page.after.is_none() {
                break;
            }
        }
        if mode == Mode::Apply {
            run.completed = true;
            self.write_durably(|ledger| ledger.put_repricing(run))?;
        }
        Ok(())
    }

    /// Gives the end of the page, or `None` if it was empty.
    fn reprice_page(
        &mut self,
        page: &Page,
        pricer: &Pricer,
        run: &mut Repricing,
        mode: Mode,
    ) -> Result<Option<Cursor>> {
        let entries = self.requests(page, Gaps::Without)?;
        let end = entries.last().map(|entry| Cursor::from(&entry.record));
        let mut pairs: Vec<(Entry, Entry)> = vec![];
        for before in entries {
            let mut after = before.clone();
            pricer.reprice(&mut after.record);
            for (old, new) in before.record.attempts.iter().zip(&after.record.attempts) {
                run.note_attempt(old, new);
            }
            if before != after {
                pairs.push((before, after));
            }
        }
        if mode == Mode::Apply && !pairs.is_empty() {
            self.correct_costs(&pairs)?;
            self.put_repricing(run)?;
        }
        Ok(end)
    }
}
