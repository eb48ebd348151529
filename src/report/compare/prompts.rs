//! Finds out which prompts each side ran, and from that how the sides are resampled.
//!
//! The repeats of a prompt tend to end alike, so they are one sample and not many. And where both sides ran a prompt,
//! the difference within it is free of the much larger differences between prompts.

use std::collections::BTreeMap;

use super::{
    design::{Design, MIN_PROMPTS, Plan},
    flips::{Flips, Verdicts},
    sample::MAX_UNITS,
};
use crate::{
    ledger::summary::{RequestSummary, TaskSummary},
    record::Verdict,
    report::{Note, task_outcomes::TagMap, text},
};

/// A side with more tasks than this is taken for live traffic, so that memory stays bounded.
const MAX_TASKS: usize = 100_000;
/// The sides are paired if at least this percentage of each side's prompts is also the other's.
const MIN_SHARED_PERCENT: usize = 80;
/// A side counts as repeating its prompts if more than this percentage of its tasks are repeats.
const MAX_REPEATS_PERCENT: usize = 20;

/// Owns the prompt and the verdict of each task on a side. Call `add_task` for the tasks, `add_request` for the
/// requests in order of arrival, and then `finish`.
#[derive(Default)]
pub(super) struct PromptCensus {
    sides: [TagMap<CountedTask>; 2],
    has_overflowed: bool,
}

#[derive(Clone, Copy, Default)]
struct CountedTask {
    has_request: bool,
    prompt: Option<u64>,
    verdict: Option<Verdict>,
    ended_at: i64,
}

/// The tasks of one side that began with one prompt.
#[derive(Default)]
struct Repeats {
    tags: Vec<u64>,
    verdicts: Verdicts,
}

/// The tasks of one side, by prompt.
#[derive(Default)]
struct SidePrompts {
    by_prompt: BTreeMap<u64, Repeats>,
    /// The tasks whose prompt is not known, such as those that were refused before their body was read.
    without_prompt: Vec<u64>,
}

/// What the census found.
#[derive(Default)]
pub(super) struct Prompts {
    pub plan: Plan,
    /// This is `None` unless the sides share their prompts.
    pub flips: Option<Flips>,
    pub warnings: Vec<Note>,
}

impl PromptCensus {
    pub fn add_task(&mut self, side: usize, task: &TaskSummary) {
        if let Some(counted) = self.entry(side, task.tag) {
            counted.verdict = task.verdict;
            counted.ended_at = task.ended_at;
        }
    }

    pub fn add_request(&mut self, side: usize, request: &RequestSummary) {
        if let Some(counted) = self.entry(side, request.task_tag).filter(|counted| !counted.has_request) {
            counted.has_request = true;
            counted.prompt = request.prompt;
        }
    }

    fn entry(&mut self, side: usize, tag: u64) -> Option<&mut CountedTask> {
        if self.sides[side].len() > MAX_TASKS {
            *self = Self { has_overflowed: true, ..Self::default() };
        }
        if self.has_overflowed { None } else { Some(self.sides[side].entry(tag).or_default()) }
    }

    pub fn finish(self) -> Prompts {
        if self.has_overflowed {
            let message = format!(
                "A side has over {} tasks, so prompts were not matched, and repeats of a prompt count as separate \
                 samples. To compare prompt by prompt, choose a shorter window.",
                text::count(MAX_TASKS as u64)
            );
            return Prompts { warnings: vec![Note { kind: "too_many_tasks", message }], ..Prompts::default() };
        }

        let sides = self.sides.map(SidePrompts::of);
        let [a, b] = &sides;
        let counts = [a.by_prompt.len(), b.by_prompt.len()];
        if counts.contains(&0) {
            return Prompts::default();
        }
        let shared: Vec<_> =
            a.by_prompt.iter().filter_map(|(prompt, on_a)| Some([on_a, b.by_prompt.get(prompt)?])).collect();
        let is_paired = counts.iter().all(|count| shared.len() * 100 >= count * MIN_SHARED_PERCENT);
        let has_repeats = a.has_repeats() || b.has_repeats();
        let fewest = if is_paired { shared.len() } else { counts[0].min(counts[1]) };

        let mut warnings = Vec::from_iter(warning_of_unshared(counts, shared.len(), is_paired));
        let flips = is_paired.then(|| Flips::among(shared.iter().map(|pair| pair.map(|repeats| &repeats.verdicts))));
        let plan = if fewest < MIN_PROMPTS && has_repeats {
            warnings.push(warning_of_few(fewest));
            Plan::without_units(Design::FewPrompts(counts[0].max(counts[1])))
        } else if fewest >= MIN_PROMPTS && is_paired {
            plan_pairs(&sides, shared)
        } else if has_repeats {
            plan_apart(&sides)
        } else {
            Plan::default()
        };
        Prompts { plan, flips, warnings }
    }
}

