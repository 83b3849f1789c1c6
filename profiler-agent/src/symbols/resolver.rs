//! Reads names from ELF files, through blazesym. It runs in a worker.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use blazesym::symbolize::source::{self, Source};
use blazesym::symbolize::{CodeInfo, Input, Sym, Symbolizer};
use memmap2::Mmap;
use object::{Object, ObjectSection, SectionKind};
use serde::{Deserialize, Serialize};

use super::limits;
use crate::arch::stub_names::Stubs;
use crate::binaries::worker::{Job, Worker};
use crate::binaries::{BinaryId, Handle};
use crate::elf::eh_frame::EhFrames;
use crate::elf::{Elf, NOT_NATIVE_ELF, Segments};
use crate::ids::FileOffset;
use crate::runtimes::{self, FunctionTable, SourceLine};
use crate::sandbox;
use crate::sys::memory;

/// Longer names, and deeper inlining, are cut.
const MAX_NAME_BYTES: usize = 4096;
const MAX_LINES: usize = 64;

#[derive(Serialize, Deserialize)]
pub enum Request {
    /// This request comes with any file, of which only the links are read.
    Identify,
    /// This request comes with the binary itself.
    Open(BinaryId),
    /// This request comes with a file that may be the binary's separate debug file.
    OfferDebugFile(BinaryId),
    /// With a file that may hold the DWARF that `dwz` has moved out of it.
    OfferSupplement(BinaryId),
    Resolve(BinaryId, Vec<FileOffset>),
    Close(BinaryId),
}

#[derive(Default, Serialize, Deserialize)]
pub struct Answer {
    /// About the file that came with the request.
    pub links: Links,
    pub resolved: Vec<Resolved>,
}

/// What leads from one file to others.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Links {
    pub build_id: Vec<u8>,
    pub has_dwarf: bool,
    /// The name and CRC of the debug file.
    pub debug_link: Option<(String, u32)>,
    /// The path and build id of the supplement.
    pub supplement: Option<(String, Vec<u8>)>,
    /// What the file's frames will lack. Each gives a cause and a remedy.
    pub limits: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Resolved {
    /// The ELF virtual address.
    pub address: u64,
    /// See [`profiler_model::Frame::into_function`].
    pub into_function: u32,
    /// Innermost first.
    pub lines: Vec<SourceLine>,
}

#[derive(Default)]
pub struct Resolver(HashMap<BinaryId, Opened>);

struct Opened {
    segments: Segments,
    code_sections: Vec<Range<u64>>,
    stubs: Stubs,
    /// They are read for the first address that has no name.
    functions: OnceCell<Vec<Range<u64>>>,
    /// The binary, with the table of functions that its compiler has left in it.
    function_table: Option<(Mmap, Box<dyn FunctionTable>)>,
    /// The file with the best names first, and the binary itself last.
    files: Vec<(File, Links)>,
    supplement: Option<File>,
    /// One for each binary, because its caches are freed only when it is dropped.
    symbolizer: Symbolizer,
}

pub fn build_id_of(worker: &mut Worker<Resolver>, file: &Handle) -> Option<Vec<u8>> {
    Some(worker.ask(&Request::Identify, Some(file)).ok()?.links.build_id)
}

impl Job for Resolver {
    const NAME: &str = "profiler-names";
    const TIME_LIMIT: Duration = Duration::from_secs(30);
    type Request = Request;
    type Answer = Answer;

