//! Checks the kernel's walk against the mappings, and finishes it from the stack copy.

use std::sync::Arc;

use profiler_common::process::{KernelMapping, NO_TABLE};
use profiler_common::record::MAX_USER_FRAMES;
use profiler_common::unwind::table::PageKey;
use profiler_common::unwind::{Rule, Stop, step};
use profiler_model::Outcome;

use super::copied::Copied;
use super::generated::GeneratedCode;
use super::table::UnwindTable;
use super::tables::TableCache;
use crate::binaries::Binary;
use crate::events::{Region, StackCopy, UserStack};
use crate::ids::RuntimeAddress;
use crate::processes::{AddressSpace, Location, Mapping};
use crate::runtimes::SampledFrame;

const RECENT_PAGES: usize = 4;

/// It only reads. What a walk has needed comes back in [`Needs`], and the caller acts on that.
pub struct Unwinder<'a> {
    pub space: &'a AddressSpace,
    pub tables: &'a TableCache,
}

/// What the kernel would need to do the same walk by itself.
#[derive(Default)]
pub struct Needs {
    pub mappings: Vec<KernelMapping>,
    pub pages: Vec<PageKey>,
    /// The first file whose table was not at hand. From there on the walk went by frame pointers.
    pub missing_table: Option<Arc<Binary>>,
    /// What the runtime has said about the frames of this walk, each with its depth.
    pub described_frames: Vec<(usize, SampledFrame)>,
}

impl Unwinder<'_> {
    /// Appends the frames that the kernel has walked to `into`, leaf first. Returns `None` if the
    /// rest is for [`Self::finish`]. `enter` is shown each mapping that the walk passes through.
    pub fn check(
        &self,
        stack: &UserStack,
        into: &mut Vec<Location>,
        enter: &mut impl FnMut(&Mapping),
    ) -> Option<Outcome> {
        let mut last: Option<&Mapping> = None;
        for &address in &stack.code_addresses {
            let same = last.filter(|mapping| mapping.region.addresses.contains(&address));
            let Some(mapping) =
                same.or_else(|| self.space.find(address).inspect(|found| enter(found)))
            else {
                into.push(Location::Anonymous { address });
                return Some(Outcome::UnknownMapping);
            };
            last = Some(mapping);
            into.push(mapping.locate(address));
            // The address is right, since the frames below it were. The rule for it was not.
            if stack.version < mapping.since_version {
                return Some(Outcome::StaleMapping);
            }
        }
        stack.rest.is_none().then(|| outcome(stack.stop))
    }

    /// Goes on from where the kernel stopped, which was after `depth` frames. `runtime` steps through
    /// generated code.
    pub fn finish(
        &self,
        rest: &StackCopy,
        depth: usize,
        mut runtime: Option<GeneratedCode>,
        into: &mut Vec<Location>,
        enter: &mut impl FnMut(&Mapping),
    ) -> (Outcome, Needs) {
        let (mut registers, mut needs) = (rest.registers, Needs::default());
        let mut memory = Copied::new(&rest.pieces);
        let (mut guessed, mut last) = (false, None::<(&Mapping, Option<&UnwindTable>)>);
        for depth in depth..MAX_USER_FRAMES {
            let address = RuntimeAddress(registers.code_address);
            let same = last.filter(|(mapping, _)| mapping.region.addresses.contains(&address));
            last = same.or_else(|| {
                let mapping = self.space.find(address).inspect(|found| enter(found))?;
                Some((mapping, self.table(mapping, &mut needs)))
            });
            let Some((mapping, table)) = last else {
                // Any but the first may be a stray word, and not a return address at all.
                into.extend((depth == 0).then_some(Location::Anonymous { address }));
                return (if guessed { Outcome::NoRule } else { Outcome::UnknownMapping }, needs);
            };
            into.push(mapping.locate(address));
            let rule = table
                .and_then(|table| rule(mapping, table, address, &mut needs.pages))
                .unwrap_or(Rule::GUESS);
            guessed = rule == Rule::GUESS;
            memory.ran_out = false;
            let stepped = match runtime
                .as_mut()
                .filter(|_| guessed)
                .and_then(|code| code.describe(registers, rest))
            {
                Some(description) => {
                    let frame = SampledFrame { frame: description.frame, code_address: address };
                    needs
                        .described_frames
                        .extend(description.has_frame().then_some((depth, frame)));
                    description.step(&mut registers, &mut memory)
                }
                None => step(rule, &mut registers, &mut memory),
            };
            match stepped {
                Ok(()) => {}
                Err(Stop::Unreadable) if memory.ran_out => {
                    return (Outcome::BeyondStackCopy, needs);
                }
                Err(stop) => return (outcome(stop), needs),
            }
        }
        (Outcome::TooDeep, needs)
    }

    /// Returns the table of the mapped file, and notes that the walk needs the mapping.
    fn table(&self, Mapping { region, .. }: &Mapping, needs: &mut Needs) -> Option<&UnwindTable> {
        // A table holds offsets of 32 bits.
        let binary = region.binary.as_ref().filter(|_| region.file_offset.0 <= u32::MAX.into());
        let found =
            binary.and_then(|binary| Some((binary.id.0, &self.tables.get(binary.id)?.table)));
        if found.is_none() && needs.missing_table.is_none() {
            needs.missing_table = binary.filter(|binary| self.tables.can_load(binary)).cloned();
        }
        let needed = kernel_mapping(region, found.map_or(NO_TABLE, |(id, _)| id));
        if !needs.mappings.contains(&needed) {
            needs.mappings.push(needed);
        }
        found.map(|(_, table)| table)
    }
}

