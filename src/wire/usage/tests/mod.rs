mod extractors;
mod shapes;

use serde_json::Value;

use super::*;

/// The attempt that a reader makes of some JSON.
fn read(reader: impl FnOnce(&mut UsageReport, Json) -> bool, usage: &Value) -> Attempt {
    let mut report = UsageReport::default();
    reader(&mut report, Json::parse(usage.to_string().as_bytes()).unwrap());
    assert!(!report.had_bad_figure, "{usage}");
    let mut attempt = Attempt { usage: report.counts(), engine: report.engine, ..Attempt::default() };
    report.describe(&mut attempt);
    attempt
}
