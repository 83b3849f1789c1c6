//! Holds on to the files that the locations of a batch refer to, until the batch has been named.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use crate::binaries::{Binaries, Binary, BinaryId, Origin};
use crate::ids::{Pid, Tid};
use crate::processes::Mapping;

pub struct ReferredFiles {
    pub binaries: Arc<Binaries>,
    pub by_id: FxHashMap<BinaryId, Arc<Binary>>,
}

impl ReferredFiles {
    #[inline]
    pub fn note(&mut self, (pid, tid): (Pid, Tid), Mapping { region, .. }: &Mapping) {
        if let Some(binary) = &region.binary {
            self.by_id.entry(binary.id).or_insert_with(|| {
                let origin = Origin { pid, tid, addresses: region.addresses.clone() };
                self.binaries.keep_reachable(binary, origin);
                Arc::clone(binary)
            });
        }
    }
}
