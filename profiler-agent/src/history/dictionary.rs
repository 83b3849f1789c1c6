//! The dictionary of one file: texts, frames, label sets, and stacks as a tree of callers.
//!
//! Entries stay in their stored form until one is asked for, so a query pays only for those it uses.

use std::hash::BuildHasher;

use anyhow::{Context, Result, ensure};
use hashbrown::{DefaultHashBuilder, HashTable};
use serde::{Deserialize, Serialize};

/// This bounds the dictionary in which a query adds up its totals.
const MAX_BYTES: usize = 8 << 20;
/// The first stacks have no frames. Each is the root of those with the outcome of its number.
pub const ROOTS: u32 = 16;

const SERIALIZES: &str = "these types always serialize";

/// Texts are given by number.
#[derive(Serialize, Deserialize)]
pub struct StoredFrame {
    pub kind: u8,
    /// Its path and build id.
    pub module: Option<[u32; 2]>,
    pub address: u64,
    /// Function, file and line.
    pub lines: Vec<[u32; 3]>,
    /// One for each of `lines`, or none. They are stored after the rest, so an entry may lack them
    /// and a reader may ignore them.
    #[serde(skip)]
    pub start_lines: Vec<u32>,
    /// It follows those in the same way.
    #[serde(skip)]
    pub into_function: u32,
}

/// The kind of a frame, and the texts of its module, its name and its file.
pub type Function = (u8, Option<[u32; 2]>, [u32; 2]);

#[derive(Serialize, Deserialize)]
pub struct StoredLabels {
    pub pid: u32,
    pub tid: u32,
    /// The positions of the texts, in the order of [`profiler_model::Labels`].
    pub texts: [u32; 6],
    /// Those of the labels that follow, as far as the last that is not empty. They are stored one by one
    /// after the rest, so an entry may lack them and a reader may ignore them.
    #[serde(skip)]
    pub more_texts: Vec<u32>,
}

/// Finds an entry's number. It is built only once something is added.
#[derive(Clone, Default)]
struct Index {
    numbers: HashTable<u32>,
    hasher: DefaultHashBuilder,
}

impl Index {
    /// `count` entries exist. Returns `count` for a new one, which the caller then appends.
    fn number<T: std::hash::Hash + Eq>(
        &mut self,
        wanted: T,
        count: usize,
        entry: impl Fn(u32) -> T,
    ) -> u32 {
        let Self { numbers, hasher } = self;
        let hash = |number: &u32| hasher.hash_one(entry(*number));
        for number in numbers.len() as u32..count as u32 {
            numbers.insert_unique(hash(&number), number, hash);
        }
        let slot = numbers.entry(hasher.hash_one(&wanted), |number| entry(*number) == wanted, hash);
        *slot.or_insert(count as u32).get()
    }
}

/// Distinct byte strings, numbered from 0.
#[derive(Clone, Default)]
pub struct Entries {
    bytes: Vec<u8>,
    ends: Vec<u32>,
    index: Index,
}

fn start(ends: &[u32], number: usize) -> usize {
    number.checked_sub(1).map_or(0, |before| ends[before] as usize)
}

impl Entries {
    pub fn get(&self, number: u32) -> Result<&[u8]> {
        let end = self.ends.get(number as usize).context("it refers to a missing entry")?;
        Ok(&self.bytes[start(&self.ends, number as usize)..*end as usize])
    }

    pub fn add(&mut self, entry: &[u8]) -> u32 {
        let Self { bytes, ends, index } = self;
        let known =
            |number: u32| &bytes[start(ends, number as usize)..ends[number as usize] as usize];
        let number = index.number(entry, ends.len(), known);
        if number as usize == ends.len() {
            bytes.extend_from_slice(entry);
            ends.push(bytes.len() as u32);
        }
        number
    }

    pub fn decode<T: serde::de::DeserializeOwned>(&self, number: u32) -> Result<T> {
        Ok(postcard::from_bytes(self.get(number)?)?)
    }

    pub fn encode(&mut self, entry: &impl Serialize) -> u32 {
        self.add(&postcard::to_stdvec(entry).expect(SERIALIZES))
    }

    fn since(&self, first: usize) -> (Vec<u32>, &[u8]) {
        let length = |number| self.ends[number] - start(&self.ends, number) as u32;
        ((first..self.ends.len()).map(length).collect(), &self.bytes[start(&self.ends, first)..])
    }

    fn extend(&mut self, (lengths, bytes): (Vec<u32>, &[u8])) -> Result<()> {
        let sum: u64 = lengths.iter().copied().map(u64::from).sum();
        ensure!(sum == bytes.len() as u64, "its entries do not add up");
        let mut end = self.bytes.len() as u32;
        self.ends.extend(lengths.into_iter().map(|length| {
            end += length;
            end
        }));
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }
}

#[derive(Clone, Default)]
pub struct FileDictionary {
    pub texts: Entries,
    pub frames: Entries,
    pub labels: Entries,
    /// The caller's stack and the leaf frame, for each stack from [`ROOTS`] on.
    stacks: Vec<[u32; 2]>,
    stack_index: Index,
    /// How many texts, frames, label sets and stacks the file has.
    stored: [usize; 4],
}

