//! Turns locations into frames, and resolves each distinct one once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use profiler_model::{Dictionary, Frame, FrameKind, Interned, Line, Module};
use rustc_hash::FxHashMap;

use super::files::SymbolFiles;
use super::kernel::KernelSymbols;
use super::resolver::Resolved;
use crate::ageing::Aged;
use crate::binaries::{Binaries, Binary, BinaryId};
use crate::events::KernelCode;
use crate::ids::FileOffset;
use crate::processes::Location;
use crate::runtimes::{NamedFrame, SourceLine};

pub struct FrameCache {
    files: SymbolFiles,
    pub kernel: KernelSymbols,
    cache: FxHashMap<Location, Aged<Interned<Frame>>>,
    /// Past this the cache starts again, and hot locations are resolved once more.
    max_cached: usize,
    /// Locations in the cache whose frames hold only for the batch in hand.
    provisional: Vec<Location>,
}

impl FrameCache {
    pub fn new(binaries: Arc<Binaries>, max_cached: usize) -> Self {
        Self {
            files: SymbolFiles::new(binaries),
            kernel: KernelSymbols::default(),
            cache: FxHashMap::default(),
            max_cached,
            provisional: Vec::new(),
        }
    }

    pub fn announce(&mut self, code: KernelCode) {
        self.kernel.announce(code);
    }

    /// `named` are the frames that runtimes have named in the batch.
    pub fn begin_batch(&mut self, named: Vec<NamedFrame>, dictionary: &mut Dictionary) {
        self.provisional.drain(..).for_each(|location| drop(self.cache.remove(&location)));
        if self.cache.len() > self.max_cached {
            self.cache.clear();
        }
        self.kernel.begin_batch();
        for (index, named) in (0..).zip(named) {
            self.provisional.push(Location::Named { index });
            self.cache.insert(Location::Named { index }, named.into_frame(dictionary).into());
        }
    }

    #[inline]
    pub fn known(&self, location: &Location) -> Option<&Interned<Frame>> {
        self.cache.get(location).map(Aged::get)
    }

    /// Drops the frames that no sample has had since the last call. A small cache stays whole,
    /// because one rare frame can cost the parsing of a whole file again.
    pub fn forget_unused(&mut self) {
        let is_small = self.cache.len() <= self.max_cached / 8;
        self.cache.retain(|_, cached| cached.survives_sweep() || is_small);
    }

    /// Resolves what is new among `locations`, with one request for each file.
    pub fn prepare<'a>(
        &mut self,
        locations: impl Iterator<Item = &'a Location>,
        binaries: &FxHashMap<BinaryId, Arc<Binary>>,
        dictionary: &mut Dictionary,
    ) {
        let mut new = BTreeMap::<BinaryId, BTreeSet<FileOffset>>::new();
        for location in locations {
            if let Location::File { binary, offset } = location
                && !self.cache.contains_key(location)
            {
                new.entry(*binary).or_default().insert(*offset);
            }
        }
        for (binary, offsets) in
            new.into_iter().filter_map(|(id, offsets)| Some((binaries.get(&id)?, offsets)))
        {
            self.resolve(binary, &Vec::from_iter(offsets), dictionary);
        }
    }

    pub fn close_idle_files(&mut self) {
        self.files.close_idle();
    }

    fn resolve(
        &mut self,
        binary: &Arc<Binary>,
        offsets: &[FileOffset],
        dictionary: &mut Dictionary,
    ) {
        let locations = offsets.iter().map(|&offset| Location::File { binary: binary.id, offset });
        let (build_id, resolved) = self.files.resolve(binary, offsets).unwrap_or_else(|| {
            // The file may be within reach next time.
            self.provisional.extend(locations.clone());
            (
                Vec::new(),
                offsets
                    .iter()
                    .map(|&FileOffset(address)| Resolved {
                        address,
                        into_function: 0,
                        lines: Vec::new(),
                    })
                    .collect(),
            )
        });
        let module = Module {
            path: dictionary.text(&binary.path.to_string_lossy()),
            build_id: dictionary.text(&hex::encode(build_id)),
        };
        let module = dictionary.module(module);
        for (location, Resolved { address, into_function, lines }) in locations.zip(resolved) {
            let line = |SourceLine { function, file, line, start_line }| Line {
                function: dictionary.text(&function),
                file: dictionary.text(&file),
                line,
                start_line,
            };
            let frame = Frame {
                kind: FrameKind::Native,
                module: Some(module.clone()),
                address,
                into_function,
                lines: lines.into_iter().map(line).collect(),
            };
            self.cache.insert(location, dictionary.frame(frame).into());
        }
    }

    /// For a location that was among those last given to [`Self::prepare`].
    pub fn frame(&mut self, location: Location, dictionary: &mut Dictionary) -> Interned<Frame> {
        if let Some(frame) = self.known(&location) {
            return frame.clone();
        }
        let unknown =
            |kind| Frame { kind, module: None, address: 0, into_function: 0, lines: [].into() };
        let (frame, is_fixed) = match location {
            Location::Kernel { address } => match self.kernel.find(address.0) {
                Some(symbol) => {
                    let module = Module {
                        path: dictionary.text(&symbol.module),
                        build_id: Default::default(),
                    };
                    let line = symbol
                        .name
                        .map(|name| Line { function: dictionary.text(&name), ..Line::default() });
                    // The real address would tell any client where the kernel is in memory.
                    let (module, address) = (Some(dictionary.module(module)), symbol.offset);
                    (
                        Frame {
                            kind: FrameKind::Kernel,
                            module,
                            address,
                            into_function: 0,
                            lines: line.into_iter().collect(),
                        },
                        symbol.is_fixed,
                    )
                }
                None => (unknown(FrameKind::Kernel), false),
            },
            _ => (unknown(FrameKind::Native), false),
        };
        let frame = dictionary.frame(frame);
        self.provisional.extend((!is_fixed).then_some(location));
        self.cache.insert(location, frame.clone().into());
        frame
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(offset: u64) -> Location {
        Location::File { binary: BinaryId(2), offset: FileOffset(offset) }
    }

    /// Starts with eight frames, of which one stays in use.
    fn left_after_two_rounds(max_cached: usize) -> usize {
        let mut frames = FrameCache::new(Arc::default(), max_cached);
        let frame = Frame {
            kind: FrameKind::Native,
            module: None,
            address: 0,
            into_function: 0,
            lines: [].into(),
        };
        let frame = Interned::alone(frame);
        frames.cache.extend((0..8).map(|offset| (at(offset), frame.clone().into())));
        for _ in 0..2 {
            frames.forget_unused();
            assert!(frames.known(&at(3)).is_some());
        }
        frames.cache.len()
    }

    #[test]
    fn unused_frames_leave_a_large_cache_and_stay_in_a_small_one() {
        assert_eq!([32, 64].map(left_after_two_rounds), [1, 8]);
    }
}
