//! The perf map of HotSpot, for the versions that are not read directly.

use std::path::Path;

use profiler_model::Line;

use super::{LANGUAGE, VERSIONS};
use crate::runtimes::jit::{Engine, states_other_version};

pub struct PerfMap;

impl Engine for PerfMap {
    fn module(&self) -> &'static str {
        LANGUAGE.module
    }

    fn program(&self) -> &'static str {
        "java"
    }

    fn needs_flags(&self, prefix: &Path) -> bool {
        states_other_version(&prefix.join("release"), "JAVA_VERSION=", VERSIONS)
    }

    fn recognises(&self, file_name: &str) -> bool {
        file_name == "libjvm.so"
    }

    /// A JDK before 16 has no perf map, and without the first flag would refuse to start.
    fn environment(&self) -> (&'static str, &'static str) {
        let flags = "-XX:+IgnoreUnrecognizedVMOptions -XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit";
        ("JAVA_TOOL_OPTIONS", flags)
    }

    fn advice(&self, pid: u32) -> String {
        format!(
            "process {pid} gives its Java methods no names; start java with -XX:+PreserveFramePointer, and run `jcmd {pid} Compiler.perfmap`"
        )
    }

    /// The names look like `long app.Work.hash(int, long)`.
    fn line(&self, symbol: &str) -> Line {
        let method = symbol
            .strip_suffix(')')
            .and_then(|_| symbol.split_once('(')?.0.split_once(' '))
            .map(|(_, method)| method);
        Line {
            function: method.filter(|method| method.contains('.')).unwrap_or(symbol).into(),
            ..Line::default()
        }
    }
}
