//! Collects values into the `prometheus` crate's metric families.

use std::collections::BTreeMap;

use prometheus::proto::{Counter, Gauge, LabelPair, Metric, MetricFamily, MetricType};

use super::{
    catalog::{PREFIX, Series},
    histogram::Histogram,
};

pub type Label<'a> = (&'static str, &'a str);

/// Owns the metric families of one scrape, in order of name. Series are added through `section`.
#[derive(Default)]
pub struct Page(BTreeMap<&'static str, MetricFamily>);

/// Adds series that have some labels in common.
pub struct Section<'a> {
    page: &'a mut Page,
    shared: &'a [Label<'a>],
}

impl Page {
    pub fn section<'a>(&'a mut self, shared: &'a [Label<'a>]) -> Section<'a> {
        Section { page: self, shared }
    }

    pub fn into_families(self) -> Vec<MetricFamily> {
        self.0.into_values().collect()
    }
}

impl Section<'_> {
    pub fn count(&mut self, series: &Series, labels: &[Label], count: u64) {
        self.number(series, labels, count as f64);
    }

    pub fn number(&mut self, series: &Series, labels: &[Label], value: f64) {
        let mut metric = Metric::default();
        if series.kind == MetricType::COUNTER {
            let mut counter = Counter::default();
            counter.set_value(value);
            metric.set_counter(counter);
        } else {
            let mut gauge = Gauge::default();
            gauge.set_value(value);
            metric.set_gauge(gauge);
        }
        self.add(series, labels, metric);
    }

    pub fn histogram(&mut self, series: &Series, histogram: &Histogram) {
        let mut metric = Metric::default();
        metric.set_histogram(histogram.read());
        self.add(series, &[], metric);
    }

    fn add(&mut self, series: &Series, labels: &[Label], mut metric: Metric) {
        let pairs = self.shared.iter().chain(labels).map(|&(name, value)| {
            let mut pair = LabelPair::default();
            pair.set_name(name.into());
            pair.set_value(value.into());
            pair
        });
        metric.set_label(pairs.collect());
        let family = self.page.0.entry(series.name).or_insert_with(|| {
            let mut family = MetricFamily::default();
            family.set_name(format!("{PREFIX}{}", series.name));
            family.set_help(series.help.into());
            family.set_field_type(series.kind);
            family
        });
        family.mut_metric().push(metric);
    }
}
