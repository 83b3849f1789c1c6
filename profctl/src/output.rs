//! A file that a result is written to. It is opened first, so that a bad path is found before the work.

use std::fs::{self, File, OpenOptions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use flate2::Compression;
use flate2::write::GzEncoder;
use profiler_model::formats::Format;

use crate::{Usage, replace, sudo};

pub struct Output {
    path: PathBuf,
    /// `None` for standard output.
    file: Option<File>,
    /// A file that was made here is removed again if nothing is written to it.
    is_placeholder: bool,
}

pub fn is_standard(path: &Path) -> bool {
    path == Path::new("-")
}

pub fn require_distinct(output: &Path, input: &Path) -> Result<()> {
    let inode = |path: &Path| path.metadata().ok().map(|file| (file.dev(), file.ino()));
    ensure!(
        inode(input).is_none() || inode(input) != inode(output),
        Usage(format!("{} is also the input; choose another path with -o", output.display()))
    );
    Ok(())
}

pub fn format_of(path: &Path, given: Option<Format>) -> Result<Format> {
    given.or_else(|| Format::of_path(path)).ok_or_else(|| {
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
        .into()
    })
}

fn cannot_write(path: &Path, error: &io::Error) -> anyhow::Error {
    anyhow!("cannot write {}: {error}; choose another path with -o", path.display())
}

impl Output {
    /// A file that exists keeps its content until there is something to put in its place.
    pub fn open(path: &Path) -> Result<Self> {
        let mut output = Self { path: path.into(), file: None, is_placeholder: false };
        if is_standard(path) {
            return Ok(output);
        }
        let new = File::create_new(path).inspect(|_| output.is_placeholder = true);
        let opened = new.or_else(|error| match error.kind() {
            io::ErrorKind::AlreadyExists => OpenOptions::new().write(true).open(path),
            _ => Err(error),
        });
        let file = opened.map_err(|error| cannot_write(path, &error))?;
        if let Some(owner) = sudo::caller().filter(|_| output.is_placeholder) {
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

    /// A name that ends in `.gz` gets what it says.
    pub fn write_as(
        self,
        format: Format,
        fill: impl FnOnce(&mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        if format.is_packed()
            || !self.path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("gz"))
        {
            return self.write(fill);
        }
        self.write(|out| {
            let mut gzip = GzEncoder::new(out, Compression::default());
            write_through(&mut gzip, fill)?;
            Ok(gzip.try_finish()?)
        })
    }

    pub fn write(mut self, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
        let Some(file) = &self.file else { return write_through(io::stdout(), fill) };
        // What is made may still turn out to be an error, and the old content must survive that.
        let mut made = tempfile::spooled_tempfile(16 << 20);
        write_through(&mut made, fill)?;
        replace::content(&self.path, file, &mut made)
            .map_err(|error| cannot_write(&self.path, &error))?;
        self.is_placeholder = false;
        eprintln!("Wrote {}", self.path.display());
        Ok(())
    }
}

fn write_through(out: impl Write, fill: impl FnOnce(&mut dyn Write) -> Result<()>) -> Result<()> {
    let mut out = BufWriter::new(out);
    fill(&mut out)?;
    Ok(out.flush()?)
}

impl Drop for Output {
    fn drop(&mut self) {
        if self.is_placeholder {
            let _ = fs::remove_file(&self.path);
        }
    }
}
