//! Names in the kernel, its modules and its BPF programs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::{self, JoinHandle};

use super::packed_names::PackedNames;
use crate::events::KernelCode;
use crate::sys::kallsyms::{self, Symbol};
use crate::{blocking, health};

/// kallsyms gives no sizes. Outside the kernel's own text, an address this far past a symbol is in
/// some code that has none.
const MAX_FUNCTION_BYTES: u64 = 64 << 10;
const MAX_ANNOUNCED: usize = 16 << 10;

pub struct KernelSymbol {
    pub name: Option<String>,
    /// The module's name, as in `[ext4]`.
    pub module: String,
    pub offset: u64,
    /// Whether the address keeps this name until the host restarts.
    pub is_fixed: bool,
}

/// The kernel that a perf.data file was made on.
#[derive(Default)]
pub struct RecordedKernel {
    /// As the running one. `None` if the file does not say.
    pub is_same_build: Option<bool>,
    /// Each boot puts it elsewhere.
    pub text_start: u64,
    /// Of the kernel and its modules, with the address that offsets count from.
    pub mappings: Vec<(Range<u64>, u64, String)>,
}

#[derive(Default)]
pub struct KernelSymbols {
    recorded: Option<RecordedKernel>,
    reading: Option<JoinHandle<Kallsyms>>,
    /// Read when the first kernel frame needs it.
    listed: Option<Kallsyms>,
    modules_are_checked: bool,
    announced: BTreeMap<u64, KernelCode>,
}

impl KernelSymbols {
    /// The kernel takes long to list its symbols, so that starts now, beside the other work.
    pub fn use_recorded(&mut self, kernel: RecordedKernel) {
        self.reading = (kernel.is_same_build != Some(false))
            .then(|| thread::Builder::new().spawn(Kallsyms::read).ok())
            .flatten();
        self.recorded = Some(kernel);
    }

    pub fn announce(&mut self, code: KernelCode) {
        while let Some((&start, old)) = self.announced.range(..code.addresses.end).next_back()
            && old.addresses.end > code.addresses.start
        {
            self.announced.remove(&start);
        }
        if self.announced.len() >= MAX_ANNOUNCED {
            self.announced.pop_first();
        }
        self.announced.insert(code.addresses.start, code);
    }

    /// Allows one more look at which modules are loaded.
    pub fn begin_batch(&mut self) {
        self.modules_are_checked = false;
    }

    pub fn find(&mut self, address: u64) -> Option<KernelSymbol> {
        if let Some((start, code)) = self.announced.range(..=address).next_back()
            && code.addresses.contains(&address)
        {
            return Some(KernelSymbol {
                name: Some(code.name.to_string()),
                module: "[bpf]".into(),
                offset: address - start,
                is_fixed: false,
            });
        }
        if let Some(recorded) = &self.recorded {
            if let Some(reading) = self.reading.take() {
                self.listed = reading.join().ok();
            }
            return recorded.find(address, &mut self.listed);
        }
        let listed = self.listed.get_or_insert_with(Kallsyms::read);
        if !listed.text.contains(&address)
            && !std::mem::replace(&mut self.modules_are_checked, true)
            && listed.modules != loaded_modules()
        {
            *listed = Kallsyms::read();
        }
        listed.find(address)
    }
}

impl RecordedKernel {
    fn find(&self, address: u64, listed: &mut Option<Kallsyms>) -> Option<KernelSymbol> {
        let listed = (self.is_same_build != Some(false))
            .then(|| &*listed.get_or_insert_with(Kallsyms::read));
        let named =
            listed.and_then(|listed| match listed.text.start.wrapping_sub(self.text_start) {
                0 => listed.find(address),
                // Since that boot, modules have moved by other amounts.
                shift => listed
                    .find(address.wrapping_add(shift))
                    .filter(|symbol| symbol.is_fixed && self.is_same_build.is_some()),
            });
        named.or_else(|| {
            let (_, base, module) =
                self.mappings.iter().rfind(|(addresses, ..)| addresses.contains(&address))?;
            Some(KernelSymbol {
                name: None,
                module: module.clone(),
                offset: address.wrapping_sub(*base),
                is_fixed: true,
            })
        })
    }
}

/// Each module's name and address. The rest of its line changes as it is used.
fn loaded_modules() -> String {
    let text = std::fs::read_to_string("/proc/modules").unwrap_or_default();
    text.lines().flat_map(|line| line.split(' ').step_by(5)).collect()
}

#[derive(Default)]
struct Kallsyms {
    own: PackedNames,
    /// Those of modules and of BPF programs, which the kernel lists in no order. The module's name follows a tab.
    loaded: PackedNames,
    text: Range<u64>,
    modules: String,
}

impl Kallsyms {
    fn read() -> Self {
        let goes_on = || !blocking::has_given_up();
        let table = health::waiting_for("the kernel's symbols", || {
            Self::collect(|add| kallsyms::for_each_while(goes_on, add))
        });
        // A part of the list would give an address the name of some earlier function.
        if goes_on() { table } else { Self { modules: table.modules, ..Self::default() } }
    }

    fn collect(list: impl FnOnce(&mut dyn FnMut(Symbol))) -> Self {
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

    fn find(&self, address: u64) -> Option<KernelSymbol> {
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn code_that_comes_later_does_not_take_a_neighbours_name() {
        let text = "1000 T _stext\n1000 T __entry_text_start\n1000 T entry\n1100 D data\n2000 T _etext\n90000 t work\t[ext4]\n";
        let listed = Some(Kallsyms::collect(|add| kallsyms::parse(text.as_bytes(), || true, add)));
        let mut symbols = KernelSymbols { listed, ..KernelSymbols::default() };
        symbols.announce(KernelCode { addresses: 0x90100..0x90200, name: "old".into() });
        symbols.announce(KernelCode { addresses: 0x900f0..0x90180, name: "new".into() });
        let mut name = |address| {
            symbols.find(address).map(|found| format!("{}{}", found.module, found.name.unwrap()))
        };
        assert_eq!(name(0x1200).unwrap(), "[kernel]entry");
        assert_eq!(name(0x90010).unwrap(), "[ext4]work");
        assert_eq!(name(0x90110).unwrap(), "[bpf]new");
        assert_eq!((name(0x10), name(0xf0000)), (None, None));
    }
}
