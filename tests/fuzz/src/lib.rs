//! The parsers under test. streamgauge has no library, so their source files are compiled here again.
#![allow(dead_code, unused_imports)]

#[path = "../../../src/record/mod.rs"]
pub mod record;
#[path = "../../../src/task/verdict_file/mod.rs"]
pub mod verdict_file;
#[path = "../../../src/wire/mod.rs"]
pub mod wire;

#[path = "../../../src/engines"]
pub mod engines {
    mod exposition;
    pub mod page;
    mod sample;
}

#[path = "../../../src/net/http1"]
pub mod http1 {
    pub mod body;
    pub mod head;
}
