//! Lays out a scorecard: which tables it shows, and in which order.

use anyhow::Result;
use jiff::{Timestamp, tz::TimeZone};

use super::{
    Printable, agent_tables, backend_tables, csv,
    document::{Column, Document, Part, TOTAL},
    group_tables::{GroupColumns, outcomes, percentiles},
};
use crate::{
    record::Elapsed,
    report::{Distribution, Group, Note, Profile, Scorecard, column_order::ColumnOrder, scorecard::NO_SLO, text},
    task::Waste,
};

impl Printable for Scorecard {
    fn document(&self) -> Document {
        let mut document = Document::default();
        let by = self.by.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
        let title = if by.is_empty() { "Scorecard".to_owned() } else { format!("Scorecard by {by}") };
        document.push(Part::Title(title + &scope(&self.conditions, self.since, self.until, &self.timezone)));
        if !self.total.is_empty() {
            document.push(Part::Text(self.headline()));
        }
        for note in self.notes.iter().filter(|note| note.kind != NO_SLO) {
            document.push(Part::Warning(note.message.clone()));
        }
        if !self.total.is_empty() {
            self.add_groups(&mut document);
        }
        backend_tables::add(&mut document, self);
        self.add_footnotes(&mut document);
        document
    }

    fn rows(&self) -> Result<Vec<Vec<String>>> {
        // The template has every nested object, so that the header is the same whatever is unknown.
        let template = Group { key: Vec::new(), waste_usd: Some(Waste::default()), ..self.total.clone() };
        let cells_of = |group: &Group| -> Result<_> {
            let mut cells = csv::flatten(group)?;
            cells.push(("since".into(), self.since.to_string()));
            cells.push(("until".into(), self.until.to_string()));
            cells.push(("incomplete".into(), self.incomplete.to_string()));
            Ok(cells)
        };
        let mut figures: Vec<_> = cells_of(&template)?.into_iter().map(|(name, _)| name).collect();
        figures.sort_by_cached_key(|name| ColumnOrder::SCORECARD.position(name));
        let keys = self.by.iter().map(|dimension| text::for_csv(&dimension.to_string()).into_owned());
        let mut rows = vec![keys.chain(figures.iter().cloned()).collect()];
        for group in &self.groups {
            let keys = group.key.iter().map(|(_, value)| text::for_csv(value).into_owned());
            rows.push(keys.chain(csv::align_to_header(&figures, cells_of(group)?)).collect());
        }
        Ok(rows)
    }

    fn notes(&self) -> Vec<&Note> {
        self.notes.iter().collect()
    }
}

/// Returns the end of a title, such as ` where api=chat, 2026-03-01 09:30 to 2026-03-02 09:30 UTC`.
pub fn scope(conditions: &[String], since: Timestamp, until: Timestamp, zone: &TimeZone) -> String {
    let is_short = Elapsed::between(since, until).seconds() < 600.0;
    let format = if is_short { "%Y-%m-%d %H:%M:%S" } else { "%Y-%m-%d %H:%M" };
    let filter = if conditions.is_empty() { String::new() } else { format!(" where {}", conditions.join(", ")) };
    let local = |time| zone.to_datetime(time).strftime(format);
    format!("{filter}, {} to {} {}", local(since), local(until), text::zone_name(zone))
}

