//! What `profctl record --memory` adds to a recording.

use std::borrow::Cow;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use profiler_agent::pipeline::Collector;
use profiler_agent::sources::allocations::{AllocationOptions, MAX_SAMPLE_BYTES};
use profiler_model::formats::{Format, NO_BYTES, TimedFormat, TotalsFormat};
use profiler_model::text::printable;
use profiler_model::views::top::{Grouping, Order, rows};
use profiler_model::{Block, Coverage, Kind, Totals};

use crate::Usage;
use crate::table::percent;

const SHOWN_SITES: usize = 5;

#[derive(clap::Args)]
#[group(id = "allocations")]
pub struct Flags {
    /// Record what is allocated and still in use at the end, in place of CPU time. It slows each allocation by microseconds
    #[arg(long, conflicts_with_all = ["all", "off_cpu", "branches", "frequency"])]
    pub memory: bool,
    /// Take the stack of one allocation in so many bytes, on average. 1 gives exact totals
    #[arg(long, value_name = "SIZE", default_value = "512KiB", requires = "memory", value_parser = sample_bytes)]
    sample_bytes: u64,
    /// How many of the sampled blocks can be in use at once. Each takes some 100 bytes in the kernel
    #[arg(long, value_name = "COUNT", default_value_t = 1 << 20, requires = "memory", value_parser = clap::value_parser!(u32).range(1..=1 << 26))]
    max_blocks: u32,
}

fn sample_bytes(text: &str) -> Result<u64, String> {
    let size = text.trim().parse::<ByteSize>().ok().map(|size| size.0);
    size.filter(|size| (1..=MAX_SAMPLE_BYTES).contains(size))
        .ok_or(format!("give a size from 1 to {}, such as 64KiB", ByteSize(MAX_SAMPLE_BYTES)))
}

impl Flags {
    pub fn options(&self) -> Option<AllocationOptions> {
        self.memory.then_some(AllocationOptions {
            sample_bytes: self.sample_bytes,
            max_live_blocks: self.max_blocks,
        })
    }

    /// Call this before any probe is attached.
    pub fn begin(&self, mut formats: impl Iterator<Item = Format>) -> Result<()> {
        if self.memory {
            let holds_bytes =
                |format| matches!(format, Format::Totals(_) | Format::Timed(TimedFormat::Capture));
            ensure!(formats.all(holds_bytes), Usage(NO_BYTES.into()));
            eprintln!(
                "Each allocation with its free will cost the target up to about 10 us more, sampled or not. At 100,000 a second, that is a whole CPU."
            );
        }
        Ok(())
    }

    /// Removes the probes, and says in each block what its weights are.
    pub fn end(&self, collector: &Collector, blocks: &mut [Block]) -> Result<()> {
        let Some(probes) = &collector.allocator_probes else { return Ok(()) };
        let unreturned = probes.remove()?;
        if unreturned > 0 {
            eprintln!(
                "profctl: {unreturned} calls of the allocator were not seen to return, as when one throws, and are left out"
            );
        }
        for Block { coverage, .. } in blocks {
            (coverage.event, coverage.period_ns) = (Coverage::BYTES.into(), self.sample_bytes);
        }
        Ok(())
    }

    /// Prints the places that hold the most.
    pub fn report(&self, totals: &Totals) {
        if !self.memory {
            return;
        }
        let in_use = of_kind(totals, Kind::Memory);
        eprintln!(
            "{}",
            if in_use.is_empty() {
                "All that was sampled has been freed."
            } else {
                "Still in use, by the place that allocated it:"
            }
        );
        for row in rows(&in_use, Grouping::Site, Order::Own).iter().take(SHOWN_SITES) {
            let (bytes, share) =
                (totals.coverage.amount(row.own.nanos), percent(row.own.nanos, in_use.sum().nanos));
            eprintln!("{bytes:>11} {share:>6}  {}", printable(&row.name));
        }
    }
}

fn of_kind(totals: &Totals, kind: Kind) -> Totals {
    let mut block = totals.clone().into_block();
    block.samples.retain(|sample| sample.kind == kind);
    Totals::from_iter([block])
}

/// A flame graph and folded stacks have one number for each stack, and that is the memory in use.
pub fn shown_in(format: TotalsFormat, totals: &Totals) -> Cow<'_, Totals> {
    if totals.coverage.counts_bytes() && format != TotalsFormat::Pprof {
        Cow::Owned(of_kind(totals, Kind::Memory))
    } else {
        Cow::Borrowed(totals)
    }
}

pub fn why_empty(collector: &Collector) -> String {
    match collector.allocator_probes.iter().try_for_each(|probes| probes.require_an_allocator()) {
        Ok(()) => "the target allocated too little for one sample, so nothing was written; record it under load or for longer, or lower --sample-bytes".into(),
        Err(reason) => reason.to_string(),
    }
}
