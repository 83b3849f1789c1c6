//! Reads source files, with the rights of whoever runs `profctl`. Their paths come from profiled programs.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use profiler_model::time::UnixNanos;

use crate::input::Input;

const MAX_BYTES: u64 = 16 << 20;
const MAX_PROCESSES: usize = 8;

#[derive(clap::Args, Clone)]
#[group(id = "sources")]
pub struct Flags {
    /// Look for source files below this directory first. Can be repeated
    #[arg(long = "source-dir", value_name = "DIR")]
    directories: Vec<PathBuf>,
}

pub struct SourceFile {
    pub lines: Vec<String>,
    /// If that is after the samples, its lines may have moved.
    pub modified: UnixNanos,
}

impl Flags {
    /// `pids` have run code from the file. The path means what it means to them, as in a container.
    pub fn read(&self, path: &str, input: &Input, pids: &BTreeSet<u32>) -> Option<SourceFile> {
        let path = Path::new(path);
        let endings = Vec::from_iter(
            path.ancestors()
                .filter_map(|start| path.strip_prefix(start).ok())
                .filter(|end| end.is_relative()),
        );
        let given = self
            .directories
            .iter()
            .flat_map(|directory| endings.iter().rev().map(|end| directory.join(end)));
        let is_local = matches!(input, Input::Agent(agent) if agent.is_local);
        let as_seen_by = |pid| match path.strip_prefix("/") {
            Ok(relative) => PathBuf::from(format!("/proc/{pid}/root")).join(relative),
            Err(_) => PathBuf::from(format!("/proc/{pid}/cwd")).join(path),
        };
        let of_processes =
            pids.iter().take(if is_local { MAX_PROCESSES } else { 0 }).map(as_seen_by);
        given.chain(of_processes).chain([path.into()]).find_map(|path| read(&path))
    }
}

/// A device or a pipe is never opened, and nor is a file of the kernel's that claims to be empty.
fn read(path: &Path) -> Option<SourceFile> {
    let found = path
        .metadata()
        .ok()
        .filter(|file| file.is_file() && (1..=MAX_BYTES).contains(&file.len()))?;
    let mut bytes = Vec::new();
    File::open(path).ok()?.take(found.len()).read_to_end(&mut bytes).ok()?;
    let age = found.modified().ok()?.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
    let lines = Vec::from_iter(
        String::from_utf8_lossy(&bytes).lines().map(|line| line.replace('\t', "    ")),
    );
    Some(SourceFile { lines, modified: UnixNanos(0).plus(profiler_model::time::nanos(age)) })
}
