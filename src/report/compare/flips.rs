//! The prompts that one side passed and the other did not.

use anyhow::Result;
use serde::Serialize;

use crate::{
    ledger::{Ledger, summary},
    record::Verdict,
    report::task_outcomes::TagMap,
};

const MAX_LISTED: usize = 1000;

/// How the sides' shared prompts ended. A side passed a prompt if it passed most of its repeats.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Paired {
    pub prompts: u64,
    pub a_only: u64,
    pub b_only: u64,
}

/// A prompt that only one side passed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Flip {
    /// This is `a` or `b`.
    pub passed_by: &'static str,
    pub a: FlipSide,
    pub b: FlipSide,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct FlipSide {
    /// The first of the tasks that ended as most did. It is `None` until `name_tasks` has read it.
    pub task_id: Option<String>,
    pub tenant: Option<String>,
    pub passed: u64,
    /// The repeats that are known to have passed or failed.
    pub repeats: u64,
    #[serde(skip)]
    task: TaskRef,
}

/// What finds a task in the ledger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct TaskRef {
    ended_at: i64,
    tag: u64,
}

/// The verdicts of one prompt's repeats on one side.
#[derive(Default)]
pub(super) struct Verdicts {
    passed: Tally,
    failed: Tally,
}

#[derive(Default)]
struct Tally {
    count: u64,
    first: Option<TaskRef>,
}

pub(super) struct Flips {
    pub paired: Paired,
    /// What B lost comes first, since that is what a reader has to look into.
    pub listed: Vec<Flip>,
}

impl Verdicts {
    pub fn add(&mut self, verdict: Option<Verdict>, ended_at: i64, tag: u64) {
        let tally = match verdict {
            Some(Verdict::Success) => &mut self.passed,
            Some(Verdict::Failure | Verdict::Abandoned) => &mut self.failed,
            Some(Verdict::Unknown) | None => return,
        };
        let task = TaskRef { ended_at, tag };
        tally.count += 1;
        tally.first = Some(tally.first.map_or(task, |first| first.min(task)));
    }

    fn is_passed(&self) -> bool {
        self.passed.count > self.failed.count
    }

    /// Returns `None` if no repeat is known to have passed or failed.
    fn side(&self) -> Option<FlipSide> {
        let task = if self.is_passed() { self.passed.first } else { self.failed.first }?;
        let repeats = self.passed.count + self.failed.count;
        Some(FlipSide { task_id: None, tenant: None, passed: self.passed.count, repeats, task })
    }
}

impl Flips {
    pub fn among<'a>(shared: impl Iterator<Item = [&'a Verdicts; 2]>) -> Self {
        let mut paired = Paired::default();
        let mut listed = Vec::new();
        for [on_a, on_b] in shared {
            paired.prompts += 1;
            let Some((a, b)) = on_a.side().zip(on_b.side()) else { continue };
            if on_a.is_passed() && !on_b.is_passed() {
                paired.a_only += 1;
                listed.push(Flip { passed_by: "a", a, b });
            } else if on_b.is_passed() && !on_a.is_passed() {
                paired.b_only += 1;
                listed.push(Flip { passed_by: "b", a, b });
            }
        }
        listed.sort_by_key(|flip| (flip.passed_by, flip.a.task));
        listed.truncate(MAX_LISTED);
        Self { paired, listed }
    }
}

/// Reads the ids of the flips' tasks, which summaries do not hold.
pub(super) fn name_tasks(ledger: &mut Ledger, flips: &mut [Flip]) -> Result<()> {
    let sides: Vec<_> = flips.iter_mut().flat_map(|flip| [&mut flip.a, &mut flip.b]).collect();
    let wanted: Vec<_> = sides.iter().map(|side| (side.task.ended_at, side.task.tag)).collect();
    let keys = summary::find_tasks(ledger, &wanted)?.into_iter().map(|task| task.key);
    let keys: TagMap<_> = keys.map(|key| (summary::task_tag(key.tenant.as_deref(), &key.id), key)).collect();
    for side in sides {
        if let Some(key) = keys.get(&side.task.tag) {
            side.task_id = Some(key.id.clone());
            side.tenant.clone_from(&key.tenant);
        }
    }
    Ok(())
}
