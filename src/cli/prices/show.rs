//! `streamgauge prices show`: prints the rates that a model would be charged at on each backend.

use std::io::{self, Write};

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use crate::{
    config::{Backend, Config, Factor, RateCard},
    price::{Origin, Pricer, Quote, Subject},
    record::{Extra, Usd},
    report::text::{count, counted, for_terminal},
};

/// No price starts above this size of prompt.
const LONGEST_PROMPT: u64 = 1 << 33;

#[derive(clap::Args)]
pub struct Args {
    /// The model, as a backend is asked for it
    model: String,
    /// Show only this backend [default: all, or the model's maker if there are none]
    #[arg(long, value_name = "NAME")]
    backend: Option<String>,
    /// The service tier that the backend reports, such as flex
    #[arg(long)]
    tier: Option<String>,
    #[command(flatten)]
    common: crate::cli::CommonArgs,
}

pub fn run(args: Args) -> Result<()> {
    let mut config = Config::load_for_pricing(&args.common.sources())?;
    if config.backends.is_empty() && args.backend.is_none() {
        config.backends.push(stand_in_backend(&config, &args.model)?.into());
    }
    let is_wanted = |backend: &Backend| args.backend.as_ref().is_none_or(|name| *name == backend.name);
    let backends: Vec<_> = config.backends.iter().filter(|backend| is_wanted(backend)).collect();
    ensure!(!backends.is_empty(), "the configuration has no backend `{}`", args.backend.as_deref().unwrap_or_default());

    let pricer = Pricer::new(&config);
    let out = &mut io::stdout().lock();
    for (index, backend) in backends.into_iter().enumerate() {
        let subject = Subject {
            backend: &backend.name,
            model: Some(&args.model),
            service_tier: args.tier.as_deref(),
            at: Timestamp::now(),
            ..Subject::default()
        };
        let separator = if index == 0 { "" } else { "\n" };
        writeln!(out, "{separator}{} on {}", for_terminal(&args.model), backend.name)?;
        let lines = match backend.hourly_usd {
            Some(price) => vec![format!("hourly: ${price} per hour, whatever the model")],
            None => describe(&config, &pricer, &subject),
        };
        for line in lines {
            writeln!(out, "  {}", for_terminal(&line))?;
        }
    }
    Ok(())
}

/// Lets the command show list prices with no configuration.
fn stand_in_backend(config: &Config, model: &str) -> Result<Backend> {
    let provider = Pricer::new(config).maker_of(model);
    let has_price = config.prices.0.iter().any(|price| price.model.matches(model));
    let name = provider.as_deref().or(has_price.then_some("any backend")).with_context(|| {
        format!("{} does not show who makes {model:?}; name a file with backends, with --config FILE", config.catalog)
    })?;
    Ok(Backend { provider: provider.clone(), ..Backend::new(name.to_owned(), Default::default()) })
}

/// Describes each range of prompt sizes that has rates of its own.
fn describe(config: &Config, pricer: &Pricer, subject: &Subject) -> Vec<String> {
    let mut lines = Vec::new();
    let mut last_origin = String::new();
    let mut next_prompt = Some(1);
    while let Some(prompt) = next_prompt {
        if prompt > 1 {
            lines.push(format!("Above {} input tokens:", count(prompt - 1)));
        }
        match pricer.quote(subject, prompt) {
            Some(quote) => {
                let origin = describe_origin(config, &quote, subject.at);
                if origin != last_origin {
                    lines.push(origin.clone());
                }
                last_origin = origin;
                lines.extend(describe_rates(&quote.card));
            }
            None => lines.push(format!("unpriced, unless it reports a cost: {}", pricer.advice(subject, prompt))),
        }
        next_prompt = next_step(prompt, |prompt| pricer.quote(subject, prompt).map(|quote| quote.card));
    }
    lines
}

/// Finds the smallest prompt above `from` that has other rates. The catalog does not show where its steps are.
fn next_step(from: u64, card_for: impl Fn(u64) -> Option<RateCard>) -> Option<u64> {
    let card = card_for(from);
    let mut same = from;
    let mut other = LONGEST_PROMPT;
    if card_for(other) == card {
        return None;
    }
    while other - same > 1 {
        let middle = same.midpoint(other);
        if card_for(middle) == card {
            same = middle;
        } else {
            other = middle;
        }
    }
    Some(other)
}

fn describe_origin(config: &Config, quote: &Quote, now: Timestamp) -> String {
    match &quote.origin {
        Origin::Configured(price) => {
            let mut line = format!("configured: [prices.{:?}]", price.model.to_string());
            line.extend(price.backend.as_ref().map(|_| " for this backend"));
            line.extend(price.from.map(|from| format!(", from {from}")));
            line.extend(price.regions.iter().map(|(region, factor)| format!(", times {factor} in {region}")));
            line
        }
        Origin::Catalog { provider, model, factor } => {
            let catalog = &config.catalog;
            let age = counted(catalog.date.age_in_days(now.as_second()), "day");
            let mut line = format!("catalog: {provider}'s {model}");
            line.extend((*factor != Factor::ONE).then(|| format!(" times {factor}")));
            line += &format!(", from {catalog} ({age} old)");
            line.extend(catalog.date.is_old_at(now.as_second()).then(|| format!("; {}", catalog.how_to_update())));
            line
        }
    }
}

/// An extra is left out if it has no rate, or the same one as text.
fn describe_rates(card: &RateCard) -> Vec<String> {
    let line = |key: &str, rate: Option<Usd>, unit: &str| match rate {
        Some(rate) => format!("  {key:<22}${rate} {unit}"),
        None => format!("  {key:<22}unknown"),
    };
    const PER_MILLION: &str = "per million tokens";
    let cached_input = card.cached_input.or(card.input);
    let mut lines = vec![
        line("input", card.input, PER_MILLION),
        line("cached_input", cached_input, PER_MILLION),
        line("cache_write", card.cache_write.or(card.input), PER_MILLION),
    ];
    lines.extend(card.cache_write_1h.map(|rate| line("cache_write_1h", Some(rate), PER_MILLION)));
    lines.push(line("output", card.output, PER_MILLION));
    for (extra, rate) in card.extras.iter() {
        let as_text = match extra {
            Extra::InputAudio | Extra::InputImage | Extra::InputVideo => card.input,
            Extra::CachedAudio | Extra::CachedImage | Extra::CachedVideo => cached_input,
            Extra::OutputAudio | Extra::OutputImage | Extra::OutputVideo => card.output,
            Extra::Reasoning | Extra::Citations => card.output,
            _ => None,
        };
        if rate.is_some() && rate != as_text {
            lines.push(line(extra.rate_key(), rate, if extra.is_fee() { "per thousand" } else { PER_MILLION }));
        }
    }
    lines
}
