//! The runtimes whose frames BPF collects, and what passes between BPF and the agent about them.
//!
//! They come in two sorts. An interpreter keeps a list of frames of its own, which is read after the
//! native walk. Generated code has its frames on the machine's stack, and describes them during that walk.

pub mod cpython;
mod description;
pub mod hotspot;
pub mod php;
pub mod ruby;
pub mod v8;

use bytemuck::{Pod, Zeroable};

pub use self::description::{Description, Sighting};

/// The one list of their tags.
pub mod tag {
    pub const NONE: u8 = 0;
    pub const CPYTHON: u8 = 1;
    pub const HOTSPOT: u8 = 2;
    pub const V8: u8 = 3;
    pub const PHP: u8 = 4;
    pub const RUBY: u8 = 5;
}

/// How many of an interpreter's frames one sample can hold.
pub const MAX_RUNTIME_FRAMES: usize = 256;

pub const HEAP_BUFFERS: usize = 4;
/// A buffer holds one aligned block of this size.
pub const HEAP_BLOCK_BYTES: usize = 128;

/// A runtime's own structures in the sampled process. They may hold anything.
pub trait Heap {
    /// Whether the thread has run on since its stack was taken.
    const IS_LATE: bool = false;

    /// What cannot be read gives zeros. That spares the verifier a branch for each read.
    fn read<T: Pod>(&self, address: u64) -> T;

    #[inline(always)]
    fn field<T: Pod>(&self, base: u64, offset: u16) -> T {
        self.read(base.wrapping_add(offset.into()))
    }

    /// The same as [`Self::field`], for a place that is likely near the one last read through this
    /// buffer. There are [`HEAP_BUFFERS`].
    #[inline(always)]
    fn buffered_field<T: Pod>(&self, _buffer: usize, base: u64, offset: u16) -> T {
        self.field(base, offset)
    }
}

/// Tells BPF how to find a runtime's frames in one process.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Attachment {
    /// One of [`tag`].
    runtime: u64,
    data: [u64; 16],
}

/// What one runtime keeps in an [`Attachment`]. It must consist of whole words.
pub trait Attached: Pod {
    const TAG: u8;

    fn attachment(self) -> Attachment {
        let mut attachment = Attachment { runtime: Self::TAG.into(), ..Attachment::zeroed() };
        let bytes = bytemuck::bytes_of_mut(&mut attachment.data);
        bytes[..size_of::<Self>()].copy_from_slice(bytemuck::bytes_of(&self));
        attachment
    }
}

impl Attachment {
    #[inline(always)]
    pub fn runtime(&self) -> u8 {
        self.runtime as u8
    }

    #[inline(always)]
    pub fn is_none(&self) -> bool {
        self.runtime == u64::from(tag::NONE)
    }

    #[inline(always)]
    pub fn clear(&mut self) {
        self.runtime = tag::NONE.into();
    }

    /// The caller has matched [`Self::runtime`]. The verifier cannot follow an `Option` that did that here.
    #[inline(always)]
    pub fn data<T: Attached>(&self) -> &T {
        &bytemuck::cast_slice(&self.data[..size_of::<T>() / 8])[0]
    }
}

/// A frame as its runtime sees it. It says whose it is.
#[repr(C)]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct RuntimeFrame {
    /// The tag is in the top byte, which no user address needs.
    tagged_address: u64,
    /// Only its runtime knows what this means, apart from [`Self::ENTRY`].
    pub detail: u64,
}

impl RuntimeFrame {
    const TAG_SHIFT: u32 = 56;
    const RECALLED: u64 = 1 << 63;
    /// This bit of `detail` marks the outermost of the frames that one native call of an interpreter runs.
    pub const ENTRY: u64 = 1 << 63;

    #[inline(always)]
    pub fn new(runtime: u8, address: u64, detail: u64) -> Self {
        Self { tagged_address: u64::from(runtime) << Self::TAG_SHIFT | address << 8 >> 8, detail }
    }

    /// The result does not count as recalled.
    #[inline(always)]
    pub fn with_address(&self, address: u64) -> Self {
        Self::new(self.runtime(), address, self.detail)
    }

    /// Tells the first word of one from a code address.
    pub fn starts_with(word: u64) -> bool {
        word >> Self::TAG_SHIFT != 0
    }

    #[inline(always)]
    pub fn runtime(&self) -> u8 {
        ((self.tagged_address & !Self::RECALLED) >> Self::TAG_SHIFT) as u8
    }

    /// Whether BPF took it from an earlier sample. Its address is then that of a witness; see [`Sighting`].
    pub fn is_recalled(&self) -> bool {
        self.tagged_address & Self::RECALLED != 0
    }

    /// Of what describes the frame's function, in the process's memory. It is zero in a frame that is
    /// not to be shown.
    #[inline(always)]
    pub fn address(&self) -> u64 {
        self.tagged_address << 8 >> 8
    }
}

/// The walk over an interpreter's list of frames, from the leaf on. Its caller runs the loop, because
/// BPF must do that through a helper.
pub trait FrameList: Attached {
    /// Returns where the walk starts, and a bound of its own choice.
    fn first(&self, thread_pointer: u64, heap: &impl Heap) -> Cursor;

    /// Moves the cursor on. `None` for a frame that means nothing to a reader of the program.
    fn next(&self, cursor: &mut Cursor, heap: &impl Heap) -> Option<RuntimeFrame>;
}

#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Cursor {
    /// The next frame to read. Zero at the end.
    pub frame: u64,
    pub bound: u64,
}

/// Mixes values into a check value, whose high bits are the best.
#[inline(always)]
pub fn digest<const N: usize>(values: [u64; N]) -> u64 {
    values
        .into_iter()
        .fold(0, |sum, value| (sum.rotate_left(26) ^ value).wrapping_mul(crate::SPREAD))
}
