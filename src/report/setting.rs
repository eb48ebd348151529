//! What the ledger knows of a window beside its requests: hourly backends, and what is missing.

use anyhow::Result;

use super::{HourlyBackend, Note, Window, idle::IdleStretch};
use crate::{ledger::Ledger, record::Usd};

#[derive(Default)]
pub(super) struct Setting {
    pub idle: Vec<IdleStretch>,
    pub is_incomplete: bool,
    pub notes: Vec<Note>,
}

impl Setting {
    pub fn read(_ledger: &mut Ledger, _window: Window) -> Result<Self> {
        Ok(Self::default())
    }

    pub fn has_idle_cost(&self) -> bool {
        self.idle.iter().any(|stretch| stretch.cost > Usd::ZERO)
    }

    pub fn hourly_backends(&self, _busy_micros: impl Fn(&str) -> u64) -> Vec<HourlyBackend> {
        Vec::new()
    }
}
