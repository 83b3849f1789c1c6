//! Decides which files the symbol worker has open, and asks it for names.

use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use lru::LruCache;

use super::debug_files::{debug_files, supplements};
use super::debuginfod::Debuginfod;
use super::resolver::{Links, Request, Resolved, Resolver};
use crate::binaries::worker::Worker;
use crate::binaries::{Binaries, Binary, BinaryId, Failure, Handle, Retries};
use crate::ids::FileOffset;

const MAX_OPEN: usize = 64;
/// Keeps an answer well under a worker's limits of size and time.
const OFFSETS_PER_REQUEST: usize = 2048;
/// An open file keeps its file system busy. A program that is run again and again should still
/// not be parsed each time.
const KEEP_UNMAPPED: Duration = Duration::from_secs(5);
const KEEP_MAPPED: Duration = Duration::from_secs(300);
/// The worker keeps each part of a file's DWARF that it has read, so it grows for as long as a busy
/// program reaches new code. It is replaced after this long, and the names already found stay cached.
const MAX_WORKER_AGE: Duration = Duration::from_mins(15);

struct Open {
    binary: Weak<Binary>,
    build_id: Vec<u8>,
    used: Instant,
}

pub struct SymbolFiles {
    parser: Parser,
    retries: Retries,
}

struct Parser {
    binaries: Arc<Binaries>,
    worker: Worker<Resolver>,
    debuginfod: Option<Debuginfod>,
    open: LruCache<BinaryId, Open>,
    /// The last time at which no file was open.
    empty_at: Instant,
}

impl SymbolFiles {
    pub fn new(binaries: Arc<Binaries>) -> Self {
        let (worker, debuginfod) = (Worker::default(), Debuginfod::from_environment());
        Self {
            parser: Parser {
                binaries,
                worker,
                debuginfod,
                open: LruCache::unbounded(),
                empty_at: Instant::now(),
            },
            retries: Retries::new("names"),
        }
    }

    /// The build id, and an entry for each offset.
    pub fn resolve(
        &mut self,
        binary: &Arc<Binary>,
        offsets: &[FileOffset],
    ) -> Option<(Vec<u8>, Vec<Resolved>)> {
        self.retries.attempt(binary, || self.parser.resolve(binary, offsets))
    }

    pub fn close_idle(&mut self) {
        self.parser.close_idle();
    }
}

impl Parser {
    fn notice_death(&mut self) {
        if !self.worker.is_running() {
            self.open.clear();
        }
    }

    fn resolve(
        &mut self,
        binary: &Arc<Binary>,
        offsets: &[FileOffset],
    ) -> Result<(Vec<u8>, Vec<Resolved>), Failure> {
        self.notice_death();
        if !self.open.contains(&binary.id) {
            let file = self.binaries.handle(binary).ok_or(Failure::OutOfReach)?;
            if self.open.is_empty() {
                self.empty_at = Instant::now();
            } else if self.open.len() >= MAX_OPEN {
                self.close_oldest();
            }
            let links = self.worker.ask(&Request::Open(binary.id), Some(&file))?.links;
            self.add_debug_files(binary, &links);
            if !self.worker.is_running() {
                tracing::warn!(path = ?binary.path, "its debug file is not used, because the parser died of it");
                self.open.clear();
                self.worker.ask(&Request::Open(binary.id), Some(&file))?;
            }
            self.open.put(
                binary.id,
                Open { binary: Weak::new(), build_id: links.build_id, used: Instant::now() },
            );
        }
        let mut resolved = Vec::new();
        for offsets in offsets.chunks(OFFSETS_PER_REQUEST) {
            resolved.extend(
                self.worker.ask(&Request::Resolve(binary.id, offsets.into()), None)?.resolved,
            );
        }
        let open = self
            .open
            .get_mut(&binary.id)
            .filter(|_| resolved.len() == offsets.len())
            .ok_or(Failure::Died)?;
        (open.binary, open.used) = (Arc::downgrade(binary), Instant::now());
        Ok((open.build_id.clone(), resolved))
    }

    fn add_debug_files(&mut self, binary: &Binary, links: &Links) {
        let root = self.binaries.root(binary);
        let wants_more = !links.has_dwarf;
        let separate = wants_more
            .then(|| {
                self.offer(
                    &Request::OfferDebugFile(binary.id),
                    &links.build_id,
                    debug_files(binary, root.clone(), links),
                )
            })
            .flatten();
        for links in [links].into_iter().chain(&separate) {
            super::limits::report(&binary.path, &links.limits);
        }
        if let Some((path, build_id)) = &separate.as_ref().unwrap_or(links).supplement {
            self.offer(
                &Request::OfferSupplement(binary.id),
                build_id,
                supplements(root, path, build_id),
            );
        }
    }

    /// Stops at the first candidate that the worker accepts. A server is asked last.
    fn offer(
        &mut self,
        request: &Request,
        build_id: &[u8],
        local: impl Iterator<Item = Handle>,
    ) -> Option<Links> {
        let remote = self.debuginfod.iter_mut().filter_map(|debuginfod| debuginfod.fetch(build_id));
        local.chain(remote).find_map(|candidate| {
            let answer =
                self.worker.is_running().then(|| self.worker.ask(request, Some(&candidate)))?;
            answer
                .inspect_err(|error| tracing::debug!("a debug file is not used: {error:#}"))
                .ok()
                .map(|answer| answer.links)
        })
    }

    fn close_oldest(&mut self) {
        if let Some((id, _)) = self.open.pop_lru() {
            self.close(id);
        }
    }

    fn close(&mut self, id: BinaryId) {
        self.open.pop(&id);
        self.notice_death();
        if self.open.is_empty() || self.worker.ask(&Request::Close(id), None).is_err() {
            self.close_all();
        }
    }

    fn close_all(&mut self) {
        self.worker.stop();
        self.open.clear();
    }

    fn close_idle(&mut self) {
        self.binaries.close_idle();
        if !self.open.is_empty() && self.empty_at.elapsed() > MAX_WORKER_AGE {
            self.close_all();
        }
        let is_idle = |open: &Open| {
            open.used.elapsed()
                > if open.binary.strong_count() > 0 { KEEP_MAPPED } else { KEEP_UNMAPPED }
        };
        let idle: Vec<_> =
            self.open.iter().filter(|(_, open)| is_idle(open)).map(|(id, _)| *id).collect();
        idle.into_iter().for_each(|id| self.close(id));
    }
}
