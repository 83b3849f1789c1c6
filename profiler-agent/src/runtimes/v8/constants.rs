//! Reads the constants that V8 exports for debuggers. It runs in a worker.

use std::collections::HashMap;

use object::{Object, ObjectSymbol};
use profiler_common::runtimes::v8::Layout;
use serde::{Deserialize, Serialize};

use crate::elf::{self, Elf, Segments};

const PREFIX: &str = "v8dbg_";
/// The major versions of V8 in Node.js 18 to 24.
const VERSIONS: std::ops::RangeInclusive<u32> = 10..=13;

#[derive(Serialize, Deserialize)]
pub struct Build {
    pub version: String,
    /// `None` for a build that cannot be read.
    pub constants: Option<Constants>,
}

/// Byte offsets in objects, instance types, and indices in arrays.
#[derive(Serialize, Deserialize)]
pub struct Constants {
    function_shared: u16,
    pub shared_name: u16,
    pub shared_script: u16,
    pub shared_literal_id: u16,
    pub script_source: u16,
    pub script_name: u16,
    pub script_id: u16,
    pub shared_type: u16,
    pub script_type: u16,
    pub scope_type: u16,
    /// In a `ScopeInfo`, the indices of its count of locals and of the first of those.
    pub scope_locals: u16,
    pub scope_variables: u16,
    pub code: CodeLayout,
    /// In optimised code's data for deoptimisation.
    pub literals_index: u16,
    pub shared_index: u16,
    pub inlinings_index: u16,
}

#[derive(Serialize, Deserialize)]
pub struct CodeLayout {
    /// The type of the object whose header is followed by the instructions.
    pub header_type: u16,
    /// If that object is the `Code` itself, the size of its header. Since V8 11 it points to the `Code`.
    pub header_bytes: Option<u16>,
    /// In a `Code`. The table of source positions follows it.
    pub deoptimisation_data: u16,
}

impl Build {
    pub fn of(elf: &Elf, segments: &Segments) -> Option<Self> {
        let symbols = elf.dynamic_symbols().filter(|symbol| !symbol.is_undefined());
        let values = HashMap::from_iter(symbols.filter_map(|symbol| {
            let name = symbol.name().ok()?.strip_prefix(PREFIX)?;
            // A field's name ends in that of its type, which changes.
            let name = name.rsplit_once("__").map_or(name, |(stable, _)| stable);
            Some((name, segments.word(elf.data(), symbol.address())? as i32))
        }));
        values.get("off_fp_function")?;
        let v8 = elf::find_text(elf, r"(\d+\.\d+)\.\d+\.\d+-node\.\d+\x00").unwrap_or_default();
        let node = elf::find_text(elf, r"node\.js/v(\d+\.\d+\.\d+)");
        let major = v8.split('.').next().and_then(|major| major.parse().ok());
        Some(Self {
            version: node.unwrap_or_else(|| {
                format!("with V8 {}", if v8.is_empty() { "of an unknown version" } else { &v8 })
            }),
            constants: major
                .filter(|major| VERSIONS.contains(major))
                .and_then(|_| Constants::new(&values)),
        })
    }
}

impl Constants {
    fn new(values: &HashMap<&str, i32>) -> Option<Self> {
        // Pointers must not be compressed, and frames must be as BPF expects.
        let expected = [
            ("TaggedSize", 8),
            ("off_fp_context", -8),
            ("off_fp_function", -16),
            ("class_Map__instance_type", 12),
        ];
        expected.iter().all(|(name, value)| values.get(name) == Some(value)).then_some(())?;
        let get =
            |name: &str| u16::try_from(*values.get(name)?).ok().filter(|value| *value < 1 << 15);
        let shared = |field| get(&format!("class_SharedFunctionInfo__{field}"));
        let index = |name| get(&format!("DeoptimizationData{name}Index"));
        let code = match get("type_InstructionStream") {
            Some(header_type) => CodeLayout {
                header_type,
                header_bytes: None,
                deoptimisation_data: get("class_Code__deoptimization_data").unwrap_or(8),
            },
            None => CodeLayout {
                header_type: get("type_Code")?,
                header_bytes: Some(get("class_Code__instruction_start")?),
                deoptimisation_data: 16,
            },
        };
        // What no constant gives lies next to something that one does, or has not moved since V8 10.
        Some(Self {
            function_shared: get("class_JSFunction__shared")?,
            shared_name: shared("name_or_scope_info")?,
            shared_script: shared("script").or_else(|| shared("script_or_debug_info"))?,
            shared_literal_id: shared("flags")? + 4,
            script_source: get("class_Script__source")?,
            script_name: get("class_Script__name")?,
            script_id: get("class_Script__line_ends")? + 8,
            shared_type: get("type_SharedFunctionInfo")?,
            script_type: get("type_Script")?,
            scope_type: get("type_ScopeInfo")?,
            scope_locals: get("scopeinfo_idx_ncontextlocals")?,
            scope_variables: get("scopeinfo_idx_first_vars")?,
            code,
            literals_index: index("LiteralArray").unwrap_or(2),
            shared_index: index("SharedFunctionInfo")
                .or_else(|| index("WrappedSharedFunctionInfo"))
                .unwrap_or(6),
            inlinings_index: index("InliningPositions").unwrap_or(7),
        })
    }

    pub fn layout(&self) -> Layout {
        let Self {
            function_shared, shared_name, shared_script, shared_literal_id, script_id, ..
        } = *self;
        Layout {
            function_shared,
            shared_name,
            shared_script,
            shared_literal_id,
            script_id,
            code_bytecode: self.code.deoptimisation_data,
            padding: [0; 2],
        }
    }
}
