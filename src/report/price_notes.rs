//! The notes on a window's prices: how old the catalog was, and how many costs lack a part.

use serde::{Deserialize, Serialize};

use super::{Note, row::Row, text};
use crate::record::CatalogDate;

/// Call `add` for every row that matches the filter, and then `notes`.
#[derive(Default, Serialize, Deserialize)]
pub(super) struct PriceNotes {
    partial_attempts: u64,
    /// The dates of the oldest and the newest catalog that was used.
    catalogs: Option<(CatalogDate, CatalogDate)>,
    /// The attempts that arrived when their catalog was already old. Judging by arrival keeps a past month's report
    /// the same whenever it is run.
    stale_attempts: u64,
    greatest_age: u64,
}

impl PriceNotes {
    #[inline]
    pub fn add(&mut self, row: &Row<'_>) {
        for attempt in row.attempts {
            self.partial_attempts += u64::from(attempt.cost_is_partial() && !attempt.is_unpriced());
            let Some(date) = attempt.catalog_date else { continue };
            self.note_catalog(date);
            let arrival = row.request.arrived_at / 1_000_000;
            self.stale_attempts += u64::from(date.is_old_at(arrival));
            self.greatest_age = self.greatest_age.max(date.age_in_days(arrival));
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.partial_attempts += other.partial_attempts;
        self.stale_attempts += other.stale_attempts;
        self.greatest_age = self.greatest_age.max(other.greatest_age);
        if let Some((oldest, newest)) = other.catalogs {
            self.note_catalog(oldest);
            self.note_catalog(newest);
        }
    }

    fn note_catalog(&mut self, date: CatalogDate) {
        let (oldest, newest) = self.catalogs.unwrap_or((date, date));
        self.catalogs = Some((oldest.min(date), newest.max(date)));
    }

    pub fn notes(&self) -> impl Iterator<Item = Note> {
        self.note_on_partial_costs().into_iter().chain(self.note_on_catalog())
    }

    fn note_on_partial_costs(&self) -> Option<Note> {
        if self.partial_attempts == 0 {
            return None;
        }
        let message = format!(
            "Partly priced: {} used something that has no price. `streamgauge export attempts` names it as \
             `missing_price`.",
            text::counted(self.partial_attempts, "attempt")
        );
        Some(Note { kind: "cost_partial", message })
    }

    pub fn note_on_catalog(&self) -> Option<Note> {
        let (oldest, newest) = self.catalogs?;
        let source = if oldest == newest {
            format!("List prices are from the catalog of {oldest}.")
        } else {
            format!("List prices are from catalogs of {oldest} to {newest}.")
        };
        if self.stale_attempts == 0 {
            return Some(Note { kind: "catalog", message: source });
        }
        let message = format!(
            "{source} For {} they were up to {} days old, and may be out of date. Run `streamgauge prices update`, set \
             `catalog_file`, and then run `streamgauge reprice`.",
            text::counted(self.stale_attempts, "attempt"),
            self.greatest_age
        );
        Some(Note { kind: "catalog_old", message })
    }
}
