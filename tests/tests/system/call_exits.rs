//! Timing user functions that end by a jump, or that never return.

use std::io::Read;
use std::process::Stdio;

use aya::maps::{Array, Map, MapData, MapInfo};
use serde_json::{Value, json};
use system_tests::held::{held, release};
use system_tests::process::{Finished, Run, Running};
use system_tests::scratch::Scratch;

/// The sleep in each slow call.
const SLEEP_NS: u64 = 20_000_000;

fn built(flags: &str) -> Scratch {
    let scratch = Scratch::default();
    scratch.build(&format!("gcc -g {flags} -o leaves"), "leaves.c");
    scratch
}

fn start_tracer(scratch: &Scratch, program: &Running, arguments: &str) -> Running {
    let line =
        format!("profctl funcslower --stacks --format json -p {} {arguments}", program.pid());
    let mut tracer = scratch.run(&line).stdout(Stdio::piped()).stderr(Stdio::piped()).start();
    tracer.wait_for_message("Tracing ");
    tracer
}

fn trace(scratch: &Scratch, case: &str, function: &str) -> Finished {
    let mut program = held(scratch, &format!("./leaves {case}"));
    let mut tracer = start_tracer(scratch, &program, &format!("./leaves:{function} 0"));
    release(&mut program);
    // A process's mappings are read at its first event, so it lives until that is printed.
    let mut first = [0];
    tracer.0.stdout.as_mut().unwrap().read_exact(&mut first).unwrap();
    release(&mut program);
    let mut traced = tracer.wait().ok();
    traced.stdout.insert(0, first[0].into());
    program.wait().ok();
    traced
}

fn duration(event: &Value) -> u64 {
    event["duration_ns"].as_u64().unwrap()
}

#[track_caller]
fn assert_calls(traced: &Finished, count: usize, from_main: &[&str]) {
    let end = Vec::from_iter(["main"].iter().chain(from_main).map(|name| json!(name)));
    let is_right = |event: &Value| {
        event["stack"][0] == "_start" && event["stack"].as_array().unwrap().ends_with(&end)
    };
    assert!(traced.events().len() == count && traced.events().iter().all(is_right), "{traced:?}");
}

#[test]
fn the_leaf_of_a_timed_call_is_the_timed_function() {
    let scratch = built("");
    for function in ["slow_one", "starts_inlined"] {
        let code = scratch.run(&format!("objdump --disassemble={function} leaves")).text();
        assert!(code.contains("jmp") && !code.contains("ret"), "the set-up has a tail call");
        assert_calls(&trace(&scratch, "tail", function), 3, &["tail_calls", function]);
    }
}

#[test]
fn a_function_that_ends_by_jumping_into_libc_is_timed_with_its_callee() {
    for flags in ["", "-fno-plt", "-fuse-ld=lld"] {
        let scratch = built(flags);
        let traced = trace(&scratch, "tail", "slow_in_libc");
        assert_calls(&traced, 3, &["tail_calls", "slow_in_libc"]);
        assert!(traced.events().iter().all(|event| duration(event) >= SLEEP_NS), "{traced:?}");
        // That is the call through a pointer.
        assert!(traced.stderr.contains("\n1 calls were not timed"), "{traced:?}");

        let program = held(&scratch, "./leaves tail");
        let line =
            format!("profctl funclatency -d 0.1 -p {} ./leaves:by_pointer_only", program.pid());
        scratch.run(&line).finish().assert_refused(1, "no direct call of it");
    }
}

#[test]
fn a_call_gives_one_result_however_it_returns_and_none_if_it_does_not() {
    let traced = trace(&built(""), "ways", "either");
    assert_calls(&traced, 4, &["each_way", "maybe", "either"]);
    let events = traced.events();
    assert!(duration(&events[1]) >= SLEEP_NS && duration(&events[3]) >= SLEEP_NS, "{traced:?}");
    assert!(traced.stderr.contains("\n1 calls were not timed"), "{traced:?}");
}

/// Of the tracer's slots for open calls, how many are taken, and how many there are.
fn slots(tracer: &Running) -> (usize, usize) {
    let descriptors = std::fs::read_dir(format!("/proc/{}/fdinfo", tracer.pid())).unwrap();
    let mut ids = descriptors.flatten().filter_map(|descriptor| {
        let about = std::fs::read_to_string(descriptor.path()).ok()?;
        about.lines().find_map(|line| line.strip_prefix("map_id:")?.trim().parse().ok())
    });
    let id = ids.find(|id| MapInfo::from_id(*id).unwrap().name() == b"CALL_SLOTS").unwrap();
    let slots = Array::<_, [u64; 8]>::try_from(Map::Array(MapData::from_id(id).unwrap())).unwrap();
    // The first word is the owner, which is odd while its call is open.
    let taken = slots.iter().filter(|slot| slot.as_ref().unwrap()[0] % 2 == 1).count();
    (taken, slots.len() as usize)
}

#[test]
fn calls_that_never_return_give_up_their_slots_and_a_long_call_that_does_is_still_timed() {
    let scratch = built("");
    let mut program =
        scratch.run("./leaves crowd").stdout(Stdio::piped()).stderr(Stdio::piped()).start();
    system_tests::wait_for("it to start", || {
        scratch.read(&format!("/proc/{}/comm", program.pid())).starts_with("leaves").then_some(())
    });
    let mut tracer = start_tracer(&scratch, &program, "./leaves:timed 1s");
    release(&mut program);
    program.wait_for_message("crowded");
    let (taken, all) = slots(&tracer);
    println!("{taken} of {all} slots are taken");
    assert!(taken < all / 100, "{taken} of {all} slots are taken");

    release(&mut program);
    release(&mut program);
    let (traced, printed) = (tracer.wait().ok(), program.wait().ok().stdout);
    let [inside, outside] = Vec::from_iter(printed.lines().map(|line| line.parse().unwrap()))[..]
    else {
        panic!("{printed}")
    };
    let [event] = &traced.events()[..] else { panic!("{traced:?}") };
    assert!((inside..=outside).contains(&duration(event)), "{printed}{event}");
    assert!(
        traced.stderr.contains("40001 calls timed")
            && traced.stderr.contains("\n40000 calls were not timed"),
        "{traced:?}"
    );
}
