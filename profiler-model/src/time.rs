//! Wall-clock time, and the ways people write times and durations.

use std::fmt;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use jiff::{Span, SpanRelativeTo, Timestamp, ZonedDateTime, civil};

/// Nanoseconds since 1970 in UTC. It displays as RFC 3339.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct UnixNanos(pub i64);

impl UnixNanos {
    pub fn now() -> Self {
        Self::from(Timestamp::now())
    }

    /// 0 when `earlier` is later.
    pub fn since(self, earlier: Self) -> u64 {
        self.0.saturating_sub(earlier.0).max(0).unsigned_abs()
    }

    pub fn plus(self, nanos: u64) -> Self {
        Self(self.0.saturating_add_unsigned(nanos))
    }

    pub fn minus(self, nanos: u64) -> Self {
        Self(self.0.saturating_sub_unsigned(nanos))
    }

    pub fn timestamp(self) -> Timestamp {
        Timestamp::from_nanosecond(self.0.into()).expect("jiff's range is wider than 64 bits")
    }

    /// perf's times mostly do, and are then no time of day.
    pub fn counts_from_boot(self) -> bool {
        const LONGEST_UPTIME: UnixNanos = UnixNanos(20 * 365 * 86_400 * 1_000_000_000);
        (Self(0)..LONGEST_UPTIME).contains(&self)
    }

    /// In the local time zone, by a `strftime` format. perf's times count from its machine's boot,
    /// and are shown as perf shows them.
    pub fn local(self, format: &str) -> String {
        if self.counts_from_boot() {
            let decimals = if format.contains("%.6f") { 6 } else { 3 };
            return format!("{:.decimals$}s", self.0 as f64 / 1e9);
        }
        self.timestamp()
            .to_zoned_datetime(jiff::tz::TimeZone::system())
            .strftime(format)
            .to_string()
    }
}

impl From<Timestamp> for UnixNanos {
    fn from(time: Timestamp) -> Self {
        Self(time.as_nanosecond().clamp(i64::MIN.into(), i64::MAX.into()) as i64)
    }
}

impl fmt::Display for UnixNanos {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        self.timestamp().fmt(formatter)
    }
}

impl serde::Serialize for UnixNanos {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub fn nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

/// `90`, `1.5s`, `2m 30s` or `7d`. A bare number is in seconds.
pub fn parse_duration(text: &str) -> Result<Duration> {
    let parsed = match text.trim().parse() {
        Ok(seconds) => Duration::try_from_secs_f64(seconds).ok(),
        Err(_) => parse_span(text),
    };
    parsed.with_context(|| format!("{text:?} is not a duration; write one like 30s, 500ms or 5m"))
}

fn parse_span(text: &str) -> Option<Duration> {
    let span: Span = text.trim().to_lowercase().parse().ok()?;
    span.to_duration(SpanRelativeTo::days_are_24_hours()).ok()?.try_into().ok()
}

/// Seconds, milliseconds, microseconds or nanoseconds since 1970, told apart by their number of
/// digits. Any other number could be an age, a time of day or a date, so it needs an `@` before it.
fn parse_unix_time(text: &str) -> Option<UnixNanos> {
    let number = text.strip_prefix('@').unwrap_or(text);
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let decimals = match whole.len() {
        digits @ (10 | 13 | 16 | 19) => 19 - digits,
        1..10 if text.starts_with('@') => 9,
        _ => return None,
    };
    let is_number = whole.bytes().chain(fraction.bytes()).all(|byte| byte.is_ascii_digit());
    format!("{whole}{fraction:0<decimals$.decimals$}")
        .parse()
        .ok()
        .filter(|_| is_number)
        .map(UnixNanos)
}

/// `3:12` or `03:12:07.250`.
fn parse_time_of_day(text: &str) -> Option<civil::Time> {
    let padding = if text.find(':') == Some(1) { "0" } else { "" };
    // jiff would drop an offset without a word.
    let is_plain = text.contains(':') && !text.contains(['+', '-']);
    format!("{padding}{}", text.to_uppercase()).parse().ok().filter(|_| is_plain)
}

/// `now`, `5m`, `5m ago`, a time of day, a date, `today` or `yesterday`, a day with a time, RFC 3339,
/// or Unix time. What has no zone is in `now`'s.
pub fn parse_time(text: &str, now: &ZonedDateTime) -> Result<UnixNanos> {
    let lower = text.trim().to_lowercase();
    let present = UnixNanos::from(now.timestamp());
    if lower == "now" {
        return Ok(present);
    }
    let unreadable = || {
        anyhow!("{text:?} is not a time; write one like 5m, 03:12:07.250 or 2030-01-31T03:12:07Z")
    };
    if let Some(time) = parse_unix_time(&lower) {
        return Ok(time);
    }
    let local = |time: civil::DateTime| -> Result<UnixNanos> {
        Ok(time.to_zoned_datetime(now.time_zone().clone())?.timestamp().into())
    };
    for (word, date) in [("today", now.date()), ("yesterday", now.date().yesterday()?)] {
        let time = match lower.strip_prefix(word).map(str::trim_start) {
            None => continue,
            Some("") => Some(civil::Time::midnight()),
            Some(rest) => parse_time_of_day(rest.strip_prefix("at ").unwrap_or(rest)),
        };
        return local(date.to_datetime(time.ok_or_else(unreadable)?));
    }
    // jiff would read `03:12:07` as a span too, and `0312` as a time of day.
    if !lower.contains(':')
        && let Some(age) = parse_span(lower.trim_start_matches('-').trim_end_matches("ago"))
    {
        return Ok(present.minus(nanos(age)));
    }
    ensure!(lower.contains([':', '-']), unreadable());
    let upper = lower.to_uppercase();
    if let Ok(time) = upper.replace(" UTC", "Z").parse::<Timestamp>() {
        return Ok(time.into());
    }
    if let Ok(time) = upper.parse::<civil::DateTime>() {
        return local(time);
    }
    let time = parse_time_of_day(&lower).ok_or_else(unreadable)?;
    let date = if time <= now.time() { now.date() } else { now.date().yesterday()? };
    local(date.to_datetime(time))
}

/// The shortest range that holds all of these.
pub fn hull(ranges: impl IntoIterator<Item = Range<UnixNanos>>) -> Option<Range<UnixNanos>> {
    ranges.into_iter().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end))
}

