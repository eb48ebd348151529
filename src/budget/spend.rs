//! What budgets need to know of a request, whether it is under way or stored.

use std::ops;

use serde::{Deserialize, Serialize};

use crate::{
    config::{Attribute, Condition},
    record::{Api, Labels, Record, Usd},
};

/// Something that has a value for each attribute: a request, a task, or a group of requests.
pub trait Attributes {
    fn get(&self, attribute: &Attribute) -> Option<&str>;

    /// As with `--where`, conditions on the same dimension are alternatives, and those on different ones must all hold.
    fn meets(&self, conditions: &[Condition]) -> bool {
        let holds = |condition: &Condition| self.get(&condition.attribute) == condition.value.as_deref();
        conditions.iter().all(|condition| {
            if condition.excludes {
                return !holds(condition);
            }
            conditions.iter().any(|other| other.attribute == condition.attribute && !other.excludes && holds(other))
        })
    }
}

impl Attributes for Record {
    fn get(&self, attribute: &Attribute) -> Option<&str> {
        match attribute {
            Attribute::Tenant => self.tenant.as_deref(),
            Attribute::Model => self.model.as_deref(),
            Attribute::TaskType => self.task_type.as_deref(),
            Attribute::Api => Some(self.api.as_str()),
            Attribute::Label(name) => self.labels.get(name).map(String::as_str),
        }
    }
}

/// Stands for the requests that no budget can tell apart, whatever the configuration.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SpendGroup {
    /// The minute of their arrival, counted from 1970. In every zone, periods begin on a whole minute.
    pub minute: i64,
    tenant: Option<String>,
    model: Option<String>,
    task_type: Option<String>,
    api: Api,
    labels: Labels,
}

impl SpendGroup {
    pub fn of(record: &Record) -> Self {
        Self {
            minute: record.arrived_at.as_second().div_euclid(60),
            tenant: record.tenant.clone(),
            model: record.model.clone(),
            task_type: record.task_type.clone(),
            api: record.api,
            labels: record.labels.clone(),
        }
    }
}

impl Attributes for SpendGroup {
    fn get(&self, attribute: &Attribute) -> Option<&str> {
        match attribute {
            Attribute::Tenant => self.tenant.as_deref(),
            Attribute::Model => self.model.as_deref(),
            Attribute::TaskType => self.task_type.as_deref(),
            Attribute::Api => Some(self.api.as_str()),
            Attribute::Label(name) => self.labels.get(name).map(String::as_str),
        }
    }
}

/// A cost in the ledger, or a change to one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Spend {
    pub usd: Usd,
    /// The requests that have no price, or a partial one. With any, `usd` is a lower bound.
    pub unpriced_requests: i64,
}

impl Spend {
    pub fn of(record: &Record) -> Self {
        Self { usd: record.cost().unwrap_or_default(), unpriced_requests: record.cost_is_partial().into() }
    }
}

impl ops::Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { usd: self.usd + other.usd, unpriced_requests: self.unpriced_requests + other.unpriced_requests }
    }
}

impl ops::Sub for Spend {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { usd: self.usd - other.usd, unpriced_requests: self.unpriced_requests - other.unpriced_requests }
    }
}
