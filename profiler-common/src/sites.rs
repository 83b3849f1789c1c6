//! The places at which one thread waits, and what is usual at each. BPF runs this.
//!
//! Within a thread, the user instruction and stack pointers at a wait almost identify the call site.

use bytemuck::{Pod, Zeroable};

/// A site is routine once so many long waits have followed each other there.
const ROUTINE_REPEATS: u32 = 3;
/// Two long waits follow each other if the time between is below this, or below their own multiple.
const REPEAT_GAP_NS: u64 = 1_000_000_000;
/// A wait is unusual if it is so many times as long as is usual at its site.
const UNUSUAL_FACTOR: u64 = 4;

/// The bits of [`Habit::flags`].
pub mod flag {
    /// Long waits like this one keep recurring at its site.
    pub const ROUTINE: u32 = 1;
    /// The site's last long wait was only a moment before this one.
    pub const REPEATED: u32 = 2;
    /// The thread has done more of its waiting here than at any other site.
    pub const MAIN_SITE: u32 = 4;
    /// At another site, the thread waits for events on many descriptors.
    pub const EVENT_LOOP: u32 = 8;
    /// The wait was unusual, and was thinned out only because its process had so many.
    pub const OVER_ALLOWANCE: u32 = 16;
    /// The thread has gone to sleep so often that it has habits.
    pub const SEASONED: u32 = 32;
}

/// How a wait compares with the earlier ones of its thread.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Habit {
    /// The usual length at this site, and at the thread's main site. Each is 0 if it is not known.
    pub usual_us: u32,
    pub main_usual_us: u32,
    pub flags: u32,
}

impl Habit {
    #[inline(always)]
    pub fn has(&self, flag: u32) -> bool {
        self.flags & flag != 0
    }
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
struct Site {
    /// See [`key`]. Zero in a free entry.
    key: u64,
    usual_us: u32,
    repeats: u32,
    total_ns: u64,
    last_long_wait_end: u64,
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sites([Site; 4]);

/// Threads of one pool get the same key, if `depth` counts from the start of each one's stack.
#[inline(always)]
pub fn key(instruction: u64, depth: u64, waits_for_events: bool) -> u64 {
    (instruction ^ depth.rotate_left(40)) << 2 | 2 | u64::from(waits_for_events)
}

impl Site {
    #[inline(always)]
    fn is_repeated(&self, length_ns: u64, now: u64) -> bool {
        let gap = now.saturating_sub(length_ns).saturating_sub(self.last_long_wait_end);
        self.repeats != 0 && gap < REPEAT_GAP_NS.max(UNUSUAL_FACTOR * length_ns)
    }

    /// Adds what this site tells about a wait at `key`. `most_ns` is the largest total of the sites so far.
    #[inline(always)]
    fn add_to(&self, habit: &mut Habit, most_ns: &mut u64, key: u64, length_ns: u64, now: u64) {
        if self.total_ns > *most_ns {
            (*most_ns, habit.main_usual_us) = (self.total_ns, self.usual_us);
            habit.flags &= !flag::MAIN_SITE;
            habit.flags |= if self.key == key { flag::MAIN_SITE } else { 0 };
        }
        if self.key != key {
            habit.flags |= (self.key & 1) as u32 * flag::EVENT_LOOP;
            return;
        }
        habit.usual_us = self.usual_us;
        if self.is_repeated(length_ns, now) {
            let is_usual = length_ns / 1000 <= UNUSUAL_FACTOR * u64::from(self.usual_us);
            let is_routine = is_usual && self.repeats >= ROUTINE_REPEATS;
            habit.flags |= flag::REPEATED | if is_routine { flag::ROUTINE } else { 0 };
        }
    }
}

impl Sites {
    /// Compares a wait that ends `now` with those that have been noted.
    #[inline(always)]
    pub fn judge(&self, key: u64, length_ns: u64, now: u64) -> Habit {
        let (mut habit, mut most_ns) = (Habit::default(), 0);
        // As a loop, this compiles to pointer arithmetic that the verifier of Linux 6.12 cannot bound.
        let [first, second, third, fourth] = &self.0;
        first.add_to(&mut habit, &mut most_ns, key, length_ns, now);
        second.add_to(&mut habit, &mut most_ns, key, length_ns, now);
        third.add_to(&mut habit, &mut most_ns, key, length_ns, now);
        fourth.add_to(&mut habit, &mut most_ns, key, length_ns, now);
        habit
    }

