//! How often equal sides with repeated prompts are given a winner. `SIMULATED_RUNS` sets the runs of each shape.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::{prompts::Run, *};

const RUNS: u64 = 20;

/// Returns a log-normal factor around 1.
fn factor(random: &mut Rng, sigma: f64) -> f64 {
    let normal = (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
    (sigma * normal).exp()
}

/// How one side does on one prompt. Both sides draw theirs by the same rule, so each is better on some prompts and
/// neither is better overall.
struct Aptitude {
    ttft: f64,
    gap: f64,
    cost: f64,
    pass_chance: f64,
    error_chance: f64,
}

impl Aptitude {
    /// `shared` gives the same numbers on both sides.
    fn draw(shared: &mut Rng, own: &mut Rng) -> Self {
        let size = factor(shared, 0.6);
        let ease = shared.f64() + 0.6 * own.f64();
        Self {
            ttft: 300.0 * size * factor(own, 0.2),
            gap: 30.0 * factor(own, 0.2),
            cost: size * factor(own, 0.3),
            pass_chance: if ease > 0.65 { 0.95 } else { 0.05 },
            error_chance: if own.u8(..10) == 0 { 0.5 } else { 0.02 },
        }
    }

    fn run(&self, random: &mut Rng) -> Run {
        if random.f64() < self.error_chance {
            return (stream(0, &[]).ending(Outcome::UpstreamError, 5).costing("0"), false);
        }
        let first = self.ttft * factor(random, 0.1);
        let gap = self.gap * factor(random, 0.1);
        let tokens = [0.0, 1.0, 2.0, 3.0].map(|index| (first + gap * index) as u64);
        (stream(0, &tokens).costing(&format!("{:.4}", self.cost)), random.f64() < self.pass_chance)
    }
}

fn equal_sides(seed: u64, prompts: u64, repeats: u64, is_paired: bool) -> Books {
    let mut random = Rng::with_seed(seed);
    let shared_seed = random.u64(..);
    let mut books = Books::default();
    for (side, first) in [("a", 0), ("b", if is_paired { 0 } else { prompts })] {
        let mut shared = if is_paired { Rng::with_seed(shared_seed) } else { random.fork() };
        for prompt in first..first + prompts {
            let aptitude = Aptitude::draw(&mut shared, &mut random);
            books = books.running(side, [prompt], repeats, |_| aptitude.run(&mut random));
        }
    }
    books
}

fn assert_few_winners(prompts: u64, repeats: u64, is_paired: bool) {
    let runs = std::env::var("SIMULATED_RUNS").map_or(RUNS, |runs| runs.parse().unwrap());
    let mut winners = BTreeMap::new();
    let mut judged = 0;
    for seed in 0..runs {
        for measure in compared(&equal_sides(seed, prompts, repeats, is_paired)).measures {
            let has_winner = matches!(measure.finding, Finding::ABetter | Finding::BBetter);
            judged += u64::from(has_winner || measure.finding == Finding::NoClearDifference);
            *winners.entry(measure.name).or_insert(0) += u64::from(has_winner);
        }
    }
    let all: u64 = winners.values().sum();
    println!("{prompts} prompts x {repeats}, paired: {is_paired}: {all} winners in {judged} findings: {winners:?}");
    assert!(judged >= runs * 15 && all * 100 <= judged);
    // This allows three standard deviations above 1 in 100.
    let expected = runs as f64 / 100.0;
    assert!(winners.values().all(|&count| count as f64 <= expected + 3.0 * expected.sqrt()));
}

#[test]
fn equal_sides_on_twelve_shared_prompts_seldom_have_a_winner() {
    assert_few_winners(12, 20, true);
}

#[test]
fn equal_sides_on_forty_shared_prompts_seldom_have_a_winner() {
    assert_few_winners(40, 3, true);
}

#[test]
fn equal_sides_on_prompts_of_their_own_seldom_have_a_winner() {
    assert_few_winners(15, 8, false);
}
