//! Drives the walk over an interpreter's list of frames.

use core::ops::ControlFlow;

use profiler_common::runtimes::{Cursor, FrameList, MAX_RUNTIME_FRAMES};

use super::UserHeap;
use crate::record::Record;
use crate::repeat::{Body, repeat};
use crate::task::Task;

#[inline(always)]
pub fn take_frames<L: FrameList>(list: &L, cursor: &mut Cursor, record: &mut Record) {
    *cursor = list.first(Task::current().thread_pointer(), &UserHeap);
    // Not every frame in the list is kept.
    repeat(2 * MAX_RUNTIME_FRAMES as u32, Next { list, cursor, record });
    record.header.has_more_runtime_frames |= u32::from(cursor.frame != 0);
}

struct Next<'a, L> {
    list: &'a L,
    cursor: &'a mut Cursor,
    record: &'a mut Record,
}

impl<L: FrameList> Body for Next<'_, L> {
    #[inline(always)]
    fn round(&mut self, _: u32) -> ControlFlow<()> {
        if self.cursor.frame == 0 {
            return ControlFlow::Break(());
        }
        if let Some(frame) = self.list.next(self.cursor, &UserHeap)
            && self.record.push_runtime_frame(frame).is_none()
        {
            self.record.header.has_more_runtime_frames = 1;
            return ControlFlow::Break(());
        }
        ControlFlow::Continue(())
    }
}
