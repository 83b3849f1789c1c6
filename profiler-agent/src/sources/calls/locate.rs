//! Which file the BINARY of `BINARY:GLOB` means.

use std::fs;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result};

use crate::arch::LIBRARY_DIRECTORIES;
use crate::binaries::reach::Root;
use crate::binaries::{Binaries, Handle};
use crate::ids::Pid;
use crate::processes::host::{Host, Proc};

/// `libc` and `c` both name `libc.so.6`, as they do `libc-2.31.so`.
fn is_named(path: &Path, name: &str) -> bool {
    let file = path.file_name().unwrap_or_default().to_string_lossy();
    let is_library = |rest: &str| {
        rest.starts_with(".so")
            || (rest.starts_with('-')
                && rest[1..].starts_with(|c: char| c.is_ascii_digit())
                && rest.contains(".so"))
    };
    file == name
        || [name.to_string(), format!("lib{name}")]
            .iter()
            .any(|stem| file.strip_prefix(stem.as_str()).is_some_and(is_library))
}

/// With a process, what it has mapped comes first, and then its own view of the file system.
pub fn binary(name: &str, pid: Option<Pid>) -> Result<Handle> {
    let path = Path::new(name);
    let found = pid.and_then(|pid| mapped_by(pid, name)).or_else(|| match pid {
        Some(pid) if path.is_absolute() => Root::of(pid.first_thread())?.file(path),
        _ if name.contains('/') => Handle::at(path),
        _ => installed(name, pid.unwrap_or(Pid::own())),
    });
    found.with_context(|| {
        format!(
            "there is no program or library {name}; give its path, as in ./{}",
            name.rsplit('/').next().unwrap_or(name)
        )
    })
}

fn mapped_by(pid: Pid, name: &str) -> Option<Handle> {
    let binaries = Arc::new(Binaries::default());
    let snapshot = Proc(Arc::clone(&binaries)).snapshot(pid, pid.first_thread())?;
    let mut mapped = snapshot.regions.iter().filter_map(|region| region.binary.as_ref());
    let binary =
        mapped.find(|binary| binary.path == Path::new(name) || is_named(&binary.path, name))?;
    Handle::at(binaries.handle(binary)?.proc_path())
}

fn installed(name: &str, pid: Pid) -> Option<Handle> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let programs = std::env::split_paths(&path).map(|directory| directory.join(name));
    let libraries = LIBRARY_DIRECTORIES.iter().flat_map(|directory| {
        let entries =
            fs::read_dir(format!("/proc/{pid}/root{directory}")).into_iter().flatten().flatten();
        let mut paths = Vec::from_iter(
            entries
                .map(|entry| Path::new(directory).join(entry.file_name()))
                .filter(|path| is_named(path, name)),
        );
        // The name without a version may be a script for the linker.
        paths.sort_by(|a, b| b.cmp(a));
        paths
    });
    programs.chain(libraries).find_map(|path| Root::of(pid.first_thread())?.file(&path))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_library_goes_by_its_name_without_the_version() {
        for (path, name) in [
            ("/lib/libc.so.6", "libc"),
            ("/lib/libc-2.31.so", "c"),
            ("/bin/redis-server", "redis-server"),
        ] {
            assert!(is_named(Path::new(path), name), "{path}");
        }
        assert!(
            !is_named(Path::new("/lib/libcrypto.so.3"), "libc")
                && !is_named(Path::new("/lib/libc-client.so"), "libc")
        );
    }
}
