//! Takes one real sample of a process, and prints what a walk of it needs.
//!
//! That is the registers, the words of the stack that are read, and the rule for each frame.
//! `profiler-common/tests/snapshots.rs` replays such a file with no kernel.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::Arc;

use profiler_agent::binaries::Binaries;
use profiler_agent::events::records::Decoder;
use profiler_agent::events::{EventData, Region, StackCopy};
use profiler_agent::ids::{Pid, RuntimeAddress};
use profiler_agent::pipeline::Options;
use profiler_agent::processes::host::{Host, Proc};
use profiler_agent::sources::cpu::Clocks;
use profiler_agent::sys::{Programs, Scope};
use profiler_agent::unwind::TableCache;
use profiler_common::unwind::{Memory, Rule, step};
use serde_json::json;
use system_tests::process::Run;
use system_tests::wait_for;

/// Nothing is published to the kernel, so each sample comes with a copy of its stack.
fn take_sample(pid: Pid) -> Box<StackCopy> {
    let options =
        Options { scope: Scope { pids: vec![pid.0], ..Scope::default() }, ..Options::default() };
    let mut programs = Programs::load(&options.for_loading()).unwrap();
    programs.targets.insert(&pid, &1).unwrap();
    let mut clocks = Clocks::new(&programs, options.clocks()).unwrap();
    clocks.follow(|_| Ok(())).unwrap();
    let mut decoder = Decoder::new(clocks.period_ns());
    wait_for("a sample", || {
        let mut events = std::iter::from_fn(|| Some(decoder.decode(&programs.records.next()?)));
        events.find_map(|event| match event?.data {
            EventData::Sample(sample) => sample.user_stack?.rest,
            _ => None,
        })
    })
}

struct RecordingMemory<'a> {
    copy: &'a StackCopy,
    words: BTreeMap<u64, u64>,
}

impl Memory for RecordingMemory<'_> {
    fn read(&mut self, address: u64) -> Option<u64> {
        let bytes = self.copy.pieces.iter().find_map(|(start, bytes)| {
            bytes.get(address.checked_sub(*start)? as usize..)?.first_chunk()
        })?;
        Some(*self.words.entry(address).or_insert(u64::from_ne_bytes(*bytes)))
    }
}

/// The name comes from binutils, so that it does not rest on our own reading of symbols. This
/// suits files in which code has its file offset as its address, as a PIE and a library do.
fn function_name(pid: Pid, region: &Region, offset: u64) -> String {
    let (start, end) = (region.addresses.start.0, region.addresses.end.0);
    let file = format!("/proc/{pid}/map_files/{start:x}-{end:x}");
    let printed = Command::new("addr2line").args(["-fe", &file, &format!("{offset:x}")]).finish();
    printed.stdout.lines().next().unwrap_or("??").into()
}

pub fn print(pid: Pid) {
    let (copy, binaries) = (take_sample(pid), Arc::new(Binaries::default()));
    let process = Proc(Arc::clone(&binaries)).snapshot(pid, pid.first_thread()).unwrap();
    let mut tables = TableCache::new(binaries, usize::MAX);
    let mut memory = RecordingMemory { copy: &copy, words: BTreeMap::new() };
    let (mut registers, mut code) = (copy.registers, BTreeMap::new());
    loop {
        let address = RuntimeAddress(registers.code_address);
        let region = process.regions.iter().find(|region| region.addresses.contains(&address));
        let region = region.expect("the walk has left the mappings");
        let offset = region.file_offset_of(address).0;
        let rule = region.binary.as_ref().and_then(|binary| {
            tables.load(binary);
            tables.get(binary.id)?.table.find(offset as u32, &mut |_| ())
        });
        let rule = rule.unwrap_or(Rule::GUESS);
        code.insert(
            address.0,
            (function_name(pid, region, offset), bytemuck::cast::<_, u64>(rule)),
        );
        if step(rule, &mut registers, &mut memory).is_err() {
            break;
        }
    }
    let registers: &[u64] = bytemuck::cast_slice(bytemuck::bytes_of(&copy.registers));
    println!("{}", json!({"registers": registers, "memory": memory.words, "code": code}));
}
