//! Reads TOML tables key by key. A bad value is noted and reads as absent, so that one pass finds every error.

use std::{
    cell::{Cell, RefCell},
    ops::RangeInclusive,
    path::{Path, PathBuf},
    time::Duration,
};

use toml::{
    Spanned,
    de::{DeTable, DeValue},
};

use super::{
    Environment,
    problems::{Problems, quoted, suggestion},
    values,
};
use crate::record::Usd;

/// What all the parts of one reading share.
pub struct Reading<'a> {
    pub problems: Problems<'a>,
    pub environment: Environment<'a>,
    /// False for commands that only use the ledger.
    pub is_serving: bool,
    /// Where `listen` and `admin_listen` stand in the file, unless they were overridden.
    pub listen_at: Cell<Option<usize>>,
    pub admin_listen_at: Cell<Option<usize>>,
    pub names_admin_token: Cell<bool>,
    folder: &'a Path,
}

impl<'a> Reading<'a> {
    pub fn new(problems: Problems<'a>, path: &'a Path, environment: Environment<'a>, is_serving: bool) -> Self {
        Self {
            problems,
            environment,
            is_serving,
            listen_at: None.into(),
            admin_listen_at: None.into(),
            names_admin_token: false.into(),
            folder: path.parent().unwrap_or(Path::new("")),
        }
    }
}

#[derive(Clone)]
pub struct Value<'a> {
    pub reading: &'a Reading<'a>,
    /// Such as `backends.gpu-a.url`.
    name: String,
    pub offset: usize,
    value: &'a DeValue<'a>,
}

pub struct Table<'a> {
    /// The table as a whole.
    pub value: Value<'a>,
    entries: &'a DeTable<'a>,
    asked: RefCell<Vec<&'static str>>,
}

impl<'a> Value<'a> {
    pub fn root(reading: &'a Reading<'a>, value: &'a DeValue<'a>) -> Self {
        Self { reading, name: String::new(), offset: 0, value }
    }

    pub fn error(&self, message: impl std::fmt::Display) {
        let separator = if self.name.is_empty() { "" } else { ": " };
        self.reading.problems.add(Some(self.offset), format!("{}{separator}{message}", self.name));
    }

    pub fn checked<T>(&self, result: Result<T, String>) -> Option<T> {
        result.map_err(|message| self.error(message)).ok()
    }

    fn expected<T>(&self, what: &str) -> Option<T> {
        let found = self.value.type_str();
        let article = if found.starts_with(['a', 'i']) { "an" } else { "a" };
        self.checked(Err(format!("expected {what}, not {article} {found}")))
    }

    pub fn is_table(&self) -> bool {
        self.value.is_table()
    }

    /// A string, given to `parse`. `example` is for the message about any other type.
    pub fn parsed<T>(&self, example: &str, parse: impl FnOnce(&str) -> Result<T, String>) -> Option<T> {
        match self.value.as_str() {
            Some(text) => self.checked(parse(text)),
            None => self.expected(&format!("text in quotes, such as \"{example}\"")),
        }
    }

    pub fn text(&self) -> Option<String> {
        match self.value.as_str() {
            Some(text) if text.trim().is_empty() => self.checked(Err("is empty; give a value or remove it".into())),
            Some(text) => Some(text.to_owned()),
            None => self.expected("text in quotes"),
        }
    }

