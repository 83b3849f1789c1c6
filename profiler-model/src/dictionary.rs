//! Keeps one copy of each distinct string, frame, stack and label set.

use std::borrow::Borrow;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use foldhash::HashSet;
use hashbrown::HashTable;

use crate::{Frame, Interned, Labels, Module, Outcome, Stack, Text};

#[derive(Default)]
pub struct Dictionary {
    texts: HashSet<Text>,
    modules: HashSet<Arc<Module>>,
    frames: HashSet<Arc<Frame>>,
    /// With their hashes, so that a search or a growth of the table need not visit other stacks.
    stacks: HashTable<(u64, Arc<Stack>)>,
    frames_in_stacks: usize,
    labels: HashSet<Arc<Labels>>,
}

impl Dictionary {
    pub fn text(&mut self, text: &str) -> Text {
        if let Some(known) = self.texts.get(text) {
            return Arc::clone(known);
        }
        let new = Text::from(text);
        self.texts.insert(Arc::clone(&new));
        new
    }

    pub fn module(&mut self, module: Module) -> Interned<Module> {
        intern(&mut self.modules, module)
    }

    pub fn frame(&mut self, frame: Frame) -> Interned<Frame> {
        intern(&mut self.frames, frame)
    }

    pub fn stack(&mut self, stack: Stack) -> Interned<Stack> {
        self.stack_of(&stack.frames, stack.outcome)
    }

    /// It copies the frames only if the stack is new.
    pub fn stack_of(
        &mut self,
        frames: &[impl Borrow<Interned<Frame>>],
        outcome: Outcome,
    ) -> Interned<Stack> {
        let wanted = || frames.iter().map(Borrow::borrow);
        let hash = hash_frames(frames);
        let entry = self.stacks.entry(
            hash,
            |(other, known)| {
                *other == hash && known.outcome == outcome && known.frames.iter().eq(wanted())
            },
            |(hash, _)| *hash,
        );
        let new = || {
            self.frames_in_stacks += frames.len();
            (hash, Arc::new(Stack { frames: wanted().cloned().collect(), outcome }))
        };
        Interned(Arc::clone(&entry.or_insert_with(new).get().1))
    }

    pub fn labels(&mut self, labels: Labels) -> Interned<Labels> {
        intern(&mut self.labels, labels)
    }

    /// How many frames, stacks and label sets it holds. A deep stack counts as several.
    pub fn size(&self) -> usize {
        self.frames.len() + self.stacks.len() + self.labels.len() + self.frames_in_stacks / 40
    }

    /// Frees what only the dictionary still holds. Containers go before what they contain.
    pub fn collect_garbage(&mut self) {
        fn sweep<T: ?Sized, S>(set: &mut std::collections::HashSet<Arc<T>, S>) {
            set.retain(|value| Arc::strong_count(value) > 1);
        }
        sweep(&mut self.labels);
        self.stacks.retain(|(_, stack)| Arc::strong_count(stack) > 1);
        self.frames_in_stacks = self.stacks.iter().map(|(_, stack)| stack.frames.len()).sum();
        sweep(&mut self.frames);
        sweep(&mut self.modules);
        sweep(&mut self.texts);
    }
}

/// Frames hash as addresses, which no profiled program can choose, so a quick hash is safe.
fn hash_frames(frames: &[impl Borrow<Interned<Frame>>]) -> u64 {
    let mut hasher = rustc_hash::FxHasher::default();
    frames.iter().for_each(|frame| frame.borrow().hash(&mut hasher));
    hasher.finish()
}

fn intern<T: Eq + Hash>(
    set: &mut std::collections::HashSet<Arc<T>, impl BuildHasher>,
    value: T,
) -> Interned<T> {
    if let Some(known) = set.get(&value) {
        return Interned(Arc::clone(known));
    }
    let new = Arc::new(value);
    set.insert(Arc::clone(&new));
    Interned(new)
}

#[cfg(test)]
mod tests {
    use crate::examples::stack;

    use super::*;

    #[test]
    fn garbage_collection_keeps_exactly_what_is_in_use() {
        let mut dictionary = Dictionary::default();
        let kept = stack(&mut dictionary, &["main", "kept"]);
        stack(&mut dictionary, &["main", "dropped"]);
        dictionary.collect_garbage();
        assert_eq!((dictionary.stacks.len(), dictionary.frames.len()), (1, 2));
        assert!(!dictionary.texts.contains("dropped"));
        assert_eq!(stack(&mut dictionary, &["main", "kept"]), kept);
    }
}
