//! Gives a file new content, in such a way that a full disk leaves the old content whole.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use nix::fcntl::{FallocateFlags, fallocate};

/// `file` is `path`, open for writing.
pub fn content(path: &Path, mut file: &File, new: &mut (impl Read + Seek)) -> io::Result<()> {
    if !file.metadata()?.is_file() {
        return copy(new, &mut file);
    }
    match only_name(path, file) {
        Some(target) if by_renaming(&target, file, new)? => Ok(()),
        _ => in_place(file, new),
    }
}

fn copy(new: &mut (impl Read + Seek), into: &mut impl io::Write) -> io::Result<()> {
    new.rewind()?;
    io::copy(new, into).map(drop)
}

/// The path without symbolic links, unless a rename would leave someone with the old content: the
/// holder of a hard link, or of a descriptor like `/dev/stdout`.
fn only_name(path: &Path, file: &File) -> Option<PathBuf> {
    let is_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"]
        .iter()
        .any(|start| path.starts_with(start));
    let target = path.canonicalize().ok()?;
    let (named, opened) = (target.metadata().ok()?, file.metadata().ok()?);
    let is_same = (named.dev(), named.ino()) == (opened.dev(), opened.ino());
    (is_same && opened.nlink() == 1 && !is_descriptor).then_some(target)
}

/// Returns false if the directory, the file's owner or a mount on the file does not allow it.
fn by_renaming(target: &Path, file: &File, new: &mut (impl Read + Seek)) -> io::Result<bool> {
    let (old, directory) = (file.metadata()?, target.parent().unwrap_or(target));
    let beside = match tempfile::Builder::new().prefix(".profctl").tempfile_in(directory) {
        Ok(beside) => beside,
        Err(error) if error.kind() == ErrorKind::StorageFull => return Err(error.kind().into()),
        Err(_) => return Ok(false),
    };
    let mut made = beside.as_file();
    let is_alike = fchown(made, Some(old.uid()), Some(old.gid()))
        .and_then(|()| made.set_permissions(old.permissions()));
    if is_alike.is_err() {
        return Ok(false);
    }
    copy(new, &mut made)?;
    // Some file systems find out only now that they have no room.
    made.sync_data()?;
    Ok(beside.persist(target).is_ok())
}

/// No old byte changes until there is room for all the new ones.
fn in_place(mut file: &File, new: &mut (impl Read + Seek)) -> io::Result<()> {
    let (old_size, size) = (file.metadata()?.len(), new.seek(SeekFrom::End(0))?);
    let reserved = match fallocate(file, FallocateFlags::FALLOC_FL_KEEP_SIZE, 0, size.max(1) as i64)
    {
        Err(nix::Error::EOPNOTSUPP) => {
            file.seek(SeekFrom::End(0))?;
            let mut zeros = io::repeat(0).take(size.saturating_sub(old_size));
            io::copy(&mut zeros, &mut file).and_then(|_| file.sync_data())
        }
        result => result.map_err(Into::into),
    };
    if let Err(error) = reserved {
        // This gives back the part that was granted.
        let _ = file.set_len(old_size);
        return Err(error);
    }
    file.rewind()?;
    copy(new, &mut file)?;
    file.set_len(size)
}
