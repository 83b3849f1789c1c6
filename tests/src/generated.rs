//! A made-up host with 16 busy CPUs, for what needs more history than there is time to record.

use std::path::Path;

use profiler_agent::history::{History, Retention};
use profiler_model::time::UnixNanos;
use profiler_model::*;

pub const SECOND: u64 = 1_000_000_000;
const SAMPLES_PER_SECOND: u64 = 16 * 99;
const STACKS: usize = 100_000;
const FUNCTIONS: u64 = 20_000;
const SERVICES: usize = 50;

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn below(&mut self, limit: u64) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        (mixed ^ mixed >> 31) % limit
    }

    /// By Zipf's law: the n-th comes 1/n as often as the first.
    pub fn rank(&mut self, count: usize) -> usize {
        ((count as f64 + 1.0).powf(self.below(1 << 30) as f64 / f64::from(1 << 30)) as usize - 1)
            .min(count - 1)
    }
}

/// Each branches off an earlier one near its leaf. They are 20 to 60 frames deep.
fn stacks(random: &mut Random, dictionary: &mut Dictionary) -> Vec<Interned<Stack>> {
    let module =
        dictionary.module(Module { path: "/usr/bin/service".into(), build_id: "0a1b2c3d".into() });
    let mut frame = |random: &mut Random| {
        let (function, place) = (random.below(FUNCTIONS), random.below(3));
        let line = Line {
            function: dictionary.text(&format!(
                "service::module{}::Handler{}::step_{function}",
                function % 200,
                function % 37
            )),
            file: dictionary.text(&format!("src/module{}.rs", function % 200)),
            line: (function % 900 + place * 7) as u32 + 1,
            start_line: 0,
        };
        dictionary.frame(Frame {
            kind: FrameKind::Native,
            module: Some(module.clone()),
            address: function * 256 + place * 24,
            into_function: 0,
            lines: [line].into(),
        })
    };
    let mut paths = vec![Vec::from_iter((0..30).map(|_| frame(random)))];
    while paths.len() < STACKS {
        let mut path = paths[random.below(paths.len() as u64) as usize].clone();
        path.truncate((path.len() - 1 - random.below(6) as usize).clamp(19, 54));
        path.extend((0..=random.below(6)).map(|_| frame(random)));
        paths.push(path);
    }
    let stack = |path: Vec<_>| {
        dictionary
            .stack(Stack { frames: path.into_iter().rev().collect(), outcome: Outcome::Whole })
    };
    paths.into_iter().map(stack).collect()
}

fn labels(pid: u32, tid: u32, name: &str) -> Interned<Labels> {
    let (cgroup, unit) =
        (format!("/system.slice/{name}.service").into(), format!("{name}.service").into());
    Interned::alone(Labels {
        pid,
        tid,
        comm: name.into(),
        process: name.into(),
        cgroup,
        unit,
        ..Labels::default()
    })
}

/// Through the agent's own writer. There are 50 services of 4 threads, and a tenth of the samples
/// is of a process that lives for one second.
pub fn write(directory: &Path, retention: Retention, end: UnixNanos, seconds: u64) {
    let mut random = Random(1);
    let stacks = stacks(&mut random, &mut Dictionary::default());
    let threads = Vec::from_iter((0..4 * SERVICES as u32).map(|thread| {
        labels(1000 + thread / 4 * 4, 1000 + thread, &format!("service{}", thread / 4))
    }));
    let (history, mut writer) = History::open(directory, retention).unwrap();
    for second in 0..seconds {
        let start = end.minus((seconds - second) * SECOND);
        let job = labels(10_000 + second as u32, 10_000 + second as u32, "job");
        let sample = |index| {
            let (rank, thread) = (random.rank(STACKS), random.below(40) as usize);
            Sample {
                time: Some(start.plus(
                    index * SECOND / SAMPLES_PER_SECOND + random.below(SECOND / SAMPLES_PER_SECOND),
                )),
                kind: Kind::Cpu,
                labels: if thread < 4 { &job } else { &threads[rank % SERVICES * 4 + thread % 4] }
                    .clone(),
                // The most common stacks are spread over the tree.
                stack: stacks[rank * 7919 % STACKS].clone(),
                weight: Weight { count: 1, nanos: SECOND / 99 },
                call: None,
                stall: None,
                branches: None,
            }
        };
        let samples = (0..SAMPLES_PER_SECOND).map(sample).collect();
        history
            .add(Block { samples, coverage: Coverage::of(start..start.plus(SECOND), SECOND / 99) });
        writer.catch_up();
    }
    history.close();
    writer.run();
}

/// Up to now.
pub fn write_minutes(directory: &Path, minutes: u64) {
    write(
        directory,
        profiler_agent::config::Config::default().retention(),
        UnixNanos::now(),
        minutes * 60,
    );
}
