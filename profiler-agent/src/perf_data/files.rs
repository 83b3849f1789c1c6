//! Finds the binaries of a recording on this machine. A file of another build would give wrong names.

use std::collections::{BTreeSet, HashMap};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::SystemTime;

use crate::binaries::worker::Worker;
use crate::binaries::{Binaries, Binary, Handle};
use crate::symbols::{Resolver, build_id_of};

/// What a recording says of a mapped file.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Recorded {
    pub path: Vec<u8>,
    pub build_id: Option<Vec<u8>>,
    pub inode: Option<u64>,
}

pub struct Files {
    pub binaries: Arc<Binaries>,
    root: Option<PathBuf>,
    written: SystemTime,
    worker: Worker<Resolver>,
    known: HashMap<Recorded, Arc<Binary>>,
    /// Files that are here under the recorded path, and were not used.
    other_builds: BTreeSet<PathBuf>,
}

/// Older recordings pad a short id with zeros.
pub fn is_same_build(recorded: &[u8], found: &[u8]) -> bool {
    !found.is_empty()
        && recorded
            .strip_prefix(&found[..found.len().min(recorded.len())])
            .is_some_and(|rest| rest.iter().all(|byte| *byte == 0))
}

impl Files {
    pub fn new(root: Option<&Path>, written: SystemTime) -> Self {
        Self {
            binaries: Arc::default(),
            root: root.map(Into::into),
            written,
            worker: Worker::default(),
            known: HashMap::new(),
            other_builds: BTreeSet::new(),
        }
    }

    /// `None` for memory that is no file's.
    pub fn find(&mut self, recorded: Recorded, is_from_this_host: bool) -> Option<Arc<Binary>> {
        let is_anonymous = ["//anon", "/anon_hugepage", "/dev/zero", "[heap]", "[stack", "[anon"]
            .iter()
            .any(|start| recorded.path.starts_with(start.as_bytes()));
        if is_anonymous || recorded.path.is_empty() {
            return None;
        }
        if !self.known.contains_key(&recorded) {
            let binary = self.search(&recorded, is_from_this_host);
            self.known.insert(recorded.clone(), binary);
        }
        self.known.get(&recorded).cloned()
    }

    fn search(&mut self, recorded: &Recorded, is_from_this_host: bool) -> Arc<Binary> {
        let path = crate::binaries::reach::former_path(&recorded.path);
        let root = self.root.clone().unwrap_or("/".into());
        let mut has_id = |file: Option<Arc<Handle>>, id: &[u8]| {
            file.and_then(|file| build_id_of(&mut self.worker, &file))
                .is_some_and(|found| is_same_build(id, &found))
        };
        let vdso = self.binaries.vdso();
        if path == vdso.path
            && recorded
                .build_id
                .as_ref()
                .map_or(is_from_this_host, |id| has_id(self.binaries.handle(&vdso), id))
        {
            return vdso;
        }
        let here = path.strip_prefix("/").ok().map(|relative| root.join(relative));
        let found = match &recorded.build_id {
            Some(id) => [here.clone(), cached(id, if path == vdso.path { "vdso" } else { "elf" })]
                .into_iter()
                .flatten()
                .find(|candidate| has_id(Handle::at(candidate).map(Arc::new), id)),
            // With no build id, whoever names a directory vouches for it.
            None => here.clone().filter(|here| {
                // A file that is written anew may keep its inode.
                let is_it = |file: std::fs::Metadata| {
                    recorded.inode.map_or(is_from_this_host, |inode| file.ino() == inode)
                        && file.modified().is_ok_and(|modified| modified <= self.written)
                };
                self.root.is_some() || here.metadata().is_ok_and(is_it)
            }),
        };
        self.other_builds.extend(here.filter(|here| found.is_none() && here.is_file()));
        self.binaries.recorded(path, found, root)
    }

    pub fn note(&self) -> Option<String> {
        let first = self.other_builds.first()?.display();
        let others = Some(self.other_builds.len() - 1)
            .filter(|count| *count > 0)
            .map_or(String::new(), |count| format!(" and {count} more files"));
        Some(format!(
            "may be of another build than {first}{others}, so those frames have no names; put the right files under --symfs"
        ))
    }
}

/// `perf record` keeps a copy of each file that it has sampled.
fn cached(build_id: &[u8], name: &str) -> Option<PathBuf> {
    let (first, rest) = build_id.split_first()?;
    Some(
        std::env::home_dir()?
            .join(format!(".debug/.build-id/{first:02x}/{}/{name}", hex::encode(rest))),
    )
}

/// Reads the running kernel's build id from the ELF notes that it shows.
pub fn kernel_build_id() -> Option<Vec<u8>> {
    const BUILD_ID: u32 = 3;
    let notes = std::fs::read("/sys/kernel/notes").ok()?;
    let mut fields = crate::events::perf_samples::Fields(&notes);
    loop {
        let (name_size, size, kind) = (fields.u32()?, fields.u32()?, fields.u32()?);
        let [name, value] =
            [name_size, size].map(|size| fields.bytes(u64::from(size).next_multiple_of(4)));
        if (name?, kind) == (b"GNU\0", BUILD_ID) {
            return Some(value?[..size as usize].into());
        }
    }
}
