//! Turns delivery times into the figures of a record.
