//! Finds the allocator's functions in a binary, and the file offsets to probe. It runs in a worker.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result};
use profiler_common::allocations::probe::*;
use serde::{Deserialize, Serialize};

use crate::arch::stub_names::Stubs;
use crate::arch::{hot_functions, returns};
use crate::binaries::worker::Job;
use crate::elf::{self, Elf, NOT_NATIVE_ELF, STUB_SECTIONS, demangle};
use crate::ids::FileOffset;
use crate::runtimes;
use crate::sources::code::{Code, native_elf};
use crate::sys::memory;

/// Those of jemalloc, of jemalloc in Rust programs, of tcmalloc, and of mimalloc.
const PREFIXES: [&str; 4] = ["je_", "_rjem_", "tc_", "mi_"];
/// The mangled names of every `operator new` and `operator delete` start so.
const NEW: [&str; 2] = ["_Znwm", "_Znam"];
const DELETE: [&str; 2] = ["_ZdlPv", "_ZdaPv"];

fn probe_for(symbol: &str) -> Option<u64> {
    let prefixed = PREFIXES.iter().find_map(|prefix| symbol.strip_prefix(prefix));
    let is_prefixed = prefixed.is_some();
    // An operator with any other parameter, such as placement new, uses memory that exists already.
    let is_operator = |starts: [&str; 2]| {
        starts.iter().any(|start| {
            symbol.strip_prefix(start).is_some_and(|rest| {
                ["St11align_val_t", "RKSt9nothrow_t", "m"]
                    .iter()
                    .fold(rest.to_string(), |rest, known| rest.replace(known, ""))
                    .is_empty()
            })
        })
    };
    Some(match prefixed.unwrap_or(symbol) {
        "malloc" | "valloc" | "pvalloc" | "mallocx" => MALLOC,
        "calloc" => CALLOC,
        "memalign" | "aligned_alloc" => MEMALIGN,
        "posix_memalign" => POSIX_MEMALIGN,
        "realloc" | "rallocx" => REALLOC,
        "reallocarray" => REALLOCARRAY,
        "free" | "cfree" | "free_sized" | "free_aligned_sized" | "dallocx" | "sdallocx" => FREE,
        "zalloc" | "malloc_small" | "malloc_aligned" | "zalloc_aligned" | "new" | "new_aligned"
            if is_prefixed =>
        {
            MALLOC
        }
        "mallocn" | "calloc_aligned" | "new_n" if is_prefixed => CALLOC,
        "realloc_aligned" | "rezalloc" if is_prefixed => REALLOC,
        "free_size" | "free_aligned" | "free_size_aligned" if is_prefixed => FREE,
        "mmap" | "mmap64" => MMAP,
        "mremap" => MREMAP,
        "munmap" => MUNMAP,
        _ if is_operator(NEW) => MALLOC,
        _ if is_operator(DELETE) => FREE,
        _ => return None,
    })
}

#[derive(Default, Serialize, Deserialize)]
pub struct Allocator {
    /// Each with its kind. Those that see memory go come first, so that no block is chosen whose free is missed.
    pub probes: Vec<(FileOffset, u64)>,
    /// See [`runtimes::own_heap`].
    pub own_heap: Option<String>,
}

#[derive(Default)]
pub struct Finder;

impl Job for Finder {
    const NAME: &str = "profiler-malloc";
    const TIME_LIMIT: Duration = Duration::from_secs(60);
    type Request = ();
    type Answer = Allocator;

    fn answer(&mut self, (): (), file: Option<File>) -> Result<Allocator> {
        let bytes = memory::map_in_worker(&file.context("no file came")?)?;
        let elf = native_elf(&bytes).context(NOT_NATIVE_ELF)?;
        let code = Code::of(&elf);
        Ok(Allocator {
            own_heap: runtimes::own_heap(&elf, &code.segments).map(String::from),
            probes: probes(&elf, &code)
                .context("one of its allocator's functions cannot be probed")?,
        })
    }
}

/// Where a jump really leads. `None` for `memset`, which is too hot for probes, and for another file.
fn jump_targets<'a>(elf: &Elf, code: &'a Code) -> impl Fn(u64) -> Option<u64> + use<'a> {
    let stubs = Stubs::of(elf, &code.segments);
    let stub_sections = Vec::from_iter(
        STUB_SECTIONS.iter().filter_map(|name| Some(elf::section(elf, name)?.range())),
    );
    let by_name = HashMap::<_, _>::from_iter(
        code.symbols.iter().map(|symbol| (demangle(&symbol.name), symbol.address)),
    );
    move |address| {
        let is_stub = stub_sections.iter().any(|section| section.contains(&address));
        let target = if is_stub {
            *by_name.get(stubs.name(address)?.strip_suffix("@plt")?)?
        } else {
            address
        };
        (by_name.get("memset") != Some(&target)).then_some(target)
    }
}

fn probes(elf: &Elf, code: &Code) -> Option<Vec<(FileOffset, u64)>> {
    let (mut functions, mut has_malloc) = (BTreeMap::new(), false);
    for symbol in code.symbols.iter().filter(|symbol| !symbol.is_resolver) {
        let Some(probe) = probe_for(&symbol.name) else { continue };
        has_malloc |= symbol.name.ends_with("malloc");
        functions.insert(symbol.address, probe);
    }
    // The operators of the C++ library call `malloc`, whose probes see that.
    if !has_malloc || !functions.values().any(|probe| *probe == FREE) {
        return Some(Vec::new());
    }
    let (mut entries, mut probes) = (Vec::new(), BTreeMap::new());
    let target_of = jump_targets(elf, code);
    for (start, probe) in functions {
        let sites =
            hot_functions::sites(start, |address| code.rest_of_function(target_of(address)?))?;
        if probe == CALLOC {
            probes.extend(sites.jumps_away.iter().map(|jump| (*jump, RETURN_BY_MEMSET)));
        }
        if probe < FREE {
            // Only the function's size tells of code that a switch leads to.
            let own = code.around(start).and_then(|own| returns::exits(own, |_| None).ok());
            let known = own.into_iter().flat_map(|exits| exits.returns);
            probes.extend(sites.returns.into_iter().chain(known).map(|address| (address, RETURN)));
        }
        entries.push((sites.entry, probe));
    }
    probes.extend(entries);
    let placed =
        probes.into_iter().map(|(address, probe)| Some((code.segments.offset_of(address)?, probe)));
    let mut placed = placed.collect::<Option<Vec<_>>>()?;
    placed.sort_by_key(|(_, probe)| std::cmp::Reverse(*probe));
    Some(placed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_placement_new_and_a_programs_own_namesakes_are_no_allocators() {
        let found = [
            "_rjem_sdallocx",
            "_ZnamSt11align_val_tRKSt9nothrow_t",
            "_ZdlPvm",
            "mi_zalloc_aligned",
        ]
        .map(probe_for);
        assert_eq!(found, [FREE, MALLOC, FREE, MALLOC].map(Some));
        assert_eq!(["_ZnwmPv", "_ZdlPvS_", "zalloc", "new", "xmalloc"].map(probe_for), [None; 5]);
    }
}
