use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde_json::{Map, Value as Json, json};

use crate::{
    ledger::{
        Batch, HourlyReading, Ledger,
        sql::{Database, Value},
        tests::{ALL_TIME, Site, Vary, at, full_record, request, usd},
    },
    record::{Attempt, Cost, CostSource, Elapsed, Endpoint, Outcome, Record, Usd, Verdict},
};

/// The fields of the exports that no view has: lists, nested objects, and a detail of the proxy's own clock.
const LEFT_OUT: [&str; 7] =
    ["gaps_ms", "stalls", "other_models", "extra_rates_usd", "usd_per_million_tokens", "waste_usd", "arrival_clock"];

impl Ledger {
    /// Returns the rows of a view as JSON objects.
    pub fn view(&mut self, name: &str, order: &str) -> Vec<Json> {
        if self.sql.database() == Database::Postgres {
            let statement = format!("SELECT CAST(row_to_json(found) AS TEXT) FROM {name} AS found ORDER BY {order}");
            return self.sql.rows(&statement, &[], |row| Ok(serde_json::from_str(row.text(0)?)?)).unwrap();
        }
        let columns = self.sql.0.columns(name).unwrap();
        let rows = self.sql.rows(&format!("SELECT * FROM {name} ORDER BY {order}"), &[], |row| {
            let fields = columns.iter().enumerate().map(|(index, name)| {
                let value = match row.owned(index) {
                    Value::Null => Json::Null,
                    Value::Int(int) => int.into(),
                    Value::Real(real) => real.into(),
                    Value::Text(text) if text.starts_with('{') => serde_json::from_str(&text).unwrap(),
                    Value::Text(text) => text.into(),
                    Value::Blob(_) => panic!("{name} is binary"),
                };
                (name.clone(), value)
            });
            Ok(Json::Object(Map::from_iter(fields)))
        });
        rows.unwrap()
    }

    /// Checks that the views of requests, attempts and tasks hold what the exports would.
    pub fn assert_views_equal_exports(&mut self) {
        let records: Vec<_> = self.all_entries().into_iter().map(|entry| entry.record).collect();
        let requests = records.iter().map(|record| {
            let mut request = json!(record);
            request["attempts"] = record.attempts.len().into();
            request
        });
        assert_rows(&self.view("requests_v1", "arrived_at_us, id"), requests.collect());

        let attempts = records.iter().flat_map(|record| {
            record.attempts.iter().enumerate().map(|(index, attempt)| {
                let request = json!(*record);
                let mut attempt = json!(attempt);
                attempt["attempt"] = index.into();
                attempt["request_id"] = request["id"].clone();
                attempt["requested_model"] = request["model"].clone();
                for name in ["arrived_at", "task_id", "call_id", "tenant", "task_type", "labels", "api"] {
                    attempt[name] = request[name].clone();
                }
                attempt
            })
        });
        assert_rows(&self.view("attempts_v1", "arrived_at_us, request_id, attempt"), attempts.collect());

        let mut tasks = self.all_tasks();
        tasks.sort_by_key(|task| (task.ended_at, task.started_at));
        assert_rows(&self.view("tasks_v1", "ended_at_us, started_at"), tasks.iter().map(|task| json!(task)).collect());
    }
}

fn assert_rows(found: &[Json], exported: Vec<Json>) {
    assert_eq!(found.len(), exported.len());
    for (found, exported) in found.iter().zip(&exported) {
        for (name, exported) in
            exported.as_object().unwrap().iter().filter(|(name, _)| !LEFT_OUT.contains(&name.as_str()))
        {
            let found = found.get(name).unwrap_or_else(|| panic!("the view has no column {name}"));
            assert_eq!(comparable(name, found), comparable(name, exported), "{name}");
        }
    }
}

