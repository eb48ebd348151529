//! Collects every error in the settings, so that the user sees them all at once.

use std::{cell::RefCell, path::Path};

const MAX_SHOWN: usize = 50;

/// Owns the errors of one load. Readers call `add` in any order, and `into_result` sorts the errors by line.
pub struct Problems<'a> {
    path: &'a Path,
    text: &'a str,
    found: RefCell<Vec<Problem>>,
}

struct Problem {
    /// The byte offset in the file. An error in a flag or a variable has none.
    offset: Option<usize>,
    message: String,
}

impl<'a> Problems<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        Self { path, text, found: RefCell::default() }
    }

    pub fn add(&self, offset: Option<usize>, message: impl Into<String>) {
        self.found.borrow_mut().push(Problem { offset, message: message.into() });
    }

    pub fn is_empty(&self) -> bool {
        self.found.borrow().is_empty()
    }

    pub fn into_result(self) -> anyhow::Result<()> {
        let mut found = self.found.take();
        found.sort_by_key(|problem| problem.offset.unwrap_or(usize::MAX));
        let mut lines: Vec<_> = found.iter().take(MAX_SHOWN).map(|problem| self.describe(problem)).collect();
        lines.dedup();
        if found.len() > MAX_SHOWN {
            lines.push(format!("and {} more", found.len() - MAX_SHOWN));
        }
        match lines.as_slice() {
            [] => Ok(()),
            [line] => anyhow::bail!("{line}"),
            _ => anyhow::bail!("the configuration has errors:\n  {}", lines.join("\n  ")),
        }
    }

    /// Gives the line's number but never its text, which may hold a key.
    fn describe(&self, problem: &Problem) -> String {
        match problem.offset {
            Some(offset) => format!("{}:{}: {}", self.path.display(), line_at(self.text, offset), problem.message),
            None => problem.message.clone(),
        }
    }
}

/// Returns the number, counted from 1, of the line that holds the byte at `offset`.
pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// Asks "did you mean" if `unknown` looks like a typo of a candidate, and lists the candidates otherwise.
pub fn suggestion(unknown: &str, candidates: &[&str]) -> String {
    match closest(unknown, candidates) {
        Some(candidate) => format!("did you mean `{}`?", candidate.escape_debug()),
        None if candidates.is_empty() => "none is defined".into(),
        None => format!("expected one of: {}", candidates.join(", ").escape_debug()),
    }
}

/// Finds a candidate within a few edits of `unknown`, or else one that contains it or is contained in it.
fn closest<'a>(unknown: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let unknown = unknown.trim().to_lowercase();
    let distance = |candidate: &&str| strsim::osa_distance(&unknown, &candidate.to_lowercase());
    let nearest = candidates.iter().copied().min_by_key(distance)?;
    let max_edits = (unknown.len() / 3).clamp(1, 3);
    if distance(&nearest) <= max_edits {
        return Some(nearest);
    }
    if unknown.len() < 3 {
        return None;
    }
    let overlaps = |candidate: &&str| candidate.contains(&unknown) || unknown.contains(candidate);
    candidates.iter().copied().filter(overlaps).min_by_key(distance)
}

/// Quotes a value for an error message, or redacts it if it looks like a secret. People paste keys in the wrong place,
/// and error messages end up in logs.
pub fn quoted(value: &str) -> String {
    let looks_random = |run: &str| run.len() >= 16 && run.bytes().any(|byte| byte.is_ascii_digit());
    let may_be_secret = value.len() > 200
        || value.contains(['@', '=', '?'])
        || ["sk-", "sk_", "Bearer "].iter().any(|prefix| value.starts_with(prefix))
        || value.split(|letter: char| !letter.is_ascii_alphanumeric()).any(looks_random);
    if may_be_secret { "(not shown, as it may hold a key)".into() } else { format!("`{}`", value.escape_debug()) }
}
