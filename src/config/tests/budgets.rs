//! Budgets, tenants' limits and the time zone.

use super::*;

fn with_tenant(text: &str) -> Result<Config, String> {
    serving(&format!("{text}\n{BACKEND}[tenants.acme]\nkey_env = 'KEY'"), &[("KEY", "k")])
}

#[test]
fn each_mistake_is_named_with_its_line() {
    let all = "[[budgets]]\nper = 'all'\nperiod = 'day'\nusd = 1\n";
    let with_condition = |condition: &str| format!("{all}where = [\n'{condition}']");
    for (text, line, message) in [
        ("[[budgets]]\nper = 'task'\nusd = -5".into(), 3, "a budget cannot be negative"),
        ("[[budgets]]\nper = 'task'\nusd = nan".into(), 3, "is not an amount of dollars"),
        ("[[budgets]]\nper = 'task'".into(), 1, "has no `usd`"),
        ("[[budgets]]\nusd = 1".into(), 1, "has no `per`"),
        ("[[budgets]]\nper = 'task'\nusd = 1\nperiod = 'day'".into(), 4, "remove the period"),
        ("[[budgets]]\nper = 'tenant'\nusd = 1".into(), 1, "has no `period`"),
        ("[[budgets]]\nper = 'all'\nperiod = 'week'\nusd = 1".into(), 3, "expected one of: hour, day, month"),
        ("[[budgets]]\nper = 'tenants'\nusd = 1".into(), 2, "did you mean `tenant`?"),
        ("[[budgets]]\nper = 'label.'\nusd = 1".into(), 2, "label.NAME"),
        (format!("{all}action = 'block'"), 5, "expected one of: refuse, warn"),
        (format!("{all}name = 'x'\n{all}name = 'x'"), 10, "another budget has this name"),
        (with_condition("tenant=acne"), 6, "there is no tenant `acne`; did you mean `acme`?"),
        (with_condition("colour=red"), 6, "`colour` is not a dimension of budgets"),
        (with_condition("backend=a"), 6, "is not known yet when a budget is checked"),
        (with_condition("api=chats"), 6, "is not one of chat,"),
        (with_condition("model=gpt*"), 6, "not a pattern"),
        (with_condition("model==m"), 6, "write one `=`"),
        (with_condition("acme"), 6, "expected DIM=VALUE"),
        ("\ntimezone = 'Europe/Berln'".into(), 2, "is not a time zone; did you mean `Europe/Berlin`?"),
        ("timezone = 'new york'".into(), 1, "did you mean `America/New_York`?"),
        ("timezone = '+02:00'".into(), 1, "write an IANA name"),
        ("timezone = 'Etc/Unknown'".into(), 1, "is not a time zone"),
        ("[tenants.b]\nkey_file = 'x'\nmax_in_flight = 0".into(), 3, "must be a whole number from 1"),
    ] {
        let error = with_tenant(&text).unwrap_err();
        let is_expected = |found: &str| found.contains(&format!("gauge.toml:{line}: ")) && found.contains(message);
        assert!(error.lines().any(is_expected), "{text}\n{error}");
    }
}

#[test]
fn budgets_without_a_name_get_distinct_ones() {
    let day = "{ per = 'label.team', period = 'day', usd = 1 }";
    let config = with_tenant(&format!("budgets = [{{ per = 'task', usd = 0 }}, {day}, {day}]")).unwrap();
    let names: Vec<_> = config.budgets.iter().map(|budget| budget.name.as_str()).collect();
    assert_eq!(names, ["task", "label.team/day", "label.team/day/2"]);
}

#[test]
fn a_budget_that_cannot_see_its_traffics_cost_gets_a_warning() {
    let warnings = |conditions: &str, more: &str| {
        let text = format!(
            "budgets = {{ name = 'b', per = 'all', period = 'month', usd = 1, where = [{conditions}] }}\n{BACKEND}{more}"
        );
        let warnings = serving(&text, &[]).unwrap().warnings();
        warnings.into_iter().filter(|warning| warning.starts_with("budget `b` ")).collect::<Vec<_>>().join("\n")
    };
    let priced = "[prices.m]\ninput = 1\noutput = 1\n";
    assert!(warnings("", "").contains("cannot see the cost of backend `a`"));
    assert!(warnings("", "hourly_usd = 1").contains("none of its idle cost"));
    assert!(warnings("'model=n'", priced).contains("cannot see the cost of \"n\" on backend `a`"));
    assert!(warnings("", &format!("{priced}[retention]\nrecords = '7d'")).contains("retention.records"));
    assert_eq!(warnings("'model=m'", priced), "");
    let elsewhere = "[backends.gpu]\nurl = 'http://gpu'\nhourly_usd = 1\n[[routes]]\nmodel = 'm'\nbackends = ['a']";
    assert_eq!(warnings("'model=m'", &format!("{priced}{elsewhere}")), "");
}
