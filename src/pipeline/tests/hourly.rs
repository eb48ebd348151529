//! From attempts through the meter to shares and idle cost, with the test as the clock.

use std::sync::Arc;

use fastrand::Rng;

use crate::{
    ledger::{
        Batch, HourlyUse, IngestEvents, Ledger, Phase,
        tests::{ALL_TIME, Replica, Site, at, request, usd},
    },
    pipeline::meter::{HourlyAttempts, Meter},
    record::{AppliedPrice, Cost, CostSource, Elapsed, Endpoint, Record, Usd},
};

fn gpu() -> Endpoint {
    Endpoint { backend: "gpu".into(), instance: None }
}

fn pending(price: Usd) -> Cost {
    Cost { source: CostSource::Hourly, pending: true, price: Some(AppliedPrice::Hourly(price)), ..Cost::default() }
}

struct Watcher {
    server: Replica,
    meter: Meter,
    attempts: HourlyAttempts,
    last_tick: u64,
    price: Option<Usd>,
    coming: Vec<Record>,
    running: Vec<Record>,
    events: Vec<IngestEvents>,
}

impl Watcher {
    /// `spans` are its attempts, from and to in milliseconds.
    fn new(site: &Site, start: u64, price: Option<Usd>, spans: &[(u64, u64)]) -> Self {
        let record = |&(from, to): &(u64, u64)| {
            let mut record = Record { total: Elapsed::from_millis(to - from), ..request(from) };
            record.attempts[0].ended = record.total;
            record.attempts[0].cost = price.map(pending).unwrap_or_default();
            record
        };
        let mut server = site.replica();
        let coming = spans.iter().map(record).collect();
        let events = vec![server.tick(start)];
        Self {
            server,
            meter: Meter::new(at(start)),
            attempts: HourlyAttempts::default(),
            last_tick: start,
            price,
            coming,
            running: vec![],
            events,
        }
    }

    fn tick(&mut self, millis: u64) {
        let now = at(millis);
        for record in self.coming.extract_if(.., |record| record.arrived_at <= now) {
            if self.price.is_some() {
                self.attempts.began(record.id, 0, Arc::new(gpu()), record.arrived_at);
            }
            self.running.push(record);
        }
        let ends = self.running.iter().map(|record| (record.id, record.attempts[0].ended.after(record.arrived_at)));
        for (id, end) in ends.filter(|&(_, end)| end <= now) {
            self.attempts.ended(id, 0, end, true);
        }
        let records: Vec<_> = self.running.extract_if(.., |record| record.ended_at() <= now).collect();
        for record in &records {
            self.attempts.recorded(record.id);
        }
        let intervals = self.attempts.take_until(now, Elapsed::from_millis(millis - self.last_tick));
        self.last_tick = millis;
        let hourly_readings = self.meter.read(&[(gpu(), self.price)], &intervals, now);
        self.server.oldest_attempt = self.attempts.oldest();
        self.events.push(self.server.send(millis, Batch { records, hourly_readings, ..Batch::default() }));
    }

    fn leave(&mut self, millis: u64) {
        self.tick(millis);
        self.events.push(self.server.ingest(millis, &[], Phase::Leaving));
    }
}

fn costs(ledger: &mut Ledger) -> Vec<Option<Usd>> {
    ledger.all_entries().iter().map(|entry| entry.record.cost()).collect()
}

fn minutes(ledger: &mut Ledger, now: u64) -> Vec<HourlyUse> {
    let mut minutes = Vec::new();
    ledger.hourly_use(ALL_TIME, at(now), |minute| minutes.push(minute)).unwrap();
    minutes
}

/// Allocated, idle and unshared.
fn split(ledger: &mut Ledger, now: u64) -> [Usd; 3] {
    let minutes = minutes(ledger, now);
    let parts: [fn(&HourlyUse) -> Usd; 3] = [|one| one.allocated, |one| one.idle, |one| one.unshared];
    parts.map(|part| minutes.iter().map(part).sum())
}

fn random_spans(rng: &mut Rng, from: u64, to: u64) -> Vec<(u64, u64)> {
    let span = |_| {
        let start = rng.u64(from..to);
        let longest = rng.choice([1, 300, 9000]).unwrap();
        (start, to.min(start + rng.u64(0..longest)))
    };
    (0..12).map(span).collect()
}

