//! The agent's own throughput: a host with 256 CPUs, replayed through all stages on one thread.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use profiler_agent::binaries::Binaries;
use profiler_agent::config::Config;
use profiler_agent::events::{Comm, Event, Occasion, Region, Sample, UserStack, What};
use profiler_agent::history::History;
use profiler_agent::kernel::usage::Usage;
use profiler_agent::kernel::{Monotonic, memory};
use profiler_agent::pipeline::Replay;
use profiler_agent::processes::host::{Host, Snapshot};
use profiler_common::unwind::Stop;
use profiler_model::time::UnixNanos;
use system_tests::generated::{Random, SECOND};
use system_tests::scratch::Scratch;

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
/// Offsets in it that are code.
const CODE: std::ops::Range<u64> = 0x30000..0x130000;
const BASE: u64 = 0x7f00_0000_0000;
const SAMPLES_IN_A_BATCH: u64 = 10_000;
const BATCH_NS: u64 = SAMPLES_IN_A_BATCH * SECOND / 25_000;
const BATCHES: u64 = 300;

struct Immortal;

impl Host for Immortal {
    fn snapshot(&self, _: u32, _: u32) -> Option<Snapshot> {
        None
    }

    fn is_alive(&self, _: u32) -> bool {
        true
    }
}

/// 10,000 stacks of 30 frames, each of which branches off an earlier one.
fn stacks(random: &mut Random) -> Vec<Vec<u64>> {
    let address = |random: &mut Random| {
        BASE + CODE.start + random.below(4096) * (CODE.end - CODE.start) / 4096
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

fn sample(pid: u32, code_addresses: Vec<u64>) -> What {
    let image = profiler_common::process::Image { start_time_ns: 0, exec_count: 0, start_stack: 0 };
    let stack = UserStack {
        image,
        version: u64::MAX,
        code_addresses,
        stop: Stop::Root,
        python: Vec::new(),
        python_is_cut: false,
        rest: None,
    };
    let (comm, weight_ns) = (Comm::new(b"app"), SECOND / 99);
    What::Sample(Box::new(Sample {
        occasion: Occasion::Tick,
        pid,
        tid: pid,
        comm,
        cgroup_id: 0,
        weight_ns,
        kernel_stack: Vec::new(),
        user_stack: Some(stack),
        branches: Vec::new(),
    }))
}

fn measure(processes: u32) {
    let (scratch, binaries, mut random) =
        (Scratch::default(), Arc::new(Binaries::default()), Random(1));
    let (stacks, libc) =
        (stacks(&mut random), binaries.recorded(Path::new(LIBC), Some(LIBC.into()), "/".into()));
    memory::give_back();
    let resident = || Usage::of("self").resident_bytes;
    let (before, mut most, mut spent) = (resident(), 0, Duration::ZERO);
    let (history, mut writer) =
        History::open(&scratch.path("data"), Config::default().retention()).unwrap();
    let mut replay = Replay::new(binaries, Box::new(Immortal), UnixNanos::now(), SECOND / 99);
    let births = (1..=processes).flat_map(|pid| {
        let region = |index: u64| Region {
            addresses: BASE + (index << 24)..BASE + (index << 24) + CODE.end,
            file_offset: 0,
            binary: Some(libc.clone()),
        };
        [What::Exec { pid, name: Comm::new(b"app") }]
            .into_iter()
            .chain((0..8).map(move |index| What::Map { pid, region: region(index) }))
            .collect::<Vec<_>>()
    });
    replay.feed(
        births.map(|what| Event { time: Monotonic(1), what }).collect(),
        Monotonic(1)..Monotonic(BATCH_NS),
    );
    for start in (1..=BATCHES).map(|batch| batch * BATCH_NS) {
        let event = |index| {
            let (pid, stack) =
                (1 + random.below(processes.into()) as u32, random.rank(stacks.len()));
            Event {
                time: Monotonic(start + index * BATCH_NS / SAMPLES_IN_A_BATCH),
                what: sample(pid, stacks[stack].clone()),
            }
        };
        let (events, started) =
            ((0..SAMPLES_IN_A_BATCH).map(event).collect(), std::time::Instant::now());
        let block = replay.feed(events, Monotonic(start)..Monotonic(start + BATCH_NS));
        assert!(block.samples.iter().all(|sample| sample.stack.frames.len() == 30));
        history.add(block);
        writer.catch_up();
        spent += started.elapsed();
        most = most.max(resident());
    }
    let rate = (BATCHES * SAMPLES_IN_A_BATCH) as f64 / spent.as_secs_f64();
    println!(
        "{processes} processes: {rate:.0} samples a second, {} MiB more memory at most",
        most.saturating_sub(before) >> 20
    );
}

pub fn run() {
    [5_000, 50_000].into_iter().for_each(measure);
}
