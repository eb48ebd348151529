//! Saves an evidence folder, from which someone else can reproduce a comparison. It holds no prompt, response, key or
//! password.

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};

use super::{Comparison, ComparisonSpec};
use crate::{
    config::{Backend, Config, Route, Slo},
    ledger::{
        self, Gaps, Ledger,
        summary::{TaskDimensions, task_tag},
    },
    record::Record,
    report::{
        Format, render,
        warmup::{self, is_warmup},
    },
};

const NOTES_TEMPLATE: &str = "\
# Notes

- What counts as success:
- The one thing that differs between A and B:
- Engines, versions, models and hardware:
- Host memory, and start-up time:
- How the prompts were chosen, and how many runs there were:
";

/// The folder to write. Call `check` before the comparison, so that a bad folder fails early, and `save` after it.
pub struct Evidence {
    pub dir: PathBuf,
    pub notes: Option<String>,
    /// False if no configuration file was given. The defaults are then left out, because the run may not have used
    /// them.
    pub knows_settings: bool,
}

/// A request or task in the format of `export`, with its side in the comparison.
#[derive(Serialize)]
struct Line<'a, T> {
    side: &'static str,
    warmup: bool,
    #[serde(flatten)]
    item: &'a T,
}

impl Evidence {
    /// Fails if saving could overwrite earlier evidence.
    pub fn check(&self) -> Result<()> {
        let is_free = !self.dir.exists() || fs::read_dir(&self.dir).is_ok_and(|mut entries| entries.next().is_none());
        ensure!(is_free, "{} exists and is not an empty folder; name a new one for the evidence", self.dir.display());
        Ok(())
    }

    /// Call this in the same ledger snapshot as `compare`, so that the records match the result.
    pub fn save(
        &self,
        ledger: &mut Ledger,
        config: &Config,
        spec: &ComparisonSpec,
        comparison: &Comparison,
    ) -> Result<()> {
        self.write_files(ledger, config, spec, comparison)
            .with_context(|| format!("cannot save the evidence in {}", self.dir.display()))
    }

    fn write_files(
        &self,
        ledger: &mut Ledger,
        config: &Config,
        spec: &ComparisonSpec,
        comparison: &Comparison,
    ) -> Result<()> {
        fs::create_dir_all(&self.dir)?;
        let settings = settings(if self.knows_settings { Some(config) } else { None }, spec);
        let notes = match &self.notes {
            Some(notes) => format!("{}\n", notes.trim_end()),
            None => NOTES_TEMPLATE.to_owned(),
        };
        let texts = [
            ("command.txt", command(ledger.name(), spec)),
            ("settings.json", serde_json::to_string_pretty(&settings)? + "\n"),
            ("comparison.json", render(comparison, Format::Json)?),
            ("comparison.md", render(comparison, Format::Markdown)?),
            ("notes.md", notes),
        ];
        for (name, text) in texts {
            File::create_new(self.dir.join(name))?.write_all(text.as_bytes())?;
        }
        save_records(&self.dir, ledger, spec, comparison)
    }
}

fn save_records(dir: &Path, ledger: &mut Ledger, spec: &ComparisonSpec, comparison: &Comparison) -> Result<()> {
    let sides = [("a", spec.filter_for(&spec.values[..1])), ("b", spec.filter_for(&spec.values[1..]))];
    let window = spec.window.since..spec.window.until;
    let counts_attempts = spec.query().counts_attempts();
    let label = warmup::dimension();

    let mut file = BufWriter::new(File::create_new(dir.join("requests.jsonl"))?);
    ledger.scan_requests(window.clone(), Gaps::With, |entry| {
        let record: &Record = &entry.record.without_error_messages();
        for (side, filter) in &sides {
            let has_attempt =
                counts_attempts && record.attempts.iter().any(|attempt| filter.matches_attempt(record, attempt));
            if has_attempt || filter.matches_request(record) {
                write_line(
                    &mut file,
                    Line { side, warmup: is_warmup(&label.of_record(record, None, &spec.filter.zone)), item: record },
                )?;
            }
        }
        Ok(())
    })?;
    file.flush()?;

    let mut file = BufWriter::new(File::create_new(dir.join("tasks.jsonl"))?);
    ledger.scan_tasks(window, |task| {
        let Some((side, _)) = sides.iter().find(|(_, filter)| filter.matches_task(&task)) else {
            return Ok(());
        };
        let warmup = is_warmup(&label.of_task(
            &task,
            &TaskDimensions::read(&task.dimensions).unwrap_or_default(),
            &spec.filter.zone,
        )) || comparison.has_warmup.get(&task_tag(task.key.tenant.as_deref(), &task.key.id))
            == Some(&true);
        write_line(&mut file, Line { side, warmup, item: &task })
    })?;
    Ok(file.flush()?)
}

