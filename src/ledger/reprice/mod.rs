//! Repricing.
