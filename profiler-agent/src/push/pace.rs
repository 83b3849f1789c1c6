//! How large requests may be, how fast they follow each other, and when one is tried again.

use std::hash::BuildHasher;
use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use super::receiver::Cause;

/// Half of Pyroscope's default burst. It counts bytes before compression, and so does all here.
pub const MAX_REQUEST_BYTES: usize = 1 << 20;
/// No receiver's burst is smaller than this, so its rate limit is then not about the size.
const MIN_REQUEST_BYTES: usize = 32 << 10;
/// Half of Pyroscope's default rate.
const BYTES_PER_SECOND: f64 = (2 << 20) as f64;
/// A lowered limit doubles after this many accepted requests, since the refusals may have been
/// about other clients' traffic.
const ACCEPTED_TO_GROW: u32 = 32;
const RATE_LIMITS_TO_HALVE: u32 = 3;
const PATIENCE_IF_UNCLEAR: Duration = Duration::from_mins(10);
const BACK_OFF: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(30);
const MAX_ASKED_DELAY: Duration = Duration::from_mins(10);

/// What has been learnt about one receiver.
pub struct Pace {
    max_bytes: usize,
    /// How many requests were accepted since the limit last changed.
    accepted: u32,
    next_request: Instant,
}

impl Default for Pace {
    fn default() -> Self {
        Self { max_bytes: MAX_REQUEST_BYTES, accepted: 0, next_request: Instant::now() }
    }
}

impl Pace {
    pub fn max_bytes(&self) -> usize {
        self.max_bytes
    }

    /// Returns the time until the next request may start.
    pub fn delay(&self) -> Duration {
        self.next_request.saturating_duration_since(Instant::now())
    }

    /// A request may hold up the next for at most half of the time that its samples cover, so that
    /// even the busiest host catches up.
    pub fn accepted(&mut self, started: Instant, bytes: usize, covered_ns: u64) {
        let at_the_rate = Duration::from_secs_f64(bytes as f64 / BYTES_PER_SECOND);
        self.next_request = started + at_the_rate.min(Duration::from_nanos(covered_ns / 2));
        self.accepted += 1;
        if self.accepted == ACCEPTED_TO_GROW {
            (self.max_bytes, self.accepted) = (MAX_REQUEST_BYTES.min(2 * self.max_bytes), 0);
        }
    }

    /// Lowers the limit to half of a size that did not pass. Returns whether that size is now over it.
    pub fn stay_below(&mut self, bytes: usize) -> bool {
        if bytes > MIN_REQUEST_BYTES {
            (self.max_bytes, self.accepted) = (MIN_REQUEST_BYTES.max(bytes / 2), 0);
        }
        bytes > self.max_bytes
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    Wait,
    Halve,
    GiveUp,
}

/// The failures of one request.
#[derive(Default)]
pub struct Retries {
    back_off: Duration,
    /// The latest cause, since when it has been the answer, and how often.
    streak: Option<(Cause, Instant, u32)>,
}

impl Retries {
    pub fn judge(&mut self, cause: Cause, now: Instant) -> Verdict {
        self.streak.take_if(|(last, ..)| *last != cause);
        let (_, since, count) = self.streak.get_or_insert((cause, now, 0));
        *count += 1;
        match cause {
            Cause::RateLimit if *count >= RATE_LIMITS_TO_HALVE => Verdict::Halve,
            Cause::Unclear if now - *since >= PATIENCE_IF_UNCLEAR => Verdict::GiveUp,
            _ => Verdict::Wait,
        }
    }

    pub fn next_delay(&mut self, asked: Option<Duration>) -> Duration {
        self.back_off = (2 * self.back_off).clamp(*BACK_OFF.start(), *BACK_OFF.end());
        // The jitter keeps a fleet from coming back all at once.
        let jitter = 0.5 + (std::hash::RandomState::new().hash_one(()) % 512) as f64 / 1024.0;
        self.back_off.mul_f64(jitter).max(asked.unwrap_or_default().min(MAX_ASKED_DELAY))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_unbroken_run_of_the_same_answer_halves_or_drops_a_request() {
        use Cause::*;
        use Verdict::*;
        let (mut retries, start) = (Retries::default(), Instant::now());
        for (minute, cause, verdict) in [
            (0, Unclear, Wait),
            (9, Other, Wait),
            (60, Other, Wait),
            (61, RateLimit, Wait),
            (62, RateLimit, Wait),
            (63, RateLimit, Halve),
            (64, Unclear, Wait),
            (73, Unclear, Wait),
            (74, Unclear, GiveUp),
        ] {
            assert_eq!(retries.judge(cause, start + Duration::from_mins(minute)), verdict);
        }
    }

    #[test]
    fn a_backlog_goes_at_2_mib_a_second_but_at_least_at_twice_real_time() {
        let (mut pace, start) = (Pace::default(), Instant::now());
        let pauses = [60_000_000_000, 200_000_000].map(|covered_ns| {
            pace.accepted(start, 1 << 20, covered_ns);
            (pace.next_request - start).as_millis()
        });
        assert_eq!(pauses, [500, 100]);
    }
}
