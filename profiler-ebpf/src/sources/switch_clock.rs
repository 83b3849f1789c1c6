//! Tells the time of a context switch without reading the hardware's clock.
//!
//! Reading that clock would be half of the work for a short wait. The scheduler has just read its own, so
//! each busy CPU compares the two once in a tick, and adds the difference.

use super::threads::{clock, tick};
use crate::maps::setting;
use crate::task::Task;

/// The scheduler's reading is mostly microseconds old, but can be as old as a tick. So the clock is
/// read each time where shorter waits than this are reported, or where calls are timed.
const MIN_THRESHOLD_NS: u64 = 20_000_000;
/// So many switches in each tick read the clock. Where they are rare, cache misses would cost more than that.
const EXACT_SWITCHES: u32 = 4;

#[repr(C)]
pub struct SwitchClock {
    /// `CLOCK_MONOTONIC` less the scheduler's clock.
    difference: u64,
    /// The tick of the last switch, and how many there have been in it, as far as that matters.
    tick: u32,
    switches: u32,
}

impl SwitchClock {
    /// `task` has just been switched to, on the CPU that this clock is of.
    #[inline(always)]
    pub fn now(&mut self, task: Task) -> u64 {
        if setting!(waits.threshold_ns) < MIN_THRESHOLD_NS
            || setting!(calls.split) != 0
            || setting!(offsets.task_group_queue) == 0
        {
            return clock();
        }
        let tick = tick();
        if self.tick != tick {
            (self.tick, self.switches) = (tick, 0);
        }
        if self.switches > EXACT_SWITCHES {
            return task.scheduler_clock().wrapping_add(self.difference);
        }
        let now = clock();
        if self.switches == EXACT_SWITCHES {
            self.difference = now.wrapping_sub(task.scheduler_clock());
        }
        self.switches += 1;
        now
    }
}
