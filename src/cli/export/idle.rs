//! The rows of `export idle`, which are named as in the view `idle_costs_v1`.

use std::ops::Range;

use anyhow::{Result, bail};
use jiff::Timestamp;
use serde::Serialize;

use crate::{
    ledger::{HourlyUse, Ledger, Unwatched, time_at},
    record::{Elapsed, Usd},
    report::{Dimension, Filter, text},
};

/// One minute of one instance that is paid by the hour.
#[derive(Default, Serialize)]
pub struct IdleRow {
    minute: String,
    backend: String,
    instance: Option<String>,
    watched_ms: Elapsed,
    busy_ms: Elapsed,
    cost_usd: Usd,
    allocated_cost_usd: Usd,
    /// False while some attempts of this minute wait for their shares.
    cost_final: bool,
}

impl From<HourlyUse> for IdleRow {
    fn from(used: HourlyUse) -> Self {
        Self {
            minute: format!("{:.6}", used.minute),
            backend: used.endpoint.backend,
            instance: used.endpoint.instance,
            watched_ms: used.watched,
            busy_ms: used.busy,
            cost_usd: used.idle,
            allocated_cost_usd: used.allocated,
            cost_final: used.unshared == Usd::ZERO,
        }
    }
}

/// Refuses a filter that no minute could match, because an empty export would look like no idle cost.
pub fn check(filter: &Filter) -> Result<()> {
    let applies = |dimension: &Dimension| *dimension == Dimension::BACKEND || matches!(dimension, Dimension::Time(_));
    if let Some(dimension) = filter.dimensions().find(|dimension| !applies(dimension)) {
        bail!(
            "idle cost has no {dimension}, so filter it by backend, hour, day or month; `streamgauge statement --by \
             {dimension}` splits it"
        );
    }
    Ok(())
}

/// Visits the minutes that match the filter, and warns of the time that no replica watched.
pub fn scan(
    ledger: &mut Ledger,
    window: Range<Timestamp>,
    filter: &Filter,
    mut visit: impl FnMut(IdleRow) -> Result<()>,
) -> Result<()> {
    let mut result = Ok(());
    let gaps = ledger.hourly_use_and_gaps(window, Timestamp::now(), |used| {
        if result.is_ok() && filter.matches_backend(&used.endpoint.backend, used.minute) {
            result = visit(used.into());
        }
    })?;
    let matching = gaps.iter().flat_map(Unwatched::by_quarter_hour);
    let matching = matching.filter(|part| filter.matches_backend(&part.backend, time_at(part.during.start)));
    let missing: Usd = matching.map(|part| part.cost()).sum();
    if missing > Usd::ZERO {
        tracing::warn!("the rows leave out {} for time that no replica watched", text::usd(missing));
    }
    result
}
