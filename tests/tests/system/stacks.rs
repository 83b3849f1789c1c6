//! Stacks that are hard to walk. Each case runs with the walk in BPF, and with it in the agent.

use system_tests::agent::{Agent, share_in_kernel};
use system_tests::folded::Folded;
use system_tests::process::Run;
use system_tests::scratch::{Scratch, workload};

use crate::UNWIND_MODES;

fn record_both_ways(scratch: &Scratch, arguments: &str) -> [Folded; 2] {
    UNWIND_MODES.map(|mode| {
        let (profile, finished) = scratch.record(&format!("--unwind {mode} {arguments}"));
        assert_eq!(
            finished.stderr.contains(" 0.0% walked in BPF"),
            mode == "copy",
            "{}",
            finished.stderr
        );
        profile
    })
}

fn case(arguments: &str) -> [Folded; 2] {
    record_both_ways(&Scratch::with("stacks"), &format!("-- ./stacks {arguments}"))
}

#[test]
fn a_stack_runs_through_libc_to_main() {
    for profile in case("sort 0.4") {
        profile.assert_whole("spin", "_start;..;main;sort;*;..;compare;spin");
    }
}

#[test]
fn the_stack_of_a_second_thread_is_whole() {
    for profile in case("thread 0.4") {
        profile.assert_whole("spin", "worker;sort;..;compare;spin");
    }
}

#[test]
fn the_caller_is_there_from_a_leaf_a_prologue_an_epilogue_and_a_plt_stub() {
    for linker in ["bfd", "lld"] {
        let scratch = Scratch::default();
        scratch.build(&format!("gcc -o stacks -fuse-ld={linker}"), "stacks.c");
        for profile in record_both_ways(&scratch, "-F 4999 -- ./stacks edges 0.7") {
            for callee in ["leaf", "saves", "abs@plt"] {
                profile.assert_whole(callee, &format!("main;edges;mid;{callee}"));
            }
        }
    }
}

#[test]
fn recursion_900_deep_is_whole() {
    for profile in case("recurse 0.4 900") {
        profile.assert_whole("spin", &format!("main;{}spin", "recurse;".repeat(900)));
    }
}

#[test]
fn recursion_5000_deep_keeps_its_leaf_end_and_is_marked() {
    for profile in case("recurse 0.4 5000") {
        let hot = profile.filter(|stack| stack.last().unwrap() == "spin");
        assert!(hot.total() > 100, "{profile}");
        assert_eq!(
            hot.count(&format!("stacks;[incomplete];{}spin", "recurse;".repeat(999))),
            hot.total(),
            "{hot}"
        );
    }
}

#[test]
fn tens_of_thousands_of_distinct_stacks_are_kept_apart_and_crowd_out_no_later_one() {
    for profile in record_both_ways(&Scratch::with("paths"), "-F 10000 -- ./paths") {
        let mut paths = std::collections::HashSet::new();
        for (parity, leaf) in ["even", "odd"].into_iter().enumerate() {
            for (stack, _) in profile.with(leaf).0 {
                let turns = stack.iter().filter(|name| *name == "left" || *name == "right");
                let turns = Vec::from_iter(turns.map(|name| name == "right"));
                assert_eq!(
                    (turns.len(), turns.iter().filter(|right| **right).count() % 2),
                    (16, parity),
                    "{stack:?}"
                );
                paths.insert(turns);
            }
        }
        assert!(paths.len() > 40_000, "only {} distinct paths", paths.len());
        profile.assert_whole("late", "main;late");
    }
}

#[test]
fn a_call_that_ends_its_function_belongs_to_that_function() {
    let scratch = Scratch::with("stacks");
    let symbols = scratch.run("nm -n -S stacks").text();
    let extent = |name: &str| {
        let line = symbols.lines().find(|line| line.ends_with(name)).unwrap();
        Vec::from_iter(line.split(' ').take(2).map(|field| u64::from_str_radix(field, 16).unwrap()))
    };
    assert_eq!(
        extent("ends_in_call").iter().sum::<u64>(),
        extent("follows")[0],
        "the set-up has no padding"
    );
    for profile in record_both_ways(&scratch, "-- ./stacks noreturn 0.4") {
        profile.assert_whole("spin", "main;ends_in_call;never_returns;spin");
    }
}

