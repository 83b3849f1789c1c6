//! Sends CPU samples, and waits if asked, to other systems. It reads them from the history, behind a cursor, so neither
//! an outage nor a restart loses any.

mod batch;
mod otlp;
mod otlp_request;
mod pace;
mod pyroscope;
mod receiver;
mod services;
mod task;

use std::sync::{Arc, Mutex, mpsc};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::Result;
use profiler_model::time::{UnixNanos, nanos};
use profiler_proto::v1;
use receiver::Receiver;
use task::Task;

use crate::config::{Protocol, Push};
use crate::credentials::Watch;
use crate::history::History;

const CURSOR_PREFIX: &str = "push ";
/// A receiver that does not answer must not keep the agent from ending.
const TIME_TO_STOP: Duration = Duration::from_secs(2);

fn cursor_name(config: &Push) -> String {
    format!("{CURSOR_PREFIX}{}", config.url)
}

/// After `max_age`, a cursor points at samples that the history no longer has.
pub fn forget_unused_cursors(history: &History, configured: &[Push], max_age: Duration) {
    let names = Vec::from_iter(configured.iter().map(cursor_name));
    let in_use = Vec::from_iter(names.iter().map(String::as_str));
    history.cursors.forget_unused(CURSOR_PREFIX, UnixNanos::now().minus(nanos(max_age)), &in_use);
}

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
    credentials: Watch,
}

/// Dropping it waits a little for the batch that is under way, so that the cursor is true.
pub struct Pusher {
    pub progress: Progress,
    stop: Option<mpsc::Sender<()>>,
    asked_to_stop: Option<Instant>,
    thread: Option<JoinHandle<()>>,
}

impl Pusher {
    /// It does not wait, so that several can be stopped at once.
    pub fn ask_to_stop(&mut self) {
        self.stop = None;
        self.asked_to_stop.get_or_insert_with(Instant::now);
    }
}

impl Drop for Pusher {
    fn drop(&mut self) {
        self.ask_to_stop();
        while self.thread.as_ref().is_some_and(|thread| !thread.is_finished())
            && self.asked_to_stop.is_some_and(|asked| asked.elapsed() < TIME_TO_STOP)
        {
            std::thread::sleep(Duration::from_millis(5));
        }
    }
}

/// Reads the files that the config names.
fn new_receiver(config: &Push) -> Result<Box<dyn Receiver>> {
    Ok(match config.protocol {
        Protocol::Otlp => Box::new(otlp::Otlp::new(config)?),
        Protocol::Pyroscope => Box::new(pyroscope::Pyroscope::new(config)?),
    })
}

impl Prepared {
    pub fn new(config: &Push) -> Result<Self> {
        let files = [&config.token_file, &config.ca_file, &config.cert_file, &config.key_file];
        let credentials = Watch::new(config.url.clone(), files.into_iter().flatten());
        Ok(Self { config: config.clone(), receiver: new_receiver(config)?, credentials })
    }

    fn renew_credentials(&mut self) {
        if let Some(receiver) = self.credentials.renew(|| new_receiver(&self.config)) {
            self.receiver = receiver;
        }
    }

    /// `before` has pushed to the same URL until now. The new thread waits for it to end, and goes
    /// on from its cursor and its counts.
    pub fn start(self, history: Arc<History>, before: Option<Pusher>) -> Result<Pusher> {
        let (progress, earlier) = before
            .map(|mut before| (before.progress.clone(), before.thread.take()))
            .unwrap_or_default();
        progress.update(|progress| progress.url.clone_from(&self.config.url));
        let name = cursor_name(&self.config);
        history.cursors.get_or_start(&name, history.last_number(), CURSOR_PREFIX, usize::MAX);
        let ((stop, stopped), shared) = (mpsc::channel(), progress.clone());
        let thread = std::thread::Builder::new().name("push".into()).spawn(move || {
            earlier.map(JoinHandle::join);
            Task::new(self, history, shared, stopped).run();
        })?;
        Ok(Pusher { progress, stop: Some(stop), asked_to_stop: None, thread: Some(thread) })
    }
}
