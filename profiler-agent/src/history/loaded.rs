//! The tables that running queries have read. Most queries are of the newest file, and share one copy.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;

use super::dictionary::FileDictionary;

/// Each with its file, and the last block whose additions it has.
#[derive(Default)]
pub struct Loaded(Mutex<Vec<(PathBuf, u64, Weak<FileDictionary>)>>);

impl Loaded {
    /// Tables only grow, so those of a later block will do.
    pub fn get_or_read(
        &self,
        path: &Path,
        last: u64,
        read: impl FnOnce() -> Result<FileDictionary>,
    ) -> Result<Arc<FileDictionary>> {
        // The lock is held while reading, because the page asks several questions about one range at once.
        let mut loaded = crate::lock(&self.0);
        let shared = loaded.iter().find_map(|(file, has, dictionary)| {
            (file == path && *has >= last).then(|| dictionary.upgrade())?
        });
        if let Some(dictionary) = shared {
            return Ok(dictionary);
        }
        let dictionary = Arc::new(read()?);
        loaded.retain(|(.., dictionary)| dictionary.strong_count() > 0);
        loaded.push((path.into(), last, Arc::downgrade(&dictionary)));
        Ok(dictionary)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tables_are_shared_only_for_their_own_file_up_to_their_own_block_and_are_not_kept() {
        let loaded = Loaded::default();
        let get = |path: &str, last| {
            loaded.get_or_read(path.as_ref(), last, || Ok(FileDictionary::default())).unwrap()
        };
        let first = get("a", 5);
        let is_shared = |(path, last)| Arc::ptr_eq(&first, &get(path, last));
        assert_eq!(
            [("a", 4), ("a", 5), ("a", 6), ("b", 5)].map(is_shared),
            [true, true, false, false]
        );
        assert_eq!(Arc::strong_count(&first), 1);
    }
}
