//! Keeps a few of many like events, and weights those so that totals stay right. BPF runs this.

use bytemuck::{Pod, Zeroable};

const WINDOW_NS: u64 = 1_000_000_000;

/// Events come in groups, and one at a random place in each group is kept. The size of the groups
/// follows the rate of the last second.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Thinning {
    window_from: u64,
    /// In this window.
    seen: u32,
    kept: u32,
    /// The size that the last window calls for.
    wanted_size: u32,
    /// Of the current group: its size, the events that are still to come, and the one to keep.
    /// `left` is below zero if the last weighted event has reached into the next group.
    size: u32,
    left: i32,
    chosen: u32,
}

impl Thinning {
    /// The size of the groups that the last second calls for.
    #[inline(always)]
    pub fn wanted_size(&self) -> u32 {
        self.wanted_size
    }

    /// The event stands for a small `count` so far. Returns for how many it stands now, or 0 to leave
    /// it out. `per_second` is not 0.
    #[inline(always)]
    pub fn weigh(
        &mut self,
        count: u32,
        per_second: u32,
        now: u64,
        random: impl FnOnce() -> u32,
    ) -> u32 {
        let elapsed = now.saturating_sub(self.window_from);
        if elapsed >= WINDOW_NS {
            let rate = (u64::from(self.seen) * WINDOW_NS / elapsed) as u32;
            self.wanted_size = rate.saturating_sub(1) / per_second.max(1) + 1;
            (self.window_from, self.seen, self.kept) = (now, 0, 0);
            if self.wanted_size < self.size / 4 {
                self.left = 0;
            }
        }
        self.seen += count;
        // Another CPU may change these meanwhile, which misplaces one event.
        let mut left = self.left;
        if left <= 0 {
            // In a sudden flood the size doubles with each allowance that is used up.
            let doublings = (self.kept / per_second.max(1)).min(12);
            let room = (self.wanted_size.clamp(1, 1 << 16) << doublings).max(count);
            (self.size, self.chosen) = (room + left.unsigned_abs(), random() % room.max(1));
            left = room as i32;
        }
        self.left = left - count as i32;
        if !(self.left..left).contains(&(self.chosen as i32)) {
            return 0;
        }
        self.kept += 1;
        self.size
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how many events are kept of so many in each second, and how many those stand for.
    fn thinned(rates: &[u64]) -> [u64; 2] {
        thinned_with(rates, |_| 1)
    }

    fn thinned_with(rates: &[u64], count: impl Fn(u64) -> u32) -> [u64; 2] {
        let (mut thinning, mut seed, mut sums) = (Thinning::zeroed(), 7u32, [0; 2]);
        for (second, rate) in (5..).zip(rates) {
            for event in 0..*rate {
                seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
                let now = second * WINDOW_NS + event * WINDOW_NS / rate;
                let weight = thinning.weigh(count(event), 10, now, || seed >> 8);
                sums = [sums[0] + u64::from(weight > 0), sums[1] + u64::from(weight)];
            }
        }
        sums
    }

    #[test]
    fn events_within_the_allowance_are_all_kept() {
        assert_eq!(thinned(&[10, 3, 9, 10]), [32, 32]);
    }

    #[test]
    fn a_flood_is_cut_to_about_the_allowance_and_keeps_its_total() {
        let [kept, total] = thinned(&[5000; 20]);
        assert!(kept < 300 && total.abs_diff(100_000) < 1000, "{kept} stand for {total}");
    }

    #[test]
    fn events_that_stand_for_several_keep_their_total() {
        let [kept, total] = thinned_with(&[500; 20], |event| [1, 16][event as usize % 2]);
        assert!(kept < 300 && total.abs_diff(85_000) < 850, "{kept} stand for {total}");
    }

    #[test]
    fn all_are_kept_again_soon_after_a_flood() {
        let [before, after] = [&[50_000, 5, 5][..], &[50_000, 5, 5, 5]].map(thinned);
        assert_eq!([after[0] - before[0], after[1] - before[1]], [5, 5]);
    }
}
