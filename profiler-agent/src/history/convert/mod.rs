//! The model's values to entries of the tables, and back.

mod export;
mod import;

pub use export::Exporter;
pub use import::{Importer, as_rows, store_labels};
use rustc_hash::FxHashMap;

/// What a cache holds stays in memory, so it starts over at this size.
const MAX_CACHED_STACKS: usize = 16 << 10;
/// A stack can have a thousand frames, so a cache of stacks is also bounded by their total length.
const MAX_IMPORTED_LENGTH: usize = 256 << 10;
const MAX_EXPORTED_LENGTH: usize = 1 << 20;

/// Stacks with their numbers, in either direction.
struct StackCache<K, V> {
    entries: FxHashMap<K, V>,
    /// The frames of all the stacks that it holds.
    length: usize,
    max_length: usize,
}

impl<K: std::hash::Hash + Eq, V> StackCache<K, V> {
    fn new(max_length: usize) -> Self {
        Self { entries: FxHashMap::default(), length: 0, max_length }
    }

    #[inline]
    fn get(&self, key: &K) -> Option<&V> {
        self.entries.get(key)
    }

    fn insert(&mut self, key: K, value: V, length: usize) {
        if self.entries.len() > MAX_CACHED_STACKS || self.length + length > self.max_length {
            self.clear();
        }
        self.length += length;
        self.entries.insert(key, value);
    }

    fn clear(&mut self) {
        self.entries.clear();
        self.length = 0;
    }
}

#[cfg(test)]
mod tests {
    use profiler_model::*;

    use super::import::store_frame;
    use super::*;
    use crate::history::dictionary::FileDictionary;

    fn frame(address: u64, start_line: u32) -> Interned<Frame> {
        let lines = [Line { function: "f".into(), line: 9, start_line, ..Line::default() }].into();
        Interned::alone(Frame {
            kind: FrameKind::Native,
            module: None,
            address,
            into_function: 0,
            lines,
        })
    }

    #[test]
    fn a_start_line_is_kept_and_a_reader_that_knows_none_still_reads_the_frame() {
        let mut dictionary = FileDictionary::default();
        let [without, with] = [0, 7].map(|start| store_frame(&frame(1, start), &mut dictionary));
        let mut exporter = Exporter::new(&dictionary);
        let start_line = |number| exporter.frame(number).unwrap().lines[0].start_line;
        assert_eq!([without, with].map(start_line), [0, 7]);

        type Plain = (u8, Option<[u32; 2]>, u64, Vec<[u32; 3]>);
        let plain: Plain = dictionary.frames.decode(with).unwrap();
        assert_eq!(postcard::to_stdvec(&plain).unwrap(), dictionary.frames.get(without).unwrap());
    }

    #[test]
    fn deep_stacks_are_let_go_long_before_the_caches_have_their_count() {
        const DEPTH: usize = 1000;
        let (mut dictionary, mut importer) = (FileDictionary::default(), Importer::default());
        let callers = vec![frame(0, 0); DEPTH - 1];
        let deep = |leaf| {
            let frames = [frame(leaf, 0)].into_iter().chain(callers.iter().cloned()).collect();
            Interned::alone(Stack { frames, outcome: Outcome::Whole })
        };
        let numbers = Vec::from_iter(
            (0..2000).map(|leaf| importer.store_stack(&deep(leaf), &mut dictionary)),
        );
        assert!((1..=MAX_IMPORTED_LENGTH).contains(&(DEPTH * importer.stacks.entries.len())));

        let mut exporter = Exporter::new(&dictionary);
        for number in numbers {
            assert_eq!(exporter.stack(number).unwrap().frames.len(), DEPTH);
        }
        assert!((1..=MAX_EXPORTED_LENGTH).contains(&(DEPTH * exporter.stacks.entries.len())));
    }
}
