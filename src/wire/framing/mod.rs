//! Framings cut the bytes of a stream into events. They know nothing of what an event means.

pub mod sse;
