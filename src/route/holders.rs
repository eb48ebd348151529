//! Which instances hold the responses that this replica has relayed lately. The ledger knows the older ones.

use std::collections::HashMap;

use crate::ports::Holder;

/// The entries in each of the two generations. A full table takes about 10 MB.
const GENERATION_SIZE: usize = 16_384;

/// A bounded map from a response's id to its holder. When the newer generation is full, the older one is dropped.
#[derive(Default)]
pub struct RecentHolders {
    newer: HashMap<String, Holder>,
    older: HashMap<String, Holder>,
}

impl RecentHolders {
    pub fn insert(&mut self, response_id: String, holder: Holder) {
        if self.newer.len() >= GENERATION_SIZE {
            self.older = std::mem::take(&mut self.newer);
        }
        self.newer.insert(response_id, holder);
    }

    pub fn get(&self, response_id: &str) -> Option<&Holder> {
        self.newer.get(response_id).or_else(|| self.older.get(response_id))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::Endpoint;

    #[test]
    fn only_the_oldest_generation_is_forgotten() {
        let holder = Holder { endpoint: Endpoint { backend: "a".into(), instance: None }, model: None };
        let mut holders = RecentHolders::default();
        for number in 0..=2 * GENERATION_SIZE {
            holders.insert(number.to_string(), holder.clone());
        }
        let known = [GENERATION_SIZE - 1, GENERATION_SIZE, 2 * GENERATION_SIZE];
        assert_eq!(known.map(|number| holders.get(&number.to_string()).is_some()), [false, true, true]);
    }
}
