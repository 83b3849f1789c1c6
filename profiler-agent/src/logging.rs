//! Logs go to standard error. What the BPF programs log arrives here too, through aya-log.

use std::io::stderr;

use serde::Deserialize;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::layer;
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
    /// For a person at a terminal.
    #[serde(skip)]
    Brief,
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
    let output = layer().with_writer(stderr);
    let output = match format {
        LogFormat::Text => output.boxed(),
        LogFormat::Json => output.json().flatten_event(true).boxed(),
        LogFormat::Brief => output.without_time().with_target(false).boxed(),
    };
    tracing_subscriber::registry().with(output).with(filter).init();
}
