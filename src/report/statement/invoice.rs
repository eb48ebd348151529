//! Compares a backend's invoice with the ledger, and spreads the difference over the charges that used the backend.

use std::str::FromStr;

use serde::Serialize;

use super::{
    charges::{Charge, Charges, Key},
    shares::split_to_the_cent,
};
use crate::{
    record::{Usd, amount},
    report::{Dimension, Query},
};

const MAX_INVOICE: Usd = Usd::from_picos(10_i128.pow(10 + 12));

/// What a backend's provider billed for the month.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Invoice {
    pub backend: String,
    pub amount: Usd,
}

/// An invoice beside the ledger. It covers all of the backend's traffic, whatever the filter. Its field names are
/// those of the JSON output.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Reconciliation {
    pub backend: String,
    pub invoice_usd: Usd,
    /// The backend's usage and idle cost.
    pub ledger_usd: Usd,
    pub difference_usd: Usd,
    pub estimated_usd: Usd,
    pub partial_usd: Usd,
    pub attempts: u64,
    pub unpriced_attempts: u64,
    /// The price of the unwatched time that `ledger_usd` leaves out.
    pub unwatched_usd: Usd,
}

impl FromStr for Invoice {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let parts = text.rsplit_once('=').filter(|(backend, _)| !backend.trim().is_empty());
        let (backend, written) = parts.ok_or_else(|| {
            format!("{text:?} is not an invoice; write BACKEND=USD, such as hosted=1234.50 or 'hosted=$1,234.50'")
        })?;
        // This is what is left of `$1,234.50` or `$4.50` once a shell has expanded `$1` or `$4`.
        if written.starts_with([',', '.']) {
            return Err(format!("{written:?} lacks its first digit; in a shell, put single quotes around a $ amount"));
        }
        let amount = amount::parse(written)?;
        if amount > MAX_INVOICE {
            return Err(format!("{written:?} is over ten billion dollars"));
        }
        Ok(Self { backend: backend.trim().to_owned(), amount })
    }
}

impl Invoice {
    /// Adjusts the backend's charges so that they add up to the invoice. `charges` must be by backend, and unfiltered.
    pub(super) fn spread(&self, query: &Query, charges: &mut Charges) -> Reconciliation {
        let is_billed = |key: &&Key| charges.value(key, &Dimension::BACKEND) == self.backend;
        let billed: Vec<_> = charges.by_key.iter().filter(|(key, _)| is_billed(key)).collect();
        let mut ledger = Charge::default();
        for (_, charge) in &billed {
            ledger.merge(charge);
        }
        let weight_of = weighing(&ledger);
        let mut weighted: Vec<_> = billed.into_iter().map(|(key, charge)| (key.clone(), weight_of(charge))).collect();
        if weight_of(&ledger) == Usd::ZERO {
            let nobody = charges.key_of_unused(query, &self.backend, query.window.micros().start);
            weighted = vec![(nobody, Usd::from_picos(1))];
        }

        // Payers get their cents before their days do, so that a payer's days add up to its month.
        let payers: Vec<_> = weighted.chunk_by(|(one, _), (next, _)| one.payer == next.payer).collect();
        let payer_weights: Vec<_> =
            payers.iter().map(|periods| periods.iter().map(|&(_, weight)| weight).sum()).collect();
        for (periods, amount) in payers.iter().zip(split_to_the_cent(self.amount, &payer_weights)) {
            let weights: Vec<_> = periods.iter().map(|&(_, weight)| weight).collect();
            for ((key, _), billed) in periods.iter().zip(split_to_the_cent(amount, &weights)) {
                charges.by_key.entry(key.clone()).or_default().settle_at(billed);
            }
        }

        Reconciliation {
            backend: self.backend.clone(),
            invoice_usd: self.amount,
            ledger_usd: ledger.usage + ledger.idle,
            difference_usd: self.amount - ledger.usage - ledger.idle,
            estimated_usd: ledger.estimated,
            partial_usd: ledger.partial,
            attempts: ledger.requests,
            unpriced_attempts: ledger.unpriced_requests,
            unwatched_usd: ledger.unwatched,
        }
    }
}

/// Returns how to weigh a backend's charges: by cost or, if the ledger knows none, by tokens or else by attempts.
fn weighing(ledger: &Charge) -> fn(&Charge) -> Usd {
    if ledger.usage + ledger.idle + ledger.unwatched > Usd::ZERO {
        |charge| charge.usage + charge.idle + charge.unwatched
    } else if ledger.tokens > 0 {
        |charge| Usd::from_picos(charge.tokens.into())
    } else {
        |charge| Usd::from_picos(charge.requests.into())
    }
}

impl Charge {
    /// An invoice is the whole of a backend's cost, so nothing is missing from its charges afterwards.
    fn settle_at(&mut self, billed: Usd) {
        self.adjustment = billed - self.usage - self.idle;
        self.unwatched = Usd::ZERO;
        self.is_partial = false;
        self.unpriced_requests = 0;
        self.pending_requests = 0;
    }
}
