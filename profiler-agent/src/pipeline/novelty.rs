//! Limits how fast one process can add new frames to the history.
//!
//! Stacks are stored as a tree of callers, so a real program costs only the few frames in which a
//! stack differs from earlier ones. Deep stacks that share nothing would cost most of a core, and
//! push everyone else out of the history. Past an allowance, such a stack keeps only its leaf end.

use std::hash::{Hash, Hasher};
use std::time::Duration;

use profiler_model::{Frame, Interned};
use rustc_hash::{FxHashMap, FxHasher};

use crate::health;
use crate::ids::Pid;
use crate::sys::Monotonic;

/// Any stack may have this many new frames.
const FREE_FRAMES: usize = 64;
/// What is left of a stack that is cut. It is also the spacing of the callers that are remembered.
pub const KEPT_FRAMES: usize = 16;
/// The allowance of a process, beyond the free frames.
const FRAMES_PER_SECOND: u64 = 4000;
const BURST: Duration = Duration::from_secs(20);
const REMEMBERED_CALLERS: usize = 64 << 10;
const STAY_IN_STATUS: Duration = Duration::from_mins(1);

#[derive(Default)]
pub struct Novelty {
    /// Hashes of paths from a root, each in the slot that it hashes to. It is empty until needed.
    seen: Vec<u32>,
    /// By pid, the time at which its allowance is whole again.
    whole_at: FxHashMap<Pid, Monotonic>,
    /// The pids whose stacks were cut in the batch in hand.
    over: Vec<Pid>,
}

impl Novelty {
    /// Whether the stack, which is given leaf first, may be kept whole.
    #[inline]
    pub fn admits(&mut self, pid: Pid, now: Monotonic, frames: &[&Interned<Frame>]) -> bool {
        frames.len() <= FREE_FRAMES || self.admits_deep(pid, now, frames)
    }

    fn admits_deep(&mut self, pid: Pid, now: Monotonic, frames: &[&Interned<Frame>]) -> bool {
        self.seen.resize(REMEMBERED_CALLERS, 0);
        let mut hasher = FxHasher::default();
        let paths = Vec::from_iter(frames.rchunks_exact(KEPT_FRAMES).map(|callers| {
            callers.iter().for_each(|frame| frame.hash(&mut hasher));
            let hash = hasher.finish();
            (hash as usize % REMEMBERED_CALLERS, (hash >> 32) as u32)
        }));
        let known = paths
            .iter()
            .rposition(|(slot, hash)| self.seen[*slot] == *hash)
            .map_or(0, |last| last + 1);
        let charged = (frames.len() - known * KEPT_FRAMES).saturating_sub(FREE_FRAMES) as u64;
        let whole_at = self.whole_at.entry(pid).or_default();
        let is_admitted = charged == 0 || whole_at.since(now) < BURST;
        if is_admitted {
            *whole_at =
                Monotonic(now.max(*whole_at).0 + charged * 1_000_000_000 / FRAMES_PER_SECOND);
        } else if !self.over.contains(&pid) {
            self.over.push(pid);
        }
        // A cut stack still makes a few more callers known, so one that recurs ends up whole.
        let learnt = if is_admitted { usize::MAX } else { FREE_FRAMES / KEPT_FRAMES };
        paths[known..].iter().take(learnt).for_each(|(slot, hash)| self.seen[*slot] = *hash);
        is_admitted
    }

    pub fn end_batch(&mut self, now: Monotonic) {
        self.whole_at.retain(|_, whole_at| *whole_at > now);
        for pid in self.over.drain(..) {
            let text = format!(
                "process {pid} has deep stacks that never repeat, so they are cut to {KEPT_FRAMES} frames and counted as too_deep; `profctl record` keeps them whole"
            );
            health::report(format!("novel stacks {pid}"), &text, Some(STAY_IN_STATUS));
        }
    }
}

#[cfg(test)]
mod tests {
    use profiler_model::FrameKind;

    use super::*;

    #[test]
    fn only_the_process_whose_deep_stacks_never_repeat_is_cut() {
        let frame = |address| {
            Interned::alone(Frame {
                kind: FrameKind::Native,
                module: None,
                address,
                into_function: 0,
                lines: [].into(),
            })
        };
        let (frames, mut novelty) = (Vec::from_iter((0..2000).map(frame)), Novelty::default());
        let mut admitted = [0; 2];
        for round in 0..1000 {
            let (now, shifted) = (Monotonic(round as u64 * 1_000_000), &frames[round..round + 900]);
            // The second process changes only the depth of its stack.
            for (pid, stack) in [shifted, &frames[1100 + round % 200..]].into_iter().enumerate() {
                admitted[pid] +=
                    usize::from(novelty.admits(Pid(pid as u32), now, &Vec::from_iter(stack)));
            }
        }
        assert!(admitted[0] < 200 && admitted[1] == 1000, "{admitted:?}");
    }
}