    /// Notes that long waits at `key` have followed each other until `end`, without being noted.
    #[inline(always)]
    pub fn note_repeats_until(&mut self, key: u64, end: u64) {
        let [first, second, third, fourth] = &mut self.0;
        for site in [first, second, third, fourth] {
            if site.key == key {
                site.last_long_wait_end = end;
            }
        }
    }

    /// Notes a wait that ends `now` and stands for `waited_ns` of waiting. A new site takes the place
    /// of the one with the least.
    #[inline(always)]
    pub fn note(&mut self, key: u64, length_ns: u64, waited_ns: u64, long_until: Option<u64>) {
        let rank = |site: &Site| if site.key == key { 0 } else { site.total_ns + 1 };
        let [first, rest @ ..] = &mut self.0;
        let site = rest.iter_mut().fold(first, |a, b| if rank(b) < rank(a) { b } else { a });
        let length_us = (length_ns / 1000).clamp(1, u32::MAX.into()) as u32;
        if site.key != key {
            *site = Site { key, usual_us: length_us, ..Site::zeroed() };
        }
        // It rises faster than it falls, and so settles above most of the waits.
        if length_us > site.usual_us {
            site.usual_us += (length_us - site.usual_us) / 8;
        } else {
            site.usual_us -= (site.usual_us - length_us) / 16;
        }
        site.total_ns += waited_ns;
        if let Some(now) = long_until {
            let before = if site.is_repeated(length_ns, now) { site.repeats } else { 0 };
            (site.repeats, site.last_long_wait_end) = (before.min(ROUTINE_REPEATS) + 1, now);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MS: u64 = 1_000_000;

    /// Has a thread wait at `site` after a pause, and returns whether the wait was routine.
    fn waits(sites: &mut Sites, now: &mut u64, site: u64, pause_ms: u64, length_ms: u64) -> bool {
        *now += (pause_ms + length_ms) * MS;
        let (key, length) = (key(site, 0, false), length_ms * MS);
        let habit = sites.judge(key, length, *now);
        sites.note(key, length, length, Some(*now));
        habit.has(flag::ROUTINE)
    }

    #[test]
    fn a_poll_becomes_routine_and_a_far_longer_wait_or_another_site_does_not() {
        let (mut sites, mut now) = (Sites::zeroed(), 0);
        let mut wait = |site, length_ms| waits(&mut sites, &mut now, site, 1, length_ms);
        assert_eq!([100; 5].map(|length| wait(1, length)), [false, false, false, true, true]);
        assert_eq!([wait(1, 900), wait(2, 100), wait(1, 120)], [false, false, true]);
    }

    #[test]
    fn a_long_wait_that_comes_only_now_and_then_never_becomes_routine() {
        let (mut sites, mut now) = (Sites::zeroed(), 0);
        assert!((0..20).all(|_| !waits(&mut sites, &mut now, 1, 30_000, 600)));
    }

    #[test]
    fn passing_sites_do_not_push_out_the_main_one() {
        let (mut sites, mut now) = (Sites::zeroed(), 0);
        waits(&mut sites, &mut now, 1, 0, 5000);
        assert!((2..20).all(|site| !waits(&mut sites, &mut now, site, 0, 60)));
        let habit = sites.judge(key(1, 0, false), MS, now);
        assert!(habit.has(flag::MAIN_SITE) && habit.usual_us == 5_000_000, "{habit:?}");
    }
}
