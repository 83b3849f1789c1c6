//! Names PLT stubs, which have no symbols, after the function that each jumps to.

use std::collections::{BTreeMap, HashMap};

use iced_x86::{Decoder, DecoderOptions, FlowControl};
use object::{Object, ObjectSymbol, ObjectSymbolTable, RelocationTarget};

use crate::binaries::elf::{self, Elf};

/// By address: where the stub ends, and the symbol that it leads to.
pub struct Stubs(BTreeMap<u64, (u64, String)>);

impl Stubs {
    pub fn of(elf: &Elf) -> Self {
        let mut jumps = HashMap::new();
        for (name, stub_bytes) in [(".plt", 16), (".plt.sec", 16), (".plt.got", 8)] {
            let Some(code) = elf::section(elf, name) else { continue };
            for jump in Decoder::with_ip(64, code.bytes, code.address, DecoderOptions::NONE) {
                if jump.flow_control() == FlowControl::IndirectBranch
                    && jump.is_ip_rel_memory_operand()
                {
                    let start = jump.ip() & !(stub_bytes - 1);
                    jumps.insert(
                        jump.ip_rel_memory_address(),
                        (start, start.saturating_add(stub_bytes).max(jump.next_ip())),
                    );
                }
            }
        }
        let symbols = elf.dynamic_symbol_table();
        let named =
            elf.dynamic_relocations().into_iter().flatten().filter_map(|(slot, relocation)| {
                let (start, end) = *jumps.get(&slot)?;
                let RelocationTarget::Symbol(index) = relocation.target() else { return None };
                Some((
                    start,
                    (end, symbols.as_ref()?.symbol_by_index(index).ok()?.name().ok()?.to_string()),
                ))
            });
        Self(named.collect())
    }

    pub fn name(&self, address: u64) -> Option<String> {
        let (_, (end, symbol)) = self.0.range(..=address).next_back()?;
        (address < *end).then(|| format!("{}@plt", crate::binaries::demangle(symbol)))
    }
}
