//! Tests that run the built program on loopback. One binary, so that there is one link step.

mod admin;
mod commands;
mod ledger;
mod proxy;
mod report;
mod support;
mod telemetry;
mod wire;
