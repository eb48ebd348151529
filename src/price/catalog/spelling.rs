//! The ways in which clouds and gateways write a model's name.

/// What gateways put before a model's name. Any other prefix may be a customer's own, as in `acme/gpt-4o`, and that
/// model has a price of its own.
const PREFIXES: [&str; 13] = [
    "anthropic/",
    "azure/",
    "azure_ai/",
    "bedrock/",
    "converse/",
    "deepseek/",
    "gemini/",
    "google/",
    "mistral/",
    "models/",
    "openai/",
    "vertex_ai/",
    "xai/",
];

/// The names to look for in the catalog, starting with `model` itself.
pub fn of(model: &str) -> Vec<String> {
    let mut name = without_resource_path(model);
    let mut names = vec![model.to_owned(), name.to_owned()];
    while let Some(rest) = PREFIXES.iter().find_map(|prefix| name.strip_prefix(prefix)) {
        name = rest;
        names.push(name.to_owned());
    }
    // Vertex writes a version after `@`, and Azure's names cannot hold a dot.
    if let Some((base, version)) = name.split_once('@') {
        names.push(format!("{base}-{version}"));
        names.push(base.to_owned());
    }
    names.push(name.replacen("gpt-35", "gpt-3.5", 1));
    names.dedup();
    names
}

/// Takes the model out of Vertex's `publishers/P/models/M`, and out of the ARN of one of Bedrock's public models.
fn without_resource_path(model: &str) -> &str {
    let Some((path, name)) = model.rsplit_once('/') else { return model };
    let is_vertex = path.contains("publishers/") && path.ends_with("/models");
    let is_bedrock =
        path.starts_with("arn:") && [":foundation-model", ":inference-profile"].iter().any(|kind| path.ends_with(kind));
    if is_vertex || is_bedrock { name } else { model }
}
