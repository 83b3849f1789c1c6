//! Says when a file's frames will lack something that its build would lead a user to expect.

use std::borrow::Cow;
use std::io::Read;
use std::path::Path;
use std::time::Duration;

use gimli::{DebugAbbrev, DebugInfo, LittleEndian, UnitType};
use object::{CompressionFormat, Object, ObjectSection};

use crate::elf::Elf;
use crate::health;

const SHOWN_FOR: Duration = Duration::from_secs(600);
/// Skeleton units are small, so these reach far into a file that has them.
const MAX_UNITS: usize = 4096;
const MAX_UNPACKED_BYTES: u64 = 1 << 20;

/// Logs the limits of the binary at `path`, or of its debug file, and shows them in the status.
pub fn report(path: &Path, limits: &[String]) {
    if !limits.is_empty() {
        let text = format!("{}: {}", path.display(), limits.join(". Also, "));
        health::report(format!("limits of {}", path.display()), &text, Some(SHOWN_FOR));
    }
}

/// It runs in a worker.
pub fn of_dwarf(elf: &Elf) -> Option<&'static str> {
    has_skeleton_units(elf)?.then_some(
        "it has split DWARF, which is not read, so inlined functions count towards their callers; build it without -gsplit-dwarf or Rust's split-debuginfo",
    )
}

/// A skeleton unit stands for one that is in a `.dwo` or `.dwp` file.
fn has_skeleton_units(elf: &Elf) -> Option<bool> {
    // The addresses of a split unit stay in this section. Most other files lack it.
    elf.section_by_name(".debug_addr")?;
    let (info, abbreviations) = (unpacked(elf, ".debug_info")?, unpacked(elf, ".debug_abbrev")?);
    let abbreviations = DebugAbbrev::new(&abbreviations, LittleEndian);
    let mut units = DebugInfo::new(&info, LittleEndian).units();
    let mut units = std::iter::from_fn(|| units.next().ok()?).take(MAX_UNITS);
    Some(units.any(|unit| {
        if unit.version() >= 5 {
            return matches!(unit.type_(), UnitType::Skeleton(_));
        }
        // Before DWARF 5, only an attribute of the unit's first entry tells.
        let names_a_file = || {
            let abbreviations = unit.abbreviations(&abbreviations).ok()?;
            let first = unit.entries_raw(&abbreviations, None).ok()?.read_abbreviation().ok()??;
            Some(first.attributes().iter().any(|it| it.name() == gimli::DW_AT_GNU_dwo_name))
        };
        names_a_file().unwrap_or(false)
    }))
}

/// Returns a section's bytes. Of a compressed one it unpacks only the start.
fn unpacked<'a>(elf: &Elf<'a>, name: &str) -> Option<Cow<'a, [u8]>> {
    let packed = elf.section_by_name(name)?.compressed_data().ok()?;
    let reader: Box<dyn Read> = match packed.format {
        CompressionFormat::None => return Some(packed.data.into()),
        CompressionFormat::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(packed.data)),
        CompressionFormat::Zstandard => Box::new(zstd::Decoder::with_buffer(packed.data).ok()?),
        _ => return None,
    };
    let mut bytes = Vec::new();
    reader.take(MAX_UNPACKED_BYTES).read_to_end(&mut bytes).ok()?;
    Some(bytes.into())
}
