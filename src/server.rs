//! Wires the parts into a running proxy.
