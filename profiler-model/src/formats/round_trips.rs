//! What is written in a format and read again has the same stacks and weights.

use std::collections::BTreeMap;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::detect::{self, Content};
use super::intake::Intake;
use super::*;
use crate::time::UnixNanos;
use crate::*;

const PERIOD_NS: u64 = 1_001_001;

fn any_block() -> impl Strategy<Value = Block> {
    let name = prop::sample::select(vec![
        "main",
        "a b",
        "f(int, char)",
        "<[u8; 32] as T>::go",
        "operator()",
        "main.(*T).Run",
        "x+0x1f",
        "höhe",
        "#1",
        "12",
        "a: 1.5: b:",
        "(lambda)",
    ]);
    let frame = (prop::collection::vec(name.clone(), 0..3), 0..3u64, any::<bool>());
    let sample =
        (name, prop::collection::vec(frame, 1..6), any::<bool>(), any::<bool>(), 1..5000u64);
    prop::collection::vec(sample, 1..30).prop_map(|samples| {
        let mut dictionary = Dictionary::default();
        let samples =
            (1..).zip(samples).map(|(index, (comm, frames, is_whole, is_wait, micros))| {
                let frame = |(names, address, in_kernel): (Vec<&str>, u64, bool)| {
                    let (kind, path) = if in_kernel {
                        (FrameKind::Kernel, "[ext4]")
                    } else {
                        (FrameKind::Native, "/opt/app")
                    };
                    let module = Some(
                        dictionary.module(Module { path: path.into(), build_id: "ab".into() }),
                    );
                    let lines = names
                        .into_iter()
                        .map(|name| Line { function: name.into(), ..Line::default() })
                        .collect();
                    dictionary.frame(Frame { kind, module, address, into_function: 0, lines })
                };
                let stack = Stack {
                    frames: frames.into_iter().map(frame).collect(),
                    outcome: if is_whole { Outcome::Whole } else { Outcome::TooDeep },
                };
                let labels = dictionary.labels(Labels {
                    pid: 7,
                    tid: index,
                    comm: comm.into(),
                    ..Labels::default()
                });
                let (kind, nanos) =
                    if is_wait { (Kind::OffCpu, micros * 1000) } else { (Kind::Cpu, PERIOD_NS) };
                let time = Some(UnixNanos(1_700_000_000_000_000_000).plus(u64::from(index) * 5000));
                Sample {
                    time,
                    kind,
                    ..Sample::new(labels, dictionary.stack(stack), Weight { count: 1, nanos })
                }
            });
        let start = UnixNanos(1_700_000_000_000_000_000);
        Block {
            samples: samples.collect(),
            coverage: Coverage::of(start..start.plus(1_000_000), PERIOD_NS),
        }
    })
}

fn read(file: &[u8]) -> Block {
    let mut bytes = file.to_vec();
    if detect::is_gzip(file) {
        bytes.clear();
        std::io::copy(&mut flate2::read::GzDecoder::new(file), &mut bytes).unwrap();
    }
    let (mut samples, mut coverage) = (Vec::new(), Coverage::default());
    let mut sink = |block: Block| {
        coverage.add(&block.coverage);
        samples.extend(block.samples);
        Ok(())
    };
    let (mut intake, input) = (Intake::new(None, &mut sink), &mut &bytes[..]);
    match detect::content(&bytes).unwrap() {
        Content::Capture => capture::read(input, &mut intake),
        Content::PerfScript => perf_script::read(input, &mut intake),
        Content::Folded => folded::read(input, &mut intake),
        Content::Pprof => pprof::read(input, &mut intake),
        Content::PerfData => unreachable!(),
    }
    .unwrap();
    assert_eq!(intake.finish().unwrap(), [""; 0]);
    Block { samples, coverage }
}

/// For each sample: its kind, thread, folded stack and weight, and its time if that is wanted.
fn summary(block: &Block, with_times: bool) -> BTreeMap<u32, String> {
    let line = |sample: &Sample| {
        let stack = folded::fold(&Totals::from_iter([Block {
            samples: vec![sample.clone()],
            coverage: Coverage::default(),
        }]));
        (
            sample.labels.tid,
            format!(
                "{:?} {stack:?} {:?} {:?}",
                sample.kind,
                sample.weight,
                sample.time.filter(|_| with_times)
            ),
        )
    };
    block.samples.iter().map(line).collect()
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn captures_and_perf_script_keep_each_sample(block in any_block()) {
        for format in [TimedFormat::Capture, TimedFormat::PerfScript] {
            let mut file = Vec::new();
            format.write("", &mut file, |sink| sink(block.clone())).unwrap();
            prop_assert_eq!(summary(&read(&file), true), summary(&block, true));
        }
    }

    #[test]
    fn pprof_keeps_each_total(block in any_block()) {
        let mut file = Vec::new();
        pprof::write(&Totals::from_iter([block.clone()]), &mut file).unwrap();
        prop_assert_eq!(summary(&read(&file), false), summary(&block, false));
    }

    #[test]
    fn folded_stacks_keep_their_counts(block in any_block()) {
        let (totals, mut file) = (Totals::from_iter([block]), Vec::new());
        folded::write(&totals, &mut file).unwrap();
        prop_assert_eq!(folded::fold(&Totals::from_iter([read(&file)])), folded::fold(&totals));
    }
}

#[test]
fn a_wait_that_stands_for_three_is_three_waits_in_perf_script_text() {
    let mut block = examples::block(&[("svc", &["main", "nap"], 1)]);
    let wait = &mut block.samples[0];
    (wait.kind, wait.time) = (Kind::OffCpu, Some(UnixNanos(5_000_000_000)));
    wait.weight = Weight { count: 3, nanos: 180_000_000 };
    let mut file = Vec::new();
    TimedFormat::PerfScript.write("", &mut file, |sink| sink(block)).unwrap();
    let weights = Vec::from_iter(read(&file).samples.iter().map(|wait| wait.weight));
    assert_eq!(weights, [Weight { count: 1, nanos: 60_000_000 }; 3]);
}

#[test]
fn pprof_keeps_what_was_lost() {
    let (mut totals, mut file) = (examples::totals(&[("svc", &["main"], 1)]), Vec::new());
    totals.coverage.lost.insert("ring_full".into(), 7);
    pprof::write(&totals, &mut file).unwrap();
    assert_eq!(read(&file).coverage.lost, totals.coverage.lost);
}
