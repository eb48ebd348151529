//! Parsers for durations, sizes, prices, times and addresses. Each error says how to write the value.

use std::{
    net::{Ipv4Addr, SocketAddr},
    time::Duration,
};

use jiff::{
    Timestamp, civil,
    tz::{TimeZone, TimeZoneDatabase},
};
use rust_decimal::{Decimal, prelude::ToPrimitive};

use super::problems::quoted;
use crate::record::Usd;

const MAX_DURATION: Duration = Duration::from_hours(100 * 366 * 24);
const MAX_SIZE: u64 = 1 << 50;
const MAX_PRICE: Usd = Usd::from_picos(10_i128.pow(21));

/// Parses a duration such as `500ms`, `1.5s`, `1h30m` or `7d`.
pub fn parse_duration(text: &str) -> Result<Duration, String> {
    const SECOND: u64 = 1_000_000;
    let micros = |unit: &str| match unit {
        "us" | "µs" => Some(1),
        "ms" => Some(1000),
        "s" | "sec" | "secs" | "second" | "seconds" => Some(SECOND),
        "m" | "min" | "mins" | "minute" | "minutes" => Some(60 * SECOND),
        "h" | "hour" | "hours" => Some(3600 * SECOND),
        "d" | "day" | "days" => Some(86_400 * SECOND),
        "w" | "week" | "weeks" => Some(7 * 86_400 * SECOND),
        _ => None,
    };
    match parse_quantity(text, micros).map(Duration::from_micros) {
        Some(duration) if duration <= MAX_DURATION => Ok(duration),
        Some(_) => Err(format!("{} is over a hundred years", quoted(text))),
        None => Err(format!(
            "{} is not a duration; write a number and a unit, such as \"500ms\", \"30s\", \"5m\", \"2h\" or \"7d\"",
            quoted(text)
        )),
    }
}

/// Parses a number of bytes, such as `4096`, `64KiB` or `1.5 GB`.
pub fn parse_size(text: &str) -> Result<u64, String> {
    let bytes = |unit: &str| match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1),
        "kb" => Some(1000),
        "mb" => Some(1_000_000),
        "gb" => Some(1_000_000_000),
        "kib" => Some(1 << 10),
        "mib" => Some(1 << 20),
        "gib" => Some(1 << 30),
        _ => None,
    };
    parse_quantity(text, bytes).filter(|size| *size <= MAX_SIZE).ok_or_else(|| {
        format!("{} is not a size; write bytes, or a unit as in \"64KiB\", \"64MiB\" or \"1GiB\"", quoted(text))
    })
}

/// Adds up one or more numbers that each have a unit, as in `1h30m`. The sum saturates.
fn parse_quantity(text: &str, scale_of: impl Fn(&str) -> Option<u64>) -> Option<u64> {
    let mut rest = text.trim();
    let mut total = 0_u64;
    loop {
        let (number, after) = split_while(rest, |letter| letter.is_ascii_digit() || letter == '.');
        let (unit, after) = split_while(after.trim_start(), char::is_alphabetic);
        let part = number.parse::<Decimal>().ok()?.saturating_mul(scale_of(unit)?.into());
        total = total.saturating_add(part.to_u64().unwrap_or(u64::MAX));
        rest = after.trim_start();
        if rest.is_empty() {
            return Some(total);
        }
        if unit.is_empty() {
            return None;
        }
    }
}

fn split_while(text: &str, belongs: impl Fn(char) -> bool) -> (&str, &str) {
    text.split_at(text.find(|letter| !belongs(letter)).unwrap_or(text.len()))
}

pub fn parse_price(text: &str) -> Result<Usd, String> {
    match text.trim().parse::<Usd>() {
        Ok(price) if price < Usd::ZERO => Err("a price cannot be negative; write 0 for what is free".into()),
        Ok(price) if price > MAX_PRICE => Err("a price cannot be over a billion dollars".into()),
        Ok(price) => Ok(price),
        Err(_) => Err(format!("{} is not an amount of dollars; write a number such as 2.5", quoted(text))),
    }
}

/// Parses a date or a time, which is in UTC unless it has an offset.
pub fn parse_time(text: &str) -> Result<Timestamp, String> {
    if let Ok(with_offset) = text.parse() {
        return Ok(with_offset);
    }
    let in_utc = text.parse::<civil::DateTime>().and_then(|time| TimeZone::UTC.to_timestamp(time));
    in_utc.map_err(|_| format!("{} is not a date or time; write 2026-03-01 or 2026-03-01T12:00:00Z", quoted(text)))
}

/// Looks up an IANA name. The zones are built in, so that every replica has the same ones, even with no zone files.
pub fn parse_timezone(text: &str) -> Result<TimeZone, String> {
    let zones = TimeZoneDatabase::bundled();
    if let Ok(zone) = zones.get(text.trim())
        && !zone.is_unknown()
    {
        return Ok(zone);
    }
    let wanted = text.trim().replace(' ', "_").to_lowercase();
    let is_close = |name: &String| {
        let name = name.to_lowercase();
        name.ends_with(&format!("/{wanted}")) || (name.contains('/') && strsim::osa_distance(&name, &wanted) <= 2)
    };
    let advice = match zones.available().map(|name| name.to_string()).find(is_close) {
        Some(name) => format!("did you mean `{name}`?"),
        None => "write an IANA name, such as \"Europe/Berlin\" or \"UTC\"".into(),
    };
    Err(format!("{} is not a time zone; {advice}", quoted(text)))
}

pub fn parse_address(text: &str) -> Result<SocketAddr, String> {
    if let Some(port) = text.strip_prefix("localhost:")
        && let Ok(port) = port.parse()
    {
        return Ok(SocketAddr::from((Ipv4Addr::LOCALHOST, port)));
    }
    text.parse().map_err(|_| {
        format!(
            "{} is not an address and port; write 127.0.0.1:7400, or 0.0.0.0:7400 for every interface",
            quoted(text)
        )
    })
}

/// Checks the name of a backend or tenant, which ends up in metric labels, logs and the ledger.
pub fn check_name(name: &str) -> Result<(), String> {
    let is_plain = !name.is_empty() && name.len() <= 128 && name.trim() == name && !name.contains(char::is_control);
    if is_plain { Ok(()) } else { Err("a name needs 1 to 128 bytes, with no control character or outer space".into()) }
}

pub fn check_ledger(location: &str) -> Result<(), String> {
    match location.split_once("://") {
        None | Some(("postgres" | "postgresql", _)) => Ok(()),
        Some(_) => Err("expected the path of a SQLite file, or a URL that begins with postgres://".into()),
    }
}
