//! What `diff` scales, and what it does not.

use serde_json::Value;
use system_tests::process::Run;
use system_tests::scratch::Scratch;

const REASON: &str = "ran to its end";

/// The result, and whether it was said why nothing is scaled.
fn diff(scratch: &Scratch, arguments: &str) -> (Value, bool) {
    let finished = scratch.run(&format!("profctl diff --format json {arguments}")).finish();
    (finished.json(), finished.stderr.contains(REASON))
}

#[test]
fn commands_that_ran_to_their_end_are_not_scaled_by_their_length() {
    let scratch = Scratch::with("stages");
    for (name, seconds) in [("slow", 0.6), ("fast", 0.1)] {
        scratch.record(&format!("-o {name}.profcap -o {name}.pb.gz -- ./stages {seconds}"));
        let perf = format!("perf record -q -N -e cpu-clock -o {name}.data ./stages {seconds}");
        scratch.run(&perf).finish().ok();
        let copy = format!("profctl export -i {name}.data -o {name}.copy.profcap");
        scratch.run(&copy).finish().ok();
    }
    for ending in ["profcap", "pb.gz", "data", "copy.profcap"] {
        let (result, is_explained) = diff(&scratch, &format!("slow.{ending} fast.{ending}"));
        assert!(result["scale"] == 1.0 && is_explained, "{ending}: {result}");
        assert_eq!(result["rows"][0]["name"], "tuned", "{ending}");
    }

    for (name, seconds) in [("long", 0.8), ("short", 0.3)] {
        // The shell exits with 0 when it is told to stop, as servers do.
        let mut record = scratch.run(&format!("profctl record -d {seconds} -o {name}.profcap --"));
        record.args(["sh", "-c", "trap 'exit 0' TERM; while :; do :; done"]).finish().ok();
    }
    scratch.run("profctl export -i slow.profcap --until +0.5s -o part.profcap").finish().ok();
    for arguments in [
        "long.profcap short.profcap",
        "part.profcap short.profcap",
        "slow.profcap fast.profcap --since +0.1s",
        "slow.profcap fast.profcap --normalize time",
    ] {
        let (result, is_explained) = diff(&scratch, arguments);
        assert!(result["scale"] != 1.0 && !is_explained, "{arguments}: {result}");
    }
}
