//! The conditions of `report --assert`, such as `ttft_ms.p95<=500`.

use std::{cmp::Ordering, str::FromStr};

use serde_json::{Value, json};

use super::{Group, Scorecard, group_aggregate::GroupAggregate};
use crate::task::Waste;

/// Each operator, with the orderings of the figure against the bound that satisfy it. One that starts another comes
/// after it.
const OPERATORS: [(&str, &[Ordering]); 7] = [
    ("<=", &[Ordering::Less, Ordering::Equal]),
    (">=", &[Ordering::Greater, Ordering::Equal]),
    ("==", &[Ordering::Equal]),
    ("!=", &[Ordering::Less, Ordering::Greater]),
    ("<", &[Ordering::Less]),
    (">", &[Ordering::Greater]),
    ("=", &[Ordering::Equal]),
];
/// The figures that the scorecard has beside its groups.
const SCORECARD_FIELDS: [&str; 2] = ["incomplete", "mixed_tasks"];
const BOOLEAN_FIELDS: [&str; 4] = ["incomplete", "slo_held", "cost_is_partial", "cost_is_final"];
const SHARE_SUFFIXES: [&str; 3] = ["_rate", "_share", "_attainment"];
const TOTAL_PREFIX: &str = "total.";

/// A condition on one field of the scorecard's JSON.
#[derive(Clone, Debug)]
pub struct Assertion {
    text: String,
    /// The path within a group, or one of `SCORECARD_FIELDS`.
    field: String,
    /// True if it is checked on all groups combined, and not on each.
    is_of_total: bool,
    accepted: &'static [Ordering],
    /// `true` is 1 and `false` is 0.
    bound: f64,
}

impl FromStr for Assertion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let at = text.find(['<', '>', '=', '!']).unwrap_or(text.len());
        let (path, rest) = text.split_at(at);
        let path = path.trim();
        let field = path.strip_prefix(TOTAL_PREFIX).unwrap_or(path);
        let Some((operator, accepted)) = OPERATORS.into_iter().find(|(operator, _)| rest.starts_with(operator)) else {
            let first_word = field.split_whitespace().next().unwrap_or_default();
            return Err(format!(
                "write a field, one of < <= > >= == !=, and a number, all in quotes, as in '{}<=1'",
                nearest_field(first_word)
            ));
        };
        if !fields().iter().any(|known| known == field) {
            return Err(format!("the scorecard has no figure {field:?}; did you mean {}?", nearest_field(field)));
        }
        let bound = parse_bound(field, rest[operator.len()..].trim())?;
        Ok(Self { text: text.trim().to_owned(), field: field.to_owned(), is_of_total: field != path, accepted, bound })
    }
}

fn parse_bound(field: &str, text: &str) -> Result<f64, String> {
    if BOOLEAN_FIELDS.contains(&field) {
        return text.parse::<bool>().map(f64::from).map_err(|_| format!("{field} is true or false, not {text:?}"));
    }
    let number = text.parse::<f64>().ok().filter(|number| number.is_finite());
    if SHARE_SUFFIXES.iter().any(|suffix| field.ends_with(suffix)) {
        // Otherwise `error_rate<5`, meant as 5%, would always hold.
        let share = number.filter(|share| (0.0..=1.0).contains(share));
        return share.ok_or_else(|| format!("{field} is a share from 0 to 1, not {text:?}; write 5% as 0.05"));
    }
    number.ok_or_else(|| format!("{text:?} is not a plain number; times are in milliseconds, and money is in dollars"))
}

/// Lists the path of every figure that an assertion can name.
fn fields() -> Vec<String> {
    let template = Group { waste_usd: Some(Waste::default()), ..GroupAggregate::default().finish(Vec::new(), None) };
    let mut fields = Vec::from(SCORECARD_FIELDS.map(str::to_owned));
    add_paths(&mut fields, "", &json!(template));
    fields
}

fn add_paths(paths: &mut Vec<String>, prefix: &str, object: &Value) {
    for (name, value) in object.as_object().into_iter().flatten() {
        match value {
            Value::Object(_) => add_paths(paths, &format!("{prefix}{name}."), value),
            Value::Array(_) => {}
            _ => paths.push(format!("{prefix}{name}")),
        }
    }
}

fn nearest_field(unknown: &str) -> String {
    let unknown = unknown.to_lowercase();
    let likeness = |field: &String| {
        // Of a distribution's figures, a percentile is more likely meant than the count.
        let penalty = if field.ends_with(".count") { 0.01 } else { 0.0 };
        strsim::jaro_winkler(&unknown, field) + strsim::sorensen_dice(&unknown, field) - penalty
    };
    fields().into_iter().rev().max_by(|one, other| likeness(one).total_cmp(&likeness(other))).unwrap_or_default()
}

impl Assertion {
    /// Returns a line for each group for which the assertion does not hold.
    pub fn failures(&self, card: &Scorecard) -> Vec<String> {
        // A run that sent nothing has no errors either, which must not pass for a good run.
        if card.total.requests == 0 && self.field != "requests" {
            return vec![format!("{}: the window has no matching request", self.text)];
        }
        if SCORECARD_FIELDS.contains(&self.field.as_str()) {
            let figures = json!({"incomplete": card.incomplete, "mixed_tasks": card.mixed_tasks});
            return Vec::from_iter(self.fault_of(&figures[&self.field]).map(|fault| format!("{}: {fault}", self.text)));
        }

        let is_whole = self.is_of_total || card.groups.is_empty();
        let groups = if is_whole { std::slice::from_ref(&card.total) } else { &card.groups };
        let mut failures = Vec::new();
        for group in groups {
            let Some(fault) = self.fault_in(group) else { continue };
            let key: Vec<_> = group.key.iter().map(|(dimension, value)| format!("{dimension}={value}")).collect();
            let place = if key.is_empty() { String::new() } else { format!(" for {}", key.join(", ")) };
            failures.push(format!("{}: {fault}{place}", self.text));
        }
        failures
    }

    fn fault_in(&self, group: &Group) -> Option<String> {
        let figures = json!(group);
        let figure = self.field.split('.').fold(&figures, |object, name| &object[name]);
        let fault = self.fault_of(figure);
        let is_lower_bound = self.field.contains("_usd") && group.cost_is_lower_bound();
        let holds_for_more = self.accepted.contains(&Ordering::Greater) && !self.accepted.contains(&Ordering::Less);
        if fault.is_none() && is_lower_bound && !holds_for_more {
            return Some(format!("it is at least {}, as some cost is unpriced or not final", show(figure)));
        }
        fault
    }

    /// Says what is wrong with the figure, if anything is.
    fn fault_of(&self, figure: &Value) -> Option<String> {
        let number = match figure {
            Value::Bool(is_true) => Some(f64::from(*is_true)),
            Value::String(money) => money.parse().ok(),
            other => other.as_f64(),
        };
        let Some(ordering) = number.and_then(|number| number.partial_cmp(&self.bound)) else {
            return Some("it is unknown".to_owned());
        };
        if self.accepted.contains(&ordering) { None } else { Some(format!("it is {}", show(figure))) }
    }
}

fn show(figure: &Value) -> String {
    figure.as_str().map_or_else(|| figure.to_string(), str::to_owned)
}
