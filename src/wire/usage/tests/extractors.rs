//! Holds the readers to the extractors of the price catalog, which say where each provider puts each count.

use std::{fs, path::Path, process::Command};

use genai_prices::ExtractRequest;
use serde_json::json;

use super::*;

/// The crate does not show its extractors, so they are read from the data file in its source.
fn providers() -> Vec<Value> {
    let mut metadata = Command::new(env!("CARGO"));
    metadata.args(["metadata", "--format-version=1", "--offline", "--filter-platform=host-tuple"]);
    let metadata = metadata.current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    assert!(metadata.status.success(), "{}", String::from_utf8_lossy(&metadata.stderr));
    let metadata: Value = serde_json::from_slice(&metadata.stdout).unwrap();
    let package = metadata["packages"].as_array().unwrap().iter().find(|package| package["name"] == "genai-prices");
    let manifest = Path::new(package.unwrap()["manifest_path"].as_str().unwrap());
    serde_json::from_slice(&fs::read(manifest.with_file_name("data/prices.json")).unwrap()).unwrap()
}

/// The place that an extractor's path leads to, which is created if it is missing.
fn place<'a>(mut value: &'a mut Value, path: &Value) -> &'a mut Value {
    for step in path.as_array().map_or(std::slice::from_ref(path), Vec::as_slice) {
        if let Some(key) = step.as_str() {
            value = &mut value[key];
            continue;
        }
        let field = step["field"].as_str().unwrap();
        let wanted = &step["match"]["equals"];
        if value.is_null() {
            *value = json!([]);
        }
        let items = value.as_array_mut().unwrap();
        value = match items.iter().position(|item| item[field] == *wanted) {
            Some(index) => &mut items[index],
            None => items.push_mut(json!({field: wanted})),
        };
    }
    value
}

/// The reader that the proxy would use for this shape, or `None` if no answer of that shape passes through it.
fn reader_for(provider: &str, flavor: &str) -> Option<fn(&mut UsageReport, Json) -> bool> {
    match (provider, flavor) {
        // This is an API for looking up past usage.
        ("cursor", "usage-event") => None,
        // This gives what the model read and wrote. The flavor `default` gives what is billed for the same answer.
        ("cohere", "tokens") => None,
        ("anthropic" | "minimax", "default") | (_, "anthropic") => Some(UsageReport::read_anthropic),
        ("aws", "default") => Some(UsageReport::read_converse),
        ("google", "default") => Some(UsageReport::read_gemini),
        _ => Some(UsageReport::read_openai),
    }
}

/// Our count for one of the catalog's units, or `None` if we do not keep it.
fn our_count(usage: &Usage, unit: &str) -> Option<u64> {
    let extra = |extra| u64::from(usage.extras[extra]);
    Some(match unit {
        "input_tokens" => usage.input.unwrap_or(0),
        "output_tokens" => usage.output.unwrap_or(0) + extra(Extra::Citations),
        "cache_read_tokens" => usage.cached_input.unwrap_or(0),
        "cache_write_tokens" => usage.cache_write.unwrap_or(0),
        "cache_write_1h_tokens" => usage.cache_write_1h.unwrap_or(0),
        "output_reasoning_tokens" => usage.reasoning.unwrap_or(0),
        "input_audio_tokens" => extra(Extra::InputAudio),
        "input_image_tokens" => extra(Extra::InputImage),
        "input_video_tokens" => extra(Extra::InputVideo),
        "cache_audio_read_tokens" => extra(Extra::CachedAudio),
        "cache_image_read_tokens" => extra(Extra::CachedImage),
        "cache_video_read_tokens" => extra(Extra::CachedVideo),
        "output_audio_tokens" => extra(Extra::OutputAudio),
        "output_image_tokens" => extra(Extra::OutputImage),
        "output_video_tokens" => extra(Extra::OutputVideo),
        "output_citation_tokens" => extra(Extra::Citations),
        "web_searches" => extra(Extra::WebSearches),
        _ => return None,
    })
}

/// True for the units that are what is left of a count that we keep, and are priced with it.
fn is_remainder(unit: &str) -> bool {
    unit.ends_with("_tokens") && ["text_", "_5m_", "_tool_"].iter().any(|part| unit.contains(part))
}

#[test]
fn every_count_that_an_extractor_reads_is_read_the_same_or_named_as_unknown() {
    let mut compared = 0;
    for provider in providers() {
        let id = provider["id"].as_str().unwrap();
        for extractor in provider["extractors"].as_array().into_iter().flatten() {
            let flavor = extractor["api_flavor"].as_str().unwrap();
            let Some(reader) = reader_for(id, flavor) else { continue };
            // Every field gets another count, and the first ones, which are the wholes, get the largest.
            let mut usage = json!({});
            for (index, mapping) in extractor["mappings"].as_array().unwrap().iter().enumerate() {
                let field = place(&mut usage, &mapping["path"]);
                if field.is_null() {
                    *field = json!(1_000_000 / (index * index * 7 + 1));
                }
            }
            let mut body = json!({});
            *place(&mut body, &extractor["root"]) = usage.clone();
            let request = ExtractRequest::from_value(&body).with_provider_id(id).with_api_flavor(flavor);
            let theirs = genai_prices::extract_provider_usage(&request).unwrap().usage;
            // Backends give a total too, which the extractors do not need because they know the provider.
            let total: f64 = ["input_tokens", "output_tokens"].iter().filter_map(|unit| theirs.get(unit)).sum();
            usage["total_tokens"] = json!(total);

            let ours = read(reader, &usage);
            let mut has_other_unit = false;
            for (unit, count) in theirs.iter() {
                match our_count(&ours.usage, unit.as_str()) {
                    Some(ours) => assert_eq!(ours as f64, count, "{unit} of {id} {flavor}: {usage}"),
                    None => has_other_unit |= !is_remainder(unit.as_str()),
                }
                compared += 1;
            }
            let unknown = ours.unknown_usage_field;
            assert_eq!(unknown.is_some(), has_other_unit, "{unknown:?} of {id} {flavor}: {usage}");
        }
    }
    assert!(compared > 400, "only {compared} counts were compared");
}