    fn answer(&mut self, request: Request, file: Option<File>) -> Result<Answer> {
        let id = match request {
            Request::Close(id) => {
                self.0.remove(&id);
                return Ok(Answer::default());
            }
            Request::Resolve(id, offsets) => {
                let opened = self.0.get(&id).context("the file is not open")?;
                let resolved = offsets.into_iter().map(|offset| opened.resolve(offset)).collect();
                return Ok(Answer { resolved, ..Answer::default() });
            }
            Request::Identify => {
                let bytes = memory::map_in_worker(&file.context("no file came")?)?;
                return Ok(Answer { links: Links::of(&Elf::parse(&*bytes)?), ..Answer::default() });
            }
            Request::Open(id) | Request::OfferDebugFile(id) | Request::OfferSupplement(id) => id,
        };
        let file = file.context("no file came")?;
        let bytes = memory::map_in_worker(&file)?;
        let elf = Elf::parse(&*bytes).context(NOT_NATIVE_ELF)?;
        let mut links = Links::of(&elf);
        links.limits.extend(limits::of_dwarf(&elf).map(String::from));
        match (request, self.0.get_mut(&id)) {
            (Request::OfferDebugFile(_), Some(opened)) => {
                opened.add_debug_file(file, links.clone(), &bytes)?
            }
            (Request::OfferSupplement(_), Some(opened)) => opened.add_supplement(file, &links)?,
            (Request::Open(_), _) => {
                let opened = Opened::new(file, links.clone(), &elf);
                let limit =
                    opened.function_table.as_ref().and_then(|(bytes, table)| table.limit(bytes));
                links.limits.extend(limit.map(String::from));
                self.0.insert(id, opened);
            }
            _ => anyhow::bail!("the file is not open"),
        }
        Ok(Answer { links, ..Answer::default() })
    }
}

impl Links {
    fn of(elf: &Elf) -> Self {
        const MAX_BUILD_ID_BYTES: usize = 64;
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        Self {
            build_id: elf
                .build_id()
                .ok()
                .flatten()
                .filter(|id| id.len() <= MAX_BUILD_ID_BYTES)
                .unwrap_or_default()
                .into(),
            has_dwarf: elf
                .section_by_name(".debug_info")
                .is_some_and(|section| section.file_range().is_some()),
            debug_link: elf.gnu_debuglink().ok().flatten().map(|(name, crc)| (text(name), crc)),
            supplement: elf
                .gnu_debugaltlink()
                .ok()
                .flatten()
                .map(|(path, id)| (text(path), id.into())),
            limits: Vec::new(),
        }
    }
}

fn symbolizer(supplement: Option<PathBuf>) -> Symbolizer {
    // Every path below a given file is that file, so blazesym finds the supplement at once.
    Symbolizer::builder().enable_auto_reload(false).set_debug_dirs(Some(supplement)).build()
}

impl Opened {
    fn new(file: File, links: Links, elf: &Elf) -> Self {
        let code = elf.sections().filter(|section| section.kind() == SectionKind::Text);
        let segments = Segments::of(elf);
        Self {
            function_table: runtimes::function_table(elf, &segments)
                .and_then(|table| Some((memory::map_in_worker(&file).ok()?, table))),
            stubs: Stubs::of(elf, &segments),
            functions: OnceCell::new(),
            segments,
            code_sections: code
                .map(|section| section.address()..section.address().saturating_add(section.size()))
                .collect(),
            files: vec![(file, links)],
            supplement: None,
            symbolizer: symbolizer(None),
        }
    }

    fn add_debug_file(&mut self, file: File, links: Links, bytes: &[u8]) -> Result<()> {
        let own = &self.files.last().context("the file is not open")?.1;
        let matches = if own.build_id.is_empty() {
            let mut crc = flate2::Crc::new();
            crc.update(bytes);
            own.debug_link.as_ref().is_some_and(|(_, expected)| *expected == crc.sum())
        } else {
            own.build_id == links.build_id
        };
        ensure!(matches, "it is from another build");
        self.files.insert(0, (file, links));
        Ok(())
    }

    fn add_supplement(&mut self, file: File, links: &Links) -> Result<()> {
        let wanted = self.files.first().and_then(|(_, links)| links.supplement.as_ref());
        ensure!(wanted.is_some_and(|(_, id)| *id == links.build_id), "it is from another build");
        self.symbolizer = symbolizer(Some(sandbox::given_path(&file)));
        self.supplement = Some(file);
        Ok(())
    }

