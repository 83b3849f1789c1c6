//! Reads a method's name, its file and its table of lines.

use profiler_model::Line;

use super::numbers::Encoding;
use super::structures::Structures;
use super::vm::Jvm;
use crate::runtimes::interface::{Code, LineRuns};
use crate::runtimes::memory::TargetMemory;

const MAX_NAME_BYTES: u16 = 1024;
/// A method has at most 64 KiB of bytecodes.
const MAX_LINE_TABLE_BYTES: u64 = 256 << 10;
const HAS_LINE_TABLE: u8 = 1;
/// In a table of lines, this byte is followed by two numbers that do not fit into one.
const WIDE_ENTRY: u8 = 0xff;

/// Byte offsets.
pub struct MethodLayout {
    body_words: u16,
    body_flags: u16,
    body_code_bytes: u16,
    source_file: SourceFileIndex,
    symbol_length: u16,
    symbol_text: u16,
}

enum SourceFileIndex {
    InPool(u16),
    InClass(u16),
}

impl MethodLayout {
    pub fn new(structures: &Structures) -> Option<Self> {
        let offset = |name| structures.offset(name);
        let in_class =
            || offset("InstanceKlass::_source_file_name_index").map(SourceFileIndex::InClass);
        let shared_length = || offset("Symbol::_length_and_refcount")?.checked_add(2);
        Some(Self {
            body_words: offset("ConstMethod::_constMethod_size")?,
            body_flags: structures.any(&["ConstMethod::_flags", "ConstMethod::_flags._flags"])?,
            body_code_bytes: offset("ConstMethod::_code_size")?,
            source_file: offset("ConstantPool::_source_file_name_index")
                .map(SourceFileIndex::InPool)
                .or_else(in_class)?,
            symbol_length: offset("Symbol::_length").or_else(shared_length)?,
            symbol_text: offset("Symbol::_body")?,
        })
    }

    fn symbol(&self, address: u64, memory: &TargetMemory) -> Option<String> {
        let length =
            memory.value::<u16>(address, self.symbol_length).filter(|length| *length > 0)?;
        let bytes = memory.bytes(
            address.wrapping_add(self.symbol_text.into()),
            length.min(MAX_NAME_BYTES).into(),
        )?;
        // The JVM's encoding never has a zero byte. Freed memory has pointers, and each of those has some.
        (!bytes.contains(&0)).then(|| String::from_utf8_lossy(&bytes).into())
    }
}

impl Jvm {
    pub fn method(&self, method: u64, memory: &TargetMemory) -> Option<Code> {
        let (layout, own) = (&self.vm.layout, &self.methods);
        let body = memory.word(method, layout.method_body)?;
        let pool = memory.word(body, layout.body_pool)?;
        let class = memory.word(pool, layout.pool_class)?;
        let constant = |index: u16| {
            own.symbol(
                memory.word(pool, u64::from(layout.pool_bytes) + 8 * u64::from(index))? & !1,
                memory,
            )
        };
        let class_name = own.symbol(memory.word(class, layout.class_name)?, memory)?;
        // A hidden class, such as a lambda's, ends in an address that differs from run to run.
        let class_name = class_name.split_once("+0x").map_or(&*class_name, |(stable, _)| stable);
        let name = constant(memory.value(body, layout.body_name)?)?;
        let file_index = match own.source_file {
            SourceFileIndex::InPool(offset) => memory.value(pool, offset),
            SourceFileIndex::InClass(offset) => memory.value(class, offset),
        };
        let package = class_name.rfind('/').map_or("", |end| &class_name[..=end]);
        let file = file_index.filter(|index| *index != 0).and_then(constant);
        let lines = self.lines(body, memory).unwrap_or_default();
        let start_line = lines.iter().filter_map(|(_, line)| *line).min().unwrap_or(0);
        let function = Line {
            function: format!("{}.{name}", class_name.replace('/', ".")).into(),
            file: file.map(|file| format!("{package}{file}")).unwrap_or_default().into(),
            line: start_line,
            start_line,
        };
        Some(Code { lines, ..Code::of(function) })
    }

    /// The table follows the bytecodes.
    fn lines(&self, body: u64, memory: &TargetMemory) -> Option<LineRuns> {
        let own = &self.methods;
        (memory.value::<u8>(body, own.body_flags)? & HAS_LINE_TABLE != 0).then_some(())?;
        let start = u64::from(self.vm.layout.body_bytes)
            + u64::from(memory.value::<u16>(body, own.body_code_bytes)?);
        let length =
            (8 * u64::from(memory.value::<u32>(body, own.body_words)?)).checked_sub(start)?;
        Some(decode_lines(
            &memory.bytes(body.wrapping_add(start), length.min(MAX_LINE_TABLE_BYTES))?,
            self.encoding,
        ))
    }
}

fn decode_lines(table: &[u8], encoding: Encoding) -> LineRuns {
    let (mut bytes, mut bytecode, mut line) = (table.iter().copied(), 0u32, 0u32);
    let mut starts = Vec::from_iter(std::iter::from_fn(|| {
        let (further, lower) = match bytes.next().filter(|byte| *byte != 0)? {
            WIDE_ENTRY => (encoding.signed(&mut bytes)?, encoding.signed(&mut bytes)?),
            byte => ((byte >> 3).into(), (byte & 7).into()),
        };
        (bytecode, line) = (bytecode.wrapping_add_signed(further), line.wrapping_add_signed(lower));
        Some((bytecode, line))
    }));
    starts.sort_by_key(|(bytecode, _)| *bytecode);
    let ends = starts.iter().skip(1).map(|(bytecode, _)| *bytecode).chain([u32::MAX]);
    ends.zip(starts.iter().map(|(_, line)| Some(*line))).collect()
}