#[test]
fn attempts_split_the_time_in_which_they_overlap() {
    let site = Site::new();
    let mut one = Watcher::new(&site, 0, Some(usd("3600")), &[(1000, 4000), (3000, 5000), (7100, 7350)]);
    for millis in (200..=4200).step_by(200) {
        one.tick(millis);
    }
    assert!(!one.server.ledger.all_entries()[0].record.cost_is_final());
    assert_eq!(split(&mut one.server.ledger, 4200), ["0", "1", "3.2"].map(usd));
    for millis in (4400..10_000).step_by(200) {
        one.tick(millis);
    }
    assert_eq!(costs(&mut one.server.ledger), ["2.5", "1.5", "0.25"].map(|cost| Some(usd(cost))));
    one.leave(10_000);
    assert_eq!(split(&mut one.server.ledger, 10_000), ["4.25", "5.75", "0"].map(usd));

    let mut within = Vec::new();
    one.server.ledger.hourly_use(at(4000)..at(7000), at(10_000), |minute| within.push(minute)).unwrap();
    assert_eq!((within[0].watched.seconds(), within[0].idle), (3.0, usd("2")));
}

#[test]
fn allocated_and_idle_add_up_to_the_price_for_any_overlap_on_any_replicas() {
    for seed in 0..16 {
        let site = Site::new();
        let mut rng = Rng::with_seed(seed);
        let price = if seed % 2 == 0 { usd("3600") } else { Usd::from_picos(rng.i128(1..1 << 46)) };
        let start = 55_300;
        let end = 65_300;
        let new = |_| Watcher::new(&site, start, Some(price), &random_spans(&mut rng, start, end));
        let mut watchers: Vec<_> = (0..=seed % 3).map(new).collect();
        for millis in (start..end).step_by(370) {
            rng.choice(watchers.iter_mut()).unwrap().tick(millis);
        }
        for watcher in &mut watchers {
            watcher.leave(end);
        }

        let mut ledger = site.open();
        let [allocated, idle, unshared] = split(&mut ledger, end);
        let cost_until = |millis| price.scaled(millis, 3_600_000).unwrap();
        assert_eq!((allocated + idle, unshared), (cost_until(end) - cost_until(start), Usd::ZERO), "seed {seed}");
        assert!(idle >= Usd::ZERO && allocated > Usd::ZERO, "seed {seed}");
        assert_eq!(costs(&mut ledger).into_iter().sum::<Option<Usd>>(), Some(allocated), "seed {seed}");
        assert_eq!(ledger.all_tasks().iter().map(|task| task.known_cost).sum::<Usd>(), allocated, "seed {seed}");

        let events = || watchers.iter().flat_map(|watcher| &watcher.events);
        let shares: Usd = events().flat_map(|events| &events.shares).map(|share| share.added).sum();
        let counted_idle: Usd = events().flat_map(|events| &events.idle).map(|&(_, cost)| cost).sum();
        assert!(shares == allocated && (idle - counted_idle).picos().abs() < 1000, "seed {seed}");
    }
}

#[test]
fn a_failed_attempt_is_not_idle_cost_while_its_fallback_streams() {
    let site = Site::new();
    let mut watcher = Watcher::new(&site, 0, Some(usd("3600")), &[(0, 4000)]);
    watcher.coming[0].total = Elapsed::from_millis(9000);
    for millis in [2000, 6000] {
        watcher.tick(millis);
    }
    assert_eq!(split(&mut site.open(), 6000), ["0", "2", "4"].map(usd));
}

#[test]
fn the_time_of_an_attempt_that_a_crash_lost_becomes_idle() {
    let site = Site::new();
    let price = Some(usd("3600"));
    let mut dying = Watcher::new(&site, 0, price, &[(0, 9000)]);
    let mut other = Watcher::new(&site, 0, price, &[(1000, 4000)]);
    dying.tick(2000);
    other.tick(11_000);
    assert_eq!(costs(&mut site.open()), [None]);
    other.tick(13_000);
    assert_eq!(costs(&mut site.open()), [Some(usd("2.5"))]);
    assert_eq!(split(&mut site.open(), 13_000), ["2.5", "10.5", "0"].map(usd));
}

