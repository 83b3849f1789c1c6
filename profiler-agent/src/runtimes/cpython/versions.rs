//! Where each version keeps things, on 64-bit Linux. The numbers are `offsetof` in its own headers.

use profiler_common::runtimes::cpython::{ABSENT, Layout};

pub struct Version {
    pub minor: u8,
    /// In `_PyRuntime`, of the pointer to the first interpreter.
    pub interpreters: u64,
    pub layout: Layout,
    pub code_lines: u64,
    /// Of a code object's instructions. `None` where a frame holds an index.
    pub code_instructions: Option<u64>,
    /// Of the characters in an ASCII string, and in any other.
    pub text_data: [u64; 2],
    /// The size of what each object starts with.
    pub header_bytes: u64,
    /// In a string's flags, the first bit of the width of its characters.
    pub text_width_bit: u32,
}

const V9: Version = Version {
    minor: 9,
    interpreters: 32,
    layout: Layout {
        interpreter_next: 0,
        interpreter_threads: 8,
        thread_next: 8,
        thread_id: 176,
        thread_frame: 24,
        cframe_frame: ABSENT,
        frame_previous: 24,
        frame_code: 32,
        frame_instruction: 104,
        frame_marker: ABSENT,
        shim_from: 0,
        code_file: 104,
        code_name: 112,
        code_first_line: 40,
    },
    code_lines: 120,
    code_instructions: None,
    text_data: [48, 72],
    header_bytes: 16,
    text_width_bit: 2,
};

const V10: Version =
    Version { minor: 10, layout: Layout { frame_instruction: 96, ..V9.layout }, ..V9 };

const V11: Version = Version {
    minor: 11,
    interpreters: 40,
    layout: Layout {
        interpreter_threads: 16,
        thread_id: 152,
        thread_frame: 56,
        cframe_frame: 8,
        frame_previous: 48,
        frame_instruction: 56,
        frame_marker: 68,
        code_file: 112,
        // The qualified name.
        code_name: 128,
        code_first_line: 72,
        ..V10.layout
    },
    code_lines: 136,
    code_instructions: Some(184),
    ..V10
};

const V12: Version = Version {
    minor: 12,
    layout: Layout {
        interpreter_threads: 72,
        thread_id: 136,
        cframe_frame: 0,
        frame_previous: 8,
        frame_code: 0,
        frame_marker: 70,
        shim_from: 3,
        code_first_line: 68,
        ..V11.layout
    },
    code_instructions: Some(192),
    text_data: [40, 56],
    ..V11
};

/// From here on the interpreter's own layout changes between patch releases, and the file states it.
const V13: Version = Version {
    minor: 13,
    layout: Layout { thread_id: 152, thread_frame: 72, cframe_frame: ABSENT, ..V12.layout },
    code_instructions: Some(200),
    ..V12
};

const V14: Version = Version {
    minor: 14,
    layout: Layout { frame_marker: 74, ..V13.layout },
    code_instructions: Some(208),
    ..V13
};

const V14_FREE_THREADED: Version = Version {
    layout: Layout {
        frame_marker: 78,
        code_file: 128,
        code_name: 144,
        code_first_line: 84,
        ..V14.layout
    },
    code_lines: 152,
    code_instructions: Some(232),
    text_data: [56, 72],
    header_bytes: 32,
    text_width_bit: 8,
    ..V14
};

pub fn of(minor: u8, is_free_threaded: bool) -> Option<&'static Version> {
    let known: &[_] =
        if is_free_threaded { &[V14_FREE_THREADED] } else { &[V9, V10, V11, V12, V13, V14] };
    known.iter().find(|version| version.minor == minor)
}
