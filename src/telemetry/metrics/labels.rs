//! Interns label values as small integers, and limits how many each label may have.

use super::cardinality::{CardinalityLimiter, Evidence, Origin};
use crate::{
    config::Config,
    record::{Api, CodedEnum},
};

const MAX_VALUE_BYTES: usize = 128;

/// An interned label value. It has a meaning only for the `Interner` that gave it out.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct LabelId(usize);

impl LabelId {
    /// The id of `(none)`, which stands for a missing value.
    pub const NONE: Self = Self(0);
    /// The id of `(other)`, which stands for a value that is over the limit or unfit for a label.
    pub const OTHER: Self = Self(1);
}

/// Owns the values of one label. Ids count up from 0 and are never reused.
pub struct Interner(CardinalityLimiter<String, LabelId>);

impl Default for Interner {
    fn default() -> Self {
        let interner = Self(CardinalityLimiter::default());
        interner.reserve("(none)");
        interner.reserve("(other)");
        interner
    }
}

impl Interner {
    pub fn intern(&self, text: Option<&str>, origin: Origin) -> LabelId {
        match text {
            None | Some("") => LabelId::NONE,
            Some(text) if text.len() > MAX_VALUE_BYTES || text.bytes().any(|byte| byte < b' ') => LabelId::OTHER,
            Some(text) => self.0.get_or_admit(text, origin, LabelId).unwrap_or(LabelId::OTHER),
        }
    }

    fn reserve(&self, text: &str) {
        self.0.reserve(text, LabelId);
    }

    /// The result knows only the ids that were given out before this call, so take it after reading the ids.
    pub fn texts(&self) -> Texts {
        let entries = self.0.entries();
        let mut texts = vec![String::new(); entries.len()];
        for (text, id) in entries {
            texts[id.0] = text;
        }
        Texts(texts)
    }
}

/// A snapshot of one label's values, by id.
pub struct Texts(Vec<String>);

impl Texts {
    pub fn of(&self, id: LabelId) -> &str {
        &self.0[id.0]
    }
}

/// The interners of the labels that have no fixed set of values. All series share them.
#[derive(Default)]
pub struct Labels {
    pub model: Interner,
    pub task_type: Interner,
    pub backend: Interner,
    pub tenant: Interner,
}

impl Labels {
    /// Sets the limits, and reserves the names that the configuration spells out, so clients cannot crowd them out.
    pub fn configure(&self, config: &Config) {
        for interner in [&self.model, &self.task_type, &self.backend, &self.tenant] {
            interner.0.set_capacity(config.metrics.max_label_values, config.tenants.len());
        }
        let routed = config.routes.iter().map(|route| &route.model);
        let priced = config.prices.0.iter().map(|price| &price.model);
        for pattern in routed.chain(priced).map(ToString::to_string) {
            if !pattern.contains(['*', '?']) {
                self.model.reserve(&pattern);
            }
        }
        for api in Api::ALL {
            self.task_type.reserve(api.as_str());
        }
    }

    pub fn origin(&self, tenant: Option<&str>, evidence: Evidence) -> Origin {
        Origin { tenant: self.tenant(tenant), evidence }
    }

    pub fn backend(&self, name: Option<&str>) -> LabelId {
        self.backend.intern(name, Origin::OPERATOR)
    }

    pub fn tenant(&self, name: Option<&str>) -> LabelId {
        self.tenant.intern(name, Origin::OPERATOR)
    }
}