#[test]
fn a_stack_goes_on_from_a_signal_handler_into_the_interrupted_function() {
    for profile in [case("signal 0.4"), case("altstack 0.4")].concat() {
        profile.assert_whole("spin", "main;take_signal;interrupted;*;handler;spin");
    }
}

#[test]
fn a_frame_in_the_vdso_has_its_callers() {
    let scratch = Scratch::with("stacks");
    for mode in UNWIND_MODES {
        scratch
            .record(&format!("--unwind {mode} -o out.pprof -- ./stacks clock 0.4"))
            .0
            .assert_whole("read_clock", "main;read_clock");
        let traces = scratch.run("go tool pprof -top -cum -focus=vdso out.pprof").text();
        let share = |line: &str| {
            line.split_whitespace().nth(4).unwrap().trim_end_matches('%').parse::<f64>().unwrap()
        };
        assert!(
            traces.lines().find(|line| line.ends_with(" read_clock")).map(share) > Some(30.0),
            "{traces}"
        );
    }
}

#[test]
fn kernel_frames_are_above_the_user_stack() {
    for profile in case("zeros 0.4") {
        profile.assert_whole(
            "read_zero_[k]",
            "main;read_zeros;..;entry_SYSCALL_64*;..;vfs_read_[k];read_zero_[k]",
        );
    }
}

#[test]
fn frames_with_alloca_and_with_a_realigned_stack_are_whole() {
    for profile in case("frames 0.4") {
        profile.assert_whole("spin", "main;with_alloca;aligned_with_alloca;aligned;spin");
    }
}

#[test]
fn a_frame_of_a_mebibyte_is_whole_in_bpf_and_beyond_a_stack_copy() {
    let [in_bpf, copied] = case("huge 1.5").map(|profile| profile.with("spin"));
    // The first samples are copies too, and the kernel walks no further than those have reached.
    assert!(
        in_bpf.without("[incomplete]").count("main;huge;spin") > in_bpf.total() * 3 / 4,
        "{in_bpf}"
    );
    assert_eq!(copied.count("[incomplete];huge;spin"), copied.total(), "{copied}");
}

#[test]
fn a_binary_with_three_million_rows_is_whole_at_both_ends_within_the_cap() {
    let scratch = Scratch::default();
    scratch.run("gcc -c").arg(workload("rows.S")).finish().ok();
    let program = scratch.build("gcc -o rows rows.o", "rows.c").run("./rows").start();
    for mode in UNWIND_MODES {
        let config = format!("unwind: {mode}\nkernel_table_memory: 256 KiB\nfrequency: 999\n");
        let agent = Agent::start(&scratch, &config, &format!("--pid {}", program.pid()));
        let (warm, later) = (agent.wait_for_samples(2000), agent.wait_for_samples(1000));
        let profile = agent.folded("");
        profile.assert_whole("first", "main;first");
        profile.assert_whole("last", "main;last");
        assert_eq!(share_in_kernel(&warm, &later) > 0.95, mode == "auto", "{warm} {later}");
        assert!(later["kernel_table_bytes"].as_u64() <= Some(256 << 10), "{later}");
        agent.stop();
    }
}

#[test]
fn a_32_bit_process_is_counted_as_unsupported_and_gets_no_user_frames() {
    let scratch = Scratch::default();
    scratch.write("narrow.s", ".globl _start\n_start: jmp _start\n");
    scratch.shell("gcc -m32 -nostdlib -static -o narrow narrow.s");
    let arguments = "profctl record -d 0.5s -o out.folded -- ./narrow";
    let finished = scratch.run(arguments).finish();
    let stacks = Folded::parse(&scratch.read("out.folded")).with("[incomplete]");
    assert!(stacks.total() > 50 && stacks.count("_start") == 0, "{stacks}");
    // A sample from the last moment of exec is incomplete for another reason.
    let mut counts = stacks.total() - 1..=stacks.total();
    assert!(
        counts.any(|count| finished.stderr.contains(&format!(" {count} unsupported"))),
        "{finished:?}"
    );
}
