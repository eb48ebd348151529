//! Label values, capped in number and stood for by small integers.

use super::roster::{Claim, Roster};
use crate::{
    config::Config,
    record::{Api, Word},
};

const MAX_VALUE_BYTES: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(usize);

impl Value {
    pub const NONE: Self = Self(0);
    pub const OTHER: Self = Self(1);
}

/// The values of one label.
pub struct Values(Roster<String, Value>);

impl Default for Values {
    fn default() -> Self {
        let values = Self(Roster::default());
        values.reserve("(none)");
        values.reserve("(other)");
        values
    }
}

impl Values {
    pub fn of(&self, text: Option<&str>, claim: Claim) -> Value {
        match text {
            None | Some("") => Value::NONE,
            Some(text) if text.len() > MAX_VALUE_BYTES || text.bytes().any(|byte| byte < b' ') => Value::OTHER,
            Some(text) => self.0.seat(text, claim, Value).unwrap_or(Value::OTHER),
        }
    }

    fn reserve(&self, text: &str) {
        self.0.reserve(text, Value);
    }

    /// Knows every value that was handed out before this call.
    pub fn texts(&self) -> Texts {
        let entries = self.0.entries();
        let mut texts = vec![String::new(); entries.len()];
        for (text, value) in entries {
            texts[value.0] = text;
        }
        Texts(texts)
    }
}

pub struct Texts(Vec<String>);

impl Texts {
    pub fn of(&self, value: Value) -> &str {
        &self.0[value.0]
    }
}

#[derive(Default)]
pub struct Labels {
    pub model: Values,
    pub task_type: Values,
    pub backend: Values,
    pub tenant: Values,
}

impl Labels {
    /// Names that the configuration spells out never have to compete with what clients send.
    pub fn configure(&self, config: &Config) {
        for values in [&self.model, &self.task_type, &self.backend, &self.tenant] {
            values.0.set_places(config.metrics.max_label_values);
        }
        let routed = config.routes.iter().map(|route| &route.model);
        for pattern in routed.chain(config.prices.0.iter().map(|price| &price.model)).map(ToString::to_string) {
            if !pattern.contains(['*', '?']) {
                self.model.reserve(&pattern);
            }
        }
        for api in Api::ALL {
            self.task_type.reserve(api.as_str());
        }
    }

    pub fn backend(&self, name: Option<&str>) -> Value {
        self.backend.of(name, Claim::Trusted)
    }

    pub fn tenant(&self, name: Option<&str>) -> Value {
        self.tenant.of(name, Claim::Trusted)
    }
}
