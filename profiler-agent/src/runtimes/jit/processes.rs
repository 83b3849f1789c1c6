//! The generated code of each process, and the files that name it.

use std::path::{Path, PathBuf};
use std::time::Duration;

use lru::LruCache;
use profiler_common::process::Image;
use profiler_model::{Block, Dictionary, Frame, FrameKind, Interned, Line, Sample, Stack};

use super::code_map::CodeMap;
use super::dump;
use super::engine::Engine;
use super::follow::{Follower, Format};
use super::perf_map::{self, perf_map_path};
use crate::binaries::Handle;
use crate::binaries::reach::Root;
use crate::blocking;
use crate::ids::{Pid, Tid};
use crate::processes::{Location, Process, host};
use crate::runtimes::{ENGINES, FrameNamer, FrameNames, NamedFrame, SampledStack, Setup};
use crate::sys::{BootTime, Monotonic};

const MAX_PROCESSES: usize = 4096;
/// The clock that stamps files is this coarse at worst.
const CLOCK_SLACK: Duration = Duration::from_secs(1);

struct NameFile {
    /// The path is within the process's own root directory.
    path: PathBuf,
    format: Format,
    follower: Follower,
}

struct JitProcess {
    image: Image,
    runtime: Option<&'static dyn Engine>,
    /// The perf map, and any jitdump file.
    sources: Vec<NameFile>,
    /// `None` if the process was gone before it could be asked.
    identity: Option<host::Identity>,
    tid: Tid,
    map: CodeMap,
    read_at: Monotonic,
    mappings_seen: usize,
}

pub struct Jit {
    processes: LruCache<Pid, JitProcess>,
    bytes: usize,
    /// This limit is for all processes together.
    max_bytes: usize,
    /// For a recording, in which a process may name its code only as it ends.
    names_late: bool,
    is_live: bool,
}

impl Jit {
    pub fn new(Setup { budget, names_late, is_live }: Setup) -> Self {
        let max_bytes = budget.generated_name_bytes();
        Self { processes: LruCache::unbounded(), bytes: 0, max_bytes, names_late, is_live }
    }

    fn name(&mut self, stack: &SampledStack, address: u64) -> NamedFrame {
        let SampledStack { pid, tid, image, process, time, .. } = *stack;
        if self.processes.peek(&pid).is_some_and(|known| known.image != image) {
            self.remove(pid);
        }
        let known = self.processes.get_or_insert_mut(pid, || JitProcess::new(pid, tid, image));
        if known.finds_new_file(process) || known.read_at < time {
            self.bytes -= known.map.bytes();
            known.tid = tid;
            let has_more = known.catch_up(pid, self.names_late);
            // A file's times may be by another boot's clock, and all that names its code is written by now.
            known.read_at = match has_more {
                _ if self.is_live => Monotonic::now(),
                true => Monotonic(0),
                false => Monotonic(u64::MAX),
            };
            self.bytes += known.map.bytes();
        }
        let named = known.name(address, time);
        self.make_room();
        NamedFrame { address: if self.names_late { named.address } else { 0 }, ..named }
    }

    /// A process that is forgotten has its files read again from the start, so the largest map gives
    /// up its older names instead.
    fn make_room(&mut self) {
        if self.processes.len() > MAX_PROCESSES
            && let Some((&oldest, _)) = self.processes.peek_lru()
        {
            self.remove(oldest);
        }
        while self.bytes > self.max_bytes
            && let Some((_, largest)) =
                self.processes.iter_mut().max_by_key(|(_, known)| known.map.bytes())
        {
            self.bytes -= largest.map.bytes();
            largest.map.halve();
            self.bytes += largest.map.bytes();
        }
    }

    fn remove(&mut self, pid: Pid) {
        self.bytes -= self.processes.pop(&pid).map_or(0, |known| known.map.bytes());
    }
}

impl FrameNamer for Jit {
    fn name_frames(
        &mut self,
        stack: &SampledStack,
        locations: &mut [Location],
        names: &mut FrameNames,
    ) {
        for location in locations {
            if let Location::Anonymous { address } = *location
                && stack.process.space.find(address).is_some()
            {
                *location = names.locate(self.name(stack, address.0));
            }
        }
    }

    fn forget_process(&mut self, pid: Pid) {
        if !self.names_late {
            self.remove(pid);
        }
    }

