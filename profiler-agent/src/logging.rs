//! Logs go to standard error. What the BPF programs log arrives here too, through aya-log.

use std::io::stderr;
use std::sync::Mutex;

use serde::Deserialize;
use tracing::Level;
use tracing_appender::non_blocking::{ErrorCounter, NonBlockingBuilder, WorkerGuard};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::layer;
use tracing_subscriber::fmt::writer::BoxMakeWriter;
use tracing_subscriber::prelude::*;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
    /// This format is for a person at a terminal.
    #[serde(skip)]
    Brief,
}

/// The daemon's lines wait here, so that a reader of the log that has stopped holds up nothing.
static BUFFER: Mutex<Option<(WorkerGuard, ErrorCounter)>> = Mutex::new(None);
const MAX_BUFFERED_LINES: usize = 1024;

pub fn dropped_lines() -> usize {
    crate::lock(&BUFFER).as_ref().map_or(0, |(_, dropped)| dropped.dropped_lines())
}

/// Waits a moment at most. Nothing is logged afterwards.
pub fn flush() {
    let (buffer, (done, waiting)) = (crate::lock(&BUFFER).take(), std::sync::mpsc::channel::<()>());
    // The guard itself may print, and so block, when the log is stuck.
    let _ = std::thread::Builder::new().spawn(move || drop((buffer, done)));
    let _ = waiting.recv_timeout(std::time::Duration::from_millis(400));
}

pub fn start(level: LogLevel, format: LogFormat) {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
    };
    // The names of all of this project's crates start alike. Libraries are too talkative.
    let filter = Targets::new().with_default(Level::ERROR).with_target("prof", level);
    let output = layer().with_writer(if format == LogFormat::Brief {
        BoxMakeWriter::new(stderr)
    } else {
        let builder = NonBlockingBuilder::default()
            .buffered_lines_limit(MAX_BUFFERED_LINES)
            .thread_name("log");
        let (writer, guard) = builder.finish(stderr());
        *crate::lock(&BUFFER) = Some((guard, writer.error_counter()));
        BoxMakeWriter::new(writer)
    });
    let output = match format {
        LogFormat::Text => output.boxed(),
        LogFormat::Json => output.json().flatten_event(true).boxed(),
        LogFormat::Brief => output.without_time().with_target(false).boxed(),
    };
    tracing_subscriber::registry().with(output).with(filter).init();
}