/// Three significant digits, in the unit that suits.
pub fn format_duration(nanos: u64) -> String {
    const UNITS: [(f64, &str); 6] =
        [(86400e9, "d"), (3600e9, "h"), (60e9, "min"), (1e9, "s"), (1e6, "ms"), (1e3, "us")];
    let value = nanos as f64;
    // Up to two minutes, seconds read best, and so on for hours and days.
    let suits = |(size, _): &(f64, &str)| value >= if *size > 1e9 { 2.0 * size } else { *size };
    match UNITS.into_iter().find(suits) {
        Some((size, unit)) => {
            let value = value / size;
            let decimals = usize::from(value < 100.0) + usize::from(value < 10.0);
            format!("{value:.decimals$} {unit}")
        }
        None if nanos == 0 => "0".into(),
        None => format!("{nanos} ns"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at_nine(text: &str) -> Result<String> {
        let now: ZonedDateTime = "2030-01-31T09:00:00+02:00[+02:00]".parse()?;
        Ok(parse_time(text, &now)?.to_string())
    }

    #[test]
    fn times_are_read_in_the_callers_zone() {
        for (text, expected) in [
            ("NOW", "2030-01-31T07:00:00Z"),
            ("5m", "2030-01-31T06:55:00Z"),
            ("5 minutes ago", "2030-01-31T06:55:00Z"),
            ("-2d", "2030-01-29T07:00:00Z"),
            ("03:12:07.250", "2030-01-31T01:12:07.25Z"),
            ("3:12", "2030-01-31T01:12:00Z"),
            ("23:30", "2030-01-30T21:30:00Z"),
            ("Yesterday 3:12", "2030-01-30T01:12:00Z"),
            ("yesterday", "2030-01-29T22:00:00Z"),
            ("today at 23:30", "2030-01-31T21:30:00Z"),
            ("1798302187", "2026-12-26T16:23:07Z"),
            ("1798302187.25", "2026-12-26T16:23:07.25Z"),
            ("1798302187250", "2026-12-26T16:23:07.25Z"),
            ("1798302187250000", "2026-12-26T16:23:07.25Z"),
            ("1798302187000000001", "2026-12-26T16:23:07.000000001Z"),
            ("@90.5", "1970-01-01T00:01:30.5Z"),
            ("2030-01-30", "2030-01-29T22:00:00Z"),
            ("2030-01-30 03:12:07", "2030-01-30T01:12:07Z"),
            ("2030-01-30 03:12:07 UTC", "2030-01-30T03:12:07Z"),
            ("2030-01-30t03:12:07-01:00", "2030-01-30T04:12:07Z"),
        ] {
            assert_eq!(at_nine(text).unwrap(), expected, "{text}");
        }
    }

    #[test]
    fn an_ambiguous_time_is_refused() {
        for text in [
            "",
            "12",
            "0312",
            "01/02/2030",
            "25:00",
            "03:12+05:00",
            "soon",
            "20300131",
            "203001310312",
            "9999999999",
            "yesterday 0312",
            "@",
        ] {
            assert!(at_nine(text).unwrap_err().to_string().contains("is not a time"), "{text}");
        }
    }

    #[test]
    fn a_bare_duration_is_in_seconds() {
        assert_eq!(parse_duration("1.5").unwrap(), Duration::from_millis(1500));
        assert_eq!(parse_duration("2m 30s").unwrap(), Duration::from_secs(150));
        assert!(parse_duration("-1").is_err());
    }
}
