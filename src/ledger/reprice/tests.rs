use std::path::Path;

use fastrand::Rng;

use super::*;
use crate::{
    config::Config,
    ledger::{
        Batch, HourlyReading,
        minute::union_length,
        tests::{ALL_TIME, Replica, Site, at, request, usd},
    },
    record::{Endpoint, Outcome, Usage, Usd},
};

const SECONDS: u64 = 200;
const TERMS: [&str; 4] = ["", "[prices.'*']\ninput = 3\noutput = 7", "hourly_usd = 3600", "hourly_usd = 1.7"];

fn pricer(terms: &str) -> Pricer {
    Pricer::new(&Config::parse(&format!("[backends.gpu]\nurl = 'http://gpu'\n{terms}"), Path::new("")).unwrap())
}

fn lasting(arrival_millis: u64, millis: u64) -> Record {
    let mut record = request(arrival_millis);
    record.total = Elapsed::from_millis(millis);
    record.attempts[0].ended = record.total;
    record.attempts[0].usage = Usage { input: Some(millis), output: Some(5), ..Usage::default() };
    record
}

/// Requests that overlap each other, and the edges of slices.
fn traffic(rng: &mut Rng) -> Vec<Record> {
    let mut one = |_| {
        let millis = if rng.u8(..4) == 0 { rng.u64(..70_000) } else { rng.u64(..4000) };
        let arrival = rng.u64(..SECONDS * 1000 - 70_000).min(rng.u64(1..3) * 60_000 - rng.u64(..2000));
        let outcome = if rng.bool() { Outcome::Ok } else { Outcome::Truncated };
        Record { outcome, ..lasting(arrival, millis).in_task(&format!("task-{}", rng.u8(..4))) }
    };
    (0..16).map(&mut one).collect()
}

/// The ledger that a server with these prices would have left.
fn served(site: &Site, pricer: &Pricer, traffic: &[Record]) -> Ledger {
    serving(site, pricer, traffic, traffic).ledger
}

/// A server that has watched all of `traffic`, and has stored the requests in `stored`.
fn serving(site: &Site, pricer: &Pricer, traffic: &[Record], stored: &[Record]) -> Replica {
    let hourly_price = pricer.hourly_price("gpu").flatten();
    let watch = |second: u64| {
        let from = at(second * 1000).as_microsecond();
        let to = at(second * 1000 + 1000).as_microsecond();
        let within =
            |record: &Record| record.arrived_at.as_microsecond().max(from)..record.ended_at().as_microsecond().min(to);
        let mut spans: Vec<_> =
            traffic.iter().map(within).filter(|span| hourly_price.is_some() && !span.is_empty()).collect();
        HourlyReading {
            endpoint: Endpoint { backend: "gpu".into(), instance: None },
            hourly_price,
            from: at(second * 1000),
            length: Elapsed::from_millis(1000),
            attempt_time: Elapsed::from_micros(spans.iter().map(|span| (span.end - span.start) as u64).sum()),
            busy: Elapsed::from_micros(union_length(&mut spans)),
        }
    };
    let mut records = stored.to_vec();
    for record in &mut records {
        pricer.price(record);
    }
    let mut server = site.replica();
    server.send(
        SECONDS * 1000,
        Batch { records, hourly_readings: (0..SECONDS).map(watch).collect(), ..Batch::default() },
    );
    for millis in [300_000, 900_000] {
        server.tick(millis);
    }
    server
}

#[derive(Debug, PartialEq)]
struct Figures {
    entries: Vec<Entry>,
    tasks: Vec<(Option<Usd>, Option<Usd>, bool, bool)>,
    idle: Usd,
}

impl Figures {
    fn of(ledger: &mut Ledger) -> Self {
        let mut tasks = ledger.all_tasks();
        tasks.sort_by(|one, other| one.key.cmp(&other.key));
        let mut idle = Usd::ZERO;
        ledger.hourly_use(ALL_TIME, at(1_000_000), |used| idle += used.idle + used.unshared).unwrap();
        Self {
            entries: ledger.all_entries(),
            tasks: tasks
                .iter()
                .map(|task| (task.cost(), task.wasted_cost(), task.cost_is_partial(), task.cost_is_final()))
                .collect(),
            idle,
        }
    }

    fn total(&self) -> Usd {
        self.entries.iter().filter_map(|entry| entry.record.cost()).sum::<Usd>() + self.idle
    }
}

fn run_over(window: Range<Timestamp>) -> Repricing {
    Repricing { started_at: at(1_000_000), since: window.start, until: window.end, ..Repricing::default() }
}

fn reprice(ledger: &mut Ledger, pricer: &Pricer, window: Range<Timestamp>, mode: Mode) -> Repricing {
    let mut run = run_over(window);
    let mut job = Job::new(ledger, pricer, &mut run, mode).unwrap();
    while job.step(ledger).unwrap() {}
    run
}

