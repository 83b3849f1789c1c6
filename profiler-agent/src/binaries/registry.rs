//! Gives each distinct file one id, and keeps a few files open for a short time.
//!
//! A file is opened when it is mapped, since its process and its path may be gone by the time a
//! sample needs it. It is closed again soon, so that descriptors stay few and file systems can be
//! unmounted. A process that lives longer offers a way to reach it again. A spare thread does all of
//! this, because any of it can block.

use std::num::NonZero;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, Weak};
use std::time::{Duration, Instant};

use lru::LruCache;

use super::file_access;
use super::handle::{Handle, Identity};
use super::reach::{self, MappedFile, Origin, Root};
use crate::blocking::{Pending, Pool, Resource, touch};
use crate::lock;
use crate::sys::{Monotonic, memory};

const MAX_KNOWN: NonZero<usize> = NonZero::new(16 << 10).unwrap();
const MAX_OPEN: NonZero<usize> = NonZero::new(192).unwrap();
const KEEP_OPEN: Duration = Duration::from_secs(5);

static OPENERS: Pool = Pool::new("open");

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

impl Binary {
    /// If not, no attempt to open it can ever succeed.
    pub fn is_reachable(&self) -> bool {
        !matches!(self.source, Source::Unreachable)
    }
}

#[derive(Debug)]
enum Source {
    /// The identity is unknown if the file system or the process was hung when it was mapped.
    Mapped {
        described: MappedFile,
        identity: OnceLock<Identity>,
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
    Opened(Identity, Duration),
    Hung(MappedFile),
    Unreachable(MappedFile),
}

struct Open {
    handle: Arc<Handle>,
    /// Of a process that mapped it. Its debug file may be in there.
    root: Option<Arc<Root>>,
    used: Instant,
}

struct State {
    last_id: u32,
    known: LruCache<Key, (BinaryId, Weak<Binary>)>,
    open: LruCache<BinaryId, Open>,
    /// Spares the search through `/proc` for a file that is open, if its numbers identify it.
    lately_mapped: LruCache<MappedFile, Weak<Handle>>,
    /// Whether a file that is not among those waits to be opened.
    has_new_file: bool,
    misses: u64,
}

pub struct Binaries {
    state: Mutex<State>,
    vdso: Arc<Binary>,
}

/// A file that has been mapped, and is being opened.
pub struct Opening {
    binaries: Arc<Binaries>,
    mapping: Arc<(Origin, MappedFile)>,
    opened: Pending<Arc<Binary>>,
}

impl Opening {
    pub fn wait(self) -> Arc<Binary> {
        let (origin, described) = &*self.mapping;
        self.opened.wait().unwrap_or_else(|| {
            self.binaries.register(Key::Hung(described.clone()), origin, described)
        })
    }
}

impl Default for Binaries {
    fn default() -> Self {
        let copy = memory::vdso_copy().ok().and_then(Handle::of);
        let source = copy.map_or(Source::Unreachable, |handle| Source::Fixed(handle.into()));
        let state = State {
            last_id: 1,
            known: LruCache::sparse(MAX_KNOWN),
            open: LruCache::new(MAX_OPEN),
            lately_mapped: LruCache::new(MAX_OPEN),
            has_new_file: false,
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

    /// `time` is when it was mapped, if that is known. This never waits. The work begins at
    /// [`Self::open_new_files`], or when the answer is waited for.
    pub fn mapped(
        self: &Arc<Self>,
        origin: Origin,
        described: MappedFile,
        time: Option<Monotonic>,
    ) -> Opening {
        {
            let State { lately_mapped, has_new_file, .. } = &mut *lock(&self.state);
            *has_new_file |=
                lately_mapped.peek(&described).is_none_or(|held| held.strong_count() == 0);
        }
        let mapping = Arc::new((origin, described));
        let (binaries, asked) = (Arc::clone(self), Arc::clone(&mapping));
        let opened = OPENERS.submit(move || binaries.open_mapped(&asked.0, &asked.1, time));
        Opening { binaries: Arc::clone(self), mapping, opened }
    }

    /// A file that is not open yet cannot wait, since it may soon be out of reach. The others need
    /// only be checked for changes.
    pub fn open_new_files(&self) {
        if std::mem::take(&mut lock(&self.state).has_new_file) {
            OPENERS.wake();
        }
    }

    fn open_mapped(
        &self,
        origin: &Origin,
        described: &MappedFile,
        time: Option<Monotonic>,
    ) -> Arc<Binary> {
        let held = lock(&self.state).lately_mapped.get(described).and_then(Weak::upgrade);
        let handle = held
            .and_then(|handle| described.as_it_is_now(handle))
            .or_else(|| reach::mapped_file(origin, described).map(Arc::new))
            .filter(|handle| !time.is_some_and(|time| handle.attributes.was_rewritten_since(time)));
        let is_hung =
            || described.file_system().is_hung() || Resource::Process(origin.pid).is_hung();
        let key = match &handle {
            Some(handle) => Key::Opened(handle.attributes.identity, handle.attributes.changed),
            None if is_hung() => Key::Hung(described.clone()),
            None => Key::Unreachable(described.clone()),
        };
        let binary = self.register(key, origin, described);
        let open = self.held(binary.id).or_else(|| {
            lock(&self.state).misses += 1;
            Some(self.hold(binary.id, handle?, origin))
        });
        if let Some(handle) = open.filter(|handle| described.has_numbers_of(handle)) {
            lock(&self.state).lately_mapped.put(described.clone(), Arc::downgrade(&handle));
        }
        binary
    }

    fn register(&self, key: Key, origin: &Origin, described: &MappedFile) -> Arc<Binary> {
        let State { last_id, known, .. } = &mut *lock(&self.state);
        let known_as = known.get(&key);
        if let Some(binary) = known_as.and_then(|(_, shared)| shared.upgrade()) {
            return binary;
        }
        // Once nothing maps a file whose identity was not known, its numbers may be another's.
        let id = known_as
            .filter(|_| !matches!(key, Key::Hung(_)))
            .map(|(id, _)| *id)
            .unwrap_or_else(|| {
                *last_id += 1;
                BinaryId(*last_id)
            });
        let mapped = |identity| Source::Mapped {
            described: described.clone(),
            identity,
            origin: origin.clone().into(),
        };
        let source = match key {
            Key::Opened(identity, _) => mapped(identity.into()),
            Key::Hung(_) => mapped(OnceLock::new()),
            Key::Unreachable(_) => Source::Unreachable,
        };
        let path = reach::former_path(described.path.as_os_str().as_encoded_bytes()).into();
        let binary = Arc::new(Binary { id, path, source });
        known.put(key, (id, Arc::downgrade(&binary)));
        binary
    }

    fn held(&self, id: BinaryId) -> Option<Arc<Handle>> {
        let mut state = lock(&self.state);
        let open = state.open.get_mut(&id)?;
        open.used = Instant::now();
        Some(Arc::clone(&open.handle))
    }

    fn hold(&self, id: BinaryId, handle: Arc<Handle>, origin: &Origin) -> Arc<Handle> {
        let root =
            touch(Resource::Process(origin.pid)).and_then(|()| Root::of(origin.tid)).map(Arc::new);
        let open = Open { handle: Arc::clone(&handle), root, used: Instant::now() };
        let pushed_out = lock(&self.state).open.push(id, open);
        pushed_out.into_iter().for_each(|(_, open)| close(open));
        handle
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
    pub fn keep_reachable(self: &Arc<Self>, binary: &Arc<Binary>, seen_in: Origin) {
        if let Source::Mapped { origin, .. } = &binary.source {
            *lock(origin) = seen_in;
            if self.held(binary.id).is_none() {
                self.reopen(binary);
                OPENERS.wake();
            }
        }
    }

    pub fn handle(self: &Arc<Self>, binary: &Arc<Binary>) -> Option<Arc<Handle>> {
        match &binary.source {
            Source::Mapped { .. } => self.held(binary.id).or_else(|| self.reopen(binary).wait()?),
            Source::Fixed(handle) => Some(Arc::clone(handle)),
            Source::Recorded { file, .. } => Handle::at(file).map(Arc::new),
            Source::Unreachable => None,
        }
    }

    fn reopen(self: &Arc<Self>, binary: &Arc<Binary>) -> Pending<Option<Arc<Handle>>> {
        let (binaries, binary) = (Arc::clone(self), Arc::clone(binary));
        OPENERS.submit(move || {
            binaries.held(binary.id).or_else(|| {
                let Source::Mapped { described, identity, origin } = &binary.source else {
                    return None;
                };
                let origin = lock(origin).clone();
                let handle = reach::mapped_file(&origin, described)?;
                let found = handle.attributes.identity;
                (*identity.get_or_init(|| found) == found)
                    .then(|| binaries.hold(binary.id, handle.into(), &origin))
            })
        })
    }

    /// Call this soon after [`Self::handle`].
    pub fn root(&self, binary: &Binary) -> Option<Arc<Root>> {
        match &binary.source {
            Source::Recorded { root, .. } => Root::at(root).map(Arc::new),
            _ => lock(&self.state).open.peek(&binary.id)?.root.clone(),
        }
    }

    pub fn close_idle(&self) {
        file_access::stop_idle_children();
        let open = &mut lock(&self.state).open;
        while open.peek_lru().is_some_and(|(_, open)| open.used.elapsed() > KEEP_OPEN)
            && let Some((_, idle)) = open.pop_lru()
        {
            OPENERS.submit(|| close(idle));
        }
        OPENERS.wake();
    }
}

/// The last close on a file system that has been detached unmounts it, which can block.
fn close(open: Open) {
    touch(open.handle.file_system());
}
