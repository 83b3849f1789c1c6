//! What is particular to a language's runtime. Each has its own module.
//!
//! Go is described by its binary, so its tables are read in the workers. The others have frames that
//! only the running process can explain, and those come through [`Runtimes`].

pub mod cpython;
pub mod go;
pub mod jit;

use std::sync::{Arc, Mutex, MutexGuard};

use indexmap::IndexSet;
use profiler_model::{Frame, FrameKind, Line};

use crate::budget::Budget;
use crate::events::Sample;
use crate::kernel::Monotonic;
use crate::processes::{Location, Process};

/// A frame that a runtime has named, or has failed to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Named {
    pub kind: FrameKind,
    /// As in `[node]`.
    pub runtime: &'static str,
    pub line: Option<Line>,
    /// Of code that has no name yet, and may get one when its process ends.
    pub address: u64,
}

impl Named {
    pub fn into_frame(
        self,
        dictionary: &mut profiler_model::Dictionary,
    ) -> profiler_model::Interned<Frame> {
        let module = dictionary.module(profiler_model::Module {
            path: self.runtime.into(),
            build_id: Default::default(),
        });
        dictionary.frame(Frame {
            kind: self.kind,
            module: Some(module),
            address: self.address,
            lines: self.line.into_iter().collect(),
        })
    }
}

/// The distinct frames of one batch.
#[derive(Default)]
pub struct Names(IndexSet<Named>);

impl Names {
    pub fn locate(&mut self, named: Named) -> Location {
        Location::Named { index: self.0.insert_full(named).0 as u32 }
    }

    pub fn take(&mut self) -> Vec<Named> {
        self.0.drain(..).collect()
    }
}

pub struct Runtimes {
    pub names: Names,
    pub python: cpython::Python,
    pub jit: SharedJit,
}

/// A recording also asks it once the pipeline has stopped.
#[derive(Clone)]
pub struct SharedJit(Arc<Mutex<jit::Jit>>);

impl SharedJit {
    pub fn lock(&self) -> MutexGuard<'_, jit::Jit> {
        crate::lock(&self.0)
    }
}

impl Runtimes {
    pub fn new(budget: Budget) -> Self {
        Self {
            names: Names::default(),
            python: cpython::Python::new(budget.python_code_bytes()),
            jit: SharedJit(Arc::new(jit::Jit::new(budget.generated_name_bytes()).into())),
        }
    }

    /// Replaces the locations that are in code which was made at run time.
    pub fn name_generated(
        &mut self,
        time: Monotonic,
        sample: &Sample,
        process: &Process,
        locations: &mut [Location],
    ) {
        let image =
            sample.user_stack.as_ref().map_or(bytemuck::Zeroable::zeroed(), |stack| stack.image);
        let mut jit = None;
        for location in locations {
            if let Location::Anonymous { address } = *location
                && process.space.find(address).is_some()
            {
                let jit = jit.get_or_insert_with(|| self.jit.lock());
                *location = self
                    .names
                    .locate(jit.name(sample.pid, sample.tid, image, process, address, time));
            }
        }
    }

    /// For a process that has left the table.
    pub fn forget(&mut self, pid: u32) {
        self.jit.lock().forget(pid);
    }
}