impl Ledger {
    /// Reprices the backend `gpu` to the hourly price that `price_of` gives it.
    pub fn reprice_hours(
        &mut self,
        window: Range<Timestamp>,
        price_of: &dyn Fn(&str) -> Option<Option<Usd>>,
        _: fn(&Entry, &Entry),
    ) -> Result<()> {
        let terms = format!("hourly_usd = {}", price_of("gpu").flatten().unwrap());
        reprice(self, &pricer(&terms), window, Mode::Apply);
        Ok(())
    }
}

#[test]
fn any_correction_gives_the_figures_of_the_right_price_and_a_dry_run_foretells_it() {
    for (seed, (wrong, right)) in
        TERMS.iter().flat_map(|wrong| TERMS.iter().map(move |right| (wrong, right))).enumerate()
    {
        let sites = [Site::new(), Site::new()];
        let traffic = traffic(&mut Rng::with_seed(seed as u64));
        let expected = Figures::of(&mut served(&sites[0], &pricer(right), &traffic));
        let mut ledger = served(&sites[1], &pricer(wrong), &traffic);
        let before = Figures::of(&mut ledger);

        let foretold = reprice(&mut ledger, &pricer(right), ALL_TIME, Mode::DryRun);
        assert_eq!((&Figures::of(&mut ledger), ledger.repricings().unwrap()), (&before, vec![]));
        let done = reprice(&mut ledger, &pricer(right), ALL_TIME, Mode::Apply);
        assert!(Figures::of(&mut ledger) == expected, "from {wrong:?} to {right:?}");
        assert_eq!(Repricing { completed: true, ..foretold }, done, "from {wrong:?} to {right:?}");

        let totals = if wrong == right { Default::default() } else { (before.total(), expected.total()) };
        assert_eq!((done.attempts, done.totals()), (16, totals), "from {wrong:?} to {right:?}");
        assert_eq!(ledger.repricings().unwrap(), [done]);
    }
}

#[test]
fn an_attempt_that_reaches_into_the_window_pays_the_new_price_for_that_part() {
    let site = Site::new();
    let traffic = [lasting(10_000, 20_000), lasting(90_000, 1000)];
    let mut ledger = served(&site, &pricer("hourly_usd = 3600"), &traffic);
    let run = reprice(&mut ledger, &pricer("hourly_usd = 7200"), at(25_000)..at(40_000), Mode::Apply);
    let after = Figures::of(&mut ledger);
    assert_eq!(Vec::from_iter(after.entries.iter().filter_map(|entry| entry.record.cost())), [usd("25"), usd("1")]);
    assert_eq!((after.total(), run.totals()), (usd("215"), (usd("30"), usd("45"))));
}

#[test]
fn the_totals_hold_no_idle_cost_from_outside_the_window() {
    let idle_window = (vec![], ["10", "20"]);
    let crossing_both_edges = (vec![lasting(9500, 1000), lasting(19_500, 1000)], ["9", "18"]);
    let ending_at_the_edge = (vec![lasting(19_000, 1000)], ["9", "18"]);
    for (traffic, expected) in [idle_window, crossing_both_edges, ending_at_the_edge] {
        let site = Site::new();
        let mut ledger = served(&site, &pricer("hourly_usd = 3600"), &traffic);
        let run = reprice(&mut ledger, &pricer("hourly_usd = 7200"), at(10_000)..at(20_000), Mode::Apply);
        assert_eq!([run.idle_changes[0].before_usd, run.idle_changes[0].after_usd], expected.map(usd));
    }
}

#[test]
fn an_hourly_price_is_added_or_removed_for_the_seconds_of_the_window_alone() {
    let traffic = [lasting(50_000, 20_000), lasting(65_000, 1000)];
    let early = at(0)..at(60_000);
    let late = at(60_000)..at(SECONDS * 1000);
    for (from, to) in [("", "hourly_usd = 3600"), ("hourly_usd = 3600", "")] {
        for [first, second] in [[&early, &late], [&late, &early]] {
            let sites = [Site::new(), Site::new()];
            let mut ledger = served(&sites[0], &pricer(from), &traffic);
            reprice(&mut ledger, &pricer(to), first.clone(), Mode::Apply);
            let charged = if (*first == early) == from.is_empty() { "60" } else { "140" };
            assert_eq!(Figures::of(&mut ledger).total(), usd(charged), "to {to:?} in {first:?}");
            reprice(&mut ledger, &pricer(to), second.clone(), Mode::Apply);
            let expected = Figures::of(&mut served(&sites[1], &pricer(to), &traffic));
            assert_eq!(Figures::of(&mut ledger), expected, "to {to:?}, first in {first:?}");
        }
    }
}

#[test]
fn backends_that_the_file_does_not_name_are_listed() {
    let site = Site::new();
    let mut ledger = served(&site, &pricer(""), &[lasting(0, 1000)]);
    assert!(reprice(&mut ledger, &pricer(""), ALL_TIME, Mode::DryRun).unnamed_backends.is_empty());
    let run = reprice(&mut ledger, &Pricer::new(&Config::default()), ALL_TIME, Mode::DryRun);
    assert_eq!(Vec::from_iter(run.unnamed_backends), ["gpu"]);
}

