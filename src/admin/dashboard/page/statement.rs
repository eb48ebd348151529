//! The statement on the Cost page. It is that of the month in which the page's window ends.

use anyhow::Result;
use jiff::{SignedDuration, Timestamp};
use maud::{Markup, html};

use crate::{
    admin::dashboard::{
        Context, figure,
        table::Table,
        view::{Link, View},
        widget::{aside, card, prose},
    },
    ledger::Ledger,
    record::Usd,
    report::{
        statement::{Refusal, ShownRow, Statement, StatementFlags, StatementSpec, statement},
        text,
    },
};

const MAX_ROWS: usize = 100;

pub fn read(ledger: &mut Ledger, context: &Context) -> Result<Markup> {
    let now = Timestamp::now();
    let spec = match spec_of(context, now) {
        Ok(spec) => spec,
        Err(problem) => return Ok(unavailable(&problem.to_string())),
    };
    match statement(ledger, &context.config, &spec, now) {
        Ok(statement) => Ok(render(&context.view, &spec, &statement, now)),
        Err(error) => Ok(unavailable(&error.downcast::<Refusal>()?.to_string())),
    }
}

fn spec_of(context: &Context, now: Timestamp) -> Result<StatementSpec> {
    let last_moment = (context.query.window.until - SignedDuration::from_micros(1)).min(now);
    let month = context.query.zone().to_datetime(last_moment).strftime("%Y-%m").to_string();
    let flags = StatementFlags { month: Some(month), ..StatementFlags::from_pairs(context.view.parameters.pairs())? };
    flags.parse(&context.config, now)
}

fn unavailable(problem: &str) -> Markup {
    card("Statement", "", aside(format!("There is no statement for this page: {problem}.")))
}

fn render(view: &View, spec: &StatementSpec, statement: &Statement, now: Timestamp) -> Markup {
    let without_window = |path| view.link(path).without("since").without("until");
    let link_to = |spec: StatementSpec| {
        let link = without_window(view.section.path).with("since", &spec.month_name());
        let link = if spec.month.until <= now { link.with("until", &spec.next().month_name()) } else { link };
        html! { " · " a href=(link) { (spec.month_name()) } }
    };
    let download = without_window("/api/v1/statement").with("month", &statement.month).with("format", "csv");
    let title = format!("Statement for {}, in {}", statement.month, text::zone_name(&statement.timezone));
    card(
        title,
        &statement.headline(),
        html! {
            @if !statement.rows.is_empty() { (table(statement, download)) }
            @if statement.rows.len() > MAX_ROWS {
                (aside(format!("Showing the first {MAX_ROWS} rows. The total and the download cover all of them.")))
            }
            @for note in &statement.notes { (aside(prose(&note.message))) }
            (aside(html! {
                "Other months"
                (link_to(spec.previous()))
                @if spec.month.until <= now { (link_to(spec.next())) }
            }))
        },
    )
}

fn table(statement: &Statement, download: Link) -> Markup {
    let mut rows = statement.shown_rows();
    rows.drain(MAX_ROWS.min(statement.rows.len())..statement.rows.len());
    let by: Vec<_> = statement.by.iter().map(ToString::to_string).collect();
    let name = |row: &ShownRow| row.name().map_or(html! { b { "Total" } }, |name| figure::name(&*name));
    let previous = |row: &ShownRow| match row.exact.previous_total_usd.zip(row.previous_total.as_ref()) {
        Some((exact, shown)) => amount(exact, shown, row.exact.previous_is_partial),
        None => figure::usd(None),
    };
    let per_success = |row: &ShownRow| match row.exact.cost_per_successful_task_usd {
        Some(exact) => amount(exact, &text::usd(exact), row.exact.cost_is_partial),
        None => figure::usd(None),
    };
    Table::of(&rows)
        .text(&by.join(" / "), name)
        .figure("Usage", |row| amount(row.exact.usage_usd, &row.parts[0], false))
        .figure("Idle", |row| amount(row.exact.idle_usd, &row.parts[1], false))
        .figure("Extra", |row| amount(row.exact.extra_usd, &row.parts[2], false))
        .figure("Total", |row| html! { b { (amount(row.exact.total_usd, &row.total, row.exact.cost_is_partial)) } })
        .figure(&statement.previous_month, previous)
        .figure("Successes", |row| figure::count(row.exact.successful_tasks))
        .figure("Per success", per_success)
        .ending_in_total()
        .downloaded_from(download)
        .draw()
}

fn amount(exact: Usd, shown: &str, is_lower_bound: bool) -> Markup {
    html! {
        @if is_lower_bound { small { "at least " } }
        (figure::exact(exact.to_string(), Some("USD"), shown.to_owned()))
    }
}
