//! The entries of a file's `.eh_frame`, one for each function. It runs only in a worker.

use std::ops::Range;

use anyhow::{Result, ensure};
use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    Register, RegisterRule, UnwindContext, UnwindContextStorage, UnwindSection, UnwindTableRow,
};
use object::read::elf::ProgramHeader;
use profiler_common::unwind::Rule;
use profiler_common::unwind::table::MAX_WORDS;

use super::{Elf, Placed, Segments};

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

pub type Row = UnwindTableRow<usize, SmallRows>;

/// gimli copies a whole row for each function, and its own rows have room for 192 registers.
pub struct SmallRows;

impl UnwindContextStorage<usize> for SmallRows {
    /// No calling convention saves more.
    type Rules = [(Register, RegisterRule<usize>); 48];
    type Stack = [Row; 4];
}

pub struct EhFrames<'a> {
    pub section: EhFrame<Reader<'a>>,
    pub bases: BaseAddresses,
}

impl<'a> EhFrames<'a> {
    pub fn of(elf: &Elf<'a>, segments: &Segments) -> Self {
        let placed = locate(elf, segments).unwrap_or(Placed { address: 0, bytes: &[] });
        let mut section = EhFrame::new(placed.bytes, LittleEndian);
        // One opcode has a meaning of its own there, for signed return addresses. Other machines do not use it.
        section.set_vendor(gimli::Vendor::AArch64);
        Self { section, bases: BaseAddresses::default().set_eh_frame(placed.address) }
    }

    /// Has `append` add the rules for each row and its addresses. Returns the address ranges that these cover.
    pub fn translate(
        &self,
        rows: &mut Vec<(u64, Rule)>,
        append: impl Fn(&FrameDescriptionEntry<Reader>, &Row, Range<u64>, &mut Vec<(u64, Rule)>),
    ) -> Result<Vec<Range<u64>>> {
        let (mut context, mut covered) = (UnwindContext::<_, SmallRows>::new_in(), Vec::new());
        for function in self.functions() {
            let Ok(mut table) = function.rows(&self.section, &self.bases, &mut context) else {
                continue;
            };
            let start = function.initial_address();
            let mut end = start;
            while let Ok(Some(row)) = table.next_row() {
                let addresses = row.start_address()..row.end_address().min(function.end_address());
                if !addresses.is_empty() {
                    end = addresses.end;
                    append(&function, row, addresses, rows);
                    ensure!(rows.len() <= MAX_WORDS, "it has more than {MAX_WORDS} unwind rows");
                }
            }
            covered.push(start..end);
        }
        Ok(covered)
    }

    /// An entry that cannot be read costs its own function, not the file.
    pub fn functions(&self) -> impl Iterator<Item = FrameDescriptionEntry<Reader<'a>>> {
        let mut entries = self.section.entries(&self.bases);
        std::iter::from_fn(move || entries.next().ok()?).filter_map(|entry| match entry {
            CieOrFde::Fde(partial) => partial.parse(EhFrame::cie_from_offset).ok(),
            CieOrFde::Cie(_) => None,
        })
    }
}

/// Section headers can be stripped. The program header that the C++ runtime uses cannot.
fn locate<'a>(elf: &Elf<'a>, segments: &Segments) -> Option<Placed<'a>> {
    super::section(elf, ".eh_frame").or_else(|| {
        let endian = elf.endian();
        let mut headers = elf.elf_program_headers().iter();
        let header =
            headers.find(|header| header.p_type(endian) == object::elf::PT_GNU_EH_FRAME)?;
        let bases = BaseAddresses::default().set_eh_frame_hdr(header.p_vaddr(endian));
        let index = EhFrameHdr::new(header.data(endian, elf.data()).ok()?, LittleEndian)
            .parse(&bases, 8)
            .ok()?;
        segments.bytes_from(elf.data(), index.eh_frame_ptr().direct().ok()?)
    })
}
