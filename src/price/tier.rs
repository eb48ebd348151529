//! Service tiers, which providers price differently.

use crate::record::Attempt;

/// Returns the service tier, unless it is one of the providers' names for the standard tier.
pub fn special_tier(attempt: &Attempt) -> Option<&str> {
    let is_ordinary = |tier: &str| {
        ["", "auto", "default", "on_demand", "standard"].iter().any(|word| tier.eq_ignore_ascii_case(word))
    };
    attempt.service_tier.as_deref().filter(|tier| !is_ordinary(tier))
}
