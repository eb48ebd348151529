use std::path::Path;

use super::*;
use crate::calendar::period_holding;
use crate::{
    config::Period,
    ledger::tests::{Vary, key, request, usd},
    record::{Digest, RequestId, Usd},
};

const TENANTS: &str = "[tenants.a]\nkey_sha256 = 'aaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaaa'\n\
    [tenants.b]\nkey_sha256 = 'bbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbbb'";

pub fn config(text: &str) -> Config {
    Config::parse(&format!("{text}\n{TENANTS}"), Path::new("test.toml")).unwrap()
}

fn budgets(list: &str) -> Arc<Budgets> {
    Budgets::new(&config(&format!("budgets = [{list}]")))
}

fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

fn of_tenant(tenant: &str) -> Record {
    Record { tenant: Some(tenant.into()), ..request(0) }
}

fn with_user(user: &str, record: Record) -> Record {
    Record { labels: [("user".into(), user.into())].into(), ..record }
}

fn claim(budgets: &Budgets, record: &Record) -> Option<Claim> {
    budgets.claim(record, None)
}

fn begin(budgets: &Budgets, record: &Record, guess: Usd) -> Result<Option<Claim>, Admission> {
    let Some(mut claim) = claim(budgets, record) else { return Ok(None) };
    match claim.admit(guess, budgets.replicas(), Instant::now()) {
        Admission::Admitted => Ok(Some(claim)),
        other => Err(other),
    }
}

/// Runs a whole request, which goes to the ledger in `batch`. Returns false if it is not admitted.
pub fn spend_in(batch: i64, budgets: &Budgets, record: &Record, cost: &str) -> bool {
    let claim = begin(budgets, record, Usd::ZERO);
    claim.map(|claim| claim.map(|claim| claim.settle(usd(cost), batch))).is_ok()
}

fn spend(budgets: &Budgets, record: &Record, cost: &str) -> bool {
    spend_in(1, budgets, record, cost)
}

/// Lists the accounts of all budgets, as in `tenant=a 2.5`.
pub fn spent(budgets: &Budgets, now: Timestamp) -> Vec<String> {
    let accounts = budgets.statuses(now, 10).into_iter().flat_map(|status| status.accounts);
    accounts.map(|account| format!("{} {}", account.key, account.spent)).collect()
}

#[test]
fn periods_follow_the_calendar_through_changes_of_the_clocks() {
    use Period::*;
    for (zone, period, now, start, hours) in [
        ("Europe/Berlin", Day, "2026-03-29T12:00Z", "2026-03-28T23:00Z", 23),
        ("Europe/Berlin", Day, "2026-10-25T22:59Z", "2026-10-24T22:00Z", 25),
        ("Europe/Berlin", Hour, "2026-10-25T00:30Z", "2026-10-25T00:00Z", 1),
        ("Europe/Berlin", Hour, "2026-10-25T01:30Z", "2026-10-25T01:00Z", 1),
        ("America/New_York", Month, "2026-04-01T03:59Z", "2026-03-01T05:00Z", 31 * 24 - 1),
        ("Asia/Kathmandu", Hour, "2026-01-01T00:14:59.9Z", "2025-12-31T23:15Z", 1),
        // In Havana the clocks skip midnight in March, and repeat it in November.
        ("America/Havana", Day, "2026-03-08T12:00Z", "2026-03-08T05:00Z", 23),
        ("America/Havana", Day, "2024-11-03T05:30Z", "2024-11-03T04:00Z", 25),
        ("UTC", Month, "2028-02-29T23:59Z", "2028-02-01T00:00Z", 29 * 24),
    ] {
        let zone = config(&format!("timezone = '{zone}'")).timezone;
        let expected = time(start)..time(start) + Duration::from_hours(hours);
        assert_eq!(period_holding(period, &zone, time(now)), expected, "{period:?} at {now}");
    }
}

