//! UNSIGNED5, in which HotSpot packs its tables of lines and of inlined methods.

#[derive(Clone, Copy)]
pub enum Encoding {
    AllBytes,
    /// Since Java 20, each byte is one higher.
    WithoutZero,
}

const MAX_BYTES: u32 = 5;
/// From this value on, a byte says that another follows. Each counts 64 times as much as the one before.
const CONTINUED: u8 = 192;

impl Encoding {
    pub fn unsigned(self, bytes: &mut impl Iterator<Item = u8>) -> Option<u32> {
        let mut sum = 0u32;
        for position in 0..MAX_BYTES {
            let byte = bytes.next()?;
            sum = sum.wrapping_add(u32::from(byte.checked_sub(self as u8)?) << (6 * position));
            if byte < CONTINUED {
                break;
            }
        }
        Some(sum)
    }

    /// The lowest bit is the sign.
    pub fn signed(self, bytes: &mut impl Iterator<Item = u8>) -> Option<i32> {
        self.unsigned(bytes).map(|value| (value >> 1) as i32 ^ -((value & 1) as i32))
    }
}
