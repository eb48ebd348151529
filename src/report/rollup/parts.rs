//! Turns an `Aggregator` into the stored parts of a rollup, and merges such parts into another `Aggregator`.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::unresolved::{CrossingSpend, MixedPattern};
use crate::{
    ledger::summary::TaskList,
    report::{
        Dimension, MIXED, NONE,
        aggregate::{Aggregator, note_if_mixed},
        get_or_grow,
        group_aggregate::GroupAggregate,
        idle::{Groups, weigh},
        load::Levels,
        notes::NoteTotals,
        spend::IdleShare,
    },
};

/// A rollup is stored in parts, so that a report reads only those that it needs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    CrossingTasks,
    Groups,
    Load,
    Top,
}

/// Each group's values in the rollup's dimensions, and its encoded totals. They are encoded apart, so that a report need
/// not decode those that its filter excludes.
type Cells<'a> = Vec<(Vec<&'a str>, &'a [u8])>;

/// What follows the cells in the part `Groups`. A group is given by the position of its cell.
#[derive(Serialize, Deserialize)]
struct AcrossGroups<'a> {
    #[serde(borrow)]
    idle_weights: Vec<(&'a str, Groups, IdleShare)>,
    mixed: BTreeMap<MixedPattern, u64>,
    crossing_spend: BTreeMap<(u64, usize), CrossingSpend>,
}

/// The rollup that a part belongs to, and how it relates to the report that reads it.
pub struct Source<'a> {
    pub start: i64,
    pub dimensions: &'a [Dimension],
    /// The report's own dimensions.
    pub wanted: &'a [Dimension],
    /// True if the rollup has judged an SLO, and the report has none.
    pub has_unwanted_slo: bool,
}

impl Source<'_> {
    /// A label that the rollup lacks is one that no request of its period had.
    fn value<'a>(&self, values: &[&'a str], dimension: &Dimension) -> &'a str {
        let position = self.dimensions.iter().position(|known| known == dimension);
        position.and_then(|position| values.get(position)).unwrap_or(&NONE)
    }
}

fn encode(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(postcard::to_stdvec(value)?)
}

