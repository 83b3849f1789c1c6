//! A queue between two threads that is bounded in bytes, and on which the sender never waits.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

use crate::health;

pub struct Sender<T> {
    channel: mpsc::Sender<(T, usize)>,
    bytes: Arc<AtomicUsize>,
    limit: usize,
}

pub fn new<T>(limit: usize) -> (Sender<T>, impl Iterator<Item = T>) {
    let (channel, receiver) = mpsc::channel();
    let bytes = Arc::new(AtomicUsize::new(0));
    let sender = Sender { channel, bytes: Arc::clone(&bytes), limit };
    // The thread that takes the items is a stage, which is idle only while it waits here.
    let items = std::iter::from_fn(move || {
        health::idle();
        let (item, size) = receiver.recv().ok()?;
        health::progress();
        bytes.fetch_sub(size, Ordering::Relaxed);
        Some(item)
    });
    (sender, items)
}

impl<T> Sender<T> {
    pub fn limit(&self) -> usize {
        self.limit
    }

    pub fn is_empty(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) == 0
    }

    /// While it is, the sender leaves out stack copies, so that there is room for samples.
    pub fn is_filling(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > self.limit - self.limit / 4
    }

    /// While it is, the sender leaves samples out of what it sends, and counts them.
    pub fn is_full(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > self.limit
    }

    /// While it is, the sender leaves out all that it can.
    pub fn is_overfull(&self) -> bool {
        self.bytes.load(Ordering::Relaxed) > self.limit + self.limit / 2
    }

    pub fn send(&self, item: T, size: usize) -> anyhow::Result<()> {
        self.bytes.fetch_add(size, Ordering::Relaxed);
        self.channel.send((item, size)).map_err(|_| anyhow::anyhow!("a later stage has stopped"))
    }
}
