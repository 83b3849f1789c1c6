//! Replays real samples of `tests/workloads/stacks.c` through the unwind step, with no kernel.
//! The expected callers follow from that source. `docs/testing.md` says how to add a snapshot.

use std::collections::BTreeMap;

use profiler_common::unwind::{Memory, Registers, Stop, step};

const ARCHITECTURES: [&str; 2] = ["x86_64", "aarch64"];

#[derive(serde::Deserialize)]
struct Snapshot {
    registers: Vec<u64>,
    memory: BTreeMap<u64, u64>,
    /// By address, the function that is there and its unwind rule.
    code: BTreeMap<u64, (String, u64)>,
}

impl Memory for Snapshot {
    fn read(&mut self, address: u64) -> Option<u64> {
        self.memory.get(&address).copied()
    }
}

impl Snapshot {
    fn load(architecture: &str, name: &str) -> Self {
        let path = format!("tests/snapshots/{architecture}/{name}.json");
        serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
    }

    /// Returns the functions, outermost first, and why the walk ended.
    fn walk(mut self) -> (String, Stop) {
        let mut registers: Registers = *bytemuck::from_bytes(bytemuck::cast_slice(&self.registers));
        let mut functions = Vec::new();
        loop {
            let found = self.code.get(&registers.code_address).cloned();
            let (function, rule) = found.unwrap_or_else(|| panic!("lost after {functions:?}"));
            functions.insert(0, function);
            if let Err(stop) = step(bytemuck::cast(rule), &mut registers, &mut self) {
                return (functions.join(";"), stop);
            }
        }
    }
}

#[test]
fn each_snapshot_is_walked_to_its_root_through_the_callers_in_the_source() {
    for (name, callers) in [
        ("sort", &["_start;", "main;sort;", "compare;spin"][..]),
        ("recurse", &["_start;", "main;recurse;recurse;recurse;spin"]),
        ("noreturn", &["_start;", "main;ends_in_call;never_returns;spin"]),
        ("signal", &["_start;", "main;take_signal;interrupted;", "handler;spin"]),
        ("altstack", &["_start;", "main;take_signal;interrupted;", "handler;spin"]),
        ("frames", &["_start;", "main;with_alloca;aligned_with_alloca;aligned;spin"]),
        ("thread", &["worker;sort;", "compare;spin"]),
    ] {
        for architecture in ARCHITECTURES {
            let (functions, stop) = Snapshot::load(architecture, name).walk();
            let rest =
                callers.iter().try_fold(&*functions, |rest, run| Some(rest.split_once(run)?.1));
            assert!(
                rest.is_some() && stop == Stop::Root,
                "{architecture} {name}: {stop:?} in {functions}"
            );
        }
    }
}

#[test]
fn a_stack_whose_outer_half_is_missing_is_not_called_whole() {
    for architecture in ARCHITECTURES {
        let mut snapshot = Snapshot::load(architecture, "sort");
        let middle = *snapshot.memory.keys().nth(snapshot.memory.len() / 2).unwrap();
        snapshot.memory.retain(|address, _| *address < middle);
        let (functions, stop) = snapshot.walk();
        assert!(
            stop == Stop::Unreadable && !functions.contains("_start"),
            "{stop:?} in {functions}"
        );
    }
}

#[test]
fn the_arm64_snapshots_have_signed_return_addresses() {
    let snapshot = Snapshot::load("aarch64", "recurse");
    assert!(
        snapshot
            .memory
            .values()
            .any(|word| word >> 48 != 0 && snapshot.code.contains_key(&((word << 16 >> 16) - 1)))
    );
}