impl SidePrompts {
    fn of(tasks: TagMap<CountedTask>) -> Self {
        let mut side = Self::default();
        for (tag, task) in tasks {
            let Some(prompt) = task.prompt else {
                side.without_prompt.push(tag);
                continue;
            };
            let repeats = side.by_prompt.entry(prompt).or_default();
            repeats.tags.push(tag);
            repeats.verdicts.add(task.verdict, task.ended_at, tag);
        }
        side
    }

    fn has_repeats(&self) -> bool {
        let tasks: usize = self.by_prompt.values().map(|repeats| repeats.tags.len()).sum();
        (tasks - self.by_prompt.len()) * 100 > tasks * MAX_REPEATS_PERCENT
    }

    /// Returns the unit of each task. Neighbours in `prompts` share a unit if there are more than `MAX_UNITS`.
    fn assign_units(&self, prompts: &[&Repeats]) -> TagMap<usize> {
        let mut units = TagMap::default();
        for (index, repeats) in prompts.iter().enumerate() {
            units.extend(repeats.tags.iter().map(|&tag| (tag, unit_of(index, prompts.len()))));
        }
        // Most of these failed, so leaving them out would flatter the side. A tag is a hash, and spreads them evenly.
        let unit_count = prompts.len().min(MAX_UNITS) as u64;
        units.extend(self.without_prompt.iter().map(|&tag| (tag, (tag % unit_count) as usize)));
        units
    }
}

fn unit_of(index: usize, prompts: usize) -> usize {
    index * prompts.min(MAX_UNITS) / prompts
}

fn plan_apart(sides: &[SidePrompts; 2]) -> Plan {
    let units = sides.each_ref().map(|side| side.assign_units(&Vec::from_iter(side.by_prompt.values())));
    let prompts = sides.each_ref().map(|side| side.by_prompt.len());
    Plan { design: Design::Prompts(prompts), units: Some(units) }
}

fn plan_pairs(sides: &[SidePrompts; 2], mut shared: Vec<[&Repeats; 2]>) -> Plan {
    // Prompts that share a unit share its weight, so they should have the same ratio of repeats.
    shared.sort_by(|[a, b], [other_a, other_b]| {
        (a.tags.len() * other_b.tags.len()).cmp(&(other_a.tags.len() * b.tags.len()))
    });
    let mut tasks = vec![[0; 2]; shared.len().min(MAX_UNITS)];
    for (index, pair) in shared.iter().enumerate() {
        for side in [0, 1] {
            tasks[unit_of(index, shared.len())][side] += pair[side].tags.len();
        }
    }
    let units = [0, 1].map(|side| sides[side].assign_units(&Vec::from_iter(shared.iter().map(|pair| pair[side]))));
    let has_unshared = sides.iter().any(|side| side.by_prompt.len() > shared.len());
    let weights = [0, 1].map(|side| weights(&tasks, side));
    Plan { design: Design::Pairs { prompts: shared.len(), weights, has_unshared }, units: Some(units) }
}

/// Returns the weights that give a unit the same share of both sides, so that a side gains nothing by repeating its
/// easy prompts more often. They are all 1 if the sides have the same mix of prompts.
fn weights(tasks: &[[usize; 2]], side: usize) -> Vec<f64> {
    let common = |unit: &[usize; 2]| unit[0].min(unit[1]);
    let all_common: usize = tasks.iter().map(common).sum();
    let all_own: usize = tasks.iter().map(|unit| unit[side]).sum();
    tasks.iter().map(|unit| (common(unit) * all_own) as f64 / (unit[side] * all_common) as f64).collect()
}

fn warning_of_unshared(counts: [usize; 2], shared: usize, is_paired: bool) -> Option<Note> {
    if counts == [shared; 2] {
        return None;
    }
    let numbers = format!(
        "A ran {} and B ran {}, with {} in common",
        text::counted(counts[0] as u64, "prompt"),
        text::count(counts[1] as u64),
        text::count(shared as u64)
    );
    if !is_paired {
        let message = format!("Different prompts: {numbers}. A difference may come from the prompts, not the setups.");
        return Some(Note { kind: "different_prompts", message });
    }
    let left_out =
        if shared >= MIN_PROMPTS { " The others are left out of the figures that are compared." } else { "" };
    Some(Note { kind: "unshared_prompts", message: format!("{numbers}.{left_out}") })
}

fn warning_of_few(prompts: usize) -> Note {
    let message = format!(
        "Only {}, repeated: the findings hold for {} alone. To learn about other prompts, run at least {MIN_PROMPTS}.",
        text::counted(prompts as u64, "prompt"),
        if prompts == 1 { "it" } else { "them" }
    );
    Note { kind: "few_prompts", message }
}