impl Aggregator<'_> {
    /// Returns the parts of the rollup that this has aggregated.
    pub fn into_rollup(mut self) -> Result<Vec<(Part, Vec<u8>)>> {
        let mut unresolved = self.unresolved.take().context("only the aggregator of a rollup can be stored")?;
        unresolved.count_mixed_tasks();
        let mut groups = self.encode_cells(|aggregator, group| {
            encode(&(&*get_or_grow(&mut aggregator.groups, group), &*get_or_grow(&mut aggregator.note_totals, group)))
        })?;
        let idle_weights = self.classifier.idle.weights().collect();
        groups.extend(encode(&AcrossGroups {
            idle_weights,
            mixed: unresolved.mixed,
            crossing_spend: unresolved.spend,
        })?);

        let mut parts = vec![(Part::CrossingTasks, unresolved.tasks.bytes()), (Part::Groups, groups)];
        if let Some(mut load) = self.load.take() {
            parts.push((Part::Load, self.encode_cells(|_, group| encode(&load.take(group)))?));
        }
        if self.top_of(0).is_some() {
            parts.push((Part::Top, self.encode_cells(|aggregator, group| encode(&aggregator.top_of(group)))?));
        }
        Ok(parts)
    }

    fn encode_cells(&mut self, mut totals_of: impl FnMut(&mut Self, usize) -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let groups = 0..self.classifier.grouping.count();
        let totals = groups.map(|group| totals_of(self, group)).collect::<Result<Vec<_>>>()?;
        let grouping = &self.classifier.grouping;
        let cells: Cells =
            totals.iter().enumerate().map(|(group, bytes)| (grouping.values(group), &bytes[..])).collect();
        encode(&cells)
    }

    /// The part `CrossingTasks` counts as tasks, and the others as requests, so it must come before them.
    pub fn merge_part(&mut self, source: &Source, part: Part, bytes: &[u8]) -> Result<()> {
        if part == Part::CrossingTasks {
            return TaskList::visit(bytes, |names, task| self.add_task(names, task));
        }
        let (cells, rest): (Cells, _) = postcard::take_from_bytes(bytes)?;
        let mut groups = Vec::with_capacity(cells.len());
        for (values, totals) in &cells {
            let group = self.classifier.grouping.of_values(source.start, |dimension| source.value(values, dimension));
            groups.push(group);
            match (group, part) {
                (Some(group), Part::Groups) => self.merge_group(source, group, totals)?,
                (Some(group), Part::Load) => self.merge_load(source, group, totals)?,
                (Some(group), Part::Top) => self.merge_top(group, totals)?,
                (None, _) | (_, Part::CrossingTasks) => {}
            }
        }
        if part != Part::Groups {
            return Ok(());
        }

        let AcrossGroups { idle_weights, mixed, crossing_spend } = postcard::from_bytes(rest)?;
        for (backend, of_cells, weight) in idle_weights {
            let of_groups = of_cells.map(|cell| groups[cell?]);
            self.classifier.idle.add_weight(backend, source.start, of_groups, &weight);
        }
        for (pattern, count) in mixed {
            let (task_values, _) = &cells[pattern.task_group];
            if source.wanted.iter().any(|dimension| source.value(task_values, dimension) == MIXED) {
                self.merge_mixed_tasks(&pattern, count, &groups);
            }
        }
        for ((task_tag, cell), spend) in crossing_spend {
            self.merge_crossing_spend(source.start, task_tag, groups[cell], spend);
        }
        Ok(())
    }

    fn merge_group(&mut self, source: &Source, group: usize, bytes: &[u8]) -> Result<()> {
        let (mut totals, note_totals): (GroupAggregate, NoteTotals) = postcard::from_bytes(bytes)?;
        if source.has_unwanted_slo {
            totals.forget_slo();
        }
        get_or_grow(&mut self.groups, group).merge(&totals);
        let cell = self.cell_of(group);
        get_or_grow(&mut self.note_totals, cell).merge(note_totals);
        if let Some(series) = &mut self.series {
            series.add_group(source.start, &totals);
            if self.classifier.groups_are_backends {
                series.of_group(group).add_group(source.start, &totals);
            }
        }
        Ok(())
    }

    fn merge_load(&mut self, source: &Source, group: usize, bytes: &[u8]) -> Result<()> {
        let mut levels: Levels = postcard::from_bytes(bytes)?;
        if source.has_unwanted_slo {
            for (_, _, level) in &mut levels {
                level.forget_slo();
            }
        }
        let cell = self.cell_of(group);
        if let Some(load) = &mut self.load {
            load.merge(cell, levels);
        }
        Ok(())
    }

    fn merge_top(&mut self, group: usize, bytes: &[u8]) -> Result<()> {
        if let Some((top, stored)) = self.top_of(self.cell_of(group)).zip(postcard::from_bytes::<Option<_>>(bytes)?) {
            top.merge(stored);
        }
        Ok(())
    }

    /// `groups` maps the pattern's groups to this aggregator's.
    fn merge_mixed_tasks(&mut self, pattern: &MixedPattern, count: u64, groups: &[Option<usize>]) {
        let mut row_groups = pattern.row_groups.iter().filter_map(|&cell| groups[cell]);
        if let Some((unresolved, task_group)) = self.unresolved.as_mut().zip(groups[pattern.task_group]) {
            let pattern = MixedPattern { task_group, is_failed: pattern.is_failed, row_groups: row_groups.collect() };
            *unresolved.mixed.entry(pattern).or_default() += count;
        } else if row_groups.next().is_some() {
            self.mixed.add_counted(count, pattern.is_failed);
        }
    }

    /// Does for the rows of a crossing task what `add_request` could not do without the task's outcome.
    fn merge_crossing_spend(&mut self, at: i64, task_tag: u64, group: Option<usize>, spend: CrossingSpend) {
        let outcome = self.classifier.task_outcomes.get(task_tag);
        if let Some((unresolved, group)) = self.unresolved.as_mut().zip(group).filter(|_| outcome.is_deferred) {
            return unresolved.add_spend(task_tag, group, spend);
        }
        for (backend, &cost) in &spend.hourly {
            let (groups, weight) = weigh(cost, group, outcome);
            self.classifier.idle.add_weight(backend, at, groups, &weight);
        }
        let Some(group) = group else { return };
        note_if_mixed(&mut self.mixed, &mut self.unresolved, task_tag, group, outcome);
        if outcome.is_failed {
            get_or_grow(&mut self.groups, group).spend.waste.failed_task += spend.at_stake;
            if let Some(series) = &mut self.series {
                series.add_failed_task_waste(at, spend.at_stake);
                if self.classifier.groups_are_backends {
                    series.of_group(group).add_failed_task_waste(at, spend.at_stake);
                }
            }
        }
    }
}