/// Appends the pages that the search reads to `pages`.
fn rule(
    Mapping { region, .. }: &Mapping,
    table: &UnwindTable,
    address: RuntimeAddress,
    pages: &mut Vec<PageKey>,
) -> Option<Rule> {
    let id = region.binary.as_ref()?.id.0;
    table.find(region.file_offset_of(address).0.try_into().ok()?, &mut |page| {
        let key = PageKey { table: id, page };
        // A search reads several words of a page in a row, and each search reads the first page.
        if !pages.iter().rev().take(RECENT_PAGES).any(|recent| *recent == key) {
            pages.push(key);
        }
    })
}

pub fn kernel_mapping(region: &Region, table: u32) -> KernelMapping {
    let (start, end) = (region.addresses.start.0, region.addresses.end.0);
    KernelMapping { start, end, file_offset: region.file_offset.0 as u32, table }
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

#[cfg(test)]
mod tests {
    use bytemuck::Zeroable;

    use super::*;
    use crate::binaries::Binaries;
    use crate::ids::{FileOffset, address_range};

    #[test]
    fn a_kernel_walk_is_believed_only_up_to_code_that_was_replaced() {
        let (binaries, mut space) = (Arc::new(Binaries::default()), AddressSpace::default());
        let region = |start, end, binary| Region {
            addresses: address_range(start, end),
            file_offset: FileOffset(0),
            binary,
        };
        space.insert(region(0x1000, 0x4000, None), 1);
        space.insert(region(0x2000, 0x3000, Some(binaries.vdso())), 5);
        let unwinder = Unwinder { space: &space, tables: &TableCache::new(binaries, 0) };
        let walk = |version| {
            let stack = UserStack {
                image: Zeroable::zeroed(),
                version,
                code_addresses: [0x1000, 0x2000, 0x3000].map(RuntimeAddress).into(),
                stop: Stop::Root,
                rest: None,
                described_frames: Vec::new(),
                runtime_frames: Vec::new(),
                has_more_runtime_frames: false,
            };
            let mut frames = Vec::new();
            (unwinder.check(&stack, &mut frames, &mut |_| ()).unwrap(), frames.len())
        };
        assert_eq!(walk(4), (Outcome::StaleMapping, 2));
        assert_eq!(walk(5), (Outcome::Whole, 3));
    }
}
