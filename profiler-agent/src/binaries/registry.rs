//! Gives each distinct file one id, and keeps a few files open for a short time.
//!
//! A file is opened when it is mapped, since its process and its path may be gone by the time a
//! sample needs it. It is closed again soon, so that descriptors stay few and file systems can be
//! unmounted. A process that lives longer offers a way to reach it again.

use std::fs::File;
use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use lru::LruCache;

use super::reach::{self, Described, Handle, Identity, Origin, Root};
use crate::kernel::memory;
use crate::lock;

const MAX_KNOWN: NonZero<usize> = NonZero::new(16 << 10).unwrap();
const MAX_OPEN: NonZero<usize> = NonZero::new(192).unwrap();
const KEEP_OPEN: Duration = Duration::from_secs(5);

/// Never 0 and never reused, so it also names the file's unwind table in the kernel.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, serde::Serialize, serde::Deserialize,
)]
pub struct BinaryId(pub u32);

/// It lives as long as some process maps the file.
#[derive(Debug)]
pub struct Binary {
    pub id: BinaryId,
    pub path: PathBuf,
    source: Source,
}

#[derive(Debug)]
enum Source {
    Mapped {
        described: Described,
        identity: Identity,
        origin: Mutex<Origin>,
    },
    /// Of a recording: where it is on this machine, and the directory that stands for `/`.
    Recorded {
        file: PathBuf,
        root: PathBuf,
    },
    /// Held for as long as the binary lives.
    Fixed(Arc<Handle>),
    Unreachable,
}

#[derive(Clone, PartialEq, Eq, Hash)]
enum Key {
    /// With its change time. That is no part of the identity, because deleting a file changes it too.
    Opened(Identity, [i64; 2]),
    Unreachable(Described),
}

struct Open {
    handle: Arc<Handle>,
    /// Of a process that mapped it. Its debug file may be in there.
    root: Option<Arc<Root>>,
    used: Instant,
}

impl Open {
    fn new(handle: Arc<Handle>, tid: u32) -> Self {
        Self { handle, root: Root::of(tid).map(Arc::new), used: Instant::now() }
    }
}

struct State {
    last_id: u32,
    known: LruCache<Key, (BinaryId, Weak<Binary>)>,
    open: LruCache<BinaryId, Open>,
    /// Spares the search through `/proc` for a file that is open.
    lately_mapped: LruCache<Described, Weak<Handle>>,
    misses: u64,
}

pub struct Binaries {
    state: Mutex<State>,
    vdso: Arc<Binary>,
}

impl Default for Binaries {
    fn default() -> Self {
        let copy = memory::vdso_copy().ok().and_then(Handle::of);
        let source = copy.map_or(Source::Unreachable, |handle| Source::Fixed(handle.into()));
        let state = State {
            last_id: 1,
            known: LruCache::unbounded(),
            open: LruCache::new(MAX_OPEN),
            lately_mapped: LruCache::new(MAX_OPEN),
            misses: 0,
        };
        Self {
            state: state.into(),
            vdso: Binary { id: BinaryId(1), path: "[vdso]".into(), source }.into(),
        }
    }
}

impl Binaries {
    pub fn vdso(&self) -> Arc<Binary> {
        Arc::clone(&self.vdso)
    }

    pub fn mapped(&self, origin: Origin, described: Described) -> Arc<Binary> {
        let held = lock(&self.state).lately_mapped.get(&described).and_then(Weak::upgrade);
        let handle = held
            .filter(|handle| handle.is_still(&described))
            .or_else(|| reach::mapped_file(&origin, &described).map(Arc::new));
        let tid = origin.tid;
        let key = match &handle {
            Some(handle) => Key::Opened(handle.identity(), handle.change_time()),
            None => Key::Unreachable(described.clone()),
        };
        let State { last_id, known, open, lately_mapped, misses } = &mut *lock(&self.state);
        let (id, shared) = known.get_or_insert_mut(key.clone(), || {
            *last_id += 1;
            (BinaryId(*last_id), Weak::new())
        });
        let binary = shared.upgrade().unwrap_or_else(|| {
            let path = reach::former_path(described.path.as_os_str().as_encoded_bytes()).into();
            let source = match key {
                Key::Opened(identity, _) => {
                    Source::Mapped { described: described.clone(), identity, origin: origin.into() }
                }
                Key::Unreachable(_) => Source::Unreachable,
            };
            Arc::new(Binary { id: *id, path, source })
        });
        *shared = Arc::downgrade(&binary);
        if known.len() > MAX_KNOWN.get() {
            known.pop_lru();
        }
        *misses += u64::from(!open.contains(&binary.id));
        if let Some(handle) = handle {
            let open = open.get_or_insert_mut(binary.id, || Open::new(handle, tid));
            open.used = Instant::now();
            lately_mapped.put(described, Arc::downgrade(&open.handle));
        }
        binary
    }

    /// How often a file was mapped that was not open already.
    pub fn misses(&self) -> u64 {
        lock(&self.state).misses
    }

    /// `path` is as it was recorded. Without a `file` its frames have no names.
    pub fn recorded(&self, path: &Path, file: Option<PathBuf>, root: PathBuf) -> Arc<Binary> {
        let last_id = &mut lock(&self.state).last_id;
        *last_id += 1;
        let source = file.map_or(Source::Unreachable, |file| Source::Recorded { file, root });
        Arc::new(Binary { id: BinaryId(*last_id), path: path.into(), source })
    }

    /// Notes that a sample has hit the file, so that it can be read for the next few seconds.
    pub fn keep_reachable(&self, binary: &Binary, seen_in: Origin) {
        if let Source::Mapped { origin, .. } = &binary.source {
            *lock(origin) = seen_in;
            self.handle(binary);
        }
    }

    pub fn open(&self, binary: &Binary) -> Option<File> {
        self.handle(binary)?.open().ok()
    }

    /// Call this soon after [`Self::open`].
    pub fn root(&self, binary: &Binary) -> Option<Arc<Root>> {
        match &binary.source {
            Source::Recorded { root, .. } => Root::at(root).map(Arc::new),
            _ => lock(&self.state).open.peek(&binary.id)?.root.clone(),
        }
    }

    fn handle(&self, binary: &Binary) -> Option<Arc<Handle>> {
        let (described, identity, origin) = match &binary.source {
            Source::Mapped { described, identity, origin } => (described, identity, origin),
            Source::Fixed(handle) => return Some(Arc::clone(handle)),
            Source::Recorded { file, .. } => return Handle::at(file).map(Arc::new),
            Source::Unreachable => return None,
        };
        if let Some(Open { handle, used, .. }) = lock(&self.state).open.get_mut(&binary.id) {
            *used = Instant::now();
            return Some(Arc::clone(handle));
        }
        let origin = lock(origin).clone();
        let handle = reach::mapped_file(&origin, described)?;
        let handle = (handle.identity() == *identity).then(|| Arc::new(handle))?;
        lock(&self.state).open.put(binary.id, Open::new(Arc::clone(&handle), origin.tid));
        Some(handle)
    }

    pub fn close_idle(&self) {
        let open = &mut lock(&self.state).open;
        while open.peek_lru().is_some_and(|(_, open)| open.used.elapsed() > KEEP_OPEN) {
            open.pop_lru();
        }
    }
}
