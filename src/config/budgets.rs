//! Reads `[[budgets]]`.

use super::{
    model::{Attribute, Budget, Condition, Per, Period, Tenant},
    problems::{quoted, suggestion},
    table::{Table, Value},
    values::check_name,
};
use crate::record::Api;

/// Every request is checked against each budget.
const MAX_BUDGETS: usize = 1000;

pub fn read(root: &Table, tenants: &[Tenant]) -> Vec<Budget> {
    let entries = root.list("budgets");
    if let Some(excess) = entries.get(MAX_BUDGETS) {
        excess.error(format!("there are over {MAX_BUDGETS} budgets; one with `per` can stand for many"));
        return vec![];
    }
    let mut budgets = vec![];
    for entry in entries {
        let budget = entry.table(|table| read_budget(table, tenants, &budgets));
        budgets.extend(budget.flatten());
    }
    budgets
}

fn read_budget(table: &Table, tenants: &[Tenant], earlier: &[Budget]) -> Option<Budget> {
    let is_taken = |name: &str| earlier.iter().any(|budget| budget.name == name);
    let name = table.read("name", |value| {
        let name = value.text()?;
        value.ok_or_report(check_name(&name))?;
        if is_taken(&name) { value.reject("another budget has this name") } else { Some(name) }
    });
    let per = table.required("per", "task").and_then(|value| value.parsed("task", parse_per));
    let usd = match table.get("usd") {
        Some(value) => value.budget_usd(),
        None => table.value.reject("has no `usd`; add a line such as usd = 5.0"),
    };
    let period = read_period(table, per.as_ref());
    let conditions = table.list("where");
    let parse = |value: &Value| value.parsed("tenant=acme", |text| parse_condition(text, tenants));
    let conditions = conditions.iter().filter_map(parse).collect();
    let action = table.read("action", |value| value.one_of(&["refuse", "warn"]));

    let per = per?;
    let name = name.unwrap_or_else(|| default_name(&per, period, is_taken));
    Some(Budget { name, per, period, usd: usd?, conditions, refuses: action != Some("warn") })
}

fn read_period(table: &Table, per: Option<&Per>) -> Option<Period> {
    const PERIODS: [Period; 3] = [Period::Hour, Period::Day, Period::Month];
    match (table.get("period"), per) {
        (None, None | Some(Per::Task)) => None,
        (None, Some(_)) => table.value.reject("has no `period`; add a line such as period = \"day\""),
        (Some(value), Some(Per::Task)) => value.reject("a task's budget holds for the whole task; remove the period"),
        (Some(value), _) => {
            let name = value.one_of(&PERIODS.map(Period::as_str))?;
            PERIODS.into_iter().find(|period| period.as_str() == name)
        }
    }
}

/// Gives `task` or `tenant/day`, and then `tenant/day/2` and so on.
fn default_name(per: &Per, period: Option<Period>, is_taken: impl Fn(&str) -> bool) -> String {
    let stem = match period {
        Some(period) => format!("{per}/{}", period.as_str()),
        None => per.to_string(),
    };
    let mut name = stem.clone();
    let mut number = 1;
    while is_taken(&name) {
        number += 1;
        name = format!("{stem}/{number}");
    }
    name
}

fn parse_per(text: &str) -> Result<Per, String> {
    match (text, label(text)) {
        (_, Some(label)) => Ok(Per::Each(label)),
        ("task", _) => Ok(Per::Task),
        ("tenant", _) => Ok(Per::Each(Attribute::Tenant)),
        ("all", _) => Ok(Per::All),
        _ => Err(format!(
            "{} is not known; {}",
            quoted(text),
            suggestion(text, &["task", "tenant", "label.NAME", "all"])
        )),
    }
}

fn label(text: &str) -> Option<Attribute> {
    let name = text.strip_prefix("label.")?.trim();
    if name.is_empty() { None } else { Some(Attribute::Label(name.into())) }
}

fn parse_condition(text: &str, tenants: &[Tenant]) -> Result<Condition, String> {
    let Some((name, value)) = text.split_once('=').filter(|(_, value)| !value.trim().is_empty()) else {
        return Err("expected DIM=VALUE or DIM!=VALUE, such as \"tenant=acme\" or \"label.team=search\"".into());
    };
    let attribute = parse_attribute(name.strip_suffix('!').unwrap_or(name).trim())?;
    // A value that no request can have would leave the budget without effect, and nobody would notice.
    let value = match (value.trim(), &attribute) {
        ("(none)", _) => None,
        (value, _) if value.starts_with('=') => return Err("write one `=`, as in \"tenant=acme\"".into()),
        (value, Attribute::Tenant) if !tenants.iter().any(|tenant| tenant.name == value) => {
            let names: Vec<_> = tenants.iter().map(|tenant| tenant.name.as_str()).collect();
            return Err(format!("there is no tenant {}; {}", quoted(value), suggestion(value, &names)));
        }
        (value, Attribute::Api) => Some(value.parse::<Api>()?.to_string()),
        (value, Attribute::Model) if value.contains('*') => {
            return Err("a condition takes a model's exact name, not a pattern; list each model".into());
        }
        (value, _) => Some(value.into()),
    };
    Ok(Condition { attribute, value, excludes: name.ends_with('!') })
}

fn parse_attribute(name: &str) -> Result<Attribute, String> {
    match (name, label(name)) {
        (_, Some(label)) => Ok(label),
        ("tenant", _) => Ok(Attribute::Tenant),
        ("model", _) => Ok(Attribute::Model),
        ("task_type", _) => Ok(Attribute::TaskType),
        ("api", _) => Ok(Attribute::Api),
        ("backend" | "served_model", _) => {
            Err(format!("`{name}` is not known yet when a budget is checked; name the models with `model=`"))
        }
        _ => {
            let known = ["tenant", "model", "task_type", "api", "label.NAME"];
            Err(format!("{} is not a dimension of budgets; {}", quoted(name), suggestion(name, &known)))
        }
    }
}
