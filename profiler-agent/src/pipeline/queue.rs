//! A queue between two threads that is bounded in bytes, and on which the sender never waits.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};

pub struct Sender<T> {
    channel: mpsc::Sender<(T, usize)>,
    bytes: Arc<AtomicUsize>,
    limit: usize,
}

pub fn new<T>(limit: usize) -> (Sender<T>, impl Iterator<Item = T>) {
    let (channel, receiver) = mpsc::channel();
    let bytes = Arc::new(AtomicUsize::new(0));
    let sender = Sender { channel, bytes: Arc::clone(&bytes), limit };
    let items = receiver.into_iter().map(move |(item, size)| {
        bytes.fetch_sub(size, Ordering::Relaxed);
        item
    });
    (sender, items)
}

impl<T> Sender<T> {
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
