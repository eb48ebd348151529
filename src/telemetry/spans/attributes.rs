//! Builds a span's attributes. A value that is unknown is left out.

use opentelemetry::{KeyValue, Value};
use serde::Serialize;
use serde_json::Value as Json;

use super::names::OWN_PREFIX;
use crate::record::Usd;

#[derive(Default)]
pub struct Attributes(pub Vec<KeyValue>);

impl Attributes {
    /// Makes a `streamgauge.*` attribute of each field of the public JSON, so the two cannot drift apart. Lists are
    /// left out. Money becomes a number, so that trace stores can compare and add it.
    pub fn from_json(source: &impl Serialize) -> Self {
        let mut attributes = Self::default();
        if let Ok(Json::Object(fields)) = serde_json::to_value(source) {
            for (name, field) in fields {
                let is_money = name.ends_with("_usd") || name.starts_with("usd_");
                attributes.add_field(OWN_PREFIX, &name, if is_money { money_as_numbers(field) } else { field });
            }
        }
        attributes
    }

    /// An object is flattened into one attribute for each of its fields, with dotted names.
    fn add_field(&mut self, parent: &str, name: &str, field: Json) {
        let key = || [parent, name].join(".");
        let value = match field {
            Json::Null | Json::Array(_) => return,
            Json::Object(fields) => {
                let parent = key();
                for (name, field) in fields {
                    self.add_field(&parent, &name, field);
                }
                return;
            }
            Json::Bool(flag) => Value::from(flag),
            Json::String(text) => text.into(),
            Json::Number(number) => match number.as_i64() {
                Some(integer) => integer.into(),
                None => number.as_f64().unwrap_or(f64::NAN).into(),
            },
        };
        self.0.push(KeyValue::new(key(), value));
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.push(KeyValue::new(key, value));
    }

    pub fn set_optional(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        if let Some(value) = value {
            self.set(key, value);
        }
    }

    pub fn set_count(&mut self, key: &'static str, count: Option<u64>) {
        self.set_optional(key, count.and_then(|count| i64::try_from(count).ok()));
    }
}

/// Converts an amount, or an object of amounts, from decimal strings to numbers.
fn money_as_numbers(money: Json) -> Json {
    match money {
        Json::Object(parts) => parts.into_iter().map(|(name, part)| (name, money_as_numbers(part))).collect(),
        _ => money.as_str().and_then(|text| text.parse::<Usd>().ok()).map_or(money, |usd| usd.to_f64().into()),
    }
}
