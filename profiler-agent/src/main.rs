//! The daemon.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use profiler_agent::daemon::{self, Flags};

fn main() -> ExitCode {
    profiler_agent::become_worker_if_asked();
    match run(&Flags::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("profiler-agent: {}", profiler_model::text::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

fn run(flags: &Flags) -> Result<()> {
    if !flags.check_config {
        return daemon::run(flags);
    }
    let config = daemon::check_config(flags)?;
    println!(
        "The config is valid. It samples {} at {} Hz.",
        config.options().scope,
        config.frequency
    );
    Ok(())
}
