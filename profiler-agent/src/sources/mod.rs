//! Where samples come from. Each kind has a folder with its programs, and with what makes samples of
//! the model from its events.

pub mod allocations;
pub mod calls;
mod code;
pub mod cpu;
mod probe_frames;
pub mod resident;
pub mod stalls;
pub mod waits;

use profiler_model::{Dictionary, Sample};

use crate::events::Payload;
use crate::sys::Monotonic;

/// Makes samples of the model from events whose stacks have been named.
pub struct Shaper {
    calls: calls::Shaper,
    /// `None` if stalls are not looked for.
    pub stalls: Option<stalls::Detector>,
    /// `None` if allocations are not recorded.
    pub ledger: Option<allocations::Ledger>,
}

impl Shaper {
    /// The traced functions are in the order of their numbers, each with whether it is in the kernel.
    pub fn new(traced: &[(String, bool)]) -> Self {
        Self { calls: calls::Shaper::new(traced), stalls: None, ledger: None }
    }

    /// `sample` has the stack as it was taken, and the whole weight.
    #[inline]
    pub fn shape(
        &mut self,
        (payload, time): (Payload, Monotonic),
        sample: Sample,
        dictionary: &mut Dictionary,
        into: &mut Vec<Sample>,
    ) {
        if let Some(stalls) = &mut self.stalls {
            stalls.observe(payload, &sample, dictionary);
        }
        match payload {
            Payload::Cpu { .. } | Payload::Resident { .. } | Payload::OomKill { .. } => {
                into.push(sample)
            }
            Payload::Allocation(allocation) => into.extend(
                self.ledger
                    .as_mut()
                    .and_then(|ledger| ledger.add(allocation, time, sample, dictionary)),
            ),
            Payload::Unmap(range) => {
                self.ledger.iter_mut().for_each(|ledger| ledger.unmap(range, sample.labels.tid))
            }
            Payload::Wait(wait) => waits::split(wait, &sample, dictionary, into),
            Payload::UnfinishedWait(wait) => waits::split(wait.into(), &sample, dictionary, into),
            Payload::Call(call) => into.push(self.calls.shape(call, sample, dictionary)),
            Payload::WakeUp(_) | Payload::RetriedWait(_) | Payload::Contention { .. } => {}
        }
    }
}
