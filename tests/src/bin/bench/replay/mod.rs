//! The throughput of all stages on one thread, for a host with 256 CPUs. Generated records are decoded,
//! put in order, walked, named and stored. No kernel takes part, so no tables are published to one.

mod records;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use profiler_agent::binaries::{Binaries, Binary};
use profiler_agent::budget::Budget;
use profiler_agent::config::Config;
use profiler_agent::events::records::Decoder;
use profiler_agent::events::{Comm, Merger, Region};
use profiler_agent::history::{History, Retention};
use profiler_agent::ids::{FileOffset, Pid, Tid, address_range};
use profiler_agent::pipeline::Replay;
use profiler_agent::processes::host::{Host, Snapshot};
use profiler_agent::sys::usage::Usage;
use profiler_agent::sys::{Monotonic, memory};
use profiler_model::Outcome;
use profiler_model::time::UnixNanos;
use records::{BASE, CODE, FRAMES, Ring, Sampler};
use system_tests::generated::SECOND;
use system_tests::scratch::Scratch;

use crate::series::{Series, alternate};

const LIBC: &str = "/usr/lib/x86_64-linux-gnu/libc.so.6";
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

/// Samples a second, and the most MiB that this process and its parser have held.
fn measure((processes, cap_mib): (u32, u64)) -> [f64; 2] {
    let (scratch, binaries) = (Scratch::default(), Arc::new(Binaries::default()));
    let libc = binaries.recorded(Path::new(LIBC), Some(LIBC.into()), "/".into());
    let mut sampler = Sampler::new(Arc::clone(&binaries), &libc, processes);
    let (mut decoder, mut merger) = (Decoder::new(SECOND / 99), Merger::default());
    memory::keep_little_free();
    memory::give_back();
    let (mut most, mut spent, mut whole) = (0, Duration::ZERO, 0);
    let budget = Budget(cap_mib << 20);
    let retention = Retention { budget, ..Config::default().retention() };
    let (history, mut writer) = History::open(&scratch.path("data"), retention).unwrap();
    let mut replay =
        Replay::new(binaries, Box::new(Immortal(libc)), UnixNanos::now(), SECOND / 99, budget);
    for start in (1..=BATCHES).map(|batch| batch * BATCH_NS) {
        let mut ring = Ring::default();
        for index in 0..SAMPLES_IN_A_BATCH {
            sampler.sample(start + index * BATCH_NS / SAMPLES_IN_A_BATCH, &mut ring);
        }
        let (started, end) = (std::time::Instant::now(), Monotonic(start + BATCH_NS));
        ring.records()
            .filter_map(|record| decoder.decode(record))
            .for_each(|event| merger.push(event));
        decoder.forget_chunks();
        let block = replay.feed(merger.release(end), Monotonic(start)..end);
        let stacks = block.samples.iter().map(|sample| &sample.stack);
        whole += stacks
            .filter(|stack| (stack.outcome, stack.frames.len()) == (Outcome::Whole, FRAMES))
            .count();
        history.add(block);
        writer.catch_up();
        spent += started.elapsed();
        if (start / BATCH_NS).is_multiple_of(4) {
            most = most.max(Usage::of("self").resident_bytes);
        }
    }
    assert_eq!((whole + merger.count()) as u64, BATCHES * SAMPLES_IN_A_BATCH);
    assert!(most <= budget.0, "{most} bytes are over the cap");
    [(BATCHES * SAMPLES_IN_A_BATCH) as f64 / spent.as_secs_f64(), (most >> 20) as f64]
}

pub fn run() {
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
