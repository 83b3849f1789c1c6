//! A profile in a file or on standard input, of any format that can be read.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, BufReader, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, OnceLock};

use anyhow::{Result, anyhow, ensure};
use flate2::read::MultiGzDecoder;
use indicatif::{ProgressBar, ProgressStyle};
use profiler_agent::perf_data;
use profiler_model::formats::detect::{self, Content};
use profiler_model::formats::intake::Intake;
use profiler_model::formats::{capture, folded, perf_script, pprof};
use profiler_model::text::printable;
use profiler_model::time::UnixNanos;
use profiler_model::{Coverage, Detail, Kind, Selection, Sink, Source};
use tempfile::NamedTempFile;

use crate::output::is_standard;

/// perf script text packs to a few hundredths, and gzip can do no better than a thousandth.
const MAX_PACKING: u64 = 700;
const PACKING_ALLOWANCE: u64 = 32 << 20;
const SHOW_PROGRESS_FROM_BYTES: u64 = 32 << 20;

#[derive(clap::Args, Clone, Default)]
#[group(id = "file")]
pub struct Flags {
    /// Read this file, and not the agent: a capture, perf.data, perf script text, folded stacks or pprof. - is standard input
    #[arg(short, long, value_name = "FILE")]
    pub input: Option<PathBuf>,
    /// The event to read, in a file that has several [default: that of the first sample]
    #[arg(long, value_name = "NAME")]
    pub event: Option<String>,
    /// Look for the binaries of a perf.data under this directory
    #[arg(long, value_name = "DIR")]
    pub symfs: Option<PathBuf>,
}

pub struct ProfileFile {
    name: String,
    path: PathBuf,
    /// A view may read its input twice, and perf.data is not read from front to back.
    copy: Option<File>,
    is_gzip: bool,
    content: Content,
    flags: Flags,
    first_coverage: OnceLock<Coverage>,
    /// Each is said once, however often the file is read.
    notes: Mutex<BTreeSet<String>>,
}

/// Refuses to unpack far more than it has read.
struct Unpacked<R: Read>(MultiGzDecoder<io::Take<R>>, u64);

impl<R: Read> Unpacked<R> {
    fn new(packed: R) -> Self {
        Self(MultiGzDecoder::new(packed.take(u64::MAX)), 0)
    }
}

impl<R: Read> Read for Unpacked<R> {
    fn read(&mut self, into: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(into)?;
        self.1 += count as u64;
        if self.1 > PACKING_ALLOWANCE + MAX_PACKING * (u64::MAX - self.0.get_ref().limit()) {
            return Err(io::Error::other(format!(
                "it unpacks to over {MAX_PACKING} times its size"
            )));
        }
        Ok(count)
    }
}

/// The copy has no name, so it goes however the program ends.
fn copy_of(fill: impl FnOnce(&mut File) -> Result<()>) -> Result<(PathBuf, Option<File>)> {
    let mut copy = NamedTempFile::new()
        .map_err(|error| anyhow!("cannot be copied: {error}; set TMPDIR"))?
        .into_file();
    fill(&mut copy)?;
    Ok((format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&copy)).into(), Some(copy)))
}

/// The readers' errors complete a sentence about the file.
fn about(name: &str, error: &anyhow::Error) -> anyhow::Error {
    match error.downcast_ref::<io::Error>() {
        Some(error) if error.kind() == ErrorKind::UnexpectedEof => {
            anyhow!("{name} is cut short; copy it again")
        }
        Some(error) if error.raw_os_error().is_some() => {
            anyhow!("cannot read {name}: {error}; check the path")
        }
        Some(error) => anyhow!("{name} is damaged: {error}; copy it again"),
        None => anyhow!("{name} {error:#}"),
    }
}

impl ProfileFile {
    pub fn open(path: &Path, flags: &Flags) -> Result<Self> {
        if let Some(root) = &flags.symfs {
            ensure!(
                root.is_dir(),
                crate::Usage(format!("{} is not a directory; correct --symfs", root.display()))
            );
        }
        let name =
            if is_standard(path) { "standard input".into() } else { path.display().to_string() };
        Self::identify(path, name.clone(), flags).map_err(|error| about(&name, &error))
    }

