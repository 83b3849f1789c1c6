//! Walks and names on another thread, while the file is read on.

use std::ops::Range;
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::thread::{self, JoinHandle};

use anyhow::{Result, anyhow};
use profiler_model::Block;

use crate::events::Event;
use crate::pipeline::Replay;
use crate::sys::Monotonic;

pub struct Stages {
    batches: SyncSender<(Vec<Event>, Range<Monotonic>)>,
    blocks: Receiver<Block>,
    thread: JoinHandle<()>,
}

fn failed<T>(_: T) -> anyhow::Error {
    anyhow!("could not be walked; report this as a bug")
}

impl Stages {
    pub fn start(mut replay: Replay) -> Result<Self> {
        let ((batches, waiting), (done, blocks)) = (mpsc::sync_channel(2), mpsc::channel());
        let thread = thread::Builder::new().name("stages".into()).spawn(move || {
            let _ = waiting
                .into_iter()
                .try_for_each(|(events, range)| done.send(replay.feed(events, range)));
        })?;
        Ok(Self { batches, blocks, thread })
    }

    /// Returns the blocks that are ready by now.
    pub fn feed(&self, events: Vec<Event>, range: Range<Monotonic>) -> Result<Vec<Block>> {
        self.batches.send((events, range)).map_err(failed)?;
        Ok(self.blocks.try_iter().collect())
    }

    /// Returns the rest.
    pub fn finish(self) -> Result<Vec<Block>> {
        drop(self.batches);
        self.thread.join().map_err(failed)?;
        Ok(self.blocks.into_iter().collect())
    }
}
