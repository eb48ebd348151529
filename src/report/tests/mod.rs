//! Each rule of the scorecard, on records made for it.

mod causes;
mod groups;
mod input;
mod latency;
mod ledger;
mod lists;
mod load;
mod money;
mod output;
mod rollups;
mod slo;
mod statement;
pub mod traffic;
mod unparsed;
mod unwatched;

use std::{collections::BTreeMap, path::Path};

use jiff::Timestamp;

use super::{
    Extras, Group, Query,
    aggregate::{Aggregates, Aggregator},
    classifier::Classifier,
    idle::IdleInterval,
};
use crate::{
    config::Config,
    ledger::summary::{Names, RequestSummary, TaskSummary, fold_dimensions},
    record::{
        Attempt, Cost, CostSource, Elapsed, Outcome, Record, RequestId, TaskSource, Usage, UsageSource, Usd, Verdict,
        VerdictSource,
    },
    slo::gap_counts,
    task::{self, Judgement, Task},
};

type WithGapCounts = (RequestSummary, Vec<u8>);

pub const HOUR: u64 = 3_600_000;
pub const DAY: u64 = 24 * HOUR;

pub fn ms(millis: u64) -> Elapsed {
    Elapsed::from_millis(millis)
}

/// Milliseconds into 1 March 2026.
pub fn at(millis: u64) -> Timestamp {
    ms(millis).after("2026-03-01T00:00:00Z".parse().unwrap())
}

pub fn usd(text: &str) -> Usd {
    text.parse().unwrap()
}

/// A served stream of model `m` on backend `a`, with a token at each of `tokens`, that cost $1.
pub fn stream(arrived: u64, tokens: &[u64]) -> Record {
    let id = RequestId::generate();
    let (first, last) = (tokens.first().copied().map(ms), tokens.last().copied().map(ms));
    let gaps: Vec<_> = tokens.windows(2).map(|pair| ms(pair[1] - pair[0])).collect();
    let attempt = Attempt {
        backend: "a".into(),
        served_model: Some("m".into()),
        concurrency: 1,
        first_token: first,
        ended: last.unwrap_or_default(),
        usage: Usage { input: Some(10), output: Some(tokens.len() as u64), ..Usage::default() },
        usage_source: UsageSource::Reported,
        cost: Cost { usd: Some(usd("1")), source: CostSource::Configured, ..Cost::default() },
        ..Attempt::default()
    };
    Record {
        id,
        call_id: id,
        task_id: id.to_string(),
        model: Some("m".into()),
        streamed: true,
        answered: first.is_some(),
        arrived_at: at(arrived),
        first_token: first,
        first_answer: first,
        caller_wait: first,
        last_token: last,
        total: attempt.ended,
        token_events: tokens.len() as u32,
        max_gap: gaps.iter().max().copied(),
        tpot: gaps.iter().map(|gap| gap.micros()).sum::<u64>().checked_div(gaps.len() as u64).map(Elapsed::from_micros),
        gaps,
        attempts: vec![attempt],
        ..Record::default()
    }
}

pub fn served(arrived: u64) -> Record {
    stream(arrived, &[100, 200])
}

impl Record {
    pub fn changed(mut self, change: impl FnOnce(&mut Self)) -> Self {
        change(&mut self);
        self
    }

    pub fn with_attempt(self, change: impl FnOnce(&mut Attempt)) -> Self {
        self.changed(|record| change(record.attempts.last_mut().unwrap()))
    }

    pub fn of_model(self, model: &str) -> Self {
        Self { model: Some(model.into()), ..self }
    }

    pub fn in_task(self, id: &str) -> Self {
        Self { task_id: id.into(), task_source: TaskSource::Header, ..self }
    }

    pub fn labelled(self, name: &str, value: &str) -> Self {
        self.changed(|record| drop(record.labels.insert(name.into(), value.into())))
    }

    pub fn ending(self, outcome: Outcome, total: u64) -> Self {
        Self { outcome, total: ms(total), ..self }
            .with_attempt(|attempt| (attempt.outcome, attempt.ended) = (outcome, ms(total)))
    }

    pub fn costing(self, cost: &str) -> Self {
        self.with_attempt(|attempt| attempt.cost.usd = Some(usd(cost)))
    }

    pub fn hourly(self, share: &str) -> Self {
        self.costing(share).with_attempt(|attempt| attempt.cost.source = CostSource::Hourly)
    }

    pub fn unpriced(self) -> Self {
        self.with_attempt(|attempt| attempt.cost = Cost::default())
    }

    /// Backend `first` had timed out after `wait`, for $2, before the attempt that it has.
    pub fn after_failure_of(self, first: &str, wait: u64) -> Self {
        let failed = stream(0, &[]).ending(Outcome::Timeout, wait).costing("2").attempts.remove(0);
        let failed = Attempt { backend: first.into(), served_model: None, ..failed };
        self.with_attempt(|attempt| attempt.started = ms(wait)).changed(|record| record.attempts.insert(0, failed))
    }
}

