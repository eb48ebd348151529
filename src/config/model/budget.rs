//! The settings of budgets.

use std::fmt;

use crate::record::Usd;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Budget {
    /// No other budget has the same name.
    pub name: String,
    pub per: Per,
    /// Only a task's budget has none.
    pub period: Option<Period>,
    pub usd: Usd,
    /// The entries of `where`.
    pub conditions: Vec<Condition>,
    /// False for `action = "warn"`.
    pub refuses: bool,
}

/// Who gets the amount of a budget.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Per {
    Task,
    /// Each tenant, or each value of a label.
    Each(Attribute),
    All,
}

/// A length of the calendar. The shorter ones come first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Period {
    Hour,
    Day,
    Month,
}

/// A dimension whose value is known before a request is forwarded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Attribute {
    Tenant,
    Model,
    TaskType,
    Api,
    Label(String),
}

/// `DIM=VALUE`, or `DIM!=VALUE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Condition {
    pub attribute: Attribute,
    /// It is `None` for `(none)`.
    pub value: Option<String>,
    pub excludes: bool,
}

impl Budget {
    pub fn action(&self) -> &'static str {
        if self.refuses { "refuse" } else { "warn" }
    }
}

impl Period {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Hour => "hour",
            Self::Day => "day",
            Self::Month => "month",
        }
    }
}

impl fmt::Display for Per {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Task => f.write_str("task"),
            Self::Each(attribute) => attribute.fmt(f),
            Self::All => f.write_str("all"),
        }
    }
}

impl fmt::Display for Attribute {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Tenant => f.write_str("tenant"),
            Self::Model => f.write_str("model"),
            Self::TaskType => f.write_str("task_type"),
            Self::Api => f.write_str("api"),
            Self::Label(name) => write!(f, "label.{name}"),
        }
    }
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let operator = if self.excludes { "!=" } else { "=" };
        write!(f, "{}{operator}{}", self.attribute, self.value.as_deref().unwrap_or("(none)"))
    }
}
