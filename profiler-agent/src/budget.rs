//! Divides the memory cap among all that grows with the host. Each part keeps within its own share,
//! so none can starve another, and nothing has to measure the process.

const MIB: u64 = 1 << 20;
/// The program, the kernel's symbols, the rings, the batches in hand and the open history file.
const FIXED: u64 = 64 * MIB;
const PARTS: u64 = 448;

/// The cap, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget(pub u64);

impl Budget {
    /// Under the default cap, a part is 1 MiB.
    pub const DEFAULT: Self = Self(FIXED + PARTS * MIB);
    /// A recording must lose nothing while the tables and names of a large program are first read.
    pub const RECORDING: Self = Self(2048 * MIB);
    pub const SMALLEST: Self = Self(2 * FIXED);

    fn parts(self, parts: u64) -> usize {
        (self.0.saturating_sub(FIXED) / PARTS * parts) as usize
    }

    /// The ring counts three times: it is kernel memory, and the agent maps it twice.
    pub fn ring_bytes(self) -> u64 {
        1 << (self.0 / 32).ilog2()
    }

    /// For each of the two. One may hold half as much again before it drops all.
    pub fn queue_bytes(self) -> usize {
        self.parts(32)
    }

    /// Executable mappings, over all processes.
    pub fn mappings(self) -> usize {
        self.parts(64) / 96
    }

    pub fn unwind_table_bytes(self) -> usize {
        self.parts(72)
    }

    pub fn generated_name_bytes(self) -> usize {
        self.parts(64)
    }

    /// Copies of the objects in which a runtime describes its functions.
    pub fn runtime_object_bytes(self) -> usize {
        self.parts(8)
    }

    /// Addresses whose names are remembered.
    pub fn frames(self) -> usize {
        self.parts(32) / 256
    }

    /// Stacks, frames and label sets that may be made before those out of use are freed.
    pub fn garbage(self) -> usize {
        self.parts(40) / 320
    }

    /// Label sets whose place in the open history file is remembered.
    pub fn label_sets(self) -> usize {
        self.parts(24) / 256
    }

    /// Samples that wait for the disk.
    pub fn unwritten_bytes(self) -> usize {
        self.parts(48)
    }
}

impl Default for Budget {
    fn default() -> Self {
        Self::DEFAULT
    }
}
