//! Decodes the few instructions that move the stack pointer or the flow of control. The Arm
//! Architecture Reference Manual gives the encodings.

use crate::elf::Placed;

pub const FP: u8 = 29;
pub const LINK: u8 = 30;
/// As the base of an address, and in an addition of a constant, this number means the stack pointer.
pub const SP: u8 = 31;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Instruction {
    Jump(u64),
    JumpIf(u64),
    JumpThrough(u8),
    /// Through a register, it has no target.
    Call(Option<u64>),
    /// The kernel can probe only a plain one, and not one that checks a signature.
    Return {
        is_plain: bool,
    },
    /// `brk`, or a word of zeros.
    Trap,
    Add {
        into: u8,
        from: u8,
        value: i64,
    },
    /// It gives the stack pointer a value that is not known.
    SetSp,
    /// One or two registers are stored or loaded at `offset` from the stack pointer, which then moves by `step`.
    Transfer {
        is_load: bool,
        registers: [Option<u8>; 2],
        offset: i64,
        step: i64,
    },
    /// `adrp`
    Page {
        into: u8,
        address: u64,
    },
    /// `ldr` of 64 bits from a register other than the stack pointer, plus a constant.
    Load {
        from: u8,
        offset: u64,
    },
    /// `ldr wzr, [xN]`
    Poll,
    /// It cannot be probed, since the kernel can neither step nor emulate it.
    System,
    Other,
}

impl Instruction {
    pub fn jump_target(self) -> Option<u64> {
        if let Self::Jump(target) | Self::JumpIf(target) = self { Some(target) } else { None }
    }

    /// Whether the next instruction can run after it.
    pub fn goes_on(self) -> bool {
        !matches!(self, Self::Jump(_) | Self::JumpThrough(_) | Self::Return { .. } | Self::Trap)
    }

    pub fn can_be_probed(self) -> bool {
        !matches!(self, Self::System | Self::Trap | Self::Return { is_plain: false })
    }
}

/// Each word with its address.
pub fn words(code: Placed<'_>) -> impl Iterator<Item = (u64, u32)> {
    let words = code.bytes.as_chunks().0.iter().enumerate();
    words.map(move |(index, word)| {
        (code.address.wrapping_add(4 * index as u64), u32::from_le_bytes(*word))
    })
}

pub fn decode(code: Placed<'_>) -> impl Iterator<Item = (u64, Instruction)> {
    words(code).map(|(address, word)| (address, one(address, word)))
}