/// Removes the differences between the types of the exports and those of the two databases.
fn comparable(name: &str, value: &Json) -> Json {
    match value {
        Json::Bool(flag) => f64::from(*flag).into(),
        Json::Number(number) => format!("{:.12e}", number.as_f64().unwrap()).parse::<f64>().unwrap().into(),
        Json::String(amount) if name.ends_with("_usd") => comparable(name, &amount.parse::<f64>().unwrap().into()),
        Json::String(time) if name.ends_with("_at") => {
            let in_utc = || time.parse::<DateTime>().and_then(|time| TimeZone::UTC.to_timestamp(time));
            time.parse::<Timestamp>().or_else(|_| in_utc()).unwrap().as_microsecond().into()
        }
        _ => value.clone(),
    }
}

#[test]
fn the_views_equal_the_exports_through_joins_verdicts_and_repricing() {
    let site = Site::new();
    let mut server = site.replica();
    let mut failed_over = full_record();
    failed_over
        .attempts
        .insert(0, Attempt { backend: "down".into(), outcome: Outcome::Unreachable, ..Attempt::default() });
    let refused = Record { attempts: Vec::new(), fingerprint: None, ..request(20).ended_as(Outcome::Refused) };
    let tries = [request(0).counted(0).failing(503), request(600).counted(1)];
    server.store(2000, &[&failed_over, &refused, &tries[0], &tries[1]]);
    server.ledger.assert_views_equal_exports();

    server.judge(3000, &tries[1].task_id, Verdict::Failure);
    let corrections = server.ledger.all_entries().into_iter().map(|before| {
        let mut after = before.clone();
        for attempt in &mut after.record.attempts {
            attempt.cost.usd = Some(usd("12345678.000000000001"));
        }
        (before, after)
    });
    server.ledger.correct_costs(&corrections.collect::<Vec<_>>()).unwrap();
    server.ledger.assert_views_equal_exports();
    let tasks = server.ledger.view("tasks_v1", "ended_at_us");
    let column = |name: &str| Json::from_iter(tasks.iter().map(|task| task[name].clone()));
    assert_eq!(column("verdict"), json!(["failure", "failure", null]));
    assert_eq!(column("backend"), json!([null, "gpu", "(mixed)"]));
}

#[test]
fn no_label_makes_the_labels_unreadable() {
    let site = Site::new();
    let mut server = site.replica();
    let labels = [("a\0".to_owned(), "\"'\\u0000\0".to_owned())].into();
    server.store(500, &[&Record { labels, ..request(0) }]);
    for view in ["requests_v1", "attempts_v1", "tasks_v1"] {
        assert_eq!(server.ledger.view(view, "labels")[0]["labels"], json!({"a\u{fffd}": "\"'\\u0000\u{fffd}"}));
    }
}

#[test]
fn idle_cost_is_final_once_the_requests_of_its_minute_have_their_shares() {
    let site = Site::new();
    let mut server = site.replica();
    let busy = Elapsed::from_millis(100);
    let reading = HourlyReading {
        endpoint: Endpoint { backend: "gpu".into(), instance: None },
        hourly_price: Some(usd("3600")),
        from: at(0),
        length: Elapsed::from_millis(1000),
        busy,
        attempt_time: busy,
    };
    let mut record = request(0);
    record.attempts[0].cost = Cost { source: CostSource::Hourly, pending: true, ..Cost::default() };
    server.send(1000, Batch { records: vec![record], hourly_readings: vec![reading], ..Batch::default() });
    assert_rows(&server.ledger.view("idle_costs_v1", "minute"), vec![json!({"cost_final": false})]);

    server.tick(2000);
    let mut idle = Usd::ZERO;
    server.ledger.hourly_use(ALL_TIME, at(2000), |used| idle += used.idle).unwrap();
    assert_eq!(idle, usd("0.9"));
    let expected = json!({
        "minute_us": at(0).as_microsecond(), "backend": "gpu", "instance": null, "watched_ms": 1000, "busy_ms": 100,
        "cost_usd": idle, "allocated_cost_usd": "0.1", "cost_final": true,
    });
    assert_rows(&server.ledger.view("idle_costs_v1", "minute"), vec![expected]);
}