#[test]
fn a_days_budget_opens_again_at_local_midnight() {
    let budgets =
        Budgets::new(&config("timezone = 'Europe/Berlin'\nbudgets = { per = 'tenant', period = 'day', usd = 2 }"));
    let arriving = |at: &str| Record { arrived_at: time(at), ..of_tenant("a") };
    // This day has 25 hours.
    assert!(spend(&budgets, &arriving("2026-10-24T22:00Z"), "2.5"));
    for at in ["2026-10-25T00:00Z", "2026-10-25T22:00Z", "2026-10-25T22:59:59.999Z"] {
        let message =
            "the budget `tenant/day` is spent: $2.5 of $2 for tenant=a; it opens again at 2026-10-26 00:00 CET";
        assert_eq!(begin(&budgets, &arriving(at), Usd::ZERO).err(), Some(Admission::Refused(message.into())));
    }
    assert!(spend(&budgets, &arriving("2026-10-25T23:00Z"), "1"));
    assert_eq!(spent(&budgets, time("2026-10-25T23:00Z")), ["tenant=a 1"]);

    budgets.remove_idle_accounts(time("2026-10-26T00:00Z"), Instant::now());
    assert_eq!(spent(&budgets, time("2026-10-25T12:00Z")), [""; 0]);
    assert_eq!(spent(&budgets, time("2026-10-25T23:00Z")), ["tenant=a 1"]);
}

#[test]
fn a_request_waits_for_reservations_and_is_refused_only_for_spend() {
    let budgets = budgets("{ per = 'task', usd = 5 }, { per = 'all', period = 'day', usd = 100 }");
    let record = request(0).for_task("t");
    let large = begin(&budgets, &record, usd("50")).unwrap().unwrap();
    assert_eq!(begin(&budgets, &record, usd("1")).err(), Some(Admission::Wait));
    let reserved = |index: usize| budgets.statuses(record.arrived_at, 1)[index].accounts[0].reserved;
    assert_eq!(reserved(1), usd("50"), "a request that waits holds nothing");
    large.settle(usd("4"), 1);

    drop(begin(&budgets, &record, usd("1")).unwrap());
    assert_eq!([reserved(0), reserved(1)], [Usd::ZERO; 2]);
    assert!(spend(&budgets, &record, "1"));
    assert!(matches!(begin(&budgets, &record, Usd::ZERO), Err(Admission::Refused(_))));
    assert!(spend(&budgets, &request(0).for_task("bystander"), "1"));
    assert!(spend(&budgets, &of_tenant("b").for_task("t"), "1"), "each tenant has its own task ids");
}

/// The bound is the limit, plus the last request that was admitted, plus what those in flight cost beyond their guesses.
#[test]
fn spend_on_one_replica_ends_within_the_stated_bound() {
    for seed in 0..200 {
        let mut random = fastrand::Rng::with_seed(seed);
        let cents = |count: i128| Usd::from_picos(count * 10_i128.pow(10));
        let budgets = budgets("{ per = 'task', usd = 5 }");
        let record = request(0).for_task("t");
        let mut in_flight = Vec::<(Claim, i128, i128)>::new();
        let mut bound = 0;
        loop {
            let cost = random.i128(1..40);
            let guess = random.i128(0..80);
            match begin(&budgets, &record, cents(guess)) {
                Ok(claim) => {
                    bound = 500 + cost + in_flight.iter().map(|(_, cost, guess)| (cost - guess).max(0)).sum::<i128>();
                    in_flight.push((claim.unwrap(), cost, guess));
                }
                Err(Admission::Refused(_)) if in_flight.is_empty() => break,
                Err(_) => assert!(!in_flight.is_empty(), "it waits for nothing"),
            }
            if random.u8(..4) == 0 {
                let (claim, cost, _) = in_flight.swap_remove(random.usize(..in_flight.len()));
                claim.settle(cents(cost), random.i64(1..100));
            }
        }
        let spent = budgets.statuses(record.arrived_at, 1)[0].accounts[0].spent;
        assert!((cents(500)..cents(bound)).contains(&spent), "seed {seed}: {spent}");
    }
}