fn one(address: u64, word: u32) -> Instruction {
    use Instruction::*;
    let bits = |low: u32, count: u32| word >> low & ((1 << count) - 1);
    let signed =
        |low: u32, count: u32| i64::from((word << (32 - low - count)) as i32 >> (32 - count));
    let target = |low, count| address.wrapping_add_signed(4 * signed(low, count));
    let is = |mask: u32, pattern: u32| word & mask == pattern;
    let (first, base) = (bits(0, 5) as u8, bits(5, 5) as u8);
    // The floating-point registers have the same numbers, and are not followed.
    let general = |number: u32| (bits(26, 1) == 0).then_some(number as u8);
    let transfer = |registers, offset, is_indexed: bool, is_after: bool| Transfer {
        is_load: bits(22, 1) == 1,
        registers,
        offset: if is_after { 0 } else { offset },
        step: if is_indexed { offset } else { 0 },
    };
    match () {
        () if is(0xfc00_0000, 0x1400_0000) => Jump(target(0, 26)),
        () if is(0xfc00_0000, 0x9400_0000) => Call(Some(target(0, 26))),
        () if is(0xff00_0000, 0x5400_0000) || is(0x7e00_0000, 0x3400_0000) => JumpIf(target(5, 19)),
        () if is(0x7e00_0000, 0x3600_0000) => JumpIf(target(5, 14)),
        () if is(0xffff_f000, 0xd65f_0000) => Return { is_plain: bits(11, 1) == 0 },
        () if is(0xfeff_f000, 0xd61f_0000) => JumpThrough(base),
        () if is(0xfeff_f000, 0xd63f_0000) => Call(None),
        () if is(0xffe0_0000, 0xd420_0000) || word >> 16 == 0 => Trap,
        () if is(0xbf80_0000, 0x9100_0000) => {
            let value = i64::from(bits(10, 12) << (12 * bits(22, 1)));
            Add { into: first, from: base, value: if bits(30, 1) == 1 { -value } else { value } }
        }
        () if first == SP && (is(0xbfe0_0000, 0x8b20_0000) || is(0xff80_0000, 0x9200_0000)) => {
            SetSp
        }
        () if base == SP && is(0x3a00_0000, 0x2800_0000) => {
            let bytes = if bits(26, 1) == 1 { 4 << bits(30, 2) } else { 4 << bits(31, 1) };
            let registers =
                [bits(0, 5), bits(10, 5)].map(|number| general(number).filter(|_| bytes == 8));
            transfer(registers, signed(15, 7) * bytes, bits(23, 1) == 1, bits(23, 2) == 1)
        }
        () if base == SP && is(0xfba0_0400, 0xf800_0400) => {
            transfer([general(bits(0, 5)), None], signed(12, 9), true, bits(11, 1) == 0)
        }
        () if base == SP && is(0xff80_0000, 0xf900_0000) => {
            transfer([Some(first), None], i64::from(8 * bits(10, 12)), false, false)
        }
        () if is(0xffc0_0000, 0xf940_0000) => {
            Load { from: base, offset: u64::from(8 * bits(10, 12)) }
        }
        () if is(0xffff_fc1f, 0xb940_001f) => Poll,
        () if is(0x9f00_0000, 0x9000_0000) => {
            let pages = signed(5, 19) << 2 | i64::from(bits(29, 2));
            Page { into: first, address: (address & !0xfff).wrapping_add_signed(pages << 12) }
        }
        // Hints such as `bti` and `paciasp` can be stepped. Other system instructions and exclusive accesses cannot.
        () if is(0xffff_f01f, 0xd503_201f) => Other,
        () if is(0xfe00_0000, 0xd400_0000) || is(0x3f00_0000, 0x0800_0000) => System,
        () => Other,
    }
}

#[cfg(test)]
pub fn assemble(words: &[u32]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

#[cfg(test)]
mod tests {
    use super::Instruction::*;
    use super::*;

    /// The words are those that GNU as makes of the comments.
    #[test]
    fn each_form_has_its_registers_and_its_distances() {
        let pair = [Some(FP), Some(LINK)];
        for (word, expected) in [
            // stp x29, x30, [sp, #-48]!
            (0xa9bd_7bfd, Transfer { is_load: false, registers: pair, offset: -48, step: -48 }),
            // ldp x29, x30, [sp], #48
            (0xa8c3_7bfd, Transfer { is_load: true, registers: pair, offset: 0, step: 48 }),
            // str x30, [sp, #-16]!
            (
                0xf81f_0ffe,
                Transfer { is_load: false, registers: [Some(LINK), None], offset: -16, step: -16 },
            ),
            // sub sp, sp, #1, lsl #12
            (0xd140_07ff, Add { into: SP, from: SP, value: -4096 }),
            // and sp, x0, #-16
            (0x927c_ec1f, SetSp),
            // cbz x0, .-4
            (0xb4ff_ffe0, JumpIf(0xffc)),
            // ldr wzr, [x10]
            (0xb940_015f, Poll),
            // retaa; br x17; svc #0; paciasp
            (0xd65f_0bff, Return { is_plain: false }),
            (0xd61f_0220, JumpThrough(17)),
            (0xd400_0001, System),
            (0xd503_233f, Other),
        ] {
            assert_eq!(one(0x1000, word), expected, "{word:x}");
        }
    }
}
