//! Typed access to TOML tables, key by key.
//!
//! A bad value is reported and then reads as absent, so that one pass over the file finds every error.

use std::{cell::RefCell, ops::RangeInclusive, path::PathBuf, time::Duration};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    context::LoadContext,
    problems::{quoted, suggestion},
    values,
};
use crate::record::Usd;

/// TOML puts a key that is added at the end of a file into the last table. That surprises people, so these keys get
/// their own advice when they turn up inside a table.
const TOP_LEVEL_KEYS: [&str; 13] = [
    "listen",
    "admin_listen",
    "ledger",
    "workers",
    "admin_token_env",
    "admin_token_file",
    "allow_anonymous",
    "record_error_messages",
    "cors_origins",
    "access_log",
    "drain_timeout",
    "catalog_file",
    "timezone",
];

#[cfg(test)]
thread_local! {
    /// Every key that a load on this thread asked for. A test compares them with the reference page.
    pub static KNOWN_KEYS: RefCell<std::collections::BTreeSet<&'static str>> = RefCell::default();
}

/// A TOML value with its path and position, so that an error can name both.
///
/// Each typed accessor, such as `boolean` or `duration`, either returns the value, or reports an error to the context
/// and returns `None`.
#[derive(Clone)]
pub struct Value<'a> {
    pub context: &'a LoadContext<'a>,
    /// The dotted path, such as `backends.gpu-a.url`. It is empty for the root.
    name: String,
    /// The byte offset in the file.
    pub offset: usize,
    value: &'a DeValue<'a>,
}

/// A table with a fixed set of keys, which remembers the keys that its reader asks for.
///
/// `Value::table` creates it, runs the reader, and then reports every other key as unknown. A reader must therefore ask
/// for each of its keys on every path.
pub struct Table<'a> {
    /// The table as a whole, for errors that concern no single key.
    pub value: Value<'a>,
    entries: &'a DeTable<'a>,
    known_keys: RefCell<Vec<&'static str>>,
}

impl<'a> Value<'a> {
    pub fn root(context: &'a LoadContext<'a>, value: &'a DeValue<'a>) -> Self {
        Self { context, name: String::new(), offset: 0, value }
    }

    pub fn error(&self, message: impl std::fmt::Display) {
        let separator = if self.name.is_empty() { "" } else { ": " };
        self.context.problems.add(Some(self.offset), format!("{}{separator}{message}", self.name));
    }

    /// Reports an error, and returns `None` for the caller to pass on.
    pub fn reject<T>(&self, message: impl std::fmt::Display) -> Option<T> {
        self.error(message);
        None
    }

    /// Like `Result::ok`, but reports the error.
    pub fn ok_or_report<T>(&self, result: Result<T, String>) -> Option<T> {
        match result {
            Ok(value) => Some(value),
            Err(message) => self.reject(message),
        }
    }

