//! What a runtime knows about a frame in its generated code, and when that holds for another frame.

use bytemuck::{Pod, Zeroable};

use super::{Attachment, Heap, RuntimeFrame, hotspot, ruby, tag, v8};
use crate::unwind::{Memory, Registers, Rule, Stop};

/// A description is recalled once it has been the same for this long, and until this long after it was last read.
const SETTLE_NS: u64 = 1_000_000_000;
const TRUST_NS: u64 = 250_000_000;

#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Description {
    /// Zeroed if the runtime cannot name the code.
    pub frame: RuntimeFrame,
    pub(super) rule: Rule,
    /// The caller's stack pointer, where that is not the one which the rule gives. Else zero.
    pub(super) caller_sp: u64,
    /// Zero unless it holds for each frame with the same [`Self::key`]. It is then the address of the object
    /// that the stack points to, by which the agent confirms a recalled frame.
    pub(super) witness: u64,
}

impl Description {
    #[inline(always)]
    pub(super) fn new(frame: RuntimeFrame, rule: Rule) -> Self {
        Self { frame, rule, ..Self::zeroed() }
    }

    #[inline(always)]
    pub(super) fn unnamed(rule: Rule) -> Self {
        Self::new(RuntimeFrame::zeroed(), rule)
    }

    /// For the frame that `registers` are in. It takes the place of [`Rule::GUESS`].
    #[inline(always)]
    pub fn of(
        attachment: &Attachment,
        registers: &Registers,
        stack: &mut impl Memory,
        heap: &impl Heap,
    ) -> Self {
        let found = match attachment.runtime() {
            tag::HOTSPOT => attachment.data::<hotspot::Vm>().describe(registers, stack, heap),
            tag::V8 => attachment.data::<v8::Layout>().describe(registers, stack, heap),
            tag::RUBY => attachment.data::<ruby::Vm>().describe(registers, stack),
            _ => None,
        };
        found.unwrap_or(Self::unnamed(Rule::GUESS))
    }

    /// Tells the frames of a process apart by what is on the stack alone. The innermost frame has no key,
    /// because it may be half built.
    #[inline(always)]
    pub fn key(
        attachment: &Attachment,
        registers: &Registers,
        stack: &mut impl Memory,
    ) -> Option<u64> {
        match attachment.runtime() {
            _ if registers.is_innermost() => None,
            tag::HOTSPOT => attachment.data::<hotspot::Vm>().frame_key(registers, stack),
            tag::V8 => v8::frame_key(registers, stack),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn is_reusable(&self) -> bool {
        self.witness != 0
    }

    #[inline(always)]
    pub fn has_frame(&self) -> bool {
        self.frame.tagged_address != 0
    }

    /// Moves `registers` to the caller's frame.
    #[inline(always)]
    pub fn step(&self, registers: &mut Registers, stack: &mut impl Memory) -> Result<(), Stop> {
        crate::unwind::step(self.rule, registers, stack)?;
        if self.caller_sp != 0 {
            registers.set_sp(self.caller_sp);
        }
        Ok(())
    }
}

/// A description that earlier samples have read.
///
/// Reading one takes several cache misses, and most of a stack is the same in sample after sample. So
/// BPF recalls those of code that has lasted. The runtime may have replaced that code meanwhile, which
/// BPF cannot see. The agent therefore shows a recalled frame only if its witness still leads to the same code later on.
#[repr(C)]
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
pub struct Sighting {
    description: Description,
    /// When it was first and last read.
    first_ns: u64,
    last_ns: u64,
}

impl Sighting {
    #[inline(always)]
    pub fn new(description: &Description, now_ns: u64) -> Self {
        Self { description: *description, first_ns: now_ns, last_ns: now_ns }
    }

    /// Notes what has just been read for a frame with the same key.
    #[inline(always)]
    pub fn repeat(&mut self, description: &Description, now_ns: u64) {
        if self.description.frame == description.frame {
            self.last_ns = now_ns;
        } else {
            *self = Self::new(description, now_ns);
        }
    }

    #[inline(always)]
    pub fn recall(&self, now_ns: u64) -> Option<Description> {
        let mut description = self.description;
        description.frame = description.frame.with_address(description.witness);
        description.frame.tagged_address |= RuntimeFrame::RECALLED;
        (self.last_ns.wrapping_sub(self.first_ns) >= SETTLE_NS
            && now_ns.wrapping_sub(self.last_ns) < TRUST_NS)
            .then_some(description)
    }

    /// Whether it keeps coming back, and so is worth more than a new one.
    #[inline(always)]
    pub fn is_in_use(&self, now_ns: u64) -> bool {
        self.last_ns != self.first_ns && now_ns.wrapping_sub(self.last_ns) < 2 * TRUST_NS
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_has_lasted_and_was_read_lately_is_recalled() {
        let of = |check| Description {
            witness: 0x2000,
            ..Description::new(RuntimeFrame::new(tag::V8, 0x1000, check), Rule::GUESS)
        };
        let mut sighting = Sighting::new(&of(1), 0);
        sighting.repeat(&of(1), SETTLE_NS - 1);
        assert!(sighting.recall(SETTLE_NS).is_none());
        sighting.repeat(&of(1), SETTLE_NS);
        let frame = sighting.recall(SETTLE_NS + TRUST_NS - 1).unwrap().frame;
        assert!(frame.is_recalled() && !of(1).frame.is_recalled());
        assert_eq!((frame.runtime(), frame.address(), frame.detail), (tag::V8, 0x2000, 1));
        assert!(sighting.recall(SETTLE_NS + TRUST_NS).is_none());
        sighting.repeat(&of(2), 2 * SETTLE_NS);
        assert!(sighting.recall(2 * SETTLE_NS).is_none());
    }
}
