use std::{cell::RefCell, collections::BTreeSet};

thread_local! {
    /// Every key that a reading on this thread asked for.
    pub static KNOWN_KEYS: RefCell<BTreeSet<&'static str>> = RefCell::default();
}
