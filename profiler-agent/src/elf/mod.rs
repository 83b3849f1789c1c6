//! What both the unwinder and the symbolizer need from an ELF file. It runs only in a worker.

pub mod eh_frame;
mod names;

use std::ops::Range;

use object::read::elf::{ElfFile64, ProgramHeader};
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind, elf};

pub use names::demangle;

use crate::ids::FileOffset;

/// What a parser answers about a file of another format or architecture.
pub const NOT_NATIVE_ELF: &str = "it is not a 64-bit ELF file for this machine";

/// The sections of the PLT.
pub const STUB_SECTIONS: [&str; 4] = [".plt", ".plt.sec", ".plt.got", ".iplt"];

pub type Elf<'a> = ElfFile64<'a, LittleEndian>;

/// Bytes, and the ELF virtual address of the first.
#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub address: u64,
    pub bytes: &'a [u8],
}

impl<'a> Placed<'a> {
    pub fn range(&self) -> Range<u64> {
        self.address..self.address.saturating_add(self.bytes.len() as u64)
    }

    pub fn slice(&self, range: Range<u64>) -> Option<Placed<'a>> {
        let [start, end] =
            [range.start, range.end].map(|address| address.wrapping_sub(self.address) as usize);
        Some(Placed { address: range.start, bytes: self.bytes.get(start..end)? })
    }
}

pub fn section<'a>(elf: &Elf<'a>, name: &str) -> Option<Placed<'a>> {
    let section = elf.section_by_name(name)?;
    Some(Placed {
        address: section.address(),
        bytes: section.data().ok().filter(|bytes| !bytes.is_empty())?,
    })
}

fn defined<'a>(
    mut symbols: impl Iterator<Item = impl ObjectSymbol<'a>>,
    name: &str,
) -> Option<Range<u64>> {
    let found = symbols
        .find(|symbol| symbol.name_bytes() == Ok(name.as_bytes()) && !symbol.is_undefined())?;
    Some(found.address()..found.address().checked_add(found.size())?)
}

/// The addresses of a symbol that the file exports.
pub fn exported(elf: &Elf, name: &str) -> Option<Range<u64>> {
    // Most files lack the name, and a search of the names' bytes is far quicker than one of the symbols.
    memchr::memmem::find(section(elf, ".dynstr")?.bytes, name.as_bytes())?;
    defined(elf.dynamic_symbols(), name)
}

/// The same for any symbol that the file defines.
pub fn symbol(elf: &Elf, name: &str) -> Option<Range<u64>> {
    exported(elf, name).or_else(|| defined(elf.symbols(), name))
}

/// Searches the file's constants, and returns what the pattern's first group has matched.
pub fn find_text(elf: &Elf, pattern: &str) -> Option<String> {
    let pattern = regex::bytes::RegexBuilder::new(pattern).unicode(false).build().ok()?;
    let is_constant =
        |kind| matches!(kind, SectionKind::ReadOnlyData | SectionKind::ReadOnlyString);
    let mut sections = elf.sections().filter(|section| is_constant(section.kind()));
    let found = sections.find_map(|section| pattern.captures(section.data().ok()?)?.get(1))?;
    Some(String::from_utf8_lossy(found.as_bytes()).into())
}

/// The loaded segments, which relate file offsets to virtual addresses.
pub struct Segments(Vec<Segment>);

pub struct Segment {
    pub address: u64,
    pub offset: u64,
    pub size: u64,
    pub executable: bool,
}

impl Segment {
    pub fn contents<'a>(&self, file: &'a [u8]) -> Option<Placed<'a>> {
        let bytes = file.get(self.offset as usize..)?.get(..self.size as usize)?;
        Some(Placed { address: self.address, bytes })
    }
}

impl Segments {
    /// Linkers make a handful. The limit keeps the searches below cheap.
    const MAX_SEGMENTS: usize = 64;

    pub fn of(elf: &Elf) -> Self {
        let endian = LittleEndian;
        let loaded =
            elf.elf_program_headers().iter().filter(|header| header.p_type(endian) == elf::PT_LOAD);
        let segments = loaded.take(Self::MAX_SEGMENTS).map(|header| Segment {
            address: header.p_vaddr(endian),
            offset: header.p_offset(endian),
            size: header.p_filesz(endian),
            executable: header.p_flags(endian).contains(elf::PF_X),
        });
        Self(segments.collect())
    }

    pub fn all(&self) -> &[Segment] {
        &self.0
    }

    pub fn address_of(&self, FileOffset(offset): FileOffset) -> Option<u64> {
        let segment =
            self.0.iter().find(|segment| offset.wrapping_sub(segment.offset) < segment.size)?;
        Some(segment.address.wrapping_add(offset - segment.offset))
    }

    pub fn offset_of(&self, address: u64) -> Option<FileOffset> {
        let segment = self.containing(address)?;
        Some(FileOffset(segment.offset) + address.wrapping_sub(segment.address))
    }

    /// Returns the bytes from `address` to the end of its segment.
    pub fn bytes_from<'a>(&self, file: &'a [u8], address: u64) -> Option<Placed<'a>> {
        let contents = self.containing(address)?.contents(file)?;
        contents.slice(address..contents.range().end)
    }

    pub fn word(&self, file: &[u8], address: u64) -> Option<u64> {
        Some(u64::from_le_bytes(*self.bytes_from(file, address)?.bytes.first_chunk()?))
    }

    fn containing(&self, address: u64) -> Option<&Segment> {
        self.0.iter().find(|segment| address.wrapping_sub(segment.address) < segment.size)
    }
}
