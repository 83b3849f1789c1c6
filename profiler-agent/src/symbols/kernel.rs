//! Names in the kernel, its modules and its BPF programs.

use std::collections::BTreeMap;
use std::ops::Range;
use std::thread::{self, JoinHandle};

use super::kallsyms::Kallsyms;
use crate::events::KernelCode;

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
            && listed.has_other_modules()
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::kallsyms;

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
