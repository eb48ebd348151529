//! Formats numbers for people, and escapes user-supplied text for each kind of output.

use std::borrow::Cow;

use jiff::{Timestamp, tz::TimeZone};
use textwrap::{Options, WordSplitter};

use crate::record::{Elapsed, Usd};

/// Escapes control characters, and Unicode characters that reorder or break a line.
pub fn for_terminal(text: &str) -> Cow<'_, str> {
    let is_unsafe = |character: char| {
        character.is_control()
            || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
    };
    if !text.contains(is_unsafe) {
        return text.into();
    }
    let escape =
        |character| if is_unsafe(character) { character.escape_default().to_string() } else { character.into() };
    text.chars().map(escape).collect::<String>().into()
}

/// Puts an apostrophe before text that a spreadsheet would run as a formula. Quoting is the CSV writer's job.
pub fn for_csv(text: &str) -> Cow<'_, str> {
    let is_formula = text.starts_with(['\t', '\r', '\n'])
        || text.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']);
    let text = for_terminal(text);
    if is_formula { format!("'{text}").into() } else { text }
}

pub fn for_markdown(text: &str) -> String {
    let mut escaped = String::new();
    let text = for_terminal(text);
    for (at, character) in text.char_indices() {
        // Markdown renderers turn bare URLs into links.
        let opens_link = text[at..].starts_with("://") || (character == '.' && text[..at].ends_with("www"));
        let is_within_word =
            || text[..at].ends_with(char::is_alphanumeric) && text[at + 1..].starts_with(char::is_alphanumeric);
        match character {
            '<' => escaped.push_str("&lt;"),
            '>' => escaped.push_str("&gt;"),
            '&' => escaped.push_str("&amp;"),
            '_' if is_within_word() => escaped.push('_'),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' | '@' => escaped.extend(['\\', character]),
            _ if opens_link => escaped.extend(['\\', character]),
            _ => escaped.push(character),
        }
    }
    escaped
}

/// Wraps a paragraph to `width` columns. The first line starts with `marker`, and the others are indented to match.
pub fn wrap(marker: &str, text: &str, width: usize) -> String {
    let indent = " ".repeat(marker.len());
    // Breaking at hyphens would split flags and the names of models.
    let options = Options::new(width).word_splitter(WordSplitter::NoHyphenation);
    textwrap::fill(text, options.initial_indent(marker).subsequent_indent(&indent))
}

/// Returns a time such as `2026-03-01 09:30:00 CET`.
pub fn zoned(at: Timestamp, zone: &TimeZone) -> String {
    at.to_zoned_datetime(zone.clone()).strftime("%F %T %Z").to_string()
}

/// Returns the IANA name of a zone.
pub fn zone_name(zone: &TimeZone) -> &str {
    zone.iana_name().unwrap_or("UTC")
}

/// Adds thousands separators, as in `1,234,567`.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let mut text = String::new();
    for (index, digit) in digits.char_indices() {
        if index > 0 && (digits.len() - index).is_multiple_of(3) {
            text.push(',');
        }
        text.push(digit);
    }
    text
}

/// Formats a count with its noun, as in `1 request` and `2 requests`.
pub fn counted(number: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(number), if number == 1 { "" } else { "s" })
}

/// Rounds a number for reading, as in `0.25`, `14.2` and `1,530`.
pub fn number(value: f64) -> String {
    let sign = if value < 0.0 { "-" } else { "" };
    match value.abs() {
        0.0 => "0".into(),
        size if size < 0.005 => format!("{value:.4}"),
        size if size < 9.995 => format!("{value:.2}"),
        size if size < 99.95 => format!("{value:.1}"),
        size => format!("{sign}{}", count(size.round() as u64)),
    }
}

/// Picks a unit that suits the duration, as in `14.2 ms`, `3.05 s` and `12.5 min`.
pub fn time(elapsed: Elapsed) -> String {
    match elapsed.seconds() {
        seconds if seconds < 0.9995 => format!("{} ms", number(elapsed.millis())),
        seconds if seconds < 120.0 => format!("{} s", number(seconds)),
        seconds if seconds < 7200.0 => format!("{} min", number(seconds / 60.0)),
        seconds => format!("{} h", number(seconds / 3600.0)),
    }
}

/// Formats a share between 0 and 1. It never rounds to `0%` or `100%`.
pub fn percent(share: f64) -> String {
    match share {
        0.0 => "0%".into(),
        1.0 => "100%".into(),
        _ if share < 0.0005 => "<0.1%".into(),
        _ if (0.9995..1.0).contains(&share) => ">99.9%".into(),
        _ => format!("{:.1}%", share * 100.0),
    }
}

/// Shows cents from one dollar up, and three significant digits below that, as in `$1,250.40` and `$0.00312`.
pub fn usd(amount: Usd) -> String {
    let sign = if amount < Usd::ZERO { "-" } else { "" };
    let picos = amount.picos().unsigned_abs();
    let Some(magnitude) = picos.checked_ilog10() else { return "$0".into() };
    let dropped_digits = magnitude.saturating_sub(2).min(10);
    let decimals = 12 - dropped_digits;
    // `unit` is the last digit shown, in picodollars. `rounded` and `dollar` are counted in that unit.
    let unit = 10_u128.pow(dropped_digits);
    let rounded = (picos + unit / 2) / unit;
    let dollar = 10_u128.pow(decimals);
    let fraction = format!("{:01$}", rounded % dollar, decimals as usize);
    let dollars = count(u64::try_from(rounded / dollar).unwrap_or(u64::MAX));
    let is_exact = picos.is_multiple_of(unit) || rounded == dollar;
    format!("{sign}${dollars}.{:0<2}", if is_exact { fraction.trim_end_matches('0') } else { &fraction })
}