    fn expected<T>(&self, what: &str) -> Option<T> {
        let found = self.value.type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.reject(format!("expected {what}, not {article} {found}"))
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    /// Parses a string. `example` is shown in the error for a value of any other type.
    pub fn parsed<T>(&self, example: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        match self.value.as_str() {
            Some(text) => self.ok_or_report(parse(text)),
            None => self.expected(&format!("text in quotes, such as \"{example}\"")),
        }
    }

    pub fn text(&self) -> Option<String> {
        match self.value.as_str() {
            Some(text) if text.trim().is_empty() => self.reject("is empty; give a value or remove it"),
            Some(text) => Some(text.to_owned()),
            None => self.expected("text in quotes"),
        }
    }

    pub fn one_of(&self, choices: &[&'static str]) -> Option<&'static str> {
        self.parsed(choices.first().unwrap_or(&""), |text| {
            let choice = choices.iter().copied().find(|choice| *choice == text);
            choice.ok_or_else(|| format!("{} is not known; {}", quoted(text), suggestion(text, choices)))
        })
    }

    pub fn boolean(&self) -> Option<bool> {
        self.value.as_bool().or_else(|| self.expected("true or false, without quotes"))
    }

    /// Returns a number as decimal text, which has not been rounded to a float.
    fn digits(&self) -> Option<String> {
        match self.value {
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
            }
            DeValue::Float(number) => Some(number.as_str().to_owned()),
            _ => None,
        }
    }

    pub fn integer<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Option<T> {
        let Some(digits) = self.digits() else { return self.expected("a whole number, without quotes") };
        let count = digits.parse().ok().filter(|count| range.contains(count)).and_then(|count| T::try_from(count).ok());
        self.ok_or_report(
            count.ok_or_else(|| format!("must be a whole number from {} to {}", range.start(), range.end())),
        )
    }

    /// Unlike the other accessors, this reports no error.
    pub fn as_number(&self) -> Option<f64> {
        self.digits()?.parse().ok()
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Option<f64> {
        let Some(digits) = self.digits() else { return self.expected("a number, without quotes") };
        let number = digits.parse().ok().filter(|number| range.contains(number));
        self.ok_or_report(number.ok_or_else(|| format!("must be a number from {} to {}", range.start(), range.end())))
    }

    /// The amount is parsed from the digits in the file, so it is exact.
    pub fn usd(&self) -> Option<Usd> {
        match self.digits().or_else(|| self.value.as_str().map(str::to_owned)) {
            Some(digits) => self.ok_or_report(values::parse_price(&digits)),
            None => self.expected("an amount of dollars, such as 2.5"),
        }
    }

    pub fn budget_usd(&self) -> Option<Usd> {
        match self.digits().or_else(|| self.value.as_str().map(str::to_owned)) {
            Some(digits) if digits.trim().starts_with('-') => {
                self.reject("a budget cannot be negative; write 0 to refuse everything")
            }
            _ => self.usd(),
        }
    }

    pub fn duration_or_zero(&self) -> Option<Duration> {
        match self.digits() {
            Some(digits) => self.ok_or_report(values::parse_duration(&digits)),
            None => self.parsed("30s", values::parse_duration),
        }
    }

    pub fn duration(&self) -> Option<Duration> {
        let duration = self.duration_or_zero()?;
        if duration.is_zero() {
            return self.reject("must be longer than zero");
        }
        Some(duration)
    }

    /// A duration that refuses the unit `m`. Whoever writes `13m` means months, and 13 minutes would erase a ledger.
    pub fn retention(&self) -> Option<Duration> {
        let duration = self.duration()?;
        if self.text()?.trim().ends_with(['m', 'M']) {
            return self.reject("`m` is minutes, not months; write days, such as \"400d\"");
        }
        Some(duration)
    }

    pub fn size<T: TryFrom<u64>>(&self, at_least: u64) -> Option<T> {
        let size = match self.digits() {
            Some(digits) => self.ok_or_report(values::parse_size(&digits))?,
            None => self.parsed("64MiB", values::parse_size)?,
        };
        match T::try_from(size) {
            Ok(converted) if size >= at_least => Some(converted),
            _ => self.reject(format!("must be at least {at_least} bytes")),
        }
    }

    /// Accepts a TOML date or time, whether or not it is quoted.
    pub fn time(&self) -> Option<jiff::Timestamp> {
        match self.value {
            DeValue::Datetime(time) => self.ok_or_report(values::parse_time(&time.to_string())),
            _ => self.parsed("2026-03-01", values::parse_time),
        }
    }

    /// A relative path starts at the file's directory, so that every command finds the same file wherever it is run.
    pub fn path(&self) -> Option<PathBuf> {
        self.text().map(|path| self.context.base_dir.join(path))
    }

    /// Returns the items of a list. Any other value counts as a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item =
            |item: &'a Spanned<DeValue>| Self { offset: item.span().start, value: item.get_ref(), ..self.clone() };
        match self.value {
            DeValue::Array(items) => items.iter().map(item).collect(),
            _ => vec![self.clone()],
        }
    }

    /// Returns the entries of a table whose keys the user chooses, such as `[backends]`, in the order of the file.
    pub fn entries(&self) -> Vec<(&'a str, Self)> {
        let Some(table) = self.value.as_table().or_else(|| self.expected("a table of names")) else { return vec![] };
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| (&**key.get_ref(), self.child(key.get_ref(), key.span().start, value)))
            .collect();
        entries.sort_by_key(|(_, value)| value.offset);
        entries
    }

    /// Runs `read` on a table with a fixed set of keys. Any key that it does not ask for is an error.
    pub fn table<T>(&self, read: impl FnOnce(&Table<'a>) -> T) -> Option<T> {
        let entries = self.value.as_table().or_else(|| self.expected("a table"))?;
        let table = Table { value: self.clone(), entries, known_keys: RefCell::default() };
        let result = read(&table);
        table.reject_unknown_keys();
        Some(result)
    }

    fn child(&self, key: &str, offset: usize, value: &'a Spanned<DeValue>) -> Self {
        let is_bare = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let key = if is_bare && !key.is_empty() { key.to_owned() } else { format!("{key:?}") };
        let name = if self.name.is_empty() { key } else { format!("{}.{key}", self.name) };
        Self { context: self.context, name, offset, value: value.get_ref() }
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &'static str) -> Option<Value<'a>> {
        self.known_keys.borrow_mut().push(key);
        let (written, value) = self.entries.get_key_value(key)?;
        Some(self.value.child(key, written.span().start, value))
    }

    pub fn read<T>(&self, key: &'static str, read: impl FnOnce(&Value<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    /// Replaces the default in `target` if the key is present and valid.
    pub fn set<T>(&self, key: &'static str, target: &mut T, read: impl FnOnce(&Value<'a>) -> Option<T>) {
        if let Some(value) = self.read(key, read) {
            *target = value;
        }
    }

    /// Returns the items of a list, or nothing if the key is absent.
    pub fn list(&self, key: &'static str) -> Vec<Value<'a>> {
        self.get(key).map(|list| list.items()).unwrap_or_default()
    }

    /// Returns the entries of a table whose keys the user chooses, or nothing if the key is absent.
    pub fn map(&self, key: &'static str) -> Vec<(&'a str, Value<'a>)> {
        self.get(key).map(|table| table.entries()).unwrap_or_default()
    }

    pub fn section(&self, key: &'static str, read: impl FnOnce(&Self)) {
        self.read(key, |value| value.table(read));
    }

    pub fn required(&self, key: &'static str, example: &str) -> Option<Value<'a>> {
        let value = self.get(key);
        if value.is_none() {
            self.value.error(format!("has no `{key}`; add a line such as {key} = \"{example}\""));
        }
        value
    }

    fn reject_unknown_keys(&self) {
        let mut known = self.known_keys.take();
        known.sort_unstable();
        known.dedup();
        #[cfg(test)]
        KNOWN_KEYS.with_borrow_mut(|keys| keys.extend(&known));
        for (key, value) in self.value.entries() {
            if known.contains(&key) {
                continue;
            }
            let variable = format!("{key}_env");
            let advice = if known.contains(&&*variable) {
                format!("secrets stay out of this file: name a variable with `{variable}`, or a file with `{key}_file`")
            } else if !self.value.name.is_empty() && TOP_LEVEL_KEYS.contains(&key) {
                "it belongs at the top of the file, above the first [table]".into()
            } else {
                suggestion(key, &known)
            };
            // The error has the table's name and the key's line.
            let location = Value { offset: value.offset, ..self.value.clone() };
            location.error(format!("unknown key {}; {advice}", quoted(key)));
        }
    }
}
