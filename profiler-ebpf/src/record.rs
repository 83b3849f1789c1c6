//! The record that is being built.

use profiler_common::record::{MAX_FRAMES, SampleHeader};
use profiler_common::runtimes::RuntimeFrame;

use crate::maps::opaque;

/// It is sent from where it lies, as far as it is filled.
#[repr(C)]
pub struct Record {
    pub header: SampleHeader,
    pub frames: [u64; MAX_FRAMES],
}

impl Record {
    /// How many words of `frames` are filled.
    #[inline(always)]
    pub fn words(&self) -> usize {
        let SampleHeader { kernel_frames, user_frames, runtime_frames, .. } = self.header;
        opaque(
            &(usize::from(kernel_frames) + usize::from(user_frames) + 2 * runtime_frames as usize),
        )
    }

    #[inline(always)]
    fn append(&mut self, frame: RuntimeFrame) -> Option<()> {
        let position = Some(self.words()).filter(|position| *position < MAX_FRAMES - 1)?;
        [self.frames[position], self.frames[position + 1]] = bytemuck::cast(frame);
        Some(())
    }

    /// An interpreter's frames come after all native ones.
    #[inline(always)]
    pub fn push_runtime_frame(&mut self, frame: RuntimeFrame) -> Option<()> {
        self.append(frame).map(|()| self.header.runtime_frames += 1)
    }

    /// Adds what a runtime says about the last user address.
    #[inline(always)]
    pub fn describe_user_frame(&mut self, frame: RuntimeFrame) -> Option<()> {
        self.append(frame).map(|()| self.header.user_frames += 2)
    }
}
