//! A span's attributes. What is unknown is left out.

use opentelemetry::{KeyValue, Value};
use serde::Serialize;
use serde_json::Value as Json;

use super::names::OWN_PREFIX;
use crate::record::Usd;

fn as_numbers(money: Json) -> Json {
    match money {
        Json::Object(parts) => parts.into_iter().map(|(name, part)| (name, as_numbers(part))).collect(),
        _ => money.as_str().and_then(|text| text.parse::<Usd>().ok()).map_or(money, |usd| usd.to_f64().into()),
    }
}

#[derive(Default)]
pub struct Attributes(pub Vec<KeyValue>);

impl Attributes {
    /// Our own attributes are the fields of the public JSON, so the two cannot drift apart. Lists are left out, and
    /// money is a number, so that trace stores can compare and add it.
    pub fn of_fields(subject: &impl Serialize) -> Self {
        let mut attributes = Self::default();
        if let Ok(Json::Object(fields)) = serde_json::to_value(subject) {
            for (name, field) in fields {
                let is_money = name.ends_with("_usd") || name.starts_with("usd_");
                attributes.add_field(OWN_PREFIX, &name, if is_money { as_numbers(field) } else { field });
            }
        }
        attributes
    }

    fn add_field(&mut self, parent: &str, name: &str, field: Json) {
        let key = || [parent, name].join(".");
        let value = match field {
            Json::Null | Json::Array(_) => return,
            Json::Object(fields) => {
                return fields.into_iter().for_each(|(name, field)| self.add_field(&key(), &name, field));
            }
            Json::Bool(flag) => Value::from(flag),
            Json::String(text) => text.into(),
            Json::Number(number) => match number.as_i64() {
                Some(whole) => whole.into(),
                None => number.as_f64().unwrap_or(f64::NAN).into(),
            },
        };
        self.0.push(KeyValue::new(key(), value));
    }

    pub fn set(&mut self, key: &'static str, value: impl Into<Value>) {
        self.0.push(KeyValue::new(key, value));
    }

    pub fn set_known(&mut self, key: &'static str, value: Option<impl Into<Value>>) {
        self.0.extend(value.map(|value| KeyValue::new(key, value)));
    }

    pub fn set_count(&mut self, key: &'static str, count: Option<u64>) {
        self.set_known(key, count.and_then(|count| i64::try_from(count).ok()));
    }
}
