//! The card of the Cost page that shows how much of each budget is spent.

use maud::{Markup, html};

use crate::{
    admin::{
        budgets::{BudgetReport, BudgetRow},
        dashboard::{
            Context,
            chart::{Color, meter},
            figure,
            view::View,
            widget::{self, Table, aside},
        },
    },
    budget::Level,
    report::text,
};

const ROWS_PER_BUDGET: usize = 5;

pub fn render(context: &Context) -> Markup {
    let report = BudgetReport::new(&context.state, ROWS_PER_BUDGET);
    if report.budgets.is_empty() {
        return html! {};
    }
    let table = Table::of(&report.budgets)
        .text("budget", |row| figure::name(&*row.name))
        .text("for", |row| payer(&context.view, row))
        .text("where", |row| figure::name(&*row.conditions.join(", ")))
        .text("used", |row| meter(color(row), row.spent_usd.to_f64(), row.limit_usd.to_f64()))
        .text("state", |row| widget::state(color(row), state(row)))
        .figure("Spent", |row| figure::running_cost(Some(row.spent_usd), row.unpriced_requests > 0, true))
        .figure("Limit", |row| figure::usd(row.limit_usd))
        .text("Period ends", |row| {
            row.until.map_or_else(|| figure::usd(None), |at| figure::moment(at, &context.view.zone))
        })
        .draw();
    let first_rows = report.budgets.chunk_by(|one, next| one.name == next.name).map(|rows| &rows[0]);
    let body = html! {
        (table)
        @for row in first_rows {
            @if let (Some(p99), Some(count)) = (row.successful_task_p99_usd, row.successful_tasks) {
                (aside(html! {
                    "For the budget " b { (row.name) } ", the p99 cost of a successful task is " b { (text::usd(p99)) }
                    ", from " (text::counted(count, "task")) " in the last 7 days."
                }))
            }
        }
        @for note in &report.notes { (aside(widget::prose(&note.message))) }
    };
    widget::card("Budgets", "Each is for its own period, whatever the window and the filters above.", body)
}

fn payer(view: &View, row: &BudgetRow) -> Markup {
    let name = figure::name(row.key.as_deref());
    match row.key.as_deref().and_then(|key| key.strip_prefix("task=")) {
        Some(id) => html! { a href=(view.task_link(row.tenant.as_deref(), id)) { (name) } },
        None => name,
    }
}

fn color(row: &BudgetRow) -> Color {
    match row.state {
        Level::Open => Color::Green,
        Level::Near => Color::Amber,
        Level::Spent => Color::Red,
    }
}

fn state(row: &BudgetRow) -> &'static str {
    match row.state {
        Level::Open => "open",
        Level::Near => "nearly spent",
        Level::Spent if row.action == "warn" => "spent, only warns",
        Level::Spent => "spent, refusing",
    }
}
