//! Checks the kernel's walk against the mappings, and finishes it from the stack copy.

use std::sync::Arc;
use std::time::Instant;

use profiler_common::process::{KernelMapping, NO_TABLE};
use profiler_common::python::Interpreter;
use profiler_common::record::MAX_USER_FRAMES;
use profiler_common::unwind::table::PageKey;
use profiler_common::unwind::{Memory, Rule, Stop, step};
use profiler_model::Outcome;
use rustc_hash::FxHashMap;

use super::Publisher;
use super::compile::Compiled;
use super::tables::Tables;
use crate::binaries::{Binaries, Binary, BinaryId, Origin};
use crate::budget::{Budget, KEEP_UNUSED};
use crate::events::{Sample, StackCopy, UserStack};
use crate::kernel::Monotonic;
use crate::processes::{Location, Mapping, Process};
use crate::runtimes::Runtimes;

pub struct Unwinder {
    binaries: Arc<Binaries>,
    tables: Tables,
    forgot_unused: Instant,
    /// `None` leaves every walk to the agent.
    pub publisher: Option<Publisher>,
    pub runtimes: Runtimes,
    /// The files that locations have referred to since the last [`Self::end_batch`].
    referred_to: FxHashMap<BinaryId, Arc<Binary>>,
    needed_mappings: Vec<KernelMapping>,
    needed_pages: Vec<u32>,
    /// Set when a walk passes through an interpreter.
    needed_python: Option<Interpreter>,
    /// The processes that the kernel walks without some file's table, and when to try that again.
    retry_at: FxHashMap<u32, Instant>,
}

impl Unwinder {
    pub fn new(binaries: Arc<Binaries>, publisher: Option<Publisher>, budget: Budget) -> Self {
        Self {
            tables: Tables::new(Arc::clone(&binaries), budget.unwind_table_bytes()),
            forgot_unused: Instant::now(),
            binaries,
            publisher,
            referred_to: FxHashMap::default(),
            needed_mappings: Vec::new(),
            needed_pages: Vec::new(),
            needed_python: None,
            retry_at: FxHashMap::default(),
            runtimes: Runtimes::new(budget),
        }
    }

    pub fn end_batch(&mut self) -> FxHashMap<BinaryId, Arc<Binary>> {
        self.tables.end_batch();
        if self.forgot_unused.elapsed() >= KEEP_UNUSED {
            self.forget_unused();
        }
        self.runtimes.python.end_batch();
        std::mem::take(&mut self.referred_to)
    }

    /// The kernel must forget how it walks these processes, since a table may be had by now.
    pub fn take_due_for_retry(&mut self) -> Vec<u32> {
        let now = Instant::now();
        self.retry_at.extract_if(|_, due| *due <= now).map(|(pid, _)| pid).collect()
    }

    pub fn forget(&mut self, pid: u32) {
        self.retry_at.remove(&pid);
        self.runtimes.forget(pid);
    }

    fn forget_unused(&mut self) {
        let in_kernel = self.publisher.as_ref().map(Publisher::tables_in_use).unwrap_or_default();
        self.tables.forget_unused(self.forgot_unused, &in_kernel);
        if let Some(publisher) = &mut self.publisher {
            publisher.keep_tables(|id| {
                in_kernel.contains(&id) || self.tables.known(BinaryId(id)).is_some()
            });
        }
        self.runtimes.python.forget_unused();
        self.forgot_unused = Instant::now();
    }

    /// Appends the user frames to `into`, leaf first.
    pub fn walk(
        &mut self,
        time: Monotonic,
        sample: &Sample,
        stack: &UserStack,
        process: &Process,
        into: &mut Vec<Location>,
    ) -> Outcome {
        let first = into.len();
        let outcome = self.walk_native(time, sample, stack, process, into);
        self.runtimes.name_generated(time, sample, process, &mut into[first..]);
        let Runtimes { names, python, .. } = &mut self.runtimes;
        if !stack.python.is_empty() {
            let woven = python.weave(
                sample,
                stack,
                outcome == Outcome::Whole,
                into.split_off(first),
                names,
            );
            into.extend(woven);
        }
        if stack.python_is_cut && outcome == Outcome::Whole { Outcome::TooDeep } else { outcome }
    }

