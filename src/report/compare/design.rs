//! The ways in which a comparison can be resampled. `prompts` chooses among them.

use crate::report::task_outcomes::TagMap;

/// Fewer prompts than this are too few to resample.
pub(super) const MIN_PROMPTS: usize = 10;

/// Says what the units of the two `Sample`s are.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) enum Design {
    /// Each request or task is a sample of its own, as in live traffic.
    #[default]
    Requests,
    /// The same, although the sides only repeated this many prompts. The findings then hold for those alone.
    FewPrompts(usize),
    /// Each side repeated this many prompts of its own. A unit is a prompt with all its repeats.
    Prompts([usize; 2]),
    /// The sides share their prompts, and a unit stands for the same prompt on both.
    Pairs {
        prompts: usize,
        /// The weight of each unit on each side.
        weights: [Vec<f64>; 2],
        /// True if prompts that only one side ran were left out.
        has_unshared: bool,
    },
}

/// A design, with what is needed to sort the records into its units.
#[derive(Default)]
pub(super) struct Plan {
    pub design: Design,
    /// For each side, the unit of each task by its tag. A task that is missing is left out. It is `None` if requests
    /// are the units.
    pub units: Option<[TagMap<usize>; 2]>,
}

impl Plan {
    pub fn without_units(design: Design) -> Self {
        Self { design, units: None }
    }
}

impl Design {
    /// Returns the number of prompts that are resampled on a side, or `None` if requests are resampled.
    pub fn prompts(&self, side: usize) -> Option<usize> {
        match self {
            Self::Requests | Self::FewPrompts(_) => None,
            Self::Prompts(prompts) => Some(prompts[side]),
            Self::Pairs { prompts, .. } => Some(*prompts),
        }
    }

    /// True if every task counts, and counts once, so that the figures are those of the sides' scorecards.
    pub fn counts_every_task(&self) -> bool {
        match self {
            Self::Pairs { weights, has_unshared, .. } => {
                !has_unshared && weights.iter().flatten().all(|&weight| weight == 1.0)
            }
            _ => true,
        }
    }

    pub fn resampled(&self) -> Resampling {
        match self {
            Self::Requests | Self::FewPrompts(_) => Resampling::Requests,
            Self::Prompts(_) => Resampling::Prompts,
            Self::Pairs { .. } => Resampling::PairedPrompts,
        }
    }
}

/// What the intervals take as a sample, as the JSON names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Resampling {
    Requests,
    Prompts,
    PairedPrompts,
}
