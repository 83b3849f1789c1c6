//! The stages from the process table to the names, for events that do not come from this kernel.

use std::ops::Range;
use std::sync::Arc;

use profiler_model::Block;
use profiler_model::time::UnixNanos;

use super::drain::DrainedBatch;
use super::name::Namer;
use super::statistics;
use super::user_stacks::UserStacks;
use super::walk::Walker;
use crate::binaries::Binaries;
use crate::budget::Budget;
use crate::events::Event;
use crate::processes::Processes;
use crate::processes::host::Host;
use crate::runtimes::Setup;
use crate::symbols::RecordedKernel;
use crate::sys::Monotonic;

pub struct Replay {
    walker: Walker,
    namer: Namer,
    period_ns: u64,
}

impl Replay {
    /// `epoch` is the wall time at which the events' clock read 0.
    pub fn new(
        binaries: Arc<Binaries>,
        host: Box<dyn Host>,
        epoch: UnixNanos,
        period_ns: u64,
        budget: Budget,
    ) -> Self {
        let user_stacks = UserStacks::new(
            Arc::clone(&binaries),
            None,
            Setup { budget, names_late: true, is_live: false },
        );
        let mut namer = Namer::new(binaries, &[], budget);
        namer.fix_epoch(epoch);
        Self { walker: Walker::new(Processes::new(host, budget), user_stacks), namer, period_ns }
    }

    /// Before the first kernel frame.
    pub fn set_kernel(&mut self, kernel: RecordedKernel) {
        self.namer.frames.kernel.use_recorded(kernel);
    }

    /// The events are in order, and inside the range.
    pub fn feed(&mut self, events: Vec<Event>, range: Range<Monotonic>) -> Block {
        self.walker.feed(DrainedBatch {
            events,
            range,
            lost: statistics::Losses::new(),
            period_ns: self.period_ns,
        });
        self.namer.name(&mut self.walker.take())
    }
}
