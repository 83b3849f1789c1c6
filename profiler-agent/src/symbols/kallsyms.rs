//! The table of the names that the running kernel lists.

use std::ops::Range;

use super::kernel::KernelSymbol;
use super::packed_names::PackedNames;
use crate::sys::kallsyms::{self, Symbol};
use crate::{blocking, health};

/// kallsyms gives no sizes. Outside the kernel's own text, an address this far past a symbol is in
/// some code that has none.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;

/// Each module's name and address. The rest of its line changes as it is used.
fn loaded_modules() -> String {
    let text = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    text.lines().flat_map(|line| line.split(' ').step_by(5)).collect()
}

#[derive(Default)]
pub struct Kallsyms {
    own: PackedNames,
    /// Those of modules and of BPF programs, which the kernel lists in no order. The module's name follows a tab.
    loaded: PackedNames,
    pub text: Range<u64>,
    modules: String,
}

impl Kallsyms {
    pub fn read() -> Self {
        let goes_on = || !blocking::has_given_up();
        let table = health::waiting_for("the kernel's symbols", || {
            Self::collect(|add| kallsyms::for_each_while(goes_on, add))
        });
        // A part of the list would give an address the name of some earlier function.
        if goes_on() { table } else { Self { modules: table.modules, ..Self::default() } }
    }

    pub fn collect(list: impl FnOnce(&mut dyn FnMut(Symbol))) -> Self {
        let mut table = Self { modules: loaded_modules(), ..Self::default() };
        let mut unsorted = Vec::new();
        list(&mut |Symbol { address, name, module }| match (name, module) {
            _ if address == 0 => {}
            ("_stext", _) => table.text.start = address,
            ("_etext", _) => table.text.end = address,
            (_, None) if address >= table.own.last_address() => table.own.push(address, name),
            (_, None) => unsorted.push((address, name.into())),
            (_, Some(module)) => unsorted.push((address, format!("{name}\t{module}"))),
        });
        unsorted.sort_by_key(|(address, _)| *address);
        unsorted.iter().for_each(|(address, name)| table.loaded.push(*address, name));
        table
    }

    pub fn has_other_modules(&self) -> bool {
        self.modules != loaded_modules()
    }

    pub fn find(&self, address: u64) -> Option<KernelSymbol> {
        let found = [&self.own, &self.loaded].into_iter().filter_map(|list| list.before(address));
        let (start, aliases) = found.max_by_key(|(start, _)| *start)?;
        // Of the names at one address, a section's own marker is the least telling.
        let line = aliases
            .iter()
            .min_by_key(|line| line.ends_with("_text_start") || line.starts_with("__do_sys_"))?;
        let (name, module) = line.split_once('\t').unwrap_or((line, "[kernel]"));
        let (offset, is_fixed) = (address - start, self.text.contains(&address));
        (is_fixed || offset < MAX_FUNCTION_BYTES).then(|| KernelSymbol {
            name: Some(name.into()),
            module: module.into(),
            offset,
            is_fixed,
        })
    }
}