#[test]
fn replicas_share_what_is_left_and_reservations_learn_from_costs() {
    let admitted_at_once = |budgets: &Budgets, guess: &str| {
        let claims = (0..100).map_while(|_| begin(budgets, &request(0), usd(guess)).ok());
        claims.collect::<Vec<_>>().len()
    };
    let budgets = budgets("{ per = 'all', period = 'day', usd = 12 }");
    assert_eq!(admitted_at_once(&budgets, "1"), 12);
    budgets.ledger_was_read(Instant::now(), 2);
    assert_eq!(admitted_at_once(&budgets, "1"), 4);
    budgets.ledger_was_read(Instant::now(), 0);
    spend(&budgets, &request(0), "2");
    assert_eq!(admitted_at_once(&budgets, "0"), 5);
}

#[test]
fn a_guess_takes_the_dearest_backend_and_ignores_a_large_max_tokens() {
    let budgets = Budgets::new(&config(
        "budgets = { per = 'all', period = 'day', usd = 1 }
        backends = { cheap.url = 'http://a', dear.url = 'http://b', gpu = { url = 'http://c', hourly_usd = 9 } }
        prices.m = [{ input = 1, output = 2 }, { backend = 'dear', input = 3, output = 10 }]",
    ));
    let claim = claim(&budgets, &request(0)).unwrap();
    let guess = |backends: &[&str], model, max_tokens, choices| {
        let backends: Vec<_> = backends.iter().map(|&name| name.into()).collect();
        let size = RequestSize { prompt_tokens: 1000, max_tokens, choices };
        claim.guess_cost(&backends, Some(model), size, Timestamp::UNIX_EPOCH).to_string()
    };
    assert_eq!(guess(&["cheap", "dear"], "m", Some(128_000), 1), "0.013");
    assert_eq!(guess(&["cheap"], "m", Some(10), 3), "0.00106");
    assert_eq!(guess(&["cheap"], "m", None, 0), "0.001");
    assert_eq!([guess(&["gpu"], "m", None, 1), guess(&["dear"], "unpriced", None, 1)], ["0", "0"]);
}

#[test]
fn conditions_choose_the_traffic_and_a_warning_refuses_nothing() {
    let budgets = budgets(
        "{ per = 'label.user', period = 'day', usd = 1, where = ['tenant=a', 'tenant=b', 'label.user!=root'] },
        { per = 'all', period = 'day', usd = 1, where = ['label.user=(none)'], action = 'warn' }",
    );
    for _ in 0..2 {
        assert!(spend(&budgets, &of_tenant("a"), "1"));
        assert!(spend(&budgets, &with_user("root", of_tenant("a")), "1"));
        assert!(spend(&budgets, &with_user("ann", request(0)), "1"));
    }
    assert!(spend(&budgets, &with_user("ann", of_tenant("a")), "1"));
    assert!(!spend(&budgets, &with_user("ann", of_tenant("b")), "1"));
    let now = request(0).arrived_at;
    assert_eq!(spent(&budgets, now), ["label.user=ann 1", "all 2"]);
    let counts: Vec<_> = budgets.statuses(now, 1).iter().map(|status| (status.exhaustions, status.refusals)).collect();
    assert_eq!(counts, [(1, 1), (1, 0)]);
}

#[test]
fn a_reload_keeps_spend_and_reservations_under_a_new_limit() {
    let with_limit = |usd| {
        config(&format!("budgets = [{{ per = 'task', usd = {usd} }}, {{ per = 'all', period = 'day', usd = {usd} }}]"))
    };
    let budgets = Budgets::new(&with_limit(1));
    let record = request(0).for_task("t");
    let in_flight = begin(&budgets, &record, Usd::ZERO).unwrap().unwrap();
    assert!(spend(&budgets, &record, "1") && !spend(&budgets, &record, "1"));
    budgets.reload(&with_limit(3));
    in_flight.settle(usd("1"), 1);
    assert!(spend(&budgets, &record, "1") && !spend(&budgets, &record, "1"));
    assert_eq!(spent(&budgets, record.arrived_at), ["task=t 3", "all 3"]);
}

