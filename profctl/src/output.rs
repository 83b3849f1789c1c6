//! A file that a profile is written to. It is opened first, so that a bad path is found before the work.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use profiler_agent::kernel::launch::Account;
use profiler_model::Totals;
use profiler_model::formats::Format;

use crate::Usage;

pub struct Output {
    path: PathBuf,
    format: Format,
    /// `None` for standard output.
    file: Option<File>,
    /// A file that was made here is removed again if nothing is written to it.
    is_placeholder: bool,
}

pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

impl Output {
    /// A file that exists keeps its content until [`Self::write`].
    pub fn open(path: &Path, format: Option<Format>, owner: Option<&Account>) -> Result<Self> {
        let format = format.or_else(|| Format::of_path(path)).ok_or_else(|| {
            let endings = Format::ALL
                .iter()
                .flat_map(|format| format.endings())
                .copied()
                .collect::<Vec<_>>()
                .join(", ");
            Usage(format!(
                "the format of {} is not clear; pass --format, or end the name in one of {endings}",
                path.display()
            ))
        })?;
        let mut output = Self { path: path.into(), format, file: None, is_placeholder: false };
        if is_standard(path) {
            return Ok(output);
        }
        let new = File::create_new(path).inspect(|_| output.is_placeholder = true);
        let opened = new.or_else(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => OpenOptions::new().write(true).open(path),
            _ => Err(error),
        });
        let file = opened.map_err(|error| {
            anyhow!("cannot write {}: {error}; choose another path with -o", path.display())
        })?;
        if let Some(owner) = owner.filter(|_| output.is_placeholder) {
            // Some file systems have no owners, and the profile is still worth having.
            let _ = std::os::unix::fs::fchown(
                &file,
                Some(owner.uid.as_raw()),
                Some(owner.gid.as_raw()),
            );
        }
        output.file = Some(file);
        Ok(output)
    }

    pub fn write(mut self, totals: &Totals, title: &str) -> Result<()> {
        self.fill(totals, title)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        self.is_placeholder = false;
        if self.file.is_some() {
            eprintln!("Wrote {}", self.path.display());
        }
        Ok(())
    }

    fn fill(&self, totals: &Totals, title: &str) -> Result<()> {
        let mut out: BufWriter<Box<dyn Write>> = match &self.file {
            Some(file) => {
                if file.metadata()?.is_file() {
                    file.set_len(0)?;
                }
                BufWriter::new(Box::new(file))
            }
            None => BufWriter::new(Box::new(io::stdout())),
        };
        self.format.write(totals, title, &mut out)?;
        Ok(out.flush()?)
    }
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_placeholder {
            let _ = fs::remove_file(&self.path);
        }
    }
}
