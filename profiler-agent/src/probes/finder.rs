//! Finds functions in a binary, and the file offsets to probe for each. It runs in a worker.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use object::{Architecture, Object, ObjectSymbol, SymbolKind};
use serde::{Deserialize, Serialize};

use super::call_sites::{self, CallSites};
use super::pattern::Pattern;
use super::returns::{self, Exits};
use crate::binaries::elf::{Elf, Layout, Placed};
use crate::binaries::worker::Job;
use crate::binaries::{demangle, eh_frame};
use crate::kernel::{MAX_FUNCTIONS, memory};
use crate::runtimes::go;

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub glob: String,
    /// For messages.
    pub binary: String,
    pub with_returns: bool,
}

/// Each function with its probes, or why it cannot have any.
pub type Found = Vec<(String, Result<Offsets, String>)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offsets {
    pub entry: u64,
    pub returns: Vec<u64>,
    pub call_sites: CallSites,
    pub is_go: bool,
}

#[derive(Default)]
pub struct Finder;

impl Job for Finder {
    const NAME: &str = "profiler-find";
    const TIME_LIMIT: Duration = Duration::from_secs(60);
    type Request = Request;
    type Answer = Found;

    fn answer(&mut self, request: Request, file: Option<File>) -> Result<Found> {
        let bytes = memory::map_in_worker(&file.context("no file came")?)?;
        let elf = Elf::parse(&*bytes).ok().filter(|elf| elf.architecture() == Architecture::X86_64);
        let elf = elf.with_context(|| {
            format!(
                "{} is not an x86-64 ELF file; name the program itself, not a script",
                request.binary
            )
        })?;
        Code::of(&elf).find(&request)
    }
}

struct Symbol<'a> {
    name: Cow<'a, str>,
    address: u64,
    /// It is the resolver of an IFUNC, which runs once and picks the real function.
    is_resolver: bool,
}

struct Code<'a> {
    bytes: &'a [u8],
    layout: Layout,
    symbols: Vec<Symbol<'a>>,
    /// The end of each function by its start, including those with no symbol.
    extents: BTreeMap<u64, u64>,
    is_go: bool,
}

impl<'a> Code<'a> {
    fn of(elf: &Elf<'a>) -> Self {
        let layout = Layout::of(elf);
        let mut extents = BTreeMap::new();
        extents.extend(
            eh_frame::Frames::of(elf, &layout)
                .functions()
                .map(|function| (function.initial_address(), function.end_address())),
        );
        let mut symbols = Vec::new();
        // Exported names come first, so that of two at one address the familiar one is shown.
        for symbol in elf
            .dynamic_symbols()
            .chain(elf.symbols())
            .filter(|symbol| symbol.kind() == SymbolKind::Text && !symbol.is_undefined())
        {
            if symbol.size() > 0 {
                extents.insert(symbol.address(), symbol.address().saturating_add(symbol.size()));
            }
            let is_resolver = symbol.elf_symbol().st_type() == object::elf::STT_GNU_IFUNC;
            // A cold part is not called, and has no return address on top of the stack.
            let name = symbol.name().ok().filter(|name| !name.contains(".cold"));
            symbols.extend(name.map(|name| Symbol {
                name: name.into(),
                address: symbol.address(),
                is_resolver,
            }));
        }
        let go = go::locate(elf, &layout).and_then(|places| go::Table::new(elf.data(), places));
        for function in go.iter().flat_map(go::Table::functions) {
            let (start, end) =
                (function.addresses.start, function.stack_sizes().last().map(|(run, _)| run.end));
            extents.extend(end.map(|end| (start, end)));
            symbols.extend(function.name().map(|name| Symbol {
                name: name.to_string().into(),
                address: start,
                is_resolver: false,
            }));
        }
        Self {
            bytes: elf.data(),
            layout,
            symbols,
            extents,
            is_go: go.is_some() || elf.section_by_name(".go.buildinfo").is_some(),
        }
    }

