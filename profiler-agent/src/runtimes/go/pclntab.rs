//! Reads Go's `pclntab`, from Go 1.18 on. `runtime/symtab.go` defines it.

use std::ops::Range;

/// An index into a function's tables, and one into its data.
const INLINE_INDEX_TABLE: usize = 2;
const INLINE_TREE_DATA: usize = 3;
const MAX_INLINE_DEPTH: usize = 64;
/// How much of the inline trees is checked, to tell whether they were found.
const TREES_CHECKED: usize = 64;
const RUNS_CHECKED: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    From118,
    From120,
}

impl Version {
    /// After the magic number come padding, the size of the smallest instruction, and of a pointer.
    pub(super) fn of(header: &[u8]) -> Option<Self> {
        match header.first_chunk()? {
            [0xf0, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8] => Some(Self::From118),
            [0xf1, 0xff, 0xff, 0xff, 0, 0, 1 | 4, 8] => Some(Self::From120),
            _ => None,
        }
    }
}

/// Where the table and what it refers to are in a file.
#[derive(Clone, Copy, Debug)]
pub struct Places {
    /// File offsets.
    pub(super) table: usize,
    /// `None` if the file has no inline trees, or if they were not found.
    pub(super) function_data: Option<usize>,
    /// The address from which functions' entries count.
    pub(super) text: u64,
}

fn u32_at(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*bytes.get(offset..)?.first_chunk()?))
}

fn text_at(bytes: &[u8], offset: u32) -> Option<&str> {
    let bytes = bytes.get(offset as usize..)?;
    std::ffi::CStr::from_bytes_until_nul(&bytes[..bytes.len().min(4096)]).ok()?.to_str().ok()
}

pub struct Pclntab<'a> {
    version: Version,
    /// Distances between addresses count in units of so many bytes. It is 4 on arm64, and else 1.
    pub quantum: u8,
    text: u64,
    names: &'a [u8],
    units: &'a [u8],
    files: &'a [u8],
    values: &'a [u8],
    /// It starts with `index`, and the positions in that count from here.
    records: &'a [u8],
    /// The entry and the record's position for each function, and then where the last one ends.
    index: &'a [[u8; 8]],
    function_data: &'a [u8],
}

pub struct Function<'a> {
    table: &'a Pclntab<'a>,
    record: &'a [u8],
    pub addresses: Range<u64>,
}

/// A place in the source.
#[derive(Debug, PartialEq, Eq)]
pub struct Line<'a> {
    pub function: &'a str,
    pub file: &'a str,
    pub line: u32,
    /// The line on which the function starts. It is 0 before Go 1.20.
    pub start_line: u32,
}

/// A node of an inline tree.
struct InlinedCall {
    /// A position among the names.
    name: u32,
    /// An address of the call, in the function that this one was inlined into.
    call_site: u64,
    start_line: u32,
}

impl<'a> Pclntab<'a> {
    pub fn new(file: &'a [u8], places: Places) -> Option<Self> {
        let bytes = file.get(places.table..)?;
        let word = |position: usize| {
            Some(u64::from_le_bytes(*bytes.get(8 * position..)?.first_chunk()?) as usize)
        };
        let part = |position| bytes.get(word(position)?..);
        let records = part(8)?;
        Some(Self {
            version: Version::of(bytes)?,
            quantum: *bytes.get(6)?,
            text: places.text,
            names: part(4)?,
            units: part(5)?,
            files: part(6)?,
            values: part(7)?,
            index: records.as_chunks().0.get(..word(1)?.checked_add(1)?)?,
            records,
            function_data: places
                .function_data
                .and_then(|offset| file.get(offset..))
                .unwrap_or_default(),
        })
    }

    fn entry(&self, indexed: &[u8; 8]) -> u64 {
        self.text.wrapping_add(u64::from_le_bytes(*indexed) & 0xffff_ffff)
    }

