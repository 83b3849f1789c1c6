//! Recognises the interpreter in a file, which may be stripped. It runs in a worker.

use std::ops::Range;

use object::read::elf::ProgramHeader;
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationFlags, RelocationTarget};
use profiler_common::runtimes::ruby::MAX_THREAD_LOCAL_WORDS;
use serde::{Deserialize, Serialize};

use crate::arch;
use crate::elf::{self, Elf, Segments};
use crate::ids::FileOffset;
use crate::runtimes::parts;

/// Addresses are the file's own.
#[derive(Serialize, Deserialize)]
pub struct Build {
    pub version: String,
    /// These four are as in [`profiler_common::runtimes::ruby::Vm`].
    pub module_slot: Option<(u64, u16)>,
    pub code: [u64; 2],
    pub context_offset: u16,
    pub context_words: u16,
    /// `rb_vm_exec`, which runs a group of frames, and the loop that it calls.
    pub evaluation: Vec<Range<FileOffset>>,
    pub dispatch: Vec<Range<FileOffset>>,
}

impl Build {
    pub fn of(elf: &Elf, segments: &Segments) -> Option<Self> {
        let (version, run) =
            (elf::exported(elf, "ruby_version")?, elf::exported(elf, "rb_iseq_eval")?);
        let version = segments.bytes_from(elf.data(), version.start)?.slice(version)?.bytes;
        // Since 3.3 it is not exported, but is what `rb_iseq_eval` ends in.
        let evaluate = elf::symbol(elf, "rb_vm_exec")
            .or_else(|| parts::tail_callee(elf, segments, run.clone()));
        let parts = |function: Option<_>| parts::of_function(elf, segments, function?);
        let code = segments
            .all()
            .iter()
            .find(|segment| run.start.wrapping_sub(segment.address) < segment.size)?;
        let (context_offset, context_words) = match elf::symbol(elf, "ruby_current_ec") {
            Some(context) => (context.start.try_into().ok()?, 1),
            None => (0, (thread_local_bytes(elf) / 8).min(MAX_THREAD_LOCAL_WORDS.into()) as u16),
        };
        Some(Self {
            version: std::ffi::CStr::from_bytes_until_nul(version).ok()?.to_string_lossy().into(),
            module_slot: module_slot(elf),
            code: [code.address, code.address.checked_add(code.size)?],
            context_offset,
            context_words,
            evaluation: parts(evaluate).unwrap_or_default(),
            dispatch: parts(elf::symbol(elf, "vm_exec_core")).unwrap_or_default(),
        })
    }
}

fn thread_local_bytes(elf: &Elf) -> u64 {
    let mut headers = elf.elf_program_headers().iter();
    let found = headers.find(|header| header.p_type(elf.endian()) == object::elf::PT_TLS);
    found.map_or(0, |header| header.p_memsz(elf.endian()))
}

/// A slot by which the loader leads to the file's own thread-local block, and the offset in the block that it leads to.
fn module_slot(elf: &Elf) -> Option<(u64, u16)> {
    let own_offset = |target| match target {
        RelocationTarget::Symbol(index) => {
            let symbol = elf.dynamic_symbol_table()?.symbol_by_index(index).ok()?;
            (!symbol.is_undefined()).then(|| symbol.address())
        }
        _ => Some(0),
    };
    let (r_type, leads_to_variable) = arch::THREAD_LOCAL_RELOCATION;
    elf.dynamic_relocations()?
        .filter(|(_, found)| found.flags() == RelocationFlags::Elf { r_type })
        .find_map(|(slot, found)| {
            let offset = own_offset(found.target())?.wrapping_add_signed(found.addend());
            Some((slot, if leads_to_variable { offset.try_into().ok()? } else { 0 }))
        })
}
