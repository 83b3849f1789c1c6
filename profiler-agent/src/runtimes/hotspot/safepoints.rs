//! Follows compiled code from an instruction to the safepoints that can come next.
//!
//! HotSpot says which inlined method is running only at safepoints, which are calls and polls. The one
//! with the next address may lie on a path that is never taken. Whichever way the thread goes, it meets
//! one of those that are found here.

use crate::arch::{self, Flow};
use crate::elf::Placed;
use crate::runtimes::memory::TargetMemory;

/// A piece of code ends at a jump, or after so many bytes.
const PIECE_BYTES: u64 = 256;
const MAX_PIECES: usize = 96;

enum End {
    Safepoint(u32),
    Jump(u64),
    Branch { next: u64, target: u64 },
}

fn end_of_piece(code: Placed, scope_at: impl Fn(u64) -> Option<u32>) -> Option<End> {
    let mut reached = None;
    for (instruction, flow) in arch::steps(code) {
        let end = match flow {
            Flow::Next => None,
            Flow::Poll => scope_at(instruction.start).map(End::Safepoint),
            Flow::Call => scope_at(instruction.end).map(End::Safepoint),
            Flow::Jump(target) => Some(End::Jump(target)),
            Flow::JumpIf(target) => Some(End::Branch { next: instruction.end, target }),
            Flow::Elsewhere => return None,
        };
        if end.is_some() {
            return end;
        }
        reached = Some(instruction.end);
    }
    reached.map(End::Jump)
}

/// `scope_at` gives the scope of the poll at an address, or of the call that returns to it. The result is
/// `None` if the method can return first, or if its paths are too many to follow.
pub fn next_safepoints(
    start: u64,
    scope_at: impl Fn(u64) -> Option<u32>,
    memory: &TargetMemory,
) -> Option<Vec<u32>> {
    let (mut pending, mut seen, mut scopes) = (vec![start], Vec::new(), Vec::new());
    while let Some(address) = pending.pop() {
        if seen.contains(&address) {
            continue;
        }
        seen.push(address);
        let bytes = (seen.len() <= MAX_PIECES).then(|| memory.bytes_up_to(address, PIECE_BYTES))?;
        match end_of_piece(Placed { address, bytes: &bytes }, &scope_at)? {
            End::Safepoint(scope) => scopes.push(scope),
            End::Jump(target) => pending.push(target),
            // The compiler puts the likelier way next, and the first scope gives the line.
            End::Branch { next, target } => pending.extend([target, next]),
        }
    }
    Some(scopes)
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use super::*;

    /// The code starts at address 0, and each scope is the address of its descriptor.
    fn search(code: &[u8], descriptors: &[u32], start: u64) -> Option<Vec<u32>> {
        let read = |address: u64, into: &mut [u8]| {
            into.iter_mut()
                .zip(code.iter().skip(address as usize))
                .for_each(|(to, from)| *to = *from);
            true
        };
        let scope_at = |address| descriptors.iter().copied().find(|at| u64::from(*at) == address);
        next_safepoints(start, scope_at, &TargetMemory::new(&read, u64::MAX))
    }

    #[test]
    fn a_call_that_is_jumped_over_is_not_next_even_where_the_jump_lands_on_its_descriptor() {
        // 0: jmp 7; 2: call; 7: nop; 8: test [r10],eax
        let code = [0xeb, 5, 0xe8, 0, 0, 0, 0, 0x90, 0x41, 0x85, 0x02];
        assert_eq!(search(&code, &[7, 8], 0), Some(vec![8]));
        assert_eq!(search(&code, &[7, 8], 2), Some(vec![7]));
    }

    #[test]
    fn both_ways_of_a_branch_count_and_so_does_a_return() {
        // 0: dec ecx; 2: jne 0; 4: je 11; 6: call; 11: call; 16: ret
        let code = [0xff, 0xc9, 0x75, 0xfc, 0x74, 5, 0xe8, 0, 0, 0, 0, 0xe8, 0, 0, 0, 0, 0xc3];
        assert_eq!(search(&code, &[11, 16], 0), Some(vec![11, 16]));
        assert_eq!(search(&code, &[11], 0), None);
    }
}
