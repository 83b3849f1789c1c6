//! Where a binary's separate debug file may be, by GDB's conventions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::resolver::Links;
use crate::binaries::reach::Root;
use crate::binaries::{Binary, Handle};

const DEBUG_ROOT: &str = "/usr/lib/debug";

fn by_build_id(id: &[u8]) -> Option<PathBuf> {
    let (first, rest) = id.split_first()?;
    Some(format!("{DEBUG_ROOT}/.build-id/{first:02x}/{}.debug", hex::encode(rest)).into())
}

pub fn debug_files(
    binary: &Binary,
    root: Option<Arc<Root>>,
    links: &Links,
) -> impl Iterator<Item = Handle> {
    let directory = binary.path.parent().unwrap_or(Path::new("/"));
    let mirrored = Path::new(DEBUG_ROOT).join(directory.strip_prefix("/").unwrap_or(directory));
    let name = links.debug_link.as_ref().and_then(|(name, _)| Path::new(name).file_name());
    let by_link = name.into_iter().flat_map(|name| {
        [directory.join(name), directory.join(".debug").join(name), mirrored.join(name)]
    });
    search(root, &links.build_id, by_link.filter(|path| *path != binary.path).collect())
}

pub fn supplements(
    root: Option<Arc<Root>>,
    path: &str,
    build_id: &[u8],
) -> impl Iterator<Item = Handle> + use<> {
    // Some distributions give the path from the debug file's own place.
    let below_root =
        path.split_once(".dwz/").map(|(_, rest)| Path::new(DEBUG_ROOT).join(".dwz").join(rest));
    search(root, build_id, vec![below_root.unwrap_or_else(|| path.into())])
}

/// Paths that the binary chooses are tried only inside its own process's root. The host's debug
/// directory is tried too, by build id alone, since that cannot name any other file.
fn search(
    root: Option<Arc<Root>>,
    build_id: &[u8],
    paths: Vec<PathBuf>,
) -> impl Iterator<Item = Handle> + use<> {
    let id_path = by_build_id(build_id);
    let on_host = id_path.clone().into_iter().filter_map(|path| Root::own()?.file(&path));
    let inside =
        id_path.into_iter().chain(paths).filter_map(move |path| root.as_ref()?.file(&path));
    on_host.chain(inside)
}