#[test]
fn a_flood_of_ids_and_labels_is_bounded_and_hides_no_large_spender() {
    const FLOOD: usize = 130_000;
    let budgets = budgets(
        "{ per = 'task', usd = 1 }, { per = 'label.user', period = 'day', usd = 1 },
        { per = 'tenant', period = 'day', usd = 14 }",
    );
    let runaway = with_user("runaway", of_tenant("a").for_task("runaway"));
    assert!(spend(&budgets, &runaway, "1"));
    let mut junk = runaway.clone();
    let admitted = (0..FLOOD + 10).filter(|number| {
        junk.task_id = number.to_string();
        junk.labels.insert("user".into(), number.to_string());
        spend(&budgets, &junk, "0.0001")
    });
    assert_eq!(admitted.count(), FLOOD);

    let statuses = budgets.statuses(runaway.arrived_at, 1);
    for status in &statuses[..2] {
        assert!(status.omitted < 115_000, "{}", status.omitted);
        assert_eq!(status.accounts[0].spent, usd("1"));
    }
    assert_eq!([statuses[1].forgotten, statuses[2].forgotten], [usd("0.0001"), Usd::ZERO]);
}

#[test]
fn a_step_takes_the_task_that_the_ledger_linked_or_else_the_one_that_this_replica_assumed() {
    let calls = conversations::Conversations::default();
    let [first, second, third] = [1, 2, 3].map(|byte| (Digest([byte; 16]), RequestId::generate()));
    let note = |(call, request), owner| calls.note(call, request, owner).map(|task| task.id.clone());
    let task_of = |answers: &[(Digest, RequestId)]| {
        let keys: Vec<_> = answers.iter().map(|&(call, _)| vec![call]).collect();
        calls.task_of(&keys).map_or(String::new(), |task| task.id.clone())
    };
    note(first, CallOwner::Unknown);
    note(second, CallOwner::Assumed(key("assumed").into()));
    note(second, CallOwner::Unknown);
    assert_eq!([task_of(&[first]), task_of(&[third, second, first])], ["", "assumed"]);

    assert_eq!(note(first, CallOwner::Linked(key("linked").into())), None);
    assert_eq!([task_of(&[first]), task_of(&[second, first])], ["", "linked"]);
    assert_eq!(note(second, CallOwner::Linked(key("linked").into())).as_deref(), Some("assumed"));

    // An identical run must not be charged to this one.
    note((first.0, RequestId::generate()), CallOwner::Unknown);
    calls.age();
    assert_eq!([task_of(&[third, first]), task_of(&[third, second])], ["", "linked"]);
    calls.age();
    assert_eq!(task_of(&[third, second]), "");
}

#[test]
fn a_step_that_is_stored_but_not_linked_yet_still_counts() {
    let mut account = account::Account::default();
    account.charge_step(usd("1"), 1);
    account.charge_step(usd("1"), 2);
    account.set_stored(Spend { usd: usd("1"), unpriced_requests: 0 }, 2);
    account.charge_step(usd("1"), 3);
    assert_eq!(account.spent(), usd("3"));
    account.set_stored(Spend { usd: usd("0.5"), unpriced_requests: 0 }, 100);
    assert_eq!(account.spent(), usd("0.5"));
}

#[test]
fn a_single_call_gets_no_account_and_only_a_budget_of_zero_refuses_it() {
    let open = budgets("{ per = 'task', usd = 1 }");
    assert!(spend(&open, &request(0), "2"));
    assert_eq!(spent(&open, Timestamp::UNIX_EPOCH), [""; 0]);
    assert!(!spend(&budgets("{ per = 'task', usd = 0 }"), &request(0), "2"));
}