#[test]
fn a_replica_that_was_cut_off_gets_its_share_when_it_is_back() {
    let site = Site::new();
    let price = Some(usd("3600"));
    let mut late = Watcher::new(&site, 0, price, &[(2000, 6000)]);
    let mut other = Watcher::new(&site, 0, price, &[(1000, 4000)]);
    other.tick(20_000);
    assert_eq!(costs(&mut site.open()), [Some(usd("3"))]);
    late.tick(20_000);
    assert_eq!(costs(&mut site.open()), [Some(usd("2")), Some(usd("3"))]);
    assert_eq!(split(&mut site.open(), 20_000), ["5", "15", "0"].map(usd));
}

#[test]
fn a_corrected_price_gives_the_figures_of_having_had_it_from_the_start() {
    for (seed, wrong) in [(1, Some(usd("900"))), (2, Some(usd("0"))), (3, None), (4, None)] {
        let right = usd("4.0961");
        let spans = random_spans(&mut Rng::with_seed(seed), 55_000, 65_000);
        let watched_at = |price| {
            let site = Site::new();
            let mut watcher = Watcher::new(&site, 55_000, price, &spans);
            for millis in (55_000..65_000).step_by(430) {
                watcher.tick(millis);
            }
            watcher.leave(65_000);
            (watcher.server.ledger, site)
        };
        let (mut expected, _kept) = watched_at(Some(right));
        let (mut ledger, _also_kept) = watched_at(wrong);
        for window in [at(0)..at(58_500), at(58_500)..at(70_000)] {
            let mut entries = ledger.all_entries();
            entries.retain(|entry| wrong.is_none() && window.contains(&entry.record.arrived_at));
            let made_hourly = entries.into_iter().map(|before| {
                let mut after = before.clone();
                after.record.attempts[0].cost = pending(right);
                (before, after)
            });
            ledger.correct_costs(&made_hourly.collect::<Vec<_>>()).unwrap();
            ledger.reprice_hours(window, &|_| Some(Some(right)), |_, _| {}).unwrap();
        }
        let attempts = |ledger: &mut Ledger| -> Vec<_> {
            ledger.all_entries().into_iter().flat_map(|entry| entry.record.attempts).collect()
        };
        assert_eq!(attempts(&mut ledger), attempts(&mut expected), "seed {seed}");
        assert_eq!(minutes(&mut ledger, 70_000), minutes(&mut expected, 70_000), "seed {seed}");
    }
}

#[test]
fn a_large_unpriced_fleet_is_reported_by_the_minute_and_loses_no_time() {
    let fleet: Vec<_> =
        (0..1000).map(|number| (Endpoint { backend: number.to_string(), instance: None }, None)).collect();
    let mut meter = Meter::new(at(0));
    let mut readings = Vec::new();
    for tick in 1..=400 {
        let listed = if tick <= 350 { &fleet[..] } else { &fleet[..999] };
        readings.extend(meter.read(listed, &[], at(tick * 200)));
    }
    readings.extend(meter.flush());
    assert!(readings.len() < 10_000, "{}", readings.len());
    let watched = |backend: &str| {
        readings.iter().filter(|reading| reading.endpoint.backend == backend).map(|reading| reading.length).sum::<Elapsed>()
    };
    assert_eq!(["0", "998", "999"].map(watched), [80_000, 80_000, 70_000].map(Elapsed::from_millis));
}

#[test]
fn a_suspended_process_watched_nothing() {
    let mut meter = Meter::new(at(0));
    assert_eq!(meter.read(&[(gpu(), None)], &[], at(3_600_000)), []);
    assert_eq!(meter.read(&[(gpu(), None)], &[], at(3_600_200))[0].length, Elapsed::from_millis(200));
}

#[test]
fn a_step_of_the_clock_neither_stops_the_meter_nor_stretches_an_attempt() {
    const YEAR: u64 = 365 * 86_400_000;
    let tick = Elapsed::from_millis(200);
    for (before, after) in [(0, YEAR), (YEAR, 0)] {
        let mut meter = Meter::new(at(before));
        let mut attempts = HourlyAttempts::default();
        attempts.began(request(0).id, 0, Arc::new(gpu()), at(before));
        meter.resume_at(at(after));
        for passed in [0, 200] {
            let now = at(after + passed + 200);
            let readings = meter.read(&[(gpu(), None)], &attempts.take_until(now, tick), now);
            let seen: Vec<_> = readings.iter().map(|reading| (reading.from, reading.length, reading.busy)).collect();
            let mut expected = [(at(before + passed), tick, tick), (at(after + passed), tick, Elapsed::ZERO)];
            expected.sort();
            assert_eq!(seen, expected);
        }
    }
}
