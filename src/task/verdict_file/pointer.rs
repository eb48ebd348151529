//! Finds values in unparsed JSON by pointer (RFC 6901), and says what is there instead if it finds none.

use std::fmt;

use serde::{
    Deserialize, Deserializer,
    de::{MapAccess, Visitor},
};
use serde_json::value::RawValue;

use super::fields::{list, positions_of};

/// Arrays are looked for in objects that are nested up to this deep.
const MAX_SEARCH_DEPTH: usize = 3;

/// An object's fields in order, repeated names included.
pub struct Fields<'a>(pub Vec<(String, &'a RawValue)>);

impl<'a> Fields<'a> {
    /// Returns `None` if the value is not an object.
    pub fn of(value: &'a RawValue) -> Option<Self> {
        serde_json::from_str(value.get()).ok()
    }

    pub fn get(&self, wanted: &str) -> Option<&'a RawValue> {
        self.0.iter().find(|(name, _)| name == wanted).map(|&(_, value)| value)
    }

    /// Makes sure that there is a field called `name`. If that is a pointer into `object`, its value becomes a field.
    pub fn include(&mut self, object: &'a RawValue, name: &str) -> Result<(), String> {
        if name.starts_with('/') {
            self.0.push((name.to_owned(), resolve(object, name)?));
        } else if positions_of(&self.names(), name).is_empty() {
            return Err(describe(object));
        }
        Ok(())
    }

    fn names(&self) -> Vec<&str> {
        self.0.iter().map(|(name, _)| name.as_str()).collect()
    }
}

/// Returns `None` if the value is not an array.
pub fn items(value: &RawValue) -> Option<Vec<&RawValue>> {
    serde_json::from_str(value.get()).ok()
}

/// The pointer's first slash may be left out.
pub fn resolve<'a>(root: &'a RawValue, pointer: &str) -> Result<&'a RawValue, String> {
    let path = pointer.strip_prefix('/').unwrap_or(pointer);
    let mut value = root;
    if path.is_empty() {
        return Ok(value);
    }
    for step in path.split('/') {
        let name = step.replace("~1", "/").replace("~0", "~");
        let child = match Fields::of(value) {
            Some(fields) => fields.get(&name),
            None => items(value).and_then(|items| items.get(name.parse::<usize>().ok()?).copied()),
        };
        value = child.ok_or_else(|| format!("where {name:?} should be, {}", describe(value)))?;
    }
    Ok(value)
}

/// Says what a value holds, without quoting any text, which may be a prompt.
pub fn describe(value: &RawValue) -> String {
    if let Some(fields) = Fields::of(value) {
        return format!("the keys are {}", list(&fields.names()));
    }
    match items(value) {
        Some(items) => format!("there is an array of length {}", items.len()),
        None if value.get() == "null" => "there is null".into(),
        None => "there is a single value".into(),
    }
}

/// Returns the pointers to the arrays of objects in a document, the longest array first.
pub fn arrays_of_objects(document: &RawValue) -> Vec<String> {
    let mut found = Vec::new();
    search(document, "", MAX_SEARCH_DEPTH, &mut found);
    found.sort_by_key(|&(_, length)| std::cmp::Reverse(length));
    found.into_iter().map(|(pointer, _)| pointer).collect()
}

fn search(value: &RawValue, pointer: &str, depth: usize, found: &mut Vec<(String, usize)>) {
    let Some(fields) = Fields::of(value).filter(|_| depth > 0) else { return };
    for (name, child) in fields.0 {
        let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
        match items(child) {
            Some(items) if items.first().is_some_and(|first| first.get().starts_with('{')) => {
                found.push((pointer, items.len()));
            }
            _ => search(child, &pointer, depth - 1, found),
        }
    }
}

impl<'de> Deserialize<'de> for Fields<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Fields(vec![]))
    }
}

impl<'de> Visitor<'de> for Fields<'de> {
    type Value = Self;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(field) = map.next_entry()? {
            self.0.push(field);
        }
        Ok(self)
    }
}
