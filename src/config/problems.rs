//! Collects everything that is wrong with the settings, so that it can be told at once.

use std::{cell::RefCell, path::Path};

const MAX_SHOWN: usize = 50;

pub struct Problems<'a> {
    path: &'a Path,
    text: &'a str,
    /// Each with its offset in the file, if it has one.
    found: RefCell<Vec<(Option<usize>, String)>>,
}

impl<'a> Problems<'a> {
    pub fn new(path: &'a Path, text: &'a str) -> Self {
        Self { path, text, found: RefCell::default() }
    }

    /// The line itself is never shown, as it may hold a key.
    pub fn add(&self, offset: Option<usize>, message: impl Into<String>) {
        self.found.borrow_mut().push((offset, message.into()));
    }

    pub fn is_empty(&self) -> bool {
        self.found.borrow().is_empty()
    }

    pub fn into_result(self) -> anyhow::Result<()> {
        let mut found = self.found.into_inner();
        found.sort_by_key(|(offset, _)| offset.unwrap_or(usize::MAX));
        let mut lines: Vec<_> = (found.iter().take(MAX_SHOWN))
            .map(|(offset, message)| match offset {
                Some(offset) => format!("{}:{}: {message}", self.path.display(), line_at(self.text, *offset)),
                None => message.clone(),
            })
            .collect();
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
}

pub fn line_at(text: &str, offset: usize) -> usize {
    1 + text.bytes().take(offset).filter(|&byte| byte == b'\n').count()
}

/// The candidate that `word` is most likely a slip for.
pub fn closest<'a>(word: &str, candidates: &[&'a str]) -> Option<&'a str> {
    let word = word.trim().to_lowercase();
    let distance = |candidate: &str| strsim::osa_distance(&word, &candidate.to_lowercase());
    let is_near = |candidate: &str| distance(candidate) <= (word.len() / 3).clamp(1, 3);
    let is_part = |candidate: &str| word.len() >= 3 && (candidate.contains(&word) || word.contains(candidate));
    let nearest =
        |test: &dyn Fn(&str) -> bool| candidates.iter().copied().filter(|c| test(c)).min_by_key(|c| distance(c));
    nearest(&is_near).or_else(|| nearest(&is_part))
}

/// A question where there is a likely slip, else the list.
pub fn suggestion(word: &str, candidates: &[&str]) -> String {
    match closest(word, candidates) {
        Some(candidate) => format!("did you mean `{}`?", candidate.escape_debug()),
        None if candidates.is_empty() => "none is defined".into(),
        None => format!("expected one of: {}", candidates.join(", ").escape_debug()),
    }
}

/// A value as a message may show it. People paste keys in the wrong place, and messages end up in logs.
pub fn quoted(value: &str) -> String {
    let is_random = |run: &str| run.len() >= 16 && run.bytes().any(|byte| byte.is_ascii_digit());
    let may_be_secret = value.len() > 200
        || value.contains(['@', '=', '?'])
        || ["sk-", "sk_", "Bearer "].iter().any(|prefix| value.starts_with(prefix))
        || value.split(|letter: char| !letter.is_ascii_alphanumeric()).any(is_random);
    if may_be_secret { "(not shown, as it may hold a key)".into() } else { format!("`{}`", value.escape_debug()) }
}
