//! Finds functions in a binary, and the file offsets to probe for each. It runs in a worker.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::pattern::Pattern;
use crate::arch::{CallSites, Exits, call_sites, returns};
use crate::binaries::worker::Job;
use crate::elf::demangle;
use crate::ids::FileOffset;
use crate::sources::code::{Code, native_elf};
use crate::sys::{MAX_FUNCTIONS, memory};

#[derive(Serialize, Deserialize)]
pub struct Request {
    pub glob: String,
    /// The binary's name, for messages.
    pub binary: String,
    pub with_returns: bool,
}

/// Each function with its probes, or why it cannot have any.
pub type Found = Vec<(String, Result<Offsets, String>)>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Offsets {
    pub entry: FileOffset,
    pub returns: Vec<FileOffset>,
    /// These are the same as in [`CallSites`].
    pub after_calls: Vec<FileOffset>,
    pub around_calls: Vec<FileOffset>,
    pub in_coroutine: bool,
}

pub fn too_many(matches: usize) -> String {
    format!("{matches} functions match, and the limit is {MAX_FUNCTIONS}; narrow the glob")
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
        let elf = native_elf(&bytes).with_context(|| {
            format!(
                "{} is not an ELF file for this machine; name the program itself, not a script",
                request.binary
            )
        })?;
        Code::of(&elf).find(&request)
    }
}

impl Code<'_> {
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
        ensure!(matched.len() <= MAX_FUNCTIONS, too_many(matched.len()));
        let in_coroutine = |name: &str| {
            self.function_table.as_ref().is_some_and(|table| table.runs_in_coroutine(name))
        };
        let exits = BTreeMap::from_iter(
            matched
                .keys()
                .filter(|_| request.with_returns)
                .map(|start| (*start, self.exits(*start))),
        );
        // Calls in a coroutine are matched by that, which a probe after a call does not do.
        let leaving = exits.iter().filter(|(start, exits)| {
            exits.as_ref().is_ok_and(|exits| exits.jumps_away) && !in_coroutine(&matched[start])
        });
        let mut call_sites = self.call_sites(&leaving.map(|(start, _)| *start).collect());
        functions.extend(matched.into_iter().map(|(start, name)| {
            let sites = call_sites.remove(&start).unwrap_or_default();
            let exits = exits.get(&start).map(|exits| exits.as_ref().map_err(|reason| *reason));
            let offsets = exits
                .transpose()
                .and_then(|exits| self.offsets(start, in_coroutine(&name), exits, sites));
            (name, offsets.map_err(String::from))
        }));
        Ok(functions)
    }

    fn implementations(&self, resolver: u64) -> Vec<u64> {
        let loaded = self.around(resolver).map(returns::loaded_addresses).unwrap_or_default();
        loaded.into_iter().filter(|address| self.extents.contains_key(address)).collect()
    }

    fn call_sites(&self, functions: &BTreeSet<u64>) -> BTreeMap<u64, CallSites> {
        let code = self.segments.all().iter().filter(|segment| segment.executable);
        let code = code.filter_map(|segment| segment.contents(self.bytes));
        call_sites::find(functions, code, |address| self.around(address))
    }

    /// `exits` is `None` if its calls are not timed.
    fn offsets(
        &self,
        start: u64,
        in_coroutine: bool,
        exits: Option<&Exits>,
        sites: CallSites,
    ) -> Result<Offsets, &'static str> {
        const OUTSIDE: &str = "its code is not in the file";
        let entry = returns::entry(
            self.segments.bytes_from(self.bytes, start).ok_or(OUTSIDE)?,
            in_coroutine,
        )?;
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
        let offset = |address: &u64| self.segments.offset_of(*address).ok_or(OUTSIDE);
        Ok(Offsets {
            entry: offset(&entry)?,
            returns: returns.iter().map(offset).collect::<Result<_, _>>()?,
            after_calls: sites.after.iter().map(offset).collect::<Result<_, _>>()?,
            around_calls: sites.around.iter().map(offset).collect::<Result<_, _>>()?,
            in_coroutine,
        })
    }
}
