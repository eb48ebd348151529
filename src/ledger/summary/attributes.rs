//! Lets budgets read their attributes from summaries.

use super::{Column, Name, Names, RequestSummary, TaskSummary, Value};
use crate::{budget::Attributes, config::Attribute};

/// The attributes of a stored request or task. A task whose requests differ in one has the value `(mixed)`.
pub struct SummaryAttributes<'a> {
    names: &'a Names,
    columns: &'a [Name; Column::OF_REQUESTS.len()],
    labels: Name,
}

impl RequestSummary {
    pub fn attributes<'a>(&'a self, names: &'a Names) -> SummaryAttributes<'a> {
        SummaryAttributes { names, columns: &self.columns, labels: self.labels }
    }
}

impl TaskSummary {
    pub fn attributes<'a>(&'a self, names: &'a Names) -> SummaryAttributes<'a> {
        SummaryAttributes { names, columns: &self.of_requests, labels: self.labels }
    }
}

impl Attributes for SummaryAttributes<'_> {
    fn get(&self, attribute: &Attribute) -> Option<&str> {
        let of_column = |column: Column| self.names.value(self.columns[column as usize]);
        let value = match attribute {
            Attribute::Tenant => of_column(Column::Tenant),
            Attribute::Model => of_column(Column::Model),
            Attribute::TaskType => of_column(Column::TaskType),
            Attribute::Api => of_column(Column::Api),
            Attribute::Label(name) => self.names.label(self.labels, name),
        };
        match value {
            Value::Missing => None,
            Value::One(text) => Some(text),
            Value::Mixed => Some(super::MIXED),
        }
    }
}
