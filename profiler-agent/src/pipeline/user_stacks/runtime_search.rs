//! Finds the runtime among a process's files, and attaches to it.

use std::time::{Duration, Instant};

use profiler_common::process::{Image, NO_TABLE};

use super::UserStacks;
use crate::binaries::Binary;
use crate::events::{Sample, UserStack};
use crate::ids::{Pid, RuntimeAddress, Tid};
use crate::lock;
use crate::processes::{Mapping, Process};
use crate::runtimes::Recognition;
use crate::unwind::{Compiled, Needs, kernel_mapping};

/// A runtime is among so many of a process's largest files, and has this much code.
const LARGEST_FILES: usize = 4;
const MIN_RUNTIME_BYTES: u64 = 3 << 19;
/// For a runtime that is still starting.
const ATTACH_AGAIN: Duration = Duration::from_millis(100);

fn largest_files(process: &Process) -> Vec<&Mapping> {
    let bytes =
        |mapping: &Mapping| mapping.region.addresses.end.0 - mapping.region.addresses.start.0;
    let is_large =
        |mapping: &&Mapping| mapping.region.binary.is_some() && bytes(mapping) >= MIN_RUNTIME_BYTES;
    let mut files = Vec::from_iter(process.space.iter().filter(is_large));
    files.sort_by_key(|mapping| std::cmp::Reverse(bytes(mapping)));
    files.truncate(LARGEST_FILES);
    files
}

fn is_c_library(binary: &Binary) -> bool {
    let name = binary.path.file_name().unwrap_or_default().to_string_lossy();
    name.starts_with("libc.so") || name.starts_with("ld-musl")
}

impl UserStacks {
    /// Returns whether the process's runtime has been found just now. That is tried in the files that the walk has passed
    /// through, and before any table is compiled, because BPF takes none of a runtime's frames until it has been told.
    pub(super) fn find_runtime(
        &mut self,
        sample: &Sample,
        stack: &UserStack,
        process: &Process,
        needs: &Needs,
    ) -> bool {
        if !self.is_live || self.runtimes.readers.is_settled(sample.pid, &stack.image) {
            return false;
        }
        let with_tables = needs.mappings.iter().filter(|needed| needed.table != NO_TABLE);
        let mut candidates = Vec::from_iter(
            with_tables.filter_map(|needed| process.space.find(RuntimeAddress(needed.start))),
        );
        // Generated code may not be walkable without its runtime, so the walk never reaches that.
        if needs.missing_table.is_some()
            || candidates.iter().any(|mapping| mapping.region.binary.is_none())
        {
            candidates.extend(largest_files(process));
        }
        let is_found = self.attach((sample.pid, sample.tid), stack.image, candidates);
        // The tables below can take long to compile, so BPF is told of the runtime first.
        if is_found && let Some(publisher) = &self.publisher {
            let attachment =
                self.runtimes.readers.of(sample.pid, &stack.image).map(|it| it.attachment);
            lock(publisher).process(
                sample.pid,
                stack.image,
                process.version,
                &[],
                attachment,
                None,
            );
        }
        if is_found && process.space.iter().any(|mapping| mapping.region.binary.is_none()) {
            self.publish_runtime(sample.pid, stack.image, process);
        }
        is_found
    }

    /// Lets BPF read a runtime's frames from the first sample of a process that is running already.
    pub fn prepare(&mut self, pid: Pid, process: &Process) {
        let Some(image) = process.start_stack.map(Image::starting_at) else { return };
        if self.attach((pid, pid.first_thread()), image, largest_files(process)) {
            self.publish_runtime(pid, image, process);
        }
    }

    /// Gives the kernel the runtime, its generated code and the C library, before any walk has needed them.
    /// A walk that the agent finishes sees the runtime's objects too late to name them all.
    fn publish_runtime(&mut self, pid: Pid, image: Image, process: &Process) {
        let Some(attached) = self.runtimes.readers.of(pid, &image) else { return };
        let (runtime, attachment, mut mappings) =
            (attached.binary, attached.attachment, Vec::new());
        let Some(publisher) = self.publisher.clone() else { return };
        for mapping @ Mapping { region, .. } in process.space.iter() {
            let Some(binary) = &region.binary else {
                mappings.push(kernel_mapping(region, NO_TABLE));
                continue;
            };
            if (binary.id == runtime || is_c_library(binary))
                && let Some(compiled) = self.compiled((pid, pid.first_thread()), mapping)
            {
                lock(&publisher).table(binary.id.0, &compiled.table);
                mappings.push(kernel_mapping(region, binary.id.0));
            }
        }
        lock(&publisher).process(pid, image, process.version, &mappings, Some(attachment), None);
    }

    /// Loads the table of the mapped file if need be.
    fn compiled(&mut self, thread: (Pid, Tid), mapping: &Mapping) -> Option<&Compiled> {
        let binary = mapping.region.binary.as_ref()?;
        if self.tables.get(binary.id).is_none() && self.tables.can_load(binary) {
            self.files.note(thread, mapping);
            self.tables.load(binary);
        }
        self.tables.mark_used(binary.id)
    }

    /// Attaches to the first of these mappings that is of a runtime.
    fn attach(&mut self, thread: (Pid, Tid), image: Image, candidates: Vec<&Mapping>) -> bool {
        for mapping @ Mapping { region, .. } in candidates {
            self.files.note(thread, mapping);
            let found = region.binary.as_ref().and_then(|binary| self.tables.recognise(binary));
            if let Some(Recognition::Runtime(file)) = found {
                let attached = self.runtimes.readers.attach(thread, image, &file, region);
                if attached.is_none() {
                    self.retry(thread.0, Instant::now() + ATTACH_AGAIN);
                }
                return attached.is_some();
            }
        }
        false
    }
}
