//! The registers in a sample of perf's.

use profiler_common::unwind::Registers;

/// For each of x86-64's registers in perf's order, its DWARF number.
const DWARF_NUMBERS: [Option<usize>; 24] = {
    let (mut numbers, first, mut index) = ([None; 24], [0, 3, 2, 1, 4, 5, 6, 7], 0);
    while index < 8 {
        (numbers[index], numbers[16 + index]) = (Some(first[index]), Some(8 + index));
        index += 1;
    }
    numbers
};
const INSTRUCTION_POINTER: usize = 8;
const SEGMENT_REGISTERS: u64 = 0xf000;

/// Whether perf records this set of registers on this architecture. Other machines' sets include
/// those that it leaves out here.
pub fn are_recorded(recorded: u64) -> bool {
    recorded & SEGMENT_REGISTERS == 0
}

/// `index` is the register's position in perf's order.
pub fn set(registers: &mut Registers, index: usize, value: u64) {
    match DWARF_NUMBERS.get(index) {
        Some(Some(number)) => registers.general[*number] = value,
        _ if index == INSTRUCTION_POINTER => registers.code_address = value,
        _ => {}
    }
}
