//! The functions of a binary, for choosing where probes go. It runs in a worker.

use std::borrow::Cow;
use std::collections::BTreeMap;

use object::{Object, ObjectSymbol, SymbolKind};

use crate::arch::{self, Exits, returns};
use crate::elf::{Elf, Placed, Segments, eh_frame};
use crate::runtimes::{self, FunctionTable};

pub struct Symbol<'a> {
    pub name: Cow<'a, str>,
    pub address: u64,
    /// It is the resolver of an IFUNC, which runs once and picks the real function.
    pub is_resolver: bool,
}

pub struct Code<'a> {
    pub bytes: &'a [u8],
    pub segments: Segments,
    pub symbols: Vec<Symbol<'a>>,
    /// The end of each function by its start, including those with no symbol.
    pub extents: BTreeMap<u64, u64>,
    pub function_table: Option<Box<dyn FunctionTable>>,
}

/// `None` for a file of another format or architecture, in which nothing can be probed.
pub fn native_elf(bytes: &[u8]) -> Option<Elf<'_>> {
    Elf::parse(bytes).ok().filter(|elf| elf.architecture() == arch::NATIVE.elf)
}

impl<'a> Code<'a> {
    pub fn of(elf: &Elf<'a>) -> Self {
        let segments = Segments::of(elf);
        let mut extents = BTreeMap::new();
        extents.extend(
            eh_frame::EhFrames::of(elf, &segments)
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
        let function_table = runtimes::function_table(elf, &segments);
        for (name, addresses) in function_table.iter().flat_map(|table| table.functions(elf.data()))
        {
            extents.extend((!addresses.is_empty()).then_some((addresses.start, addresses.end)));
            symbols.extend(name.map(|name| Symbol {
                name: name.into(),
                address: addresses.start,
                is_resolver: false,
            }));
        }
        Self { bytes: elf.data(), segments, symbols, extents, function_table }
    }

    pub fn around(&self, address: u64) -> Option<Placed<'a>> {
        let (start, end) =
            self.extents.range(..=address).next_back().filter(|(_, end)| address < **end)?;
        self.segments.bytes_from(self.bytes, *start)?.slice(*start..*end)
    }

    pub fn exits(&self, start: u64) -> Result<Exits, &'static str> {
        returns::exits(self.around(start).ok_or("its size is unknown")?, |target| {
            self.around(target)
        })
    }

    /// From the address to the end of its function. If that is not known, it ends where the next function starts.
    pub fn rest_of_function(&self, address: u64) -> Option<Placed<'a>> {
        let rest = self.segments.bytes_from(self.bytes, address)?;
        let next = || Some(*self.extents.range(address..).next()?.0);
        let end = self.around(address).map(|function| function.range().end).or_else(next);
        rest.slice(address..end.unwrap_or(u64::MAX).min(rest.range().end))
    }
}
