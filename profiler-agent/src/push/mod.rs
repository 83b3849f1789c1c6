//! Sends CPU samples to other systems. It reads them from the history, behind a cursor, so neither
//! an outage nor a restart loses any.

mod otlp;
mod otlp_request;
mod pyroscope;
mod receiver;
mod services;
mod task;

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;

use anyhow::Result;
use profiler_proto::v1;
use receiver::Receiver;
use task::Task;

use crate::config::{Protocol, Push};
use crate::history::History;

#[derive(Clone, Default)]
pub struct Progress(Arc<Mutex<v1::Push>>);

impl Progress {
    fn update<T>(&self, change: impl FnOnce(&mut v1::Push) -> T) -> T {
        change(&mut crate::lock(&self.0))
    }

    pub fn get(&self) -> v1::Push {
        self.update(|progress| progress.clone())
    }
}

/// Its settings are checked and its files are read. Nothing is sent yet.
pub struct Prepared {
    config: Push,
    receiver: Box<dyn Receiver>,
}

/// Dropping it waits for the request that is under way, so that the cursor is true.
pub struct Pusher {
    pub progress: Progress,
    stop: Option<mpsc::Sender<()>>,
    thread: Option<JoinHandle<()>>,
}

impl Pusher {
    /// So that the waits for several can overlap.
    pub fn ask_to_stop(&mut self) {
        self.stop = None;
    }
}

impl Drop for Pusher {
    fn drop(&mut self) {
        self.ask_to_stop();
        self.thread.take().map(JoinHandle::join);
    }
}

impl Prepared {
    pub fn new(config: &Push) -> Result<Self> {
        let receiver: Box<dyn Receiver> = match config.protocol {
            Protocol::Otlp => Box::new(otlp::Otlp::new(config)?),
            Protocol::Pyroscope => Box::new(pyroscope::Pyroscope::new(config)?),
        };
        Ok(Self { config: config.clone(), receiver })
    }

    pub fn start(self, history: Arc<History>, progress: Progress) -> Result<Pusher> {
        progress.update(|progress| progress.url.clone_from(&self.config.url));
        let (stop, stopped) = mpsc::channel();
        let name = format!("push {}", self.config.url);
        let cursor = history.cursors().get(&name).unwrap_or_else(|| history.last_number());
        history.cursors().set(&name, cursor);
        let task =
            Task { prepared: self, history, progress: progress.clone(), stopped, name, cursor };
        let thread = std::thread::Builder::new().name("push".into()).spawn(|| task.run())?;
        Ok(Pusher { progress, stop: Some(stop), thread: Some(thread) })
    }
}
