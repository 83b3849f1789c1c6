//! The entries of a file's `.eh_frame`, one for each function. It runs only in a worker.

use gimli::{
    BaseAddresses, CieOrFde, EhFrame, EhFrameHdr, EndianSlice, FrameDescriptionEntry, LittleEndian,
    UnwindSection,
};
use object::read::elf::ProgramHeader;

use super::{Elf, Placed, Segments};

pub type Reader<'a> = EndianSlice<'a, LittleEndian>;

pub struct EhFrames<'a> {
    pub section: EhFrame<Reader<'a>>,
    pub bases: BaseAddresses,
}

impl<'a> EhFrames<'a> {
    pub fn of(elf: &Elf<'a>, segments: &Segments) -> Self {
        let placed = locate(elf, segments).unwrap_or(Placed { address: 0, bytes: &[] });
        Self {
            section: EhFrame::new(placed.bytes, LittleEndian),
            bases: BaseAddresses::default().set_eh_frame(placed.address),
        }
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