fn write_line(file: &mut impl Write, line: Line<'_, impl Serialize>) -> Result<()> {
    serde_json::to_writer(&mut *file, &line)?;
    Ok(file.write_all(b"\n")?)
}

/// Returns the command line for the comparison. Its window is absolute, so that it gives the same result later.
fn command(ledger: &str, spec: &ComparisonSpec) -> String {
    let ComparisonSpec { window, filter, by, values } = spec;
    let flag = |name: &str, value: &str| format!("--{name} {}", shell_quote(value));
    let mut words = vec![
        flag("ledger", ledger),
        flag("since", &window.since.to_string()),
        flag("until", &window.until.to_string()),
    ];
    words.push(flag("tz", crate::report::text::zone_name(&filter.zone)));
    for condition in filter.texts() {
        words.push(flag("where", &condition));
    }
    words.push(flag("by", &by.to_string()));
    if values.iter().any(|value| value.starts_with('-')) {
        words.push("--".to_owned());
    }
    words.extend(values.iter().map(|value| shell_quote(value)));
    format!("streamgauge compare {}\n", words.join(" "))
}

fn shell_quote(word: &str) -> String {
    let is_plain = !word.is_empty()
        && word.chars().all(|character| character.is_ascii_alphanumeric() || "+,-./:=@_".contains(character));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

/// Returns the settings that affect the figures. URLs and headers are left out, because they may hold keys.
fn settings(config: Option<&Config>, spec: &ComparisonSpec) -> Value {
    let slo = |slo: &Option<Slo>| {
        slo.map(|Slo { ttft, first_answer, tpot, itl, max_gap, percentile }| {
            json!({"ttft_ms": ttft, "first_answer_ms": first_answer, "tpot_ms": tpot, "itl_ms": itl, "max_gap_ms": max_gap, "percentile": percentile})
        })
    };
    let backend = |backend: &Arc<Backend>| {
        json!({
            "name": backend.name,
            "provider": backend.provider,
            "hourly_usd": backend.hourly_usd,
            "weight": backend.weight,
            "max_in_flight": backend.max_in_flight,
            "ask_for_usage": backend.ask_for_usage,
        })
    };
    let route = |route: &Route| {
        json!({
            "model": route.model.pattern(),
            "backends": route.backends,
            "fallbacks": route.fallbacks.iter().map(|fallback| json!({"backend": fallback.backend, "model": fallback.model})).collect::<Vec<_>>(),
            "max_attempts": route.max_attempts,
            "first_token_timeout_ms": route.first_token_timeout.map(|timeout| timeout.as_millis() as u64),
            "stall_timeout_ms": route.stall_timeout.map(|timeout| timeout.as_millis() as u64),
            "slo": slo(&route.slo),
        })
    };
    let tasks = |config: &Config| json!({"idle_timeout_ms": config.tasks.idle_timeout.as_millis() as u64, "infer": config.tasks.infer});
    json!({
        "versions": {
            "streamgauge": env!("CARGO_PKG_VERSION"),
            "ledger_format": ledger::FORMAT,
            "system": format!("{} {}", std::env::consts::OS, std::env::consts::ARCH),
        },
        "by": spec.by,
        "a": spec.values[0],
        "b": spec.values[1],
        "backends": config.map(|config| Vec::from_iter(config.backends.iter().map(backend))),
        "routes": config.map(|config| Vec::from_iter(config.routes.iter().map(route))),
        "slo": config.and_then(|config| slo(&config.slo)),
        "tasks": config.map(tasks),
    })
}