#[test]
fn an_attempt_just_after_the_window_is_listed_if_it_shares_the_last_second() {
    let site = Site::new();
    let mut ledger = served(&site, &pricer("hourly_usd = 3600"), &[lasting(10_500, 1000)]);
    let run = reprice(&mut ledger, &pricer("hourly_usd = 7200"), at(9000)..at(10_200), Mode::Apply);
    assert_eq!((run.attempts, run.totals().1 - run.totals().0), (1, usd("2")));
}

/// Twelve requests that arrive in one second, some of them at the same instant.
fn burst() -> Vec<Record> {
    (0..12).map(|index| lasting(59_000 + index / 4 * 300, 100 + index * 700)).collect()
}

#[test]
fn no_transaction_changes_more_than_a_page_however_busy_a_second_was() {
    for (wrong, right) in [(0, 1), (1, 2), (2, 3), (3, 1)].map(|(wrong, right)| (TERMS[wrong], TERMS[right])) {
        let sites = [Site::new(), Site::new()];
        let traffic = burst();
        let pricer_of_right = pricer(right);
        let mut ledger = served(&sites[0], &pricer(wrong), &traffic);
        let mut run = run_over(ALL_TIME);
        let mut job = Job::new(&mut ledger, &pricer_of_right, &mut run, Mode::Apply).unwrap();
        let mut before = ledger.all_entries();
        while job.step(&mut ledger).unwrap() {
            let after = ledger.all_entries();
            let changed = before.iter().zip(&after).filter(|(before, after)| before != after).count();
            assert!(changed <= REQUESTS_PER_PAGE, "{changed} from {wrong:?} to {right:?}");
            before = after;
        }
        let expected = Figures::of(&mut served(&sites[1], &pricer_of_right, &traffic));
        assert!(Figures::of(&mut ledger) == expected, "from {wrong:?} to {right:?}");
    }
}

#[test]
fn a_run_that_is_cut_short_at_any_step_can_be_repeated() {
    for (wrong, right) in [(1, 3), (2, 3), (3, 1)].map(|(wrong, right)| (TERMS[wrong], TERMS[right])) {
        let traffic = traffic(&mut Rng::with_seed(7));
        let pricer_of_right = pricer(right);
        let site = Site::new();
        let expected = Figures::of(&mut served(&site, &pricer_of_right, &traffic));
        for steps in 1.. {
            let site = Site::new();
            let mut ledger = served(&site, &pricer(wrong), &traffic);
            let mut cut_short = Repricing { started_at: at(999_000), ..run_over(ALL_TIME) };
            let mut job = Job::new(&mut ledger, &pricer_of_right, &mut cut_short, Mode::Apply).unwrap();
            if !(0..steps).all(|_| job.step(&mut ledger).unwrap()) {
                break;
            }
            assert!(ledger.repricings().unwrap().iter().all(|run| !run.completed));
            reprice(&mut ledger, &pricer_of_right, ALL_TIME, Mode::Apply);
            assert!(Figures::of(&mut ledger) == expected, "from {wrong:?} to {right:?}, after {steps} steps");
        }
    }
}

#[test]
fn a_long_request_that_a_server_stores_at_any_step_pays_the_new_price() {
    let wrong = pricer(TERMS[2]);
    let right = pricer(TERMS[3]);
    let mut traffic = burst();
    traffic.insert(0, lasting(58_000, 70_000));
    let site = Site::new();
    let expected = Figures::of(&mut served(&site, &right, &traffic));
    let mut late = traffic[0].clone();
    wrong.price(&mut late);

    for steps in 0.. {
        let site = Site::new();
        let mut server = serving(&site, &wrong, &traffic, &traffic[1..]);
        let mut ledger = site.open();
        let mut run = run_over(ALL_TIME);
        let mut job = Job::new(&mut ledger, &right, &mut run, Mode::Apply).unwrap();
        if !(0..steps).all(|_| job.step(&mut ledger).unwrap()) {
            break;
        }
        server.store(901_000, &[&late]);
        while job.step(&mut ledger).unwrap() {}
        for millis in [902_000, 903_000, 904_000] {
            server.tick(millis);
        }
        assert!(Figures::of(&mut ledger) == expected, "stored after {steps} steps");
    }
}

#[test]
fn a_dry_run_needs_no_write_lock() {
    let site = Site::new();
    let mut server = served(&site, &pricer(""), &burst());
    let mut ledger = site.open();
    let run = server.write(|_| Ok(reprice(&mut ledger, &pricer(TERMS[2]), ALL_TIME, Mode::DryRun))).unwrap();
    assert_eq!((run.attempts, run.totals().1), (12, usd("200")));
}
