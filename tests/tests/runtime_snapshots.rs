//! Replays real samples of each runtime through its reader, with no kernel. What is expected follows
//! from the workloads' source. `docs/testing.md` says how the snapshots are taken.

// The snapshots hold this architecture's frames.
#![cfg(target_arch = "x86_64")]

use std::cell::Cell;

use profiler_agent::runtimes::memory::TargetMemory;
use profiler_common::runtimes::digest;
use profiler_model::Line;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed, TestRunner};
use system_tests::runtime_snapshot::{Snapshot, directory, functions};
use system_tests::scratch::workload;

/// It is enough for any snapshot. A reader that went on without a bound would hang the tests.
const ALLOWANCE: u64 = 16 << 20;
/// No name or path is longer, even if each of its characters is replaced.
const MAX_TEXT_BYTES: usize = 16 << 10;

fn snapshots() -> Vec<(String, Snapshot)> {
    let files = std::fs::read_dir(directory()).unwrap().flatten();
    files
        .map(|file| (file.file_name().into_string().unwrap(), Snapshot::load(&file.path())))
        .collect()
}

/// The frames are taken from the memory `at_sample`, and are named from the memory `later`.
fn replay(
    snapshot: &Snapshot,
    at_sample: &dyn Fn(u64, &mut [u8]) -> bool,
    later: &dyn Fn(u64, &mut [u8]) -> bool,
) -> Vec<Line> {
    let (at_sample, later) =
        (TargetMemory::new(at_sample, ALLOWANCE), TargetMemory::new(later, ALLOWANCE));
    let Some(reader) = snapshot.reader(&at_sample) else { return Vec::new() };
    functions(&*reader, &snapshot.frames(&*reader, &at_sample), "outer", &later)
}

fn noise(seed: u64, address: u64, into: &mut [u8]) -> bool {
    for (offset, byte) in (0..).zip(into) {
        *byte = (digest([seed, address.wrapping_add(offset)]) >> 56) as u8;
    }
    true
}

#[test]
fn each_snapshot_has_the_callers_and_the_lines_of_the_source() {
    let snapshots = snapshots();
    for runtime in ["Java", "Node.js", "PHP", "Ruby", "Python"] {
        assert!(snapshots.iter().any(|(_, snapshot)| snapshot.runtime == runtime), "{runtime}");
    }
    for (name, snapshot) in snapshots {
        let read = |address, into: &mut [u8]| snapshot.read(address, into);
        let found = replay(&snapshot, &read, &read);
        let position = |ends: &[&str]| {
            found.iter().position(|line| ends.iter().any(|end| line.function.ends_with(end)))
        };
        let positions = [&["leaf"][..], &["middle", "中间"], &["outer"]].map(position);
        assert!(matches!(positions, [Some(0), Some(1), Some(2..)]), "{name}: {found:#?}");

        let source =
            std::fs::read_to_string(workload(found[0].file.rsplit('/').next().unwrap())).unwrap();
        let text = |function: &Line| source.lines().nth(function.line as usize - 1).unwrap();
        // V8 gives a line only in optimised code. Elsewhere it is the function's first.
        let is_first =
            |function: &Line| snapshot.runtime == "Node.js" && function.line == function.start_line;
        assert!(
            text(&found[0]).ends_with("the hot loop") || is_first(&found[0]),
            "{name}: {found:#?}"
        );
        assert!(
            text(&found[1]).ends_with("the call of leaf") || is_first(&found[1]),
            "{name}: {found:#?}"
        );
    }
}

#[test]
fn memory_that_has_been_reused_since_the_sample_gives_no_name() {
    for (name, snapshot) in snapshots() {
        let read = |address, into: &mut [u8]| snapshot.read(address, into);
        for seed in 0..20 {
            let found = replay(&snapshot, &read, &|address, into| noise(seed, address, into));
            assert_eq!(found, [], "{name}");
        }
    }
}

#[test]
fn garbage_anywhere_in_a_process_is_read_within_bounds() {
    let config = Config {
        cases: 60,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    };
    let word = prop_oneof![
        Just(0),
        Just(u64::MAX),
        0..4096u64,
        any::<u64>(),
        any::<u32>().prop_map(|half| u64::from(half) << 32)
    ];
    for (name, snapshot) in snapshots() {
        let reads = std::cell::RefCell::new(Vec::new());
        let note = |address, into: &mut [u8]| {
            reads.borrow_mut().push(address);
            snapshot.read(address, into)
        };
        let intact = replay(&snapshot, &note, &note);
        // Most of what a virtual machine has read is its tables, so the last reads get half of the damage.
        let (reads, has_changed) = (reads.take(), Cell::new(false));
        let last_reads = &reads[reads.len().saturating_sub(200)..];
        // A word becomes a number, or a pointer to anything that is read, which may close a loop.
        let damage = (any::<bool>(), any::<Index>(), word.clone(), any::<Option<Index>>());
        let result = TestRunner::new(config.clone()).run(
            &(prop::collection::vec(damage, 1..4), any::<u64>()),
            |(damage, seed)| {
                let words =
                    Vec::from_iter(damage.iter().map(|(is_late, place, number, pointer)| {
                        let reads = if *is_late { last_reads } else { &reads };
                        (
                            *place.get(reads),
                            pointer.map_or(*number, |pointer| pointer.get(reads) | number & 1),
                        )
                    }));
                let damaged = |address: u64, into: &mut [u8]| {
                    let _ = snapshot.read(address, into) || noise(seed, address, into);
                    for (place, word) in &words {
                        let covered = into.iter_mut().skip(place.wrapping_sub(address) as usize);
                        covered.zip(word.to_ne_bytes()).for_each(|(byte, new)| *byte = new);
                    }
                    true
                };
                let found = replay(&snapshot, &damaged, &damaged);
                prop_assert!(
                    found
                        .iter()
                        .all(|line| line.function.len().max(line.file.len()) <= MAX_TEXT_BYTES)
                );
                has_changed.set(has_changed.get() || found != intact);
                Ok(())
            },
        );
        assert!(result.is_ok() && has_changed.get(), "{name}: {result:?}");
    }
}