    pub fn one_of(&self, words: &[&'static str]) -> Option<&'static str> {
        self.parsed(words.first().unwrap_or(&""), |text| {
            let word = words.iter().copied().find(|word| *word == text);
            word.ok_or_else(|| format!("{} is not known; {}", quoted(text), suggestion(text, words)))
        })
    }

    pub fn flag(&self) -> Option<bool> {
        self.value.as_bool().or_else(|| self.expected("true or false, without quotes"))
    }

    /// A number as it was written, in decimal.
    fn digits(&self) -> Option<String> {
        match self.value {
            DeValue::Integer(number) => {
                i128::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
            }
            DeValue::Float(number) => Some(number.as_str().to_owned()),
            _ => None,
        }
    }

    pub fn count<T: TryFrom<u64>>(&self, range: RangeInclusive<u64>) -> Option<T> {
        let Some(digits) = self.digits() else { return self.expected("a whole number, without quotes") };
        let count = digits.parse().ok().filter(|count| range.contains(count)).and_then(|count| T::try_from(count).ok());
        self.checked(count.ok_or_else(|| format!("must be a whole number from {} to {}", range.start(), range.end())))
    }

    pub fn number(&self, range: RangeInclusive<f64>) -> Option<f64> {
        let Some(digits) = self.digits() else { return self.expected("a number, without quotes") };
        let number = digits.parse().ok().filter(|number| range.contains(number));
        self.checked(number.ok_or_else(|| format!("must be a number from {} to {}", range.start(), range.end())))
    }

    /// From the digits in the file, never through a float.
    pub fn usd(&self) -> Option<Usd> {
        match self.digits().or_else(|| self.value.as_str().map(str::to_owned)) {
            Some(digits) => self.checked(values::parse_price(&digits)),
            None => self.expected("an amount of dollars, such as 2.5"),
        }
    }

    pub fn duration_or_zero(&self) -> Option<Duration> {
        match self.digits() {
            Some(digits) => self.checked(values::parse_duration(&digits)),
            None => self.parsed("30s", values::parse_duration),
        }
    }

    pub fn duration(&self) -> Option<Duration> {
        let duration = self.duration_or_zero()?;
        self.checked(if duration.is_zero() { Err("must be longer than zero".into()) } else { Ok(duration) })
    }

    /// Nobody means minutes here, and to take months for minutes would erase a ledger.
    pub fn retention(&self) -> Option<Duration> {
        let (duration, is_in_minutes) = (self.duration()?, self.text()?.trim().ends_with(['m', 'M']));
        self.checked(if is_in_minutes {
            Err("`m` is minutes, not months; write days, such as \"400d\"".into())
        } else {
            Ok(duration)
        })
    }

    pub fn size<T: TryFrom<u64>>(&self, at_least: u64) -> Option<T> {
        let size = match self.digits() {
            Some(digits) => self.checked(values::parse_size(&digits)),
            None => self.parsed("64MiB", values::parse_size),
        }?;
        let fitting = T::try_from(size).ok().filter(|_| size >= at_least);
        self.checked(fitting.ok_or_else(|| format!("must be at least {at_least} bytes")))
    }

    /// A TOML date or time, quoted or not.
    pub fn time(&self) -> Option<jiff::Timestamp> {
        match self.value {
            DeValue::Datetime(time) => self.checked(values::parse_time(&time.to_string())),
            _ => self.parsed("2026-03-01", values::parse_time),
        }
    }

    /// Relative to the folder of the file, so that every command finds the same one from anywhere.
    pub fn path(&self) -> Option<PathBuf> {
        self.text().map(|path| self.reading.folder.join(path))
    }

    /// The items of a list. Anything else is a list of one.
    pub fn items(&self) -> Vec<Self> {
        let item =
            |item: &'a Spanned<DeValue>| Self { offset: item.span().start, value: item.get_ref(), ..self.clone() };
        match self.value {
            DeValue::Array(items) => items.iter().map(item).collect(),
            _ => vec![self.clone()],
        }
    }

    /// A table whose keys the user chose, in the order of the file.
    pub fn named(&self) -> Vec<(&'a str, Self)> {
        let Some(table) = self.value.as_table().or_else(|| self.expected("a table of names")) else { return vec![] };
        let mut entries: Vec<_> = table
            .iter()
            .map(|(key, value)| (&**key.get_ref(), self.child(key.get_ref(), key.span().start, value)))
            .collect();
        entries.sort_by_key(|(_, value)| value.offset);
        entries
    }

    /// Any key that `read` does not ask for is an error.
    pub fn table<T>(&self, read: impl FnOnce(&Table<'a>) -> T) -> Option<T> {
        let entries = self.value.as_table().or_else(|| self.expected("a table"))?;
        let table = Table { value: self.clone(), entries, asked: RefCell::default() };
        let result = read(&table);
        table.reject_unknown_keys();
        Some(result)
    }

    fn child(&self, key: &str, offset: usize, value: &'a Spanned<DeValue>) -> Self {
        let is_bare = key.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
        let key = if is_bare && !key.is_empty() { key.to_owned() } else { format!("{key:?}") };
        let name = if self.name.is_empty() { key } else { format!("{}.{key}", self.name) };
        Self { reading: self.reading, name, offset, value: value.get_ref() }
    }
}

impl<'a> Table<'a> {
    pub fn get(&self, key: &'static str) -> Option<Value<'a>> {
        self.asked.borrow_mut().push(key);
        let (written, value) = self.entries.get_key_value(key)?;
        Some(self.value.child(key, written.span().start, value))
    }

    pub fn read<T>(&self, key: &'static str, read: impl FnOnce(&Value<'a>) -> Option<T>) -> Option<T> {
        read(&self.get(key)?)
    }

    /// Replaces the default in `target` if the key is there.
    pub fn set<T>(&self, key: &'static str, target: &mut T, read: impl FnOnce(&Value<'a>) -> Option<T>) {
        if let Some(value) = self.read(key, read) {
            *target = value;
        }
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
        let mut known = self.asked.take();
        known.sort_unstable();
        known.dedup();
        #[cfg(test)]
        super::tests::KNOWN_KEYS.with_borrow_mut(|keys| keys.extend(&known));
        for (key, value) in self.value.named().into_iter().filter(|(key, _)| !known.contains(key)) {
            let variable = format!("{key}_env");
            let advice = if known.contains(&&*variable) {
                format!("secrets stay out of this file: name a variable with `{variable}`, or a file with `{key}_file`")
            } else if !self.value.name.is_empty() && super::file::TOP_LEVEL_VALUES.contains(&key) {
                "it belongs at the top of the file, above the first [table]".into()
            } else {
                suggestion(key, &known)
            };
            Value { offset: value.offset, ..self.value.clone() }
                .error(format!("unknown key {}; {advice}", quoted(key)));
        }
    }
}