    fn around(&self, address: u64) -> Option<Placed<'a>> {
        let (start, end) =
            self.extents.range(..=address).next_back().filter(|(_, end)| address < **end)?;
        self.layout.bytes_from(self.bytes, *start)?.slice(*start..*end)
    }

    fn find(&self, request: &Request) -> Result<Found> {
        let mut pattern = Pattern::new(&request.glob)?;
        let mut matched = BTreeMap::new();
        let mut functions = Vec::new();
        for symbol in &self.symbols {
            let name = demangle(&symbol.name);
            if !pattern.matches(&name) && !pattern.matches(&symbol.name) {
                continue;
            }
            let addresses = if symbol.is_resolver {
                self.implementations(symbol.address)
            } else {
                vec![symbol.address]
            };
            if addresses.is_empty() {
                functions.push((
                    name.to_string(),
                    Err("it is an IFUNC whose implementations cannot be found".into()),
                ));
            }
            for address in addresses {
                matched.entry(address).or_insert(name.to_string());
            }
        }
        if matched.is_empty() && functions.is_empty() {
            self.symbols.iter().for_each(|symbol| pattern.consider(&demangle(&symbol.name)));
            ensure!(
                !self.symbols.is_empty(),
                "{} has no function symbols; use a build that is not stripped",
                request.binary
            );
            return Err(pattern.no_match(&format!("in {}", request.binary)));
        }
        ensure!(matched.len() <= MAX_FUNCTIONS, super::plan::too_many(matched.len()));
        // A Go binary may hold C too, whose names have no package.
        let is_go = |name: &str| self.is_go && name.contains('.');
        let exits = BTreeMap::from_iter(
            matched
                .keys()
                .filter(|_| request.with_returns)
                .map(|start| (*start, self.exits(*start))),
        );
        // Go's calls are matched by goroutine, which a probe after a call does not do.
        let leaving = exits.iter().filter(|(start, exits)| {
            exits.as_ref().is_ok_and(|exits| exits.jumps_away) && !is_go(&matched[start])
        });
        let mut call_sites = self.call_sites(&leaving.map(|(start, _)| *start).collect());
        functions.extend(matched.into_iter().map(|(start, name)| {
            let sites = call_sites.remove(&start).unwrap_or_default();
            let exits = exits.get(&start).map(|exits| exits.as_ref().map_err(|reason| *reason));
            let offsets =
                exits.transpose().and_then(|exits| self.offsets(start, is_go(&name), exits, sites));
            (name, offsets.map_err(String::from))
        }));
        Ok(functions)
    }

    fn implementations(&self, resolver: u64) -> Vec<u64> {
        let loaded = self.around(resolver).map(returns::loaded_addresses).unwrap_or_default();
        loaded.into_iter().filter(|address| self.extents.contains_key(address)).collect()
    }

    fn exits(&self, start: u64) -> Result<Exits, &'static str> {
        returns::exits(self.around(start).ok_or("its size is unknown")?, |target| {
            self.around(target)
        })
    }

    fn call_sites(&self, functions: &BTreeSet<u64>) -> BTreeMap<u64, CallSites> {
        let code = self.layout.segments().iter().filter(|segment| segment.executable);
        let code = code.filter_map(|segment| segment.contents(self.bytes));
        call_sites::find(functions, code, |address| self.around(address))
    }

    /// `exits` is `None` if its calls are not timed.
    fn offsets(
        &self,
        start: u64,
        is_go: bool,
        exits: Option<&Exits>,
        sites: CallSites,
    ) -> Result<Offsets, &'static str> {
        const OUTSIDE: &str = "its code is not in the file";
        let entry =
            returns::entry(self.layout.bytes_from(self.bytes, start).ok_or(OUTSIDE)?, is_go)?;
        let returns = exits.map_or(&[][..], |exits| &exits.returns);
        if let Some(exits) = exits.filter(|_| returns.is_empty() && sites.after.is_empty()) {
            return Err(if exits.jumps_away {
                "it ends by jumping elsewhere, and this file has no direct call of it that can be probed"
            } else {
                "it never returns"
            });
        }
        // Two probes on one instruction run in no set order.
        if returns.contains(&entry) {
            return Err("it does nothing but return");
        }
        let offset = |address: &u64| self.layout.offset_of(*address).ok_or(OUTSIDE);
        Ok(Offsets {
            entry: offset(&entry)?,
            returns: returns.iter().map(offset).collect::<Result<_, _>>()?,
            call_sites: CallSites {
                after: sites.after.iter().map(offset).collect::<Result<_, _>>()?,
                around: sites.around.iter().map(offset).collect::<Result<_, _>>()?,
            },
            is_go,
        })
    }
}