    fn function(&self, number: usize) -> Option<Function<'_>> {
        let [this, next] = self.index.get(number..)?.first_chunk()?;
        Some(Function {
            table: self,
            record: self.records.get(u32_at(this, 4)? as usize..)?,
            addresses: self.entry(this)..self.entry(next),
        })
    }

    pub fn functions(&self) -> impl Iterator<Item = Function<'_>> {
        (0..self.index.len()).filter_map(|number| self.function(number))
    }

    pub(super) fn has_inline_trees(&self) -> bool {
        self.functions().any(|function| function.inline_tree().is_some())
    }

    /// Whether the inline trees are where this table takes them to be. In a real one, each name
    /// starts where another ends, and each call lies inside its function.
    pub(super) fn inline_trees_fit(&self) -> bool {
        let mut has_names = false;
        let with_trees = self.functions().filter(|function| function.inline_tree().is_some());
        for function in with_trees.take(TREES_CHECKED) {
            let runs = function.runs(function.inline_index()).take(RUNS_CHECKED);
            for node in runs.filter_map(|(_, node)| usize::try_from(node).ok()) {
                let Some(call) = function.inlined_call(node) else { return false };
                let before = (call.name as usize).checked_sub(1);
                if before.is_some_and(|before| self.names.get(before) != Some(&0))
                    || !function.addresses.contains(&call.call_site)
                {
                    return false;
                }
                // Zeros pass both checks, so they prove nothing.
                has_names |= before.is_some();
            }
        }
        has_names
    }

    /// Innermost first. `None` for an address that is not in Go code.
    pub fn lines(&self, mut address: u64) -> Option<Vec<Line<'_>>> {
        let function = self.function(
            self.index.partition_point(|indexed| self.entry(indexed) <= address).checked_sub(1)?,
        )?;
        // C code that was linked in between has no rows.
        function.value(Function::STACK, address)?;
        let mut lines = Vec::new();
        while lines.len() < MAX_INLINE_DEPTH
            && let Some(call) = function.inlined_at(address)
            && let Some(name) = text_at(self.names, call.name)
        {
            lines.push(function.line(name, call.start_line, address));
            address = call.call_site;
        }
        lines.push(function.line(function.name()?, function.start_line(), address));
        Some(lines)
    }
}

impl<'a> Function<'a> {
    /// Byte offsets in a record.
    const NAME: usize = 4;
    const STACK: usize = 16;
    const FILE: usize = 20;
    const LINE: usize = 24;
    const TABLE_COUNT: usize = 28;
    const UNIT: usize = 32;
    const START_LINE: usize = 36;

    /// Of the part that has a fixed size. It ends with an id, flags, padding and a count of data.
    fn fixed_bytes(&self) -> usize {
        if self.table.version == Version::From118 { 40 } else { 44 }
    }

    pub fn name(&self) -> Option<&'a str> {
        text_at(self.table.names, u32_at(self.record, Self::NAME)?)
    }

    fn start_line(&self) -> u32 {
        let is_recorded = self.table.version == Version::From120;
        u32_at(self.record, Self::START_LINE).filter(|_| is_recorded).unwrap_or(0)
    }

    pub fn flags(&self) -> u8 {
        self.record.get(self.fixed_bytes() - 3).copied().unwrap_or(0)
    }

    /// How many bytes the function has pushed, for each run of addresses.
    pub fn stack_sizes(&self) -> impl Iterator<Item = (Range<u64>, i32)> {
        self.runs(Self::STACK)
    }

    /// A table is pairs of varints: a zigzag change of the value, and how far that value reaches.
    fn runs(&self, field: usize) -> impl Iterator<Item = (Range<u64>, i32)> {
        let start = u32_at(self.record, field).filter(|start| *start != 0);
        let mut bytes =
            start.and_then(|start| self.table.values.get(start as usize..)).unwrap_or_default();
        let (Range { start: mut address, end }, mut value) = (self.addresses.clone(), -1i32);
        let (mut is_first, quantum) = (true, u64::from(self.table.quantum));
        std::iter::from_fn(move || {
            let change = varint(&mut bytes)
                .filter(|change| std::mem::take(&mut is_first) || *change != 0)?;
            value = value.wrapping_add((change >> 1) as i32 ^ -((change & 1) as i32));
            let run =
                address..address.saturating_add(quantum * u64::from(varint(&mut bytes)?)).min(end);
            address = run.end;
            (!run.is_empty()).then_some((run, value))
        })
    }

    fn value(&self, field: usize, address: u64) -> Option<i32> {
        self.runs(field).find(|(run, _)| run.contains(&address)).map(|(_, value)| value)
    }

    fn line(&self, name: &'a str, start_line: u32, address: u64) -> Line<'a> {
        let file = || {
            let number = u32_at(self.record, Self::UNIT)?
                .checked_add_signed(self.value(Self::FILE, address)?)?;
            text_at(self.table.files, u32_at(self.table.units, 4 * number as usize)?)
        };
        let line = self.value(Self::LINE, address).map_or(0, |line| line.max(0) as u32);
        Line { function: name, file: file().unwrap_or_default(), line, start_line }
    }

    /// The field of the table that gives each address its node of the inline tree.
    fn inline_index(&self) -> usize {
        self.fixed_bytes() + 4 * INLINE_INDEX_TABLE
    }

    /// Its position in the functions' data. `None` if nothing was inlined here.
    fn inline_tree(&self) -> Option<usize> {
        let tables = u32_at(self.record, Self::TABLE_COUNT)? as usize;
        if tables <= INLINE_INDEX_TABLE
            || usize::from(*self.record.get(self.fixed_bytes() - 1)?) <= INLINE_TREE_DATA
        {
            return None;
        }
        let position = u32_at(self.record, self.fixed_bytes() + 4 * (tables + INLINE_TREE_DATA))?;
        (position != u32::MAX).then_some(position as usize)
    }

    fn inlined_call(&self, node: usize) -> Option<InlinedCall> {
        let tree = self.table.function_data.get(self.inline_tree()?..)?;
        let (name_at, start_line) = match self.table.version {
            Version::From118 => (20 * node + 12, 0),
            Version::From120 => (16 * node + 4, u32_at(tree, 16 * node + 12)?),
        };
        Some(InlinedCall {
            name: u32_at(tree, name_at)?,
            call_site: self.addresses.start.checked_add(u32_at(tree, name_at + 4)?.into())?,
            start_line,
        })
    }

    /// The innermost function that was inlined at the address.
    fn inlined_at(&self, address: u64) -> Option<InlinedCall> {
        self.inline_tree()?;
        self.inlined_call(self.value(self.inline_index(), address)?.try_into().ok()?)
    }
}

