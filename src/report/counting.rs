//! One pass over the summaries of a window: tasks first, then requests in order of arrival.

use super::{
    Extras, Group, LoadCurve, Query, Series,
    fates::{Bearer, Fate, Fates},
    grouping::Grouping,
    grown,
    idle::{IdleShares, IdleStretch},
    load::Load,
    mixed::{MixedTasks, Mixing},
    row::Row,
    series::SeriesTally,
    tally::Tally,
    top::TopTally,
    unread::Unread,
};
use crate::{
    config::{Config, Slo},
    ledger::summary::{Column, Memo, Names, RequestSummary, TaskSummary, Value},
};

/// Chooses rows and tasks and finds their groups; what is done with them is up to the caller.
pub(super) struct Sorter<'a> {
    config: &'a Config,
    until: i64,
    counts_attempts: bool,
    slos: Memo<Option<&'a Slo>>,
    pub grouping: Grouping,
    pub mixing: Mixing,
    pub fates: Fates,
    pub idle: IdleShares,
}

impl<'a> Sorter<'a> {
    pub fn new(config: &'a Config, query: &Query, has_idle_cost: bool) -> Self {
        Self {
            config,
            until: query.window.micros().end,
            counts_attempts: query.counts_attempts(),
            slos: Memo::default(),
            grouping: Grouping::new(query),
            mixing: Mixing::on(query.dimensions()),
            fates: Fates::new(has_idle_cost),
            idle: IdleShares::new(query),
        }
    }

    /// A task that ends after the window is in no group, but its verdict still bears on its requests.
    #[inline]
    pub fn task(&mut self, names: &Names, task: &TaskSummary) -> Option<usize> {
        if task.ended_at >= self.until {
            self.fates.add(task, false, Bearer::AttemptsGroup);
            return None;
        }
        let (group, is_mixed) = (self.grouping.of_task(names, task), self.mixing.is_mixed(names, task));
        let bearer = if is_mixed || self.mixing.may_stray(task) {
            Bearer::TasksGroup(group.map(|group| group as u32))
        } else {
            Bearer::AttemptsGroup
        };
        self.fates.add(task, is_mixed, bearer);
        group
    }

    #[inline]
    fn slo(&mut self, names: &Names, request: &RequestSummary) -> Option<&'a Slo> {
        let model = request.columns[Column::Model as usize];
        self.slos.get(names, model, || {
            self.config.slo_for(if let Value::One(model) = names.value(model) { Some(model) } else { None })
        })
    }

    /// Visits each row of the request with its group, if the filter lets it in, and what became of its task.
    #[inline]
    pub fn request(
        &mut self,
        names: &Names,
        request: &RequestSummary,
        gaps: &[u8],
        bears_idle_cost: bool,
        mut visit: impl FnMut(&Row<'_>, Option<usize>, Fate),
    ) {
        let (slo, fate) = (self.slo(names, request), self.fates.of(request.task_tag));
        // A request that the proxy refused has no attempt, and must not vanish for that.
        let attempts = if self.counts_attempts { request.attempts.len() } else { 0 };
        for index in 0..attempts.max(1) {
            let row =
                if attempts == 0 { Row::whole(request, gaps, slo) } else { Row::attempt(request, index, gaps, slo) };
            let group = self.grouping.of_row(names, &row);
            if bears_idle_cost {
                self.idle.add(names, &row, group, fate)
            } else {
                self.idle.free(names, &row)
            }
            visit(&row, group, fate);
        }
    }
}

pub(super) struct Counting<'a> {
    pub sorter: Sorter<'a>,
    tallies: Vec<Tally>,
    mixed: MixedTasks,
    /// Where a series is wanted, the instant at which it ends.
    series_until: Option<i64>,
    pub series: Option<SeriesTally>,
    pub top: Option<TopTally>,
    pub unread: Unread,
    load: Option<Load>,
}

pub(super) struct Counted {
    pub groups: Vec<Group>,
    pub total: Group,
    pub mixed: MixedTasks,
    pub load: Vec<LoadCurve>,
    pub series: Series,
}

impl<'a> Counting<'a> {
    /// `now` is in microseconds since 1970.
    pub fn new(sorter: Sorter<'a>, extras: Extras, now: i64) -> Self {
        Self {
            series_until: extras.series.then_some(sorter.until.min(now)),
            sorter,
            tallies: Vec::new(),
            mixed: MixedTasks::default(),
            series: None,
            unread: Unread::default(),
            top: (extras.top > 0).then(|| TopTally::new(extras.top)),
            load: extras.load.then(Load::default),
        }
    }

    pub fn task(&mut self, names: &Names, task: &TaskSummary) {
        let Some(group) = self.sorter.task(names, task) else { return };
        grown(&mut self.tallies, group).tasks.add(task);
        if let Some(top) = &mut self.top {
            top.add_task(task);
        }
    }

    pub fn request(&mut self, names: &Names, request: &RequestSummary, gaps: &[u8]) {
        let slo = self.sorter.slo(names, request);
        self.sorter.request(names, request, gaps, true, |row, group, fate| {
            match &mut self.load {
                Some(load) if row.is_whole => (0..row.attempts.len())
                    .for_each(|index| load.add(names, &Row::attempt(request, index, gaps, None), slo, group.is_some())),
                Some(load) => load.add(names, row, slo, group.is_some()),
                None => {}
            }
            let Some(group) = group else { return };
            grown(&mut self.tallies, group).add(row, fate.is_failed);
            self.unread.add(names, row);
            if fate.is_mixed {
                self.mixed.add(request.task_tag, fate.is_failed);
            }
            if let Some(until) = self.series_until {
                self.series.get_or_insert_with(|| SeriesTally::new(request.arrived_at, until)).add(row, fate.is_failed);
            }
            if let Some(top) = &mut self.top {
                top.add(row);
            }
        });
    }

    pub fn finish(&mut self, idle: &[IdleStretch]) -> Counted {
        let Sorter { grouping, idle: shares, .. } = &mut self.sorter;
        for (group, part) in shares.share_out(idle, grouping) {
            grown(&mut self.tallies, group).idle.merge(&part);
        }
        if let Some(series) = &mut self.series {
            idle.iter().for_each(|stretch| series.add_idle(&stretch.during, shares.part_shown(stretch, grouping)));
        }
        self.tallies.resize_with(grouping.count(), Tally::default);
        let mut total = Tally::default();
        self.tallies.iter().for_each(|tally| total.merge(tally));
        let p99 = total.p99();

        let tallies = self.tallies.drain(..).enumerate();
        let mut groups: Vec<_> = tallies.map(|(group, tally)| tally.finish(grouping.key(group), p99)).collect();
        groups.sort_by(|one, other| order_of(one).cmp(order_of(other)));
        Counted {
            groups,
            total: total.finish(Vec::new(), p99),
            mixed: std::mem::take(&mut self.mixed),
            load: self.load.take().map(Load::finish).unwrap_or_default(),
            series: self.series.take().map(SeriesTally::finish).unwrap_or_default(),
        }
    }
}

fn order_of(group: &Group) -> impl Iterator<Item = impl Ord> {
    group.key.iter().map(|(dimension, value)| dimension.sort_key(value))
}
