//! The question that a source of prices is asked, and its answer.

use std::sync::Arc;

use jiff::Timestamp;

use crate::{
    config::{Factor, Price, RateCard},
    record::{Attempt, CostSource, Extra, Extras, OtherModel, Usd},
};

/// Everything but the counts that decides which rates apply.
#[derive(Clone, Copy, Debug, Default)]
pub struct Subject<'a> {
    pub backend: &'a str,
    /// The model that the backend was asked for.
    pub model: Option<&'a str>,
    pub served_model: Option<&'a str>,
    pub service_tier: Option<&'a str>,
    pub region: Option<&'a str>,
    /// When the request arrived.
    pub at: Timestamp,
}

/// The rates for a subject and one size of prompt, with every factor applied.
#[derive(Clone, Debug)]
pub struct Quote<'a> {
    pub origin: Origin<'a>,
    pub card: RateCard,
    /// True if the subject has a region whose surcharge is not known.
    pub lacks_region: bool,
}

#[derive(Clone, Debug)]
pub enum Origin<'a> {
    Configured(&'a Price),
    /// `model` is the catalog's own name for it.
    Catalog {
        provider: &'a str,
        model: Arc<str>,
        factor: Factor,
    },
}

/// Why the catalog has no rates for a subject.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotListed {
    NoProvider,
    UnknownModel,
    /// It knows the model, but has no price for its tokens.
    NoRates,
    UnknownTier,
}

impl<'a> Subject<'a> {
    pub(super) fn of(attempt: &'a Attempt, at: Timestamp) -> Self {
        let served_model = attempt.served_model.as_deref();
        // The price of a model that declined says nothing about the one that took over.
        let fell_back = served_model.is_some() && attempt.other_models.iter().any(|other| other.declined);
        Self {
            backend: &attempt.backend,
            model: if fell_back { served_model } else { attempt.model.as_deref() },
            served_model,
            service_tier: attempt.service_tier.as_deref(),
            region: attempt.region.as_deref(),
            at,
        }
    }

    /// The usage gives no tier for another model's turn, so it has the ordinary one.
    pub(super) fn turn_of(self, other: &'a OtherModel) -> Self {
        Self { model: other.model.as_deref(), served_model: None, service_tier: None, ..self }
    }

    /// Returns the service tier, unless it is one of the providers' names for the standard tier.
    pub(super) fn special_tier(&self) -> Option<&'a str> {
        let is_ordinary = |tier: &str| {
            ["", "auto", "default", "on_demand", "standard"].iter().any(|word| tier.eq_ignore_ascii_case(word))
        };
        self.service_tier.filter(|tier| !is_ordinary(tier))
    }
}

impl<'a> Quote<'a> {
    /// `region_factor` is `None` if the subject's region has none. A region changes the price of tokens, and no fee.
    pub(super) fn new(origin: Origin<'a>, card: RateCard, subject: &Subject, region_factor: Option<Factor>) -> Self {
        let card = multiplied(card, region_factor.unwrap_or(Factor::ONE), Factor::ONE);
        Self { origin, card, lacks_region: subject.region.is_some() && region_factor.is_none() }
    }

    pub fn source(&self) -> CostSource {
        match self.origin {
            Origin::Configured(_) => CostSource::Configured,
            Origin::Catalog { .. } => CostSource::Catalog,
        }
    }
}

pub(super) fn multiplied(card: RateCard, for_tokens: Factor, for_fees: Factor) -> RateCard {
    if for_tokens == Factor::ONE && for_fees == Factor::ONE {
        return card;
    }
    let of_tokens = |rate: Option<Usd>| rate.map(|rate| for_tokens.times(rate));
    let of_extra = |extra: Extra| {
        let factor = if extra.is_fee() { for_fees } else { for_tokens };
        card.extras[extra].map(|rate| factor.times(rate))
    };
    RateCard {
        input: of_tokens(card.input),
        cached_input: of_tokens(card.cached_input),
        cache_write: of_tokens(card.cache_write),
        cache_write_1h: of_tokens(card.cache_write_1h),
        output: of_tokens(card.output),
        extras: Extras::from_fn(of_extra),
    }
}
