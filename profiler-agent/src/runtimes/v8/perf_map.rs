//! The perf map of V8, for the versions that are not read directly.

use std::path::{Path, PathBuf};

use profiler_model::Line;

use super::{LANGUAGE, VERSIONS};
use crate::runtimes::jit::{Engine, states_other_version};

/// Without the second, all interpreted functions share one address.
const FLAGS: &str = "--perf-basic-prof --interpreted-frames-native-stack";
const FUNCTION_TAGS: [&str; 6] =
    ["JS:", "LazyCompile:", "Function:", "InterpretedFunction:", "Script:", "Eval:"];

pub struct PerfMap;

impl Engine for PerfMap {
    fn module(&self) -> &'static str {
        LANGUAGE.module
    }

    fn program(&self) -> &'static str {
        "node"
    }

    fn needs_flags(&self, prefix: &Path) -> bool {
        states_other_version(
            &prefix.join("include/node/node_version.h"),
            "define NODE_MAJOR_VERSION",
            VERSIONS,
        )
    }

    fn recognises(&self, file_name: &str) -> bool {
        ["node", "nodejs"].contains(&file_name) || file_name.starts_with("libnode.so")
    }

    fn environment(&self) -> (&'static str, &'static str) {
        ("NODE_OPTIONS", FLAGS)
    }

    fn advice(&self, pid: u32) -> String {
        format!("process {pid} gives its JavaScript functions no names; start node with {FLAGS}")
    }

    /// From `JS:*work /app/a.js:3:14`. The sign tells the tier, and all tiers are one function.
    fn line(&self, symbol: &str) -> Line {
        let Some(rest) = FUNCTION_TAGS.iter().find_map(|tag| symbol.strip_prefix(tag)) else {
            return Line { function: symbol.into(), ..Line::default() };
        };
        let rest = rest.trim_start_matches(['*', '~', '^', '+', '\'']);
        // A name may hold spaces, as in `get size`, and so may a path.
        let before_place = [" /", " node:", " file:"]
            .iter()
            .filter_map(|start| rest.find(start))
            .min()
            .or(rest.rfind(' '));
        let (function, place) = rest.split_at(before_place.unwrap_or(rest.len()));
        let place = place.trim_start();
        let located = || {
            let (file, line) = place.rsplit_once(':')?.0.rsplit_once(':')?;
            Some((file, line.parse().ok()?))
        };
        let (file, line) = located().unwrap_or((place, 0));
        let function = match function {
            "" => format!("(anonymous) {}:{line}", file.rsplit('/').next().unwrap_or(file)).into(),
            named => named.into(),
        };
        Line { function, file: file.into(), line, start_line: line }
    }

    fn litter(&self, pid: u32, working_directory: &Path) -> Vec<PathBuf> {
        let ending = format!("-{pid}-v8.log");
        let is_log = |name: &str| name.starts_with("isolate-0x") && name.ends_with(&ending);
        let entries = std::fs::read_dir(working_directory).into_iter().flatten().flatten();
        entries
            .filter(|entry| entry.file_name().to_str().is_some_and(is_log))
            .map(|entry| entry.path())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_symbol_is_split_into_function_file_and_line() {
        let parts = |symbol| {
            let Line { function, file, line, .. } = PerfMap.line(symbol);
            format!("{function}|{file}|{line}")
        };
        assert_eq!(parts("JS:*get size /my app/a.js:3:14"), "get size|/my app/a.js|3");
        assert_eq!(parts("LazyCompile:~ node:fs:10:2"), "(anonymous) node:fs:10|node:fs|10");
        assert_eq!(parts("RegExp:^a b$"), "RegExp:^a b$||0");
    }
}
