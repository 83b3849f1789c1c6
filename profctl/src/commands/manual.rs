//! `profctl completions`, and the manual pages that the package holds.

use std::path::PathBuf;

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;

use crate::Cli;

#[derive(clap::Args)]
pub struct CompletionFlags {
    #[arg(ignore_case = true)]
    shell: Shell,
    /// For profiler-agent, and not for profctl
    #[arg(long)]
    for_agent: bool,
}

#[derive(clap::Args)]
pub struct PageFlags {
    directory: PathBuf,
}

fn commands() -> [clap::Command; 2] {
    [Cli::command(), profiler_agent::daemon::Flags::command()]
}

pub fn completions(flags: &CompletionFlags) -> Result<()> {
    let command = &mut commands()[usize::from(flags.for_agent)];
    let (name, mut script) = (command.get_name().to_string(), Vec::new());
    clap_complete::generate(flags.shell, command, name, &mut script);
    Ok(std::io::Write::write_all(&mut std::io::stdout(), &script)?)
}

pub fn pages(flags: &PageFlags) -> Result<()> {
    Ok(commands()
        .into_iter()
        .try_for_each(|command| clap_mangen::generate_to(command, &flags.directory))?)
}
