//! The frames that runtimes give.

use indexmap::IndexSet;
use profiler_model::{Dictionary, Frame, FrameKind, Interned, Line, Module};
use serde::{Deserialize, Serialize};

use super::interface::Language;
use crate::processes::Location;

/// A [`Line`] as a worker sends it, with texts that are not yet shared.
#[derive(Default, Serialize, Deserialize)]
pub struct SourceLine {
    pub function: String,
    pub file: String,
    pub line: u32,
    pub start_line: u32,
}

/// A frame that a runtime has named, or has failed to.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct NamedFrame {
    pub kind: FrameKind,
    /// The name of its module, as in `[node]`.
    pub runtime: &'static str,
    pub line: Option<Line>,
    /// Of code that has no name yet, and may get one when its process ends.
    pub address: u64,
}

impl NamedFrame {
    pub(super) fn of(language: &Language, line: Option<Line>) -> Self {
        Self { kind: language.kind, runtime: language.module, line, address: 0 }
    }

    pub fn into_frame(self, dictionary: &mut Dictionary) -> Interned<Frame> {
        let module =
            dictionary.module(Module { path: self.runtime.into(), build_id: Default::default() });
        dictionary.frame(Frame {
            kind: self.kind,
            module: Some(module),
            address: self.address,
            into_function: 0,
            lines: self.line.into_iter().collect(),
        })
    }
}

/// The distinct frames of one batch.
#[derive(Default)]
pub struct FrameNames(IndexSet<NamedFrame, hashbrown::DefaultHashBuilder>);

impl FrameNames {
    pub fn locate(&mut self, named: NamedFrame) -> Location {
        Location::Named { index: self.0.insert_full(named).0 as u32 }
    }

    pub fn take(&mut self) -> Vec<NamedFrame> {
        self.0.drain(..).collect()
    }
}