/// What a block adds to the tables.
#[derive(Serialize, Deserialize)]
struct Additions<'a> {
    #[serde(borrow)]
    entries: [(Vec<u32>, &'a [u8]); 3],
    /// How far back each stack's caller is, which is mostly 1.
    callers: Vec<u32>,
    leaves: Vec<u32>,
}

impl FileDictionary {
    pub fn is_full(&self) -> bool {
        self.bytes() > MAX_BYTES
    }

    /// Returns the size of the entries, without their index.
    pub fn bytes(&self) -> usize {
        let entries = [&self.texts, &self.frames, &self.labels];
        let bytes = entries.map(|entries| entries.bytes.len() + size_of_val(&*entries.ends));
        bytes.iter().sum::<usize>() + size_of_val(&*self.stacks)
    }

    /// Returns the numbers of texts, frames, label sets and stacks.
    pub fn counts(&self) -> [usize; 4] {
        [self.texts.ends.len(), self.frames.ends.len(), self.labels.ends.len(), self.stacks.len()]
    }

    pub fn add_frame(&mut self, frame: &StoredFrame) -> u32 {
        if frame.into_function != 0 {
            return self.frames.encode(&(frame, &frame.start_lines, frame.into_function));
        }
        if frame.start_lines.iter().all(|line| *line == 0) {
            return self.frames.encode(frame);
        }
        self.frames.encode(&(frame, &frame.start_lines))
    }

    pub fn frame(&self, number: u32) -> Result<StoredFrame> {
        let (mut frame, mut rest) =
            postcard::take_from_bytes::<StoredFrame>(self.frames.get(number)?)?;
        if !rest.is_empty() {
            (frame.start_lines, rest) = postcard::take_from_bytes(rest)?;
        }
        if !rest.is_empty() {
            frame.into_function = postcard::from_bytes(rest)?;
        }
        Ok(frame)
    }

    /// `None` unless the frame is of one function. It reads only the start of a [`StoredFrame`], and allocates nothing.
    pub fn function(&self, number: u32) -> Result<Option<Function>> {
        let ((kind, module, _address, lines), rest): ((_, _, u64, usize), _) =
            postcard::take_from_bytes(self.frames.get(number)?)?;
        (lines == 1).then(|| Ok((kind, module, postcard::from_bytes(rest)?))).transpose()
    }

    pub fn add_labels(&mut self, labels: &StoredLabels) -> u32 {
        let entry = labels
            .more_texts
            .iter()
            .try_fold(postcard::to_stdvec(labels).expect(SERIALIZES), |entry, text| {
                postcard::to_extend(text, entry)
            });
        self.labels.add(&entry.expect(SERIALIZES))
    }

    pub fn label_set(&self, number: u32) -> Result<StoredLabels> {
        let (mut labels, mut rest) =
            postcard::take_from_bytes::<StoredLabels>(self.labels.get(number)?)?;
        while !rest.is_empty() {
            let (text, after) = postcard::take_from_bytes(rest)?;
            labels.more_texts.push(text);
            rest = after;
        }
        Ok(labels)
    }

    /// For each stack, the root that it leads to.
    pub fn roots(&self) -> Vec<u8> {
        let mut roots = Vec::from_iter(0..ROOTS as u8);
        self.stacks.iter().for_each(|[caller, _]| roots.push(roots[*caller as usize]));
        roots
    }

    pub fn add_stack(&mut self, caller: u32, leaf: u32) -> u32 {
        // A new branch is added in one go, so a stack's callee is often the very next one.
        let next = caller.saturating_sub(ROOTS - 1);
        if self.stacks.get(next as usize) == Some(&[caller, leaf]) {
            return ROOTS + next;
        }
        let key = |[caller, leaf]: [u32; 2]| u64::from(caller) << 32 | u64::from(leaf);
        let known = |number: u32| key(self.stacks[number as usize]);
        let number = self.stack_index.number(key([caller, leaf]), self.stacks.len(), known);
        if number as usize == self.stacks.len() {
            self.stacks.push([caller, leaf]);
        }
        ROOTS + number
    }

    /// The caller's stack and the leaf frame. A root has neither.
    pub fn stack(&self, number: u32) -> Result<Option<[u32; 2]>> {
        let entry = |index: u32| {
            self.stacks.get(index as usize).copied().context("it refers to a missing stack")
        };
        number.checked_sub(ROOTS).map(entry).transpose()
    }

    /// What has been added since [`Self::mark_stored`].
    pub fn additions(&self) -> Result<Vec<u8>> {
        if self.stored == self.counts() {
            return Ok(Vec::new());
        }
        let [texts, frames, labels, stacks] = self.stored;
        let numbered = (ROOTS + stacks as u32..).zip(&self.stacks[stacks..]);
        let (callers, leaves) =
            numbered.map(|(number, [caller, leaf])| (number - caller, leaf)).unzip();
        let entries =
            [self.texts.since(texts), self.frames.since(frames), self.labels.since(labels)];
        Ok(postcard::to_stdvec(&Additions { entries, callers, leaves })?)
    }

    pub fn mark_stored(&mut self) {
        self.stored = self.counts();
    }

    pub fn load(&mut self, additions: &[u8]) -> Result<()> {
        let Additions { entries: [texts, frames, labels], callers, leaves } =
            postcard::from_bytes(additions)?;
        self.texts.extend(texts)?;
        self.frames.extend(frames)?;
        self.labels.extend(labels)?;
        for (back, leaf) in callers.into_iter().zip(leaves) {
            let number = ROOTS + self.stacks.len() as u32;
            ensure!((1..=number).contains(&back), "a stack in it has no caller");
            self.stacks.push([number - back, leaf]);
        }
        self.mark_stored();
        Ok(())
    }
}
