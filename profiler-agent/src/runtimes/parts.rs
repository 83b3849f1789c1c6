//! Finds the pieces of a function in a file that may be stripped. It runs only in a worker.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::arch;
use crate::elf::eh_frame::EhFrames;
use crate::elf::{Elf, Placed, Segments};
use crate::ids::FileOffset;

const MAX_PARTS: usize = 8;

fn code<'a>(elf: &Elf<'a>, segments: &Segments, function: Range<u64>) -> Option<Placed<'a>> {
    segments.bytes_from(elf.data(), function.start)?.slice(function)
}

/// The functions of `.eh_frame` that hold one of `targets`, apart from `own`.
fn reached(
    elf: &Elf,
    segments: &Segments,
    own: &Range<u64>,
    targets: impl Iterator<Item = u64>,
) -> Vec<Range<u64>> {
    let targets = BTreeSet::from_iter(targets.filter(|target| !own.contains(target)));
    let frames = EhFrames::of(elf, segments);
    let functions =
        frames.functions().map(|function| function.initial_address()..function.end_address());
    functions
        .filter(|part| !part.is_empty() && targets.range(part.clone()).next().is_some())
        .collect()
}

pub fn in_file(segments: &Segments, part: Range<u64>) -> Option<Range<FileOffset>> {
    segments.offset_of(part.start).map(|start| start..start + (part.end - part.start))
}

/// The function, and then the cold parts that the compiler has split off. A stripped file has no symbol
/// for those, but conditional jumps lead to them.
pub fn of_function(
    elf: &Elf,
    segments: &Segments,
    hot: Range<u64>,
) -> Option<Vec<Range<FileOffset>>> {
    let steps = code(elf, segments, hot.clone()).into_iter().flat_map(arch::steps);
    let targets = steps.filter_map(|(_, flow)| flow.conditional_target());
    let cold = reached(elf, segments, &hot, targets);
    [hot].into_iter().chain(cold).take(MAX_PARTS).map(|part| in_file(segments, part)).collect()
}

/// The one function that this one jumps to in place of a call.
pub fn tail_callee(elf: &Elf, segments: &Segments, caller: Range<u64>) -> Option<Range<u64>> {
    let steps = arch::steps(code(elf, segments, caller.clone())?);
    let targets = steps.filter_map(|(_, flow)| flow.jump_target());
    <[_; 1]>::try_from(reached(elf, segments, &caller, targets)).ok().map(|[callee]| callee)
}
