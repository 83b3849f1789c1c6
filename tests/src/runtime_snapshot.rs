//! One real sample of a runtime: a thread's registers, and the memory that reading its frames takes.

use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytemuck::Pod;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use profiler_agent::ids::RuntimeAddress;
use profiler_agent::runtimes::memory::TargetMemory;
use profiler_agent::runtimes::{Attempt, RUNTIMES, Reader, SampledFrame};
use profiler_common::runtimes::{Description, Heap};
use profiler_common::unwind::Registers;
use profiler_model::Line;
use serde::{Deserialize, Serialize};

/// The callers of so many frames are left out. They are the runtime's own, whose source is not ours.
const MAX_GENERATED_FRAMES: usize = 5;

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Snapshot {
    /// The name of the runtime, and what it has made of its file.
    pub runtime: String,
    pub facts: Vec<u8>,
    pub load_bias: u64,
    pub registers: Vec<u64>,
    pub thread_pointer: u64,
    /// Runs of bytes by their addresses.
    pub memory: BTreeMap<u64, Vec<u8>>,
}

/// The memory as BPF sees it, at the moment of the sample.
struct AtSample<'a>(&'a TargetMemory<'a>);

impl Heap for AtSample<'_> {
    fn read<T: Pod>(&self, address: u64) -> T {
        Heap::read(self.0, address)
    }
}

pub fn directory() -> PathBuf {
    crate::project().join("tests/snapshots").join(std::env::consts::ARCH)
}

impl Snapshot {
    pub fn load(path: &Path) -> Self {
        let mut bytes = Vec::new();
        GzDecoder::new(std::fs::File::open(path).unwrap()).read_to_end(&mut bytes).unwrap();
        postcard::from_bytes(&bytes).unwrap()
    }

    pub fn save(&self, path: &Path) {
        let file =
            GzEncoder::new(std::fs::File::create(path).unwrap(), flate2::Compression::best());
        postcard::to_io(self, file).unwrap().finish().unwrap();
    }

    pub fn read(&self, address: u64, into: &mut [u8]) -> bool {
        let run = self.memory.range(..=address).next_back();
        let bytes =
            run.and_then(|(start, run)| run.get((address - start) as usize..)?.get(..into.len()));
        bytes.map(|bytes| into.copy_from_slice(bytes)).is_some()
    }

    pub fn attach(&self, memory: &TargetMemory) -> Attempt {
        let is_named = |name| name == self.runtime;
        let runtime = RUNTIMES
            .iter()
            .find(|runtime| runtime.language().is_some_and(|language| is_named(language.name)));
        runtime.unwrap().attach(&self.facts, self.load_bias, memory)
    }

    pub fn reader(&self, memory: &TargetMemory) -> Option<Arc<dyn Reader>> {
        match self.attach(memory) {
            Attempt::Attached(_, reader) => Some(reader),
            _ => None,
        }
    }

    /// Does what BPF does, with the same code. The leaf comes first.
    pub fn frames(&self, reader: &dyn Reader, mut memory: &TargetMemory) -> Vec<SampledFrame> {
        if let Some((list, _)) = reader.read_frames(self.thread_pointer, memory) {
            let sampled = |frame| SampledFrame { frame, code_address: RuntimeAddress(0) };
            return list.into_iter().map(sampled).collect();
        }
        let mut registers: Registers = *bytemuck::from_bytes(bytemuck::cast_slice(&self.registers));
        let (heap, mut frames) = (AtSample(memory), Vec::new());
        for _ in 0..MAX_GENERATED_FRAMES {
            let description = Description::of(&reader.attachment(), &registers, &mut memory, &heap);
            let code_address = RuntimeAddress(registers.code_address);
            frames.push(SampledFrame { frame: description.frame, code_address });
            if description.step(&mut registers, &mut memory).is_err() {
                break;
            }
        }
        frames
    }
}

/// The functions of the frames that can be read, up to the one that is called `last`.
pub fn functions(
    reader: &dyn Reader,
    frames: &[SampledFrame],
    last: &str,
    memory: &TargetMemory,
) -> Vec<Line> {
    let mut functions = Vec::new();
    for sampled in frames.iter().filter(|sampled| sampled.frame.address() != 0) {
        let Some(code) = reader.read(sampled, memory) else { continue };
        let mut innermost = reader.line(&code, &sampled.frame);
        functions.extend(
            code.functions.into_iter().map(|function| Line {
                line: innermost.take().unwrap_or(function.line),
                ..function
            }),
        );
        if functions.iter().any(|function| function.function.ends_with(last)) {
            break;
        }
    }
    functions
}