    fn resolve(&self, offset: FileOffset) -> Resolved {
        let Some(address) = self.segments.address_of(offset) else {
            return Resolved { address: offset.0, into_function: 0, lines: Vec::new() };
        };
        let stub = self
            .stubs
            .name(address)
            .map(|name| vec![SourceLine { function: shortened(&name), ..SourceLine::default() }]);
        let mut lines = stub
            .or_else(|| self.lines_in_table(address))
            .or_else(|| self.symbol(address).map(lines))
            .unwrap_or_default();
        // The outermost function is the one that was called, and always stays.
        if lines.len() > MAX_LINES {
            lines.drain(MAX_LINES - 1..lines.len() - 1);
        }
        let start = lines.is_empty().then(|| self.function_start(address)).flatten();
        Resolved {
            address,
            into_function: start.map_or(0, |start| (address - start) as u32),
            lines,
        }
    }

    /// A stripped file still tells where its functions are, in `.eh_frame`.
    fn function_start(&self, address: u64) -> Option<u64> {
        let read = || {
            let bytes = memory::map_in_worker(&self.files.last()?.0).ok()?;
            let frames = EhFrames::of(&Elf::parse(&*bytes).ok()?, &self.segments);
            let mut functions = Vec::from_iter(
                frames.functions().map(|found| found.initial_address()..found.end_address()),
            );
            functions.sort_unstable_by_key(|function| function.start);
            functions.shrink_to_fit();
            Some(functions)
        };
        let functions = self.functions.get_or_init(|| read().unwrap_or_default());
        let before = &functions[..functions.partition_point(|function| function.start <= address)];
        before.last().filter(|function| function.contains(&address)).map(|function| function.start)
    }

    /// A compiler's own table is cheaper than DWARF, and gives the same names whether or not that is there.
    fn lines_in_table(&self, address: u64) -> Option<Vec<SourceLine>> {
        let (bytes, table) = self.function_table.as_ref()?;
        table.lines(bytes, address)
    }

    /// DWARF that cannot be read leaves the symbol table.
    fn symbol(&self, address: u64) -> Option<Sym<'_>> {
        let attempts =
            self.files.iter().flat_map(|(file, links)| [(file, links.has_dwarf), (file, false)]);
        let mut found = attempts.filter_map(|(file, debug_syms)| {
            let source = Source::Elf(source::Elf {
                debug_syms,
                ..source::Elf::new(sandbox::given_path(file))
            });
            self.symbolizer.symbolize_single(&source, Input::VirtOffset(address)).ok()?.into_sym()
        });
        // A symbol with no size reaches as far as the next one, but not into another section.
        let same_section = |start| {
            self.code_sections.iter().any(|code| code.contains(&start) && code.contains(&address))
        };
        found.find(|symbol| {
            !symbol.name.is_empty() && (symbol.size.is_some() || same_section(symbol.addr))
        })
    }
}

fn lines(symbol: Sym) -> Vec<SourceLine> {
    let line = |name: &str, place: Option<&CodeInfo>| {
        let file =
            place.map(|place| shortened(&place.to_path().to_string_lossy())).unwrap_or_default();
        // glibc's debug files know exported functions by an internal alias.
        let function = shortened(name.trim_start_matches("__GI_"));
        let line = place.and_then(|place| place.line).unwrap_or(0);
        SourceLine { function, file, line, start_line: 0 }
    };
    // blazesym does not follow an inlined function into a file that `dwz` has shared.
    let inlined = symbol
        .inlined
        .iter()
        .rev()
        .filter(|inlined| !inlined.name.is_empty())
        .map(|inlined| line(&inlined.name, inlined.code_info.as_ref()));
    inlined.chain([line(&symbol.name, symbol.code_info.as_deref())]).collect()
}

fn shortened(text: &str) -> String {
    text[..text.floor_char_boundary(MAX_NAME_BYTES)].into()
}
