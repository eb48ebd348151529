//! Rounds a statement for reading, so that its printed figures still add up across and down.

use super::{
    Statement, StatementRow,
    shares::{CENT, round, round_to_sum},
};
use crate::{
    record::{Elapsed, Usd},
    report::text,
};

/// A row as the terminal and the dashboard show it.
pub struct ShownRow<'a> {
    pub exact: &'a StatementRow,
    /// The usage, the idle cost, the extra cost and the adjustment.
    pub parts: [String; 4],
    pub total: String,
    pub previous_total: Option<String>,
}

impl ShownRow<'_> {
    /// Returns `None` for the row of totals.
    pub fn name(&self) -> Option<String> {
        self.exact.key.iter().map(|(_, value)| value.clone()).reduce(|name, value| format!("{name} / {value}"))
    }
}

impl Statement {
    /// Returns the rows, followed by the total.
    pub fn shown_rows(&self) -> Vec<ShownRow<'_>> {
        let unit = self.unit();
        let column = |of: fn(&StatementRow) -> Usd| {
            let amounts: Vec<_> = self.rows.iter().map(of).collect();
            round_to_sum(&amounts, round(of(&self.total), unit), unit, &[])
        };
        let totals = column(|row| row.total_usd);
        let previous_totals = column(|row| row.previous_total_usd.unwrap_or_default());
        let show = |exact, parts: [Usd; 4], previous: Usd| ShownRow {
            exact,
            parts: parts.map(|part| dollars(part, unit)),
            total: dollars(parts.into_iter().sum(), unit),
            previous_total: exact.previous_total_usd.map(|_| dollars(previous, unit)),
        };

        let mut shown = Vec::new();
        let mut sums = [Usd::ZERO; 4];
        // What each column has lost by rounding is made up in later rows, which keeps its sum close to the exact one.
        let mut losses = [Usd::ZERO; 4];
        for (index, row) in self.rows.iter().enumerate() {
            let exact = [row.usage_usd, row.idle_usd, row.extra_usd, row.adjustment_usd];
            let rounded = round_to_sum(&exact, totals[index], unit, &losses);
            for part in 0..exact.len() {
                sums[part] += rounded[part];
                losses[part] += exact[part] - rounded[part];
            }
            shown.push(show(row, std::array::from_fn(|part| rounded[part]), previous_totals[index]));
        }
        shown.push(show(&self.total, sums, round(self.total.previous_total_usd.unwrap_or_default(), unit)));
        shown
    }

    /// Returns a cent, or less for a statement of under a dollar, so that its total has three digits.
    fn unit(&self) -> Usd {
        let largest = self.total.total_usd.max(self.total.usage_usd + self.total.idle_usd);
        match largest.picos().checked_ilog10() {
            Some(magnitude) => CENT.min(Usd::from_picos(10_i128.pow(magnitude.saturating_sub(2)))),
            None => CENT,
        }
    }

    /// Says what the month comes to, and where it is heading.
    pub fn headline(&self) -> String {
        let bound = if self.total.cost_is_partial { "at least " } else { "" };
        let total = dollars(round(self.total.total_usd, self.unit()), self.unit());
        match self.projected_total_usd.zip(self.projected_from) {
            Some((projected, elapsed)) => format!(
                "So far the month comes to {bound}{total}. If the rate of the last {} holds, it is projected to \
                 reach {}.",
                span(elapsed),
                text::usd(projected)
            ),
            None => format!("The month comes to {bound}{total}."),
        }
    }
}

fn span(elapsed: Elapsed) -> String {
    let days = elapsed.seconds() / 86_400.0;
    if days < 2.0 { text::time(elapsed) } else { format!("{days:.1} days") }
}

/// Formats a multiple of `unit` with all of that unit's decimals, as in `-$1,250.40`.
fn dollars(amount: Usd, unit: Usd) -> String {
    let sign = if amount < Usd::ZERO { "-" } else { "" };
    let decimals = 12 - unit.picos().ilog10();
    let units = amount.picos().unsigned_abs() / unit.picos().unsigned_abs();
    let dollar = 10_u128.pow(decimals);
    let whole = text::count(u64::try_from(units / dollar).unwrap_or(u64::MAX));
    format!("{sign}${whole}.{:01$}", units % dollar, decimals as usize)
}
