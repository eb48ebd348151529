//! Applies corrected prices to a past window.

mod audit;

pub use self::audit::{Change, Charge, Repricing, SCHEMA};