    /// Reads each file to its end, and names the frames that had no name when they were sampled.
    fn name_late(&mut self, blocks: &mut [Block]) {
        // 2 GiB, at the most that one go takes.
        const MAX_ROUNDS: usize = 256;
        for (pid, known) in &mut self.processes {
            (0..MAX_ROUNDS).find(|_| !known.catch_up(*pid, true));
        }
        let mut dictionary = Dictionary::default();
        let is_unnamed =
            |frame: &Interned<Frame>| frame.kind == FrameKind::Jit && frame.lines.is_empty();
        for Sample { labels, stack, .. } in blocks
            .iter_mut()
            .flat_map(|block| &mut block.samples)
            .filter(|sample| sample.stack.frames.iter().any(is_unnamed))
        {
            let Some(known) = self.processes.peek(&Pid(labels.pid)) else { continue };
            let rename = |frame: &Interned<Frame>| {
                if is_unnamed(frame) {
                    known.name(frame.address, Monotonic(0)).into_frame(&mut dictionary)
                } else {
                    frame.clone()
                }
            };
            let frames = stack.frames.iter().map(rename).collect();
            *stack = dictionary.stack(Stack { frames, outcome: stack.outcome });
        }
    }
}

impl JitProcess {
    fn new(pid: Pid, tid: Tid, image: Image) -> Self {
        let identity = blocking::inspect(pid, move || {
            host::identity(tid).or_else(|| host::identity(pid.first_thread()))
        });
        let path = perf_map_path(identity.map_or(pid.0, |identity| identity.inner_pid));
        let sources =
            vec![NameFile { path, format: perf_map::read, follower: Follower::default() }];
        Self {
            image,
            runtime: None,
            sources,
            identity,
            tid,
            map: CodeMap::default(),
            read_at: Monotonic(0),
            mappings_seen: 0,
        }
    }

    /// A runtime announces its jitdump file by mapping it.
    fn finds_new_file(&mut self, process: &Process) -> bool {
        if std::mem::replace(&mut self.mappings_seen, process.space.count())
            == process.space.count()
        {
            return false;
        }
        let known = self.sources.len();
        for binary in process.space.iter().filter_map(|mapping| mapping.region.binary.as_ref()) {
            let name = binary.path.file_name().and_then(|name| name.to_str()).unwrap_or_default();
            self.runtime =
                self.runtime.or(ENGINES.into_iter().find(|runtime| runtime.recognises(name)));
            if self.sources.len() == 1 && name.starts_with("jit-") && name.ends_with(".dump") {
                self.sources.push(NameFile {
                    path: binary.path.clone(),
                    format: dump::read,
                    follower: Follower::default(),
                });
            }
        }
        self.sources.len() > known
    }

    /// Returns whether more is waiting. `trusts_the_dead` takes a process that was never seen alive
    /// to have had the agent's root.
    fn catch_up(&mut self, pid: Pid, trusts_the_dead: bool) -> bool {
        let files = Vec::from_iter(
            self.sources.iter().map(|source| self.open(pid, &source.path, trusts_the_dead)),
        );
        let read = |(source, file): (&mut NameFile, Option<Handle>)| {
            source.follower.catch_up(&file?, source.format, &mut self.map)
        };
        let sources_with_more = self
            .sources
            .iter_mut()
            .zip(files)
            .filter_map(read)
            .filter(|has_more| *has_more)
            .count();
        sources_with_more > 0
    }

    /// Only a regular file inside the process's own root, that this process could have written.
    fn open(&self, pid: Pid, path: &Path, trusts_the_dead: bool) -> Option<Handle> {
        let handle = match self.identity.map_or(trusts_the_dead, |identity| identity.shares_root) {
            true => Root::own()?.file_but_no_link(path),
            false => {
                let ids = [self.tid, pid.first_thread()];
                blocking::inspect(pid, move || ids.into_iter().find_map(Root::of))?
                    .file_but_no_link(path)
            }
        }?;
        let age = BootTime(self.image.start_time_ns).elapsed();
        // An older file is from an earlier process with this pid.
        let is_fresh = handle.attributes.age() <= age + CLOCK_SLACK;
        let is_its_own = self
            .identity
            .is_none_or(|identity| [0, identity.uid].contains(&handle.attributes.owner));
        (is_fresh && is_its_own).then_some(handle)
    }

    fn name(&self, address: u64, time: Monotonic) -> NamedFrame {
        let plain =
            |symbol: &std::sync::Arc<str>| Line { function: symbol.clone(), ..Line::default() };
        let line = self.map.find(address, time).map(|symbol| {
            self.runtime.map_or_else(|| plain(symbol), |runtime| runtime.line(symbol))
        });
        let address = if line.is_some() { 0 } else { address };
        NamedFrame {
            kind: FrameKind::Jit,
            runtime: self.runtime.map_or("[jit]", |runtime| runtime.module()),
            line,
            address,
        }
    }
}
