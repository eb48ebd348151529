//! The way from a finished request to the ledger and to telemetry.

mod observer;

pub use self::observer::Observer;
