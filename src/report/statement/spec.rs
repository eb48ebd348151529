//! The parameters of a statement.

use anyhow::{Context, Result, bail, ensure};
use jiff::{SignedDuration, Timestamp, tz::TimeZone};

use super::Invoice;
use crate::{
    calendar::period_holding,
    config::{Config, Period},
    ledger::summary::Column,
    report::{Dimension, Filter, Window, ZoneFlag, dimension::period_name, time_text::local_time},
};

/// The command-line flags of a statement, which are also the API's parameters.
#[derive(clap::Args, Clone, Debug, Default)]
pub struct StatementFlags {
    /// A month such as 2026-11, this-month or last-month [default: this-month]
    #[arg(long, value_name = "MONTH")]
    pub month: Option<String>,
    /// Make a row for each value of these dimensions of `report`, such as backend, day or label.NAME [default: tenant]
    #[arg(long, value_name = "DIM,...")]
    pub by: Vec<String>,
    /// Keep only the charges with this value, or with DIM!=VALUE without it
    #[arg(long = "where", value_name = "DIM=VALUE")]
    pub conditions: Vec<String>,
    #[command(flatten)]
    pub zone: ZoneFlag,
    /// What a backend's provider billed for the month; the difference from the ledger is spread over those who used it
    #[arg(long = "invoice", value_name = "BACKEND=USD")]
    pub invoices: Vec<String>,
    /// Charge the hours in which an hourly backend was configured, but no replica was running
    #[arg(long)]
    pub charge_unwatched: bool,
}

#[derive(Clone, Debug)]
pub struct StatementSpec {
    /// The whole month, even if it has not ended.
    pub month: Window,
    pub by: Vec<Dimension>,
    pub filter: Filter,
    pub invoices: Vec<Invoice>,
    pub charges_unwatched: bool,
}

impl StatementFlags {
    /// Takes the URL parameters `month`, `by`, `where`, `tz`, `invoice` and `charge_unwatched`, and passes over others.
    pub fn from_pairs<'a>(pairs: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self> {
        let mut flags = Self::default();
        for (name, value) in pairs {
            match (name, value) {
                ("month", _) => flags.month = Some(value.to_owned()),
                ("by", _) => flags.by.push(value.to_owned()),
                ("where", _) => flags.conditions.push(value.to_owned()),
                ("tz", _) => flags.zone.tz = Some(value.to_owned()),
                ("invoice", _) => flags.invoices.push(value.to_owned()),
                ("charge_unwatched", "true" | "1") => flags.charge_unwatched = true,
                ("charge_unwatched", "false" | "0") => flags.charge_unwatched = false,
                ("charge_unwatched", _) => bail!("charge_unwatched: {value:?} is not true or false"),
                _ => {}
            }
        }
        Ok(flags)
    }

    pub fn parse(&self, config: &Config, now: Timestamp) -> Result<StatementSpec> {
        let filter = Filter::parse(&self.conditions, self.zone.or_configured(config)?)?;
        let filtered_time = filter.time_span();
        let month = match &self.month {
            Some(text) => parse_month(text, &filter.zone, now)?,
            None => month_holding(filtered_time.as_ref().map_or(now, |span| span.start), &filter.zone),
        };
        ensure!(
            filtered_time.is_none_or(|span| month.since <= span.start && span.end <= month.until),
            "a statement covers one month, and the filter reaches outside {}",
            period_name(Period::Month, month.since, &filter.zone)
        );

        let mut by = Dimension::parse_list(&self.by)?;
        if by.is_empty() {
            by.push(Dimension::Column(Column::Tenant));
        }
        let mut invoices = Vec::<Invoice>::new();
        for text in &self.invoices {
            let invoice: Invoice = text.parse().map_err(anyhow::Error::msg).context("invoice")?;
            let is_new = invoices.iter().all(|earlier| earlier.backend != invoice.backend);
            ensure!(is_new, "invoice: {:?} has two; give their sum", invoice.backend);
            invoices.push(invoice);
        }
        Ok(StatementSpec { month, by, filter, invoices, charges_unwatched: self.charge_unwatched })
    }
}

impl StatementSpec {
    pub fn month_name(&self) -> String {
        period_name(Period::Month, self.month.since, &self.filter.zone)
    }

    /// Returns the same statement for the month before, without invoices.
    pub fn previous(&self) -> Self {
        Self { month: month_before(self.month, &self.filter.zone), invoices: Vec::new(), ..self.clone() }
    }

    /// Returns the same statement for the month after, without invoices.
    pub fn next(&self) -> Self {
        Self { month: month_holding(self.month.until, &self.filter.zone), invoices: Vec::new(), ..self.clone() }
    }

    /// Returns the dimensions of `by`, followed by any others that the filter names.
    pub(super) fn dimensions(&self) -> Vec<Dimension> {
        let filtered = self.filter.dimensions().filter(|dimension| !self.by.contains(dimension));
        self.by.iter().chain(filtered).cloned().collect()
    }
}

fn month_holding(time: Timestamp, zone: &TimeZone) -> Window {
    let month = period_holding(Period::Month, zone, time);
    Window { since: month.start, until: month.end }
}

fn month_before(month: Window, zone: &TimeZone) -> Window {
    month_holding(month.since - SignedDuration::from_secs(1), zone)
}

fn parse_month(text: &str, zone: &TimeZone, now: Timestamp) -> Result<Window> {
    let words = text.trim().to_lowercase().replace([' ', '_'], "-");
    let start = match words.as_str() {
        "this" | "this-month" => Some(now),
        "last" | "last-month" => Some(month_before(month_holding(now, zone), zone).since),
        _ => local_time(&words)
            .and_then(|time| zone.to_timestamp(time).ok())
            .filter(|&start| start >= Timestamp::UNIX_EPOCH && period_name(Period::Month, start, zone) == words),
    };
    let start = start
        .with_context(|| format!("month: {text:?} is not a month; give one as 2026-11, this-month or last-month"))?;
    Ok(month_holding(start, zone))
}