    /// Appends the place of one address that is no part of the stack.
    pub fn locate(
        &mut self,
        time: Monotonic,
        sample: &Sample,
        process: Option<&Process>,
        address: u64,
        into: &mut Vec<Location>,
    ) {
        let mapped =
            process.and_then(|process| Some((process, self.enter(sample, process, address)?)));
        let Some((process, mapping)) = mapped else {
            return into.push(Location::Kernel { address });
        };
        let mut location = [locate(mapping, address)];
        self.runtimes.name_generated(time, sample, process, &mut location);
        into.extend(location);
    }

    fn walk_native(
        &mut self,
        time: Monotonic,
        sample: &Sample,
        stack: &UserStack,
        process: &Process,
        into: &mut Vec<Location>,
    ) -> Outcome {
        let mut last: Option<&Mapping> = None;
        for &address in &stack.code_addresses {
            let same = last.filter(|mapping| mapping.region.addresses.contains(&address));
            let Some(mapping) = same.or_else(|| self.enter(sample, process, address)) else {
                into.push(Location::Anonymous { address });
                return Outcome::UnknownMapping;
            };
            last = Some(mapping);
            into.push(locate(mapping, address));
            // The address is right, since the frames below it were. The rule for it was not.
            if stack.version < mapping.since_version {
                return Outcome::StaleMapping;
            }
        }
        let Some(rest) = &stack.rest else { return outcome(stack.stop) };
        self.needed_mappings.clear();
        self.needed_python = None;
        let outcome = self.finish(sample, process, rest, stack.code_addresses.len(), into);
        if let Some(publisher) = &mut self.publisher {
            let missed_at = (stack.version == 0).then_some(time);
            publisher.process(
                sample.pid,
                stack.image,
                process.version,
                &self.needed_mappings,
                self.needed_python,
                missed_at,
            );
            // The stack goes on where no copy reaches, as across a switch of stacks. Such a walk is
            // whole only in the kernel, so that must not go on missing pages one by one.
            if outcome == Outcome::BeyondStackCopy {
                for (id, table) in self.needed_mappings.iter().filter_map(|mapping| {
                    Some((mapping.table, self.tables.known(BinaryId(mapping.table))?))
                }) {
                    publisher.table(id, table);
                }
            }
        }
        outcome
    }

    fn enter<'a>(
        &mut self,
        sample: &Sample,
        process: &'a Process,
        address: u64,
    ) -> Option<&'a Mapping> {
        let mapping = process.space.find(address)?;
        if let Some(binary) = &mapping.region.binary {
            self.referred_to.entry(binary.id).or_insert_with(|| {
                let origin = Origin {
                    pid: sample.pid,
                    tid: sample.tid,
                    addresses: mapping.region.addresses.clone(),
                };
                self.binaries.keep_reachable(binary, origin);
                Arc::clone(binary)
            });
        }
        Some(mapping)
    }

    fn finish(
        &mut self,
        sample: &Sample,
        process: &Process,
        rest: &StackCopy,
        depth: usize,
        into: &mut Vec<Location>,
    ) -> Outcome {
        let mut registers = rest.registers;
        let mut memory = Copied { pieces: &rest.pieces, last: 0, ran_out: false };
        let mut guessed = false;
        for depth in depth..MAX_USER_FRAMES {
            let address = registers.code_address;
            let Some(mapping) = self.enter(sample, process, address) else {
                // Any but the first may be a stray word, and not a return address at all.
                into.extend((depth == 0).then_some(Location::Anonymous { address }));
                return if guessed { Outcome::NoRule } else { Outcome::UnknownMapping };
            };
            into.push(locate(mapping, address));
            let rule = self.rule(sample.pid, mapping, address);
            guessed = rule == Rule::GUESS;
            memory.ran_out = false;
            match step(rule, &mut registers, &mut memory) {
                Ok(()) => {}
                Err(Stop::Unreadable) if memory.ran_out => return Outcome::BeyondStackCopy,
                Err(stop) => return outcome(stop),
            }
        }
        Outcome::TooDeep
    }

    fn rule(&mut self, pid: u32, mapping: &Mapping, address: u64) -> Rule {
        let region = &mapping.region;
        let (start, end) = (region.addresses.start, region.addresses.end);
        let mut needed =
            KernelMapping { start, end, file_offset: region.file_offset as u32, table: NO_TABLE };
        let mut rule = Rule::GUESS;
        if let Some(binary) = &region.binary
            && let Ok(offset) = mapping.file_offset_of(address).try_into()
            && let Ok(Compiled { table, python }) = self.tables.get(binary).map_err(|due| {
                if let Some(due) = due {
                    self.retry_at
                        .entry(pid)
                        .and_modify(|other| *other = due.min(*other))
                        .or_insert(due);
                }
            })
        {
            if let Some(build) = python {
                self.runtimes.python.learn(binary.id, build);
                self.needed_python = build.interpreter(start.wrapping_sub(region.file_offset));
            }
            needed.table = binary.id.0;
            self.needed_pages.clear();
            rule = table.find(offset, &mut self.needed_pages).unwrap_or(Rule::GUESS);
            if let Some(publisher) = &mut self.publisher {
                self.needed_pages
                    .iter()
                    .for_each(|&page| publisher.page(PageKey { table: needed.table, page }, table));
            }
        }
        if !self.needed_mappings.contains(&needed) {
            self.needed_mappings.push(needed);
        }
        rule
    }
}

