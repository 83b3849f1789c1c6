//! The throughput of the process table, names and history, on one thread, for a host with 256 CPUs.
//!
//! The samples are generated, and their stacks are already walked, as BPF delivers most of them.
//! Draining the rings, ordering events and walking stack copies are not measured.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use profiler_agent::binaries::{Binaries, Binary};
use profiler_agent::budget::Budget;
use profiler_agent::config::Config;
use profiler_agent::events::{Comm, Event, EventData, Payload, Region, Sample, UserStack};
use profiler_agent::history::{History, Retention};
use profiler_agent::ids::{FileOffset, Pid, RuntimeAddress, Tid, address_range};
use profiler_agent::pipeline::Replay;
use profiler_agent::processes::host::{Host, Snapshot};
use profiler_agent::sys::usage::Usage;
use profiler_agent::sys::{Monotonic, memory};
use profiler_common::unwind::Stop;
use profiler_model::time::UnixNanos;
use system_tests::generated::{Random, SECOND};
use system_tests::scratch::Scratch;

use crate::series::{Series, alternate};

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
/// Offsets in it that are code.
const CODE: std::ops::Range<u64> = 0x30000..0x130000;
const BASE: u64 = 0x7f00_0000_0000;
/// As the drain thread passes them on.
const SAMPLES_IN_A_BATCH: u64 = 2048;
const BATCH_NS: u64 = SAMPLES_IN_A_BATCH * SECOND / 25_000;
/// Two minutes.
const BATCHES: u64 = 120 * SECOND / BATCH_NS;
const ROUNDS: usize = 5;
/// Processes, and the cap in MiB. The last is too small for all of their mappings.
const CASES: [(u32, u64); 3] = [(5_000, 256), (50_000, 256), (50_000, 128)];

/// Every process was there from the start, and stays. Each has 8 executable mappings.
struct Immortal(Arc<Binary>);

impl Host for Immortal {
    fn snapshot(&self, _: Pid, _: Tid) -> Option<Snapshot> {
        let region = |index: u64| Region {
            addresses: address_range(BASE + (index << 24), BASE + (index << 24) + CODE.end),
            file_offset: FileOffset(0),
            binary: Some(Arc::clone(&self.0)),
        };
        Some(Snapshot {
            name: Comm::new(b"app"),
            start_stack: 0,
            regions: (0..8).map(region).collect(),
        })
    }

    fn is_alive(&self, _: Pid) -> bool {
        true
    }
}

/// 10,000 stacks of 30 frames, each of which branches off an earlier one.
fn stacks(random: &mut Random) -> Vec<Vec<RuntimeAddress>> {
    let address = |random: &mut Random| {
        RuntimeAddress(BASE + CODE.start + random.below(4096) * (CODE.end - CODE.start) / 4096)
    };
    let mut stacks = vec![Vec::from_iter((0..30).map(|_| address(random)))];
    while stacks.len() < 10_000 {
        let mut stack = stacks[random.below(stacks.len() as u64) as usize].clone();
        stack
            .iter_mut()
            .take(1 + random.below(6) as usize)
            .for_each(|frame| *frame = address(random));
        stacks.push(stack);
    }
    stacks
}

fn sample(pid: Pid, code_addresses: Vec<RuntimeAddress>) -> EventData {
    let image = profiler_common::process::Image { start_time_ns: 0, exec_count: 0, start_stack: 0 };
    let stack = UserStack {
        image,
        version: u64::MAX,
        code_addresses,
        stop: Stop::Root,
        described_frames: Vec::new(),
        runtime_frames: Vec::new(),
        has_more_runtime_frames: false,
        rest: None,
    };
    EventData::Sample(Box::new(Sample {
        payload: Payload::cpu(SECOND / 99),
        pid,
        tid: pid.first_thread(),
        comm: Comm::new(b"app"),
        cgroup_id: 0,
        kernel_stack: Vec::new(),
        user_stack: Some(stack),
        branches: Vec::new(),
    }))
}

/// Samples a second, and the most MiB that this process and its parser have held.
fn measure((processes, cap_mib): (u32, u64)) -> [f64; 2] {
    let (scratch, binaries, mut random) =
        (Scratch::default(), Arc::new(Binaries::default()), Random(1));
    let (stacks, libc) =
        (stacks(&mut random), binaries.recorded(Path::new(LIBC), Some(LIBC.into()), "/".into()));
    memory::keep_little_free();
    memory::give_back();
    let (mut most, mut spent) = (0, Duration::ZERO);
    let budget = Budget(cap_mib << 20);
    let retention = Retention { budget, ..Config::default().retention() };
    let (history, mut writer) = History::open(&scratch.path("data"), retention).unwrap();
    let mut replay =
        Replay::new(binaries, Box::new(Immortal(libc)), UnixNanos::now(), SECOND / 99, budget);
    for start in (1..=BATCHES).map(|batch| batch * BATCH_NS) {
        let event = |index| {
            let (pid, stack) =
                (1 + random.below(processes.into()) as u32, random.rank(stacks.len()));
            Event {
                time: Monotonic(start + index * BATCH_NS / SAMPLES_IN_A_BATCH),
                data: sample(Pid(pid), stacks[stack].clone()),
            }
        };
        let (events, started) =
            ((0..SAMPLES_IN_A_BATCH).map(event).collect(), std::time::Instant::now());
        let block = replay.feed(events, Monotonic(start)..Monotonic(start + BATCH_NS));
        assert!(
            block.samples.len() as u64 == SAMPLES_IN_A_BATCH
                && block.samples[0].stack.frames.len() == 30
        );
        history.add(block);
        writer.catch_up();
        spent += started.elapsed();
        if (start / BATCH_NS).is_multiple_of(4) {
            most = most.max(Usage::of("self").resident_bytes);
        }
    }
    assert!(most <= budget.0, "{most} bytes are over the cap");
    [(BATCHES * SAMPLES_IN_A_BATCH) as f64 / spent.as_secs_f64(), (most >> 20) as f64]
}

pub fn run() {
    println!(
        "Stacks of 30 frames that are already walked, through the process table, names and history. Draining, ordering and walking are not measured."
    );
    let mut mib: [Series; CASES.len()] = Default::default();
    let rates = alternate::<{ CASES.len() }>(ROUNDS, |case| {
        let [rate, most] = measure(CASES[case]);
        mib[case].push(most);
        rate / 1000.0
    });
    for (((processes, cap), rate), mib) in CASES.into_iter().zip(&rates).zip(mib) {
        let cost = rates[0].median() / rate.median();
        println!(
            "{processes} processes, cap {cap} MiB: {rate} thousand samples a second, at {cost:.2} times the first cost; {mib} MiB"
        );
    }
}
