//! The state that the pipeline's threads share.

use std::sync::Arc;

use arc_swap::ArcSwap;

use super::{backlog::Backlog, inbox::Inbox};
use crate::{
    config::{Config, Retention},
    ports::Observer,
    price::PriceHistory,
    task::SettlingRules,
};

pub struct Shared {
    pub inbox: Arc<Inbox>,
    pub backlog: Backlog,
    pub settings: ArcSwap<Settings>,
    pub observer: Arc<dyn Observer>,
}

/// The settings that a reload replaces.
pub struct Settings {
    pub prices: PriceHistory,
    pub rules: SettlingRules,
    pub retention: Retention,
}

impl Settings {
    pub fn new(config: &Config, prices: PriceHistory) -> Self {
        let rules = SettlingRules { idle_timeout: config.tasks.idle_timeout, infer: config.tasks.infer };
        Self { prices, rules, retention: config.retention.clone() }
    }
}