fn locate(mapping: &Mapping, address: u64) -> Location {
    match &mapping.region.binary {
        Some(binary) => {
            Location::File { binary: binary.id, offset: mapping.file_offset_of(address) }
        }
        None => Location::Anonymous { address },
    }
}

fn outcome(stop: Stop) -> Outcome {
    match stop {
        Stop::Root => Outcome::Whole,
        Stop::NoUserStack => Outcome::NoUserStack,
        Stop::Deferred => Outcome::BeyondStackCopy,
        Stop::TooDeep => Outcome::TooDeep,
        Stop::Unreadable => Outcome::UnreadableStack,
        Stop::NoRule => Outcome::NoRule,
        Stop::Unsupported => Outcome::Unsupported,
    }
}

struct Copied<'a> {
    pieces: &'a [(u64, Arc<[u8]>)],
    /// The piece of the last read. A walk goes up the stack, so the next is in it or soon after it.
    last: usize,
    /// Whether a read was above all that was copied.
    ran_out: bool,
}

impl Memory for Copied<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        let word = (self.last..self.pieces.len()).chain((0..self.last).rev()).find_map(|index| {
            let (start, bytes) = &self.pieces[index];
            let word = bytes.get(address.checked_sub(*start)? as usize..)?.first_chunk()?;
            self.last = index;
            Some(u64::from_le_bytes(*word))
        });
        self.ran_out |=
            word.is_none() && self.pieces.last().is_none_or(|(start, _)| address > *start);
        word
    }
}

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::events::{Comm, Region};

    #[test]
    fn a_kernel_walk_is_believed_only_up_to_code_that_was_replaced() {
        let binaries = Arc::new(Binaries::default());
        let mut process = Process::default();
        process.space.insert(Region { addresses: 0x1000..0x4000, file_offset: 0, binary: None }, 1);
        process.space.insert(
            Region { addresses: 0x2000..0x3000, file_offset: 0, binary: Some(binaries.vdso()) },
            5,
        );
        let sample = Sample {
            occasion: crate::events::Occasion::Tick,
            pid: 1,
            tid: 1,
            comm: Comm::default(),
            cgroup_id: 0,
            weight_ns: 1,
            kernel_stack: Vec::new(),
            user_stack: None,
            branches: Vec::new(),
        };
        let walk = |version| {
            let code_addresses = vec![0x1000, 0x2000, 0x3000];
            let stack = UserStack {
                image: Zeroable::zeroed(),
                version,
                code_addresses,
                stop: Stop::Root,
                rest: None,
                python: Vec::new(),
                python_is_cut: false,
            };
            let mut frames = Vec::new();
            let outcome = Unwinder::new(binaries.clone(), None, Budget::DEFAULT).walk(
                Monotonic(0),
                &sample,
                &stack,
                &process,
                &mut frames,
            );
            (outcome, frames.len())
        };
        assert_eq!(walk(4), (Outcome::StaleMapping, 2));
        assert_eq!(walk(5), (Outcome::Whole, 3));
    }
}