    fn identify(path: &Path, name: String, flags: &Flags) -> Result<Self> {
        let from = |input: &mut dyn Read| copy_of(|copy| Ok(io::copy(input, copy).map(drop)?));
        let (mut path, mut copy) = match path {
            _ if is_standard(path) => from(&mut io::stdin())?,
            // perf writes a directory for --threads and for --kcore.
            _ if path.is_dir() => {
                ensure!(
                    path.join("data").is_file(),
                    "is a directory, and not one that perf has recorded; name a file in it"
                );
                (path.join("data"), None)
            }
            _ if !path.is_file() => from(&mut File::open(path)?)?,
            _ => (path.into(), None),
        };
        let mut first = detect::head(File::open(&path)?)?;
        let mut is_gzip = detect::is_gzip(&first);
        if is_gzip {
            first = detect::head(Unpacked::new(File::open(&path)?))?;
        }
        let content = detect::content(&first)?;
        if is_gzip && content == Content::PerfData {
            let mut unpacked = Unpacked::new(File::open(&path)?);
            // Its reader finds a cut by itself, and gives what is there.
            (path, copy) = copy_of(|copy| match io::copy(&mut unpacked, copy) {
                Err(error) if error.kind() != ErrorKind::UnexpectedEof => Err(error.into()),
                _ => Ok(()),
            })?;
            is_gzip = false;
        }
        Ok(Self {
            name,
            path,
            copy,
            is_gzip,
            content,
            flags: flags.clone(),
            first_coverage: OnceLock::new(),
            notes: Mutex::default(),
        })
    }

    /// The same samples in a form that is quick to read again.
    pub fn into_capture(self) -> Result<Self> {
        if self.content == Content::Capture {
            return Ok(self);
        }
        let (path, copy) = copy_of(|copy| capture::write(copy, |sink| self.read_all(sink)))?;
        Ok(Self {
            path,
            copy,
            is_gzip: true,
            content: Content::Capture,
            flags: Flags::default(),
            ..self
        })
    }

    /// Those that its format can hold.
    pub fn kinds(&self) -> Vec<Kind> {
        match self.content {
            Content::PerfData | Content::Folded => vec![Kind::Cpu],
            Content::Capture | Content::Pprof if self.first_coverage().counts_bytes() => {
                Kind::OF_ALLOCATORS.into()
            }
            Content::Capture => Kind::OF_AGENT.into(),
            _ => Kind::ALL.into_iter().filter(|kind| kind.is_time()).collect(),
        }
    }

    /// `None` if it has no times.
    pub fn start(&self) -> Option<UnixNanos> {
        self.first_coverage().range.as_ref().map(|range| range.start)
    }

    fn first_coverage(&self) -> &Coverage {
        self.first_coverage.get_or_init(|| {
            let mut first = Coverage::default();
            // The error stops the reading.
            let _ = self.read_all(&mut |block| {
                first = block.coverage;
                Err(anyhow!("enough"))
            });
            first
        })
    }

    fn read_all(&self, sink: Sink) -> Result<()> {
        let mut sink_error = None;
        let mut sink = |block| sink(block).map_err(|error| anyhow!("{}", sink_error.insert(error)));
        let mut intake = Intake::new(self.flags.event.as_deref(), &mut sink);
        let notes = self.read_into(&mut intake).and_then(|()| intake.finish());
        for note in
            notes.map_err(|error| sink_error.unwrap_or_else(|| about(&self.name, &error)))?
        {
            if self.notes.lock().is_ok_and(|mut said| said.insert(note.clone())) {
                eprintln!("profctl: {}", printable(&format!("{} {note}", self.name)));
            }
        }
        Ok(())
    }

    fn read_into(&self, intake: &mut Intake) -> Result<()> {
        let file = File::open(&self.path)?;
        let (size, written) = (file.metadata()?.len(), file.metadata()?.modified()?);
        let is_long = size * if self.is_gzip { 16 } else { 1 } >= SHOW_PROGRESS_FROM_BYTES;
        let bar = if is_long { ProgressBar::new(size) } else { ProgressBar::hidden() };
        let file = bar
            .with_style(ProgressStyle::with_template("Reading {wide_bar} {percent}%")?)
            .wrap_read(file);
        let buffered = |file| {
            let input: Box<dyn Read> =
                if self.is_gzip { Box::new(Unpacked::new(file)) } else { Box::new(file) };
            BufReader::with_capacity(256 << 10, input)
        };
        match self.content {
            Content::PerfData => {
                let real = self.path.canonicalize().ok().filter(|_| self.copy.is_none());
                let directory = real.as_deref().and_then(Path::parent);
                perf_data::read(file, directory, self.flags.symfs.as_deref(), written, intake)
            }
            Content::Capture => capture::read(&mut buffered(file), intake),
            Content::PerfScript => perf_script::read(&mut buffered(file), intake),
            Content::Folded => folded::read(&mut buffered(file), intake),
            Content::Pprof => pprof::read(&mut buffered(file), intake),
        }
    }
}

impl Source for ProfileFile {
    fn read(&self, selection: &Selection, _: Detail, sink: Sink) -> Result<()> {
        let (mut filter, names_a_time) = (selection.compile()?, selection.names_a_time());
        self.read_all(&mut |block| {
            let is_timeless = !block.coverage.is_coarse()
                && block.samples.iter().any(|sample| sample.time.is_none());
            ensure!(
                !(names_a_time && is_timeless),
                "{} has no times; leave out --since, --until and --at",
                self.name
            );
            filter.apply(&block).into_iter().try_for_each(&mut *sink)
        })
    }
}
