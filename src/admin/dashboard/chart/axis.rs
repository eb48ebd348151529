//! Chart axes, with ticks at round values.

use jiff::{Timestamp, tz::TimeZone};

const MINUTE: i64 = 60;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
const MAX_CLOCK_TICKS: i64 = 4;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Unit {
    /// The ticks are whole numbers.
    Count,
    Millis,
    Usd,
}

#[derive(Debug)]
pub struct Axis {
    min: f64,
    max: f64,
    is_logarithmic: bool,
    pub ticks: Vec<(f64, String)>,
    pub title: Option<&'static str>,
}

impl Axis {
    /// Runs from zero to the first round tick at or above all `values`.
    pub fn linear(values: impl IntoIterator<Item = f64>, unit: Unit) -> Self {
        let largest = values.into_iter().filter(|value| value.is_finite()).fold(0.0, f64::max);
        let largest = if largest > 0.0 { largest } else { 1.0 };
        let step = round_step(largest / 4.0).max(if unit == Unit::Count { 1.0 } else { 0.0 });
        let steps = (largest / step - 1e-9).ceil().max(1.0);
        let max = steps * step;
        let ticks = (0..=steps as u32).map(|index| f64::from(index) * step);
        let ticks = ticks.map(|value| (value, label(value, max, unit))).collect();
        Self { min: 0.0, max, is_logarithmic: false, ticks, title: None }
    }

    /// Runs from zero to exactly `length` milliseconds.
    pub fn duration(length: f64) -> Self {
        Self::up_to(length.max(0.001), 0.0, Unit::Millis)
    }

    /// Runs from zero to exactly `count`.
    pub fn count(count: usize) -> Self {
        Self::up_to(count.max(1) as f64, 1.0, Unit::Count)
    }

    fn up_to(max: f64, least_step: f64, unit: Unit) -> Self {
        let step = round_step(max / 7.0).max(least_step);
        let ticks = (0..=(max / step) as u32).map(|index| f64::from(index) * step);
        let ticks = ticks.map(|value| (value, label(value, max, unit))).collect();
        Self { min: 0.0, max, is_logarithmic: false, ticks, title: None }
    }

    /// Runs from `low` to `high` milliseconds, or a little further if that reaches a round value.
    pub fn logarithmic(low: f64, high: f64) -> Self {
        let high = high.max(low * 2.0).max(2e-3);
        let low = low.max(1e-3);
        let multiples: &[f64] = match (high / low).log10() {
            ..1.2 => &[1.0, 2.0, 5.0],
            ..2.3 => &[1.0, 3.0],
            _ => &[1.0],
        };
        let round = || (-3..12).flat_map(|power| multiples.iter().map(move |multiple| multiple * 10_f64.powi(power)));
        let min = round().rfind(|value| *value <= low).filter(|min| min * 4.0 > low).unwrap_or(low);
        let max = round().find(|value| *value >= high).filter(|max| *max < high * 4.0).unwrap_or(high);
        let ticks = round().filter(|value| (min..=max).contains(value));
        let ticks = ticks.map(|value| (value, label(value, value, Unit::Millis))).collect();
        Self { min, max, is_logarithmic: true, ticks, title: None }
    }

    /// Makes a time axis. Its values are seconds since 1970, and its ticks are at round times of `zone`.
    pub fn clock(since: Timestamp, until: Timestamp, zone: &TimeZone) -> Self {
        let min = seconds(since);
        let max = seconds(until).max(min + 1.0);
        let length = (max - min) as i64;
        let steps = [1, 2, 5, 10, 15, 30, MINUTE, 2 * MINUTE, 5 * MINUTE, 10 * MINUTE, 15 * MINUTE, 30 * MINUTE];
        let step = (steps.into_iter().chain([1, 2, 3, 6, 12].map(|hours| hours * HOUR)))
            .find(|step| length <= step * MAX_CLOCK_TICKS)
            .unwrap_or((length / MAX_CLOCK_TICKS / DAY + 1) * DAY);
        let local_second = |time: Timestamp| time.as_second() + i64::from(zone.to_offset(time).seconds());
        let indexes = local_second(since).div_euclid(step)..=local_second(until).div_euclid(step) + 1;
        let ticks = indexes.filter_map(|index| {
            let local = TimeZone::UTC.to_datetime(Timestamp::from_second(index * step).ok()?);
            // A time that the clocks skip gets no tick.
            let time = zone.to_timestamp(local).ok().filter(|&time| zone.to_datetime(time) == local)?;
            let format = match step {
                ..MINUTE => "%H:%M:%S",
                _ if index * step % DAY == 0 => "%b %-d",
                _ => "%H:%M",
            };
            (min..=max).contains(&seconds(time)).then(|| (seconds(time), local.strftime(format).to_string()))
        });
        Self { min, max, is_logarithmic: false, ticks: ticks.collect(), title: None }
    }

    pub fn titled(self, title: &'static str) -> Self {
        Self { title: Some(title), ..self }
    }

    pub fn contains(&self, value: f64) -> bool {
        (self.min..=self.max).contains(&value)
    }

    /// Returns the position of `value` on the axis, from 0 to 100.
    pub fn position(&self, value: f64) -> f64 {
        let scale = |value: f64| if self.is_logarithmic { value.ln() } else { value };
        let value = value.max(self.min).min(self.max);
        100.0 * (scale(value) - scale(self.min)) / (scale(self.max) - scale(self.min))
    }
}

pub fn seconds(time: Timestamp) -> f64 {
    time.as_microsecond() as f64 / 1e6
}

/// Returns the smallest of 1, 2 or 5 times a power of ten that is at least `least`.
fn round_step(least: f64) -> f64 {
    let power = 10_f64.powf(least.log10().floor());
    [1.0, 2.0, 5.0].map(|multiple| multiple * power).into_iter().find(|step| *step >= least).unwrap_or(10.0 * power)
}

/// `scale` chooses the unit prefix, so that all ticks of an axis can share one.
fn label(value: f64, scale: f64, unit: Unit) -> String {
    if value == 0.0 {
        return "0".into();
    }
    let plain = |value: f64| format!("{value:.9}").trim_end_matches('0').trim_end_matches('.').to_owned();
    let short = || match scale {
        1e6.. => format!("{}M", plain(value / 1e6)),
        1e4.. => format!("{}k", plain(value / 1e3)),
        _ => plain(value),
    };
    match unit {
        Unit::Count => short(),
        Unit::Millis if scale >= 1e3 => format!("{} s", plain(value / 1e3)),
        Unit::Millis => format!("{} ms", plain(value)),
        Unit::Usd => format!("${}", short()),
    }
}