fn varint(bytes: &mut &[u8]) -> Option<u32> {
    let mut reader = gimli::EndianSlice::new(bytes, gimli::LittleEndian);
    let value = gimli::leb128::read::unsigned(&mut reader).ok()?;
    *bytes = reader.slice();
    value.try_into().ok()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const PLACES: Places = Places { table: 0, function_data: Some(0), text: 0x1000 };

    /// `main.f` in `a.go`, 16 bytes long, from line 5. It pushes 8 bytes after its first, and is on line 7.
    fn example() -> Vec<u8> {
        let header =
            [0x0801_0000_ffff_fff1, 1, 1, 0, 72, 80, 84, 92, 104u64].map(u64::to_le_bytes).concat();
        let values = [0, 2, 1, 16, 15, 0, 2, 16, 0, 16, 16, 0];
        let records =
            [0, 16, 16, 0, 0, 0, 0, 0, 1, 6, 9, 0, 0, 5, 0u32].map(u32::to_le_bytes).concat();
        [&header[..], b"main.f\0\0", &[0; 4], b"a.go\0\0\0\0", &values, &records].concat()
    }

    #[test]
    fn an_address_has_its_function_its_line_and_its_stack_size() {
        let bytes = example();
        let table = Pclntab::new(&bytes, PLACES).unwrap();
        let line = Line { function: "main.f", file: "a.go", line: 7, start_line: 5 };
        assert_eq!((table.lines(0x100f), table.lines(0x1010)), (Some(vec![line]), None));
        assert!(
            table
                .functions()
                .next()
                .unwrap()
                .stack_sizes()
                .eq([(0x1000..0x1001, 0), (0x1001..0x1010, 8)])
        );
    }

    proptest! {
        #![proptest_config(crate::seeded_cases())]

        #[test]
        fn a_damaged_table_gives_bounded_answers(damage in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 1..6), address in 0xff0..0x1100u64) {
            let mut bytes = example();
            damage.into_iter().for_each(|(position, byte)| *position.get_mut(&mut bytes) = byte);
            if let Some(table) = Pclntab::new(&bytes, PLACES) {
                prop_assert!(table.has_inline_trees() || !table.inline_trees_fit());
                prop_assert!(table.lines(address).is_none_or(|lines| lines.len() <= MAX_INLINE_DEPTH + 1));
                prop_assert!(table.functions().all(|function| function.stack_sizes().all(|(run, _)| function.addresses.contains(&run.start))));
            }
        }
    }
}