/// A ledger in memory. Tasks settle on what their requests suggest, unless they are open or have a reported verdict.
#[derive(Default)]
pub struct Books {
    pub records: Vec<Record>,
    pub superseded: Vec<RequestId>,
    pub reported: Vec<(String, Verdict)>,
    pub extra_costs: Vec<(&'static str, Usd)>,
    pub open: Vec<&'static str>,
    pub(super) idle: Vec<IdleInterval>,
    pub config: Config,
}

pub fn config(text: &str) -> Config {
    Config::parse(text, Path::new("test.toml")).unwrap()
}

pub fn query(parameters: &str) -> Query {
    let pairs = form_urlencoded::parse(parameters.as_bytes());
    Query::from_pairs(
        [("since".into(), "2026-03-01".into())].into_iter().chain(pairs),
        &Config::default(),
        at(60 * DAY),
    )
    .unwrap()
}

impl Books {
    pub fn of(records: impl IntoIterator<Item = Record>) -> Self {
        Self { records: records.into_iter().collect(), ..Self::default() }
    }

    pub fn configured(self, text: &str) -> Self {
        Self { config: config(text), ..self }
    }

    pub fn reporting(mut self, task: &str, verdict: Verdict) -> Self {
        self.reported.push((task.into(), verdict));
        self
    }

    pub fn idling(mut self, backend: &str, when: u64, cost: &str) -> Self {
        let during = at(when).as_microsecond()..at(when + 60_000).as_microsecond();
        self.idle.push(IdleInterval { backend: backend.into(), during, cost: usd(cost) });
        self
    }

    pub fn tasks(&self) -> Vec<Task> {
        let mut tasks = BTreeMap::new();
        for record in &self.records {
            let task = tasks.entry(task::key_of(record)).or_insert_with_key(|key| Task::new(key.clone()));
            task.add(record);
            fold_dimensions(&mut task.dimensions, record);
        }
        for task in tasks.values_mut().filter(|task| !self.open.contains(&task.key.id.as_str())) {
            let reported = self.reported.iter().find(|(id, _)| *id == task.key.id);
            let (verdict, source) = reported
                .map_or((task.inferred, VerdictSource::Inferred), |&(_, verdict)| (verdict, VerdictSource::Reported));
            (task.settled, task.judgement) = (true, Some(Judgement { verdict, source }));
        }
        let mut tasks: Vec<_> = tasks.into_values().collect();
        for task in &mut tasks {
            task.extra_cost = self.extra_costs.iter().find(|(id, _)| *id == task.key.id).map(|&(_, cost)| cost);
        }
        tasks.sort_by_key(|task| task.ended_at);
        tasks
    }

    /// What the ledger would hand to a report on the window.
    pub fn summaries(&self, query: &Query) -> (Names, Vec<TaskSummary>, Vec<WithGapCounts>) {
        let (window, mut names) = (query.window.since..query.window.until, Names::default());
        let tasks =
            self.tasks().into_iter().filter(|task| task.ended_at >= window.start && task.started_at < window.end);
        let tasks = tasks.map(|task| TaskSummary::of(&task, &mut names)).collect();
        let mut records: Vec<_> = self.records.iter().filter(|record| window.contains(&record.arrived_at)).collect();
        records.sort_by_key(|record| record.arrived_at);
        let summarise = |record: &Record| {
            (RequestSummary::of(record, self.superseded.contains(&record.id), &mut names), gap_counts(&record.gaps))
        };
        let requests = records.into_iter().map(summarise).collect();
        (names, tasks, requests)
    }

    pub(super) fn aggregated(&self, parameters: &str) -> Aggregates {
        let query = query(parameters);
        let (names, tasks, requests) = self.summaries(&query);
        let extras = Extras { series: true, top: 0, load: true };
        let mut aggregator =
            Aggregator::new(Classifier::new(&self.config, &query, !self.idle.is_empty()), extras, i64::MAX);
        aggregator.start_series_with_idle(&self.idle, query.window.micros().start);
        tasks.iter().for_each(|task| aggregator.add_task(&names, task));
        requests.iter().for_each(|(request, gaps)| aggregator.add_request(&names, request, gaps));
        aggregator.finish(&self.idle)
    }

    /// The only group.
    pub fn group(&self, parameters: &str) -> Group {
        let [group] = self.aggregated(parameters).groups.try_into().unwrap();
        group
    }

    /// One figure of each group, with the group's name.
    pub fn each<T: ToString>(&self, parameters: &str, figure: impl Fn(&Group) -> T) -> Vec<String> {
        let groups = self.aggregated(parameters).groups;
        groups.iter().map(|group| format!("{}: {}", group.name(), figure(group).to_string())).collect()
    }
}
