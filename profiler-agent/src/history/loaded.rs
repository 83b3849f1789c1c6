//! The dictionaries that are in memory, which queries share. Most queries are of the newest file, and use the writer's.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, Weak};

use anyhow::Result;

use super::dictionary::FileDictionary;

/// A dictionary with its file, and the last block whose additions it has.
type Entry = (PathBuf, u64, Weak<FileDictionary>);

/// The newest entry comes first, so that new queries do not keep an older copy alive.
#[derive(Default)]
pub struct Loaded(Mutex<Vec<Entry>>);

impl Loaded {
    /// A dictionary only grows, so that of a later block will do.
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
        Self::note(&mut loaded, path, last, &dictionary);
        Ok(dictionary)
    }

    /// Queries use this dictionary for as long as someone holds it.
    pub fn share(&self, path: &Path, last: u64, dictionary: &Arc<FileDictionary>) {
        Self::note(&mut crate::lock(&self.0), path, last, dictionary);
    }

    fn note(loaded: &mut Vec<Entry>, path: &Path, last: u64, dictionary: &Arc<FileDictionary>) {
        loaded.retain(|(.., dictionary)| dictionary.strong_count() > 0);
        loaded.insert(0, (path.into(), last, Arc::downgrade(dictionary)));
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

    #[test]
    fn a_query_gets_the_writers_dictionary_and_never_sees_it_change() {
        let (loaded, path) = (Loaded::default(), Path::new("a"));
        let texts = |last| loaded.get_or_read(path, last, || anyhow::bail!("it was not shared"));
        let mut writers = Arc::<FileDictionary>::default();
        loaded.share(path, 1, &writers);
        let held = texts(1).unwrap();
        Arc::make_mut(&mut writers).texts.add(b"main");
        assert!(texts(2).is_err());
        loaded.share(path, 2, &writers);
        assert_eq!([held.counts()[0], texts(1).unwrap().counts()[0]], [0, 1]);
    }
}
