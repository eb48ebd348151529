//! Interns the strings of a block, so that a summary holds only numbers.

use std::{
    collections::HashMap,
    sync::atomic::{AtomicU64, Ordering},
};

use serde::{Deserialize, Serialize};

use super::dimensions::{LabelValues, Value, label};

/// An interned string: an index into one [`Names`] table. It has no meaning in another table.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Name(u32);

impl Name {
    pub const MISSING: Self = Self(0);
    pub const MIXED: Self = Self(1);

    #[inline]
    pub(super) fn numbered(number: u64) -> Self {
        Self(number as u32)
    }

    pub(super) fn number(self) -> u64 {
        self.0.into()
    }

    #[inline]
    fn index(self) -> usize {
        self.0 as usize
    }
}

/// A table of interned strings. A table that was read from a block is only for lookups.
#[derive(Debug, Serialize, Deserialize)]
pub struct Names {
    /// The offset in `bytes` at which each name ends.
    ends: Vec<usize>,
    #[serde(deserialize_with = "copy_bytes")]
    bytes: Vec<u8>,
    #[serde(skip)]
    known: HashMap<Box<[u8]>, Name>,
    /// A small cache in front of `known`.
    #[serde(skip)]
    recent: [Name; 32],
    /// Identifies this table, so that a [`Memo`] notices when it is given another.
    #[serde(skip, default = "next_serial")]
    serial: u64,
}

/// serde would read a `Vec` one byte at a time, which is slow for a block's many task ids.
fn copy_bytes<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
    <&[u8]>::deserialize(deserializer).map(<[u8]>::to_vec)
}

fn next_serial() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

impl Default for Names {
    fn default() -> Self {
        Self {
            ends: vec![0, 0],
            bytes: Vec::new(),
            known: HashMap::new(),
            recent: Default::default(),
            serial: next_serial(),
        }
    }
}

impl Names {
    pub(super) fn count(&self) -> usize {
        self.ends.len()
    }

    pub(super) fn add(&mut self, value: Value<'_>) -> Name {
        match value {
            Value::Missing => Name::MISSING,
            Value::Mixed => Name::MIXED,
            Value::One(text) => self.add_bytes(text.as_bytes()),
        }
    }

    pub(super) fn add_labels(&mut self, labels: &LabelValues<'_>) -> Name {
        if labels.is_empty() { Name::MISSING } else { self.add_bytes(&super::encode(labels, Vec::with_capacity(64))) }
    }

    pub(super) fn copy(&mut self, from: &Self, name: Name) -> Name {
        if name == Name::MISSING || name == Name::MIXED { name } else { self.add_bytes(from.bytes(name)) }
    }

    fn add_bytes(&mut self, bytes: &[u8]) -> Name {
        // A recent name is found from its length and its first and last bytes, without hashing all of it.
        let ends =
            bytes.first().zip(bytes.last()).map_or(0, |(&first, &last)| usize::from(first) * 7 + usize::from(last));
        let slot = (bytes.len() * 13 + ends) % self.recent.len();
        if self.recent[slot] == Name::MISSING || self.bytes(self.recent[slot]) != bytes {
            self.recent[slot] = self.known.get(bytes).copied().unwrap_or_else(|| self.add_new(bytes));
        }
        self.recent[slot]
    }

    fn add_new(&mut self, bytes: &[u8]) -> Name {
        let name = Name(self.ends.len() as u32);
        self.bytes.extend_from_slice(bytes);
        self.ends.push(self.bytes.len());
        self.known.insert(bytes.into(), name);
        name
    }

    fn bytes(&self, name: Name) -> &[u8] {
        let ends = self.ends.get(name.index().saturating_sub(1)..=name.index());
        ends.and_then(|ends| self.bytes.get(*ends.first()?..*ends.last()?)).unwrap_or_default()
    }

    pub fn value(&self, name: Name) -> Value<'_> {
        match name {
            Name::MISSING => Value::Missing,
            Name::MIXED => Value::Mixed,
            _ => str::from_utf8(self.bytes(name)).ok().into(),
        }
    }

    /// Returns the value of the label `name`. `labels` is an interned set of labels.
    pub fn label(&self, labels: Name, name: &str) -> Value<'_> {
        label(&self.labels(labels), name)
    }

    pub fn labels(&self, labels: Name) -> LabelValues<'_> {
        postcard::from_bytes(self.bytes(labels)).unwrap_or_default()
    }
}

/// Caches a result for each name. The cache is cleared when it is used with another table.
#[derive(Debug)]
pub struct Memo<T> {
    serial: u64,
    results: Vec<Option<T>>,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { serial: 0, results: Vec::new() }
    }
}

impl<T: Copy> Memo<T> {
    #[inline]
    pub fn get(&mut self, names: &Names, name: Name, compute: impl FnOnce() -> T) -> T {
        match self.results.get(name.index()) {
            Some(&Some(result)) if self.serial == names.serial => result,
            _ => self.remember(names, name, compute()),
        }
    }

    #[cold]
    fn remember(&mut self, names: &Names, name: Name, result: T) -> T {
        if self.serial != names.serial {
            self.serial = names.serial;
            self.results.clear();
        }
        self.results.resize(names.count(), None);
        if let Some(slot) = self.results.get_mut(name.index()) {
            *slot = Some(result);
        }
        result
    }
}
