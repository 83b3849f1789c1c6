//! The command line.

mod calls;
mod client;
mod commands;
mod empty;
mod extract;
mod file;
mod func;
mod input;
mod list;
mod near;
mod notes;
mod output;
mod record;
mod replace;
mod selection;
mod shown;
mod signals;
mod source_files;
mod stalls;
mod sudo;
mod table;
mod top;
mod web;

use std::ffi::OsString;
use std::io;
use std::path::Path;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use profiler_agent::logging::{self, LogFormat, LogLevel};
use profiler_model::text::printable;

/// Shows where processes spend their time, now or in the past.
#[derive(Parser)]
#[command(version, propagate_version = true)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten, next_help_heading = "Common options")]
    agent: client::Flags,
    /// How much to say on standard error
    #[arg(long, global = true, value_name = "LEVEL", default_value = "warn", ignore_case = true)]
    log_level: LogLevel,
}

#[derive(Subcommand)]
enum Command {
    /// List the moments when threads were held up, and say why
    Stalls(stalls::Flags),
    /// Show what each thread of a process is doing now, with no agent
    Threads(commands::threads::Flags),
    /// Show which processes grew and when, and the OOM kills
    Memory(commands::memory::Flags),
    /// Show the functions that take the most time
    Top(top::Flags),
    /// Show one function's time by source line, with its callers and callees
    List(list::Flags),
    /// Profile a command or a process, with no agent
    Record(record::Flags),
    /// Write samples to a file
    Export(commands::export::Flags),
    /// Draw when the time was spent, a column for each second
    Heatmap(commands::heatmap::Flags),
    /// Compare two files or two ranges
    Diff(commands::diff::Flags),
    /// Serve a page with the whole history, its stalls and flame graphs
    Web(web::Flags),
    /// Rank the edges between functions in a recording with branch stacks
    Branches(commands::branches::Flags),
    /// Show the slow calls that the agent's rules have recorded
    Slow(commands::slow::Flags),
    /// Show the calls of a function that take longer than a threshold
    Funcslower(func::slower::Flags),
    /// Show each call of a function, with its caller
    Functrace(func::trace::Flags),
    /// Count the calls of functions
    Funccount(func::count::Flags),
    /// Show a histogram of how long a function's calls take
    Funclatency(func::latency::Flags),
    /// Show what the agent samples, and what it has lost
    Status(commands::status::Flags),
    /// Say what this kernel and these privileges allow, and how to fix the rest
    Doctor(commands::doctor::Flags),
    /// Print the completion script for a shell
    Completions(commands::manual::CompletionFlags),
    #[command(hide = true)]
    ManualPages(commands::manual::PageFlags),
}

/// An error in how the command was called.
#[derive(Debug)]
struct Usage(String);

impl std::fmt::Display for Usage {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for Usage {}

fn main() -> ExitCode {
    profiler_agent::become_worker_if_asked();
    let cli = Cli::parse_from(arguments());
    logging::start(cli.log_level, LogFormat::Brief);
    let failure = match &cli.command {
        Command::Record(flags) => flags.failure_status(),
        _ => 1,
    };
    run(cli).unwrap_or_else(|error| {
        // As after `| head`: the reader has all that it wants.
        if error
            .chain()
            .filter_map(|cause| cause.downcast_ref::<io::Error>())
            .any(|cause| cause.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        eprintln!("profctl: {}", printable(&format!("{error:#}")));
        ExitCode::from(if error.is::<Usage>() { 2 } else { failure })
    })
}

fn arguments() -> Vec<OsString> {
    let mut arguments = Vec::from_iter(std::env::args_os());
    let name = arguments.first().and_then(|path| Path::new(path).file_name());
    if let Some(command) =
        func::NAMES.into_iter().find(|command| name.is_some_and(|name| name == *command))
    {
        arguments.splice(..1, ["profctl".into(), command.into()]);
    }
    arguments
}

fn run(Cli { command, agent, .. }: Cli) -> Result<ExitCode> {
    match command {
        Command::Record(flags) => return record::run(&flags),
        Command::Doctor(flags) => return commands::doctor::run(&flags, &agent),
        Command::Branches(flags) => commands::branches::run(&flags, &agent),
        Command::Completions(flags) => commands::manual::completions(&flags),
        Command::ManualPages(flags) => commands::manual::pages(&flags),
        Command::Stalls(flags) => stalls::run(&flags, &agent),
        Command::Threads(flags) => commands::threads::run(&flags),
        Command::Slow(flags) => commands::slow::run(&flags, &agent),
        Command::Funcslower(flags) => func::slower::run(&flags),
        Command::Functrace(flags) => func::trace::run(&flags),
        Command::Funccount(flags) => func::count::run(&flags),
        Command::Funclatency(flags) => func::latency::run(&flags),
        Command::Heatmap(flags) => commands::heatmap::run(&flags, &agent),
        Command::Diff(flags) => commands::diff::run(&flags, &agent),
        Command::Web(flags) => web::run(&flags, &agent),
        Command::Memory(flags) => commands::memory::run(&flags, &agent),
        Command::Top(flags) => top::run(&flags, &agent),
        Command::List(flags) => list::run(&flags, &agent),
        Command::Export(flags) => commands::export::run(&flags, &agent),
        Command::Status(flags) => commands::status::run(&flags, &agent),
    }?;
    Ok(ExitCode::SUCCESS)
}

/// A flag's parser for a closed set of values that the model names.
fn one_of<T: Copy + Send + Sync + 'static>(
    all: &'static [T],
    name: fn(T) -> &'static str,
) -> impl clap::builder::TypedValueParser<Value = T> {
    use clap::builder::{PossibleValuesParser, TypedValueParser};
    PossibleValuesParser::new(all.iter().map(|value| name(*value))).try_map(move |text| {
        all.iter()
            .copied()
            .find(|value| name(*value).eq_ignore_ascii_case(&text))
            .ok_or("not a known value")
    })
}
