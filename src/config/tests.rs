//! Helpers for the tests below, and the tests that hold the docs to the code.

mod base_urls;
mod budgets;
mod errors;
mod reading;
mod warnings;

use std::{collections::BTreeSet, path::Path};

use super::{context::Purpose, load::decode, table::KNOWN_KEYS, *};

const BACKEND: &str = "[backends.a]\nurl = \"http://127.0.0.1:8000\"\n";
const EXAMPLE: &str = include_str!("../../config/example.toml");
const REFERENCE: &str = include_str!("../../docs/configuration.md");

fn resolve(text: &str, sources: Sources, purpose: Purpose, variables: &[(&str, &str)]) -> Result<Config, String> {
    let environment =
        |name: &str| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string());
    let sources = Sources { file: Some("etc/gauge.toml".into()), ..sources };
    Config::resolve(text, &sources, purpose, &environment).map_err(|error| error.to_string())
}

fn serving(text: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
    resolve(text, Sources::default(), Purpose::Serving, variables)
}

#[test]
fn the_example_loads() {
    let config = serving(EXAMPLE, &[("HOSTED_KEY", "one"), ("ACME_KEY", "two")]).unwrap();
    assert_eq!(config.routes[0].fallbacks, [Fallback { backend: "hosted".into(), model: Some("small-1".into()) }]);
}

#[test]
fn every_toml_block_in_the_docs_loads() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = std::fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let mut blocks = 0;
    for page in pages.chain([root.join("README.md")]).filter(|page| page.is_file()) {
        for block in std::fs::read_to_string(&page).unwrap().split("```toml\n").skip(1) {
            let block = block.split("```").next().unwrap();
            let result = resolve(block, Sources::default(), Purpose::LedgerOnly, &[]);
            assert_eq!(result.err(), None, "{}", page.display());
            blocks += 1;
        }
    }
    assert!(blocks >= 3);
}

#[test]
fn the_reference_lists_every_key_and_no_other() {
    let every_table = "[tls]\n[limits]\n[retry]\n[health]\n[retention]\n[spool]\n[metrics]\n[prices.m.long_context]";
    serving(&format!("{EXAMPLE}{every_table}"), &[]).unwrap_err();
    let known = KNOWN_KEYS.take();
    assert!(known.len() > 80, "{known:?}");

    let code: BTreeSet<_> = REFERENCE.split('`').flat_map(|code| code.split(['.', '[', ']'])).collect();
    let missing: Vec<_> = known.iter().filter(|key| !code.contains(*key)).collect();
    assert_eq!(missing, [&""; 0]);

    let tables = REFERENCE.split("\n\n").filter(|block| block.starts_with("| Key |"));
    let first_cells = tables.flat_map(|table| table.lines().skip(2)).map(|row| row.split('|').nth(1).unwrap());
    for key in first_cells.flat_map(|cell| cell.split([',', '.'])).map(|key| key.trim_matches([' ', '`'])) {
        assert!(known.contains(key), "{key}");
    }
}
