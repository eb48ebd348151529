//! What a backend says that it charged.

use http::HeaderMap;

use super::UsageReport;
use crate::{record::Usd, wire::json::Json};

const MAX_DOLLARS: f64 = 1e6;
const PICOS_PER_XAI_TICK: i128 = 100;

/// LiteLLM's cost of an answer that is not streamed. It writes 0 for a model that it has no price for, so 0 is unknown.
pub fn cost_in_headers(headers: &HeaderMap) -> Option<Usd> {
    let dollars: f64 = headers.get("x-litellm-response-cost")?.to_str().ok()?.trim().parse().ok()?;
    Usd::from_f64(dollars).filter(|cost| *cost > Usd::ZERO && is_plausible(cost))
}

impl UsageReport {
    pub(super) fn read_cost(&mut self, dollars: Json, ticks: Json) {
        let dollars = dollars.get("total_cost").or(dollars);
        let cost = match (dollars.number(), ticks.number()) {
            (Some(dollars), _) => Usd::from_f64(dollars),
            (_, Some(ticks)) => Some(Usd::from_picos((ticks as i128).saturating_mul(PICOS_PER_XAI_TICK))),
            _ => return,
        };
        self.cost = cost.filter(is_plausible);
        self.had_bad_figure |= self.cost.is_none();
    }

    /// With the user's own key, OpenRouter's `cost` is only its fee, and the provider's charge is given apart.
    pub(super) fn add_upstream_cost(&mut self, cost_details: Json) {
        let fee = self.cost.take().unwrap_or_default();
        self.read_cost(cost_details.get("upstream_inference_cost"), Json::default());
        self.cost = self.cost.map(|upstream| upstream + fee);
    }
}

fn is_plausible(cost: &Usd) -> bool {
    (0.0..=MAX_DOLLARS).contains(&cost.to_f64())
}
