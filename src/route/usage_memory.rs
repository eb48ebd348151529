//! Which backends and models refuse to be asked for usage.

use std::time::{Duration, Instant};

const REMEMBER_FOR: Duration = Duration::from_hours(1);
/// Past this the oldest is forgotten, which costs its model one more refused attempt.
const MAX_ENTRIES: usize = 256;

#[derive(Default)]
pub struct UsageMemory {
    /// Backend, model and when it refused; oldest first.
    refusals: Vec<(String, Option<String>, Instant)>,
}

impl UsageMemory {
    pub fn refused(&mut self, backend: &str, model: Option<&str>, now: Instant) {
        if self.may_ask(backend, model, now) {
            self.refusals.retain(|(_, _, at)| now - *at < REMEMBER_FOR);
            if self.refusals.len() == MAX_ENTRIES {
                self.refusals.remove(0);
            }
            self.refusals.push((backend.into(), model.map(Into::into), now));
        }
    }

    pub fn may_ask(&self, backend: &str, model: Option<&str>, now: Instant) -> bool {
        !self.refusals.iter().any(|(refuser, refused_model, at)| {
            refuser == backend && refused_model.as_deref() == model && now - *at < REMEMBER_FOR
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refusal_holds_for_that_backend_and_model_for_an_hour() {
        let mut memory = UsageMemory::default();
        let now = Instant::now();
        memory.refused("a", Some("m"), now);
        assert!(!memory.may_ask("a", Some("m"), now + Duration::from_mins(59)));
        assert!(memory.may_ask("a", Some("m"), now + Duration::from_mins(60)));
        assert!(memory.may_ask("a", Some("other"), now));
        assert!(memory.may_ask("b", Some("m"), now));
        (0..1000).for_each(|model| memory.refused("a", Some(&model.to_string()), now));
        assert_eq!(memory.refusals.len(), MAX_ENTRIES);
    }
}