impl Scorecard {
    fn noun(&self) -> &'static str {
        if self.counts_attempts { "attempt" } else { "request" }
    }

    fn headline(&self) -> String {
        let total = &self.total;
        let mut line = text::counted(total.requests, self.noun());
        if let Some(rate) = total.error_rate {
            line += &format!(", {} errors", text::percent(rate));
        }
        line += &format!(
            "; {} of {} succeeded",
            text::count(total.tasks.success),
            text::counted(total.tasks.settled(), "settled task")
        );
        if let Some(cost) = total.cost_per_successful_task_usd {
            let bound = if total.cost_per_success_is_lower_bound() { "at least " } else { "" };
            line += &format!(": {bound}{} per success", text::usd(cost));
        }
        line + "."
    }

    fn add_groups(&self, document: &mut Document) {
        let mut table = |title: &str, is_shown: fn(&Group) -> bool, columns: &dyn Fn(&GroupColumns) -> Vec<Column>| {
            let mut groups: Vec<_> = self.groups.iter().filter(|group| is_shown(group)).collect();
            if self.groups.len() > 1 && !groups.is_empty() {
                groups.push(&self.total);
            }
            let figures =
                GroupColumns { groups: &groups, counted: if self.counts_attempts { "attempts" } else { "requests" } };
            let mut keys = Vec::new();
            if !self.by.is_empty() {
                let name = self.by.iter().map(ToString::to_string).collect::<Vec<_>>().join(" / ");
                keys.push(Column::text(&name, &groups, |group| {
                    if group.key.is_empty() { TOTAL.to_owned() } else { group.name() }
                }));
            }
            document.table(title, keys, columns(&figures));
        };
        let has_requests: fn(&Group) -> bool = |group| group.requests > 0;
        let has_tasks: fn(&Group) -> bool = |group| group.tasks.settled() + group.tasks.open > 0;
        let has_spend: fn(&Group) -> bool =
            |group| group.cost_usd.is_some() || (group.idle_cost_usd + group.extra_cost_usd).picos() > 0;
        match self.profile {
            None if self.by.is_empty() => table("Latency", has_requests, &|_| latency_by_distribution(&self.total)),
            None => {
                table("Latency", has_requests, &|figures| figures.latency());
                table(
                    "First answer, time per token, longest silence, total time and the caller's wait",
                    has_requests,
                    &|figures| figures.streams(),
                );
            }
            Some(Profile::Chat) => {
                table("Latency", has_requests, &|figures| figures.latency());
                table("Reading", has_requests, &|figures| figures.reading());
            }
            Some(Profile::Agent) => {
                table("Finishing a task", has_tasks, &|figures| figures.task_times());
                table("Inside the tasks of several requests", |group| group.steps.tasks > 0, &|figures| {
                    figures.steps()
                });
                table("Latency", has_requests, &|figures| figures.latency());
            }
            Some(Profile::Batch) => table("Progress", |_| true, &|figures| figures.batch()),
        }
        if matches!(self.profile, None | Some(Profile::Chat)) {
            let has_engine_timings = |group: &Group| group.engine_queue_ms.count + group.engine_prefill_ms.count > 0;
            table("Where the time went, by the engine's own timings", has_engine_timings, &|figures| {
                figures.engine_timings()
            });
            table("Throughput and outcomes", has_requests, &|figures| figures.throughput());
        } else {
            table("Outcomes", has_requests, &|figures| {
                vec![Column::text("outcomes", figures.groups, |group| outcomes(group))]
            });
        }
        table("Errors by cause", |group| group.errors > 0, &|figures| {
            vec![Column::text("causes", figures.groups, |group| error_causes(group))]
        });
        if self.profile.is_none() {
            table("Tasks", has_tasks, &|figures| figures.tasks());
        }
        table("Cost per successful task", has_tasks, &|figures| figures.cost_per_success());
        if self.profile != Some(Profile::Chat) {
            table("Spend", has_spend, &|figures| figures.spend());
        }
        table("Prompt cache", |group| group.cache.is_in_use(), &|figures| figures.cache());
        agent_tables::misses_by_cause(document, &self.total.cache);
        agent_tables::looping_tasks(document, &self.looping_tasks);
    }

    /// Call this last, because it looks for marks in the tables.
    fn add_footnotes(&self, document: &mut Document) {
        if document.has_few_samples() {
            document.push(Part::Footnote(
                "* Too few samples: p95 needs 20 and p99 needs 100. The same goes for an SLO's percentile.".into(),
            ));
        }
        if let Some(note) = self.notes.iter().find(|note| note.kind == NO_SLO) {
            document.push(Part::Footnote(note.message.clone()));
        }
        if backend_tables::shows_load(self) {
            let text = "In the Load tables, tokens/s is an instance's total output while those attempts ran. In the \
                other tables, it is the group's own output.";
            document.push(Part::Footnote(text.into()));
            if self.total.slo_attainment.is_some() {
                let text = "In the Load tables, TTFT is counted from dispatch, but the SLO also counts the wait \
                    before dispatch.";
                document.push(Part::Footnote(text.into()));
            }
        }
        if self.counts_attempts && !self.total.is_empty() {
            document.push(Part::Footnote(
                "These tables count attempts, not requests. Each has its own outcome and cost, and is timed from its \
                 own start."
                    .into(),
            ));
        }
    }
}

fn error_causes(group: &Group) -> String {
    let causes = group.error_causes.ranked().into_iter();
    causes.map(|(cause, count)| format!("{} {cause}", text::count(count))).collect::<Vec<_>>().join(", ")
}

/// An ungrouped scorecard has room to give each distribution a row of its own.
fn latency_by_distribution(group: &Group) -> Vec<Column> {
    let mut rows =
        vec![("time to first token (TTFT)", &group.ttft_ms), ("streams with no first token", &group.no_first_token_ms)];
    let optional_rows = [
        ("time to first answer", &group.first_answer_ms),
        ("caller's wait, with retries", &group.caller_wait_ms),
        ("gap between tokens (ITL)", &group.itl_ms),
        ("time per output token (TPOT)", &group.tpot_ms),
        ("longest silence of a stream", &group.longest_silence_ms),
        ("whole request", &group.total_ms),
        ("whole task", &group.task_duration_ms),
    ];
    rows.extend(optional_rows.into_iter().filter(|(_, times)| times.count > 0));
    let names = Column::text("", &rows, |(name, _)| (*name).to_owned());
    let counts = Column::figures("", "samples", &rows, |(_, times)| text::count(times.count));
    [vec![names, counts], percentiles("", &rows, |(_, times)| times, &Distribution::PERCENTILES)].concat()
}
