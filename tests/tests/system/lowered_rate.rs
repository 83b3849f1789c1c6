//! The kernel's limit on the rate of samples. The guest needs the machine to itself, since a stalled emulator misses samples.

use system_tests::guest::Guest;
use system_tests::scratch::Scratch;

#[test]
fn cpu_time_stays_right_when_the_kernels_limit_on_the_rate_is_lowered() {
    let scratch = Scratch::with("split");
    let run = "profiler-agent -F 999 >/dev/null 2>&1 & until profctl status >/dev/null 2>&1; do kill -0 $!; sleep 0.5; done
        echo 250 >/proc/sys/kernel/perf_event_max_sample_rate
        split 5 >&2 & wait $!
        until profctl top --pid $! --since 2s >/dev/null 2>&1; [ $? != 0 ] && profctl top --pid $! --format json 2>/dev/null; do sleep 1; done";
    let back = "echo 100000 >/proc/sys/kernel/perf_event_max_sample_rate
        until profctl status | grep -q 'at 999 Hz'; do sleep 0.5; done; profctl status";
    let mut guest = Guest::new(&scratch, "6.1");
    let results = guest
        .program("split")
        .step("run", run)
        .step("status", "profctl status")
        .step("back", back)
        .run();
    let (sampled, charged) = (
        results["run"].json()["rows"]
            .as_array()
            .unwrap()
            .iter()
            .map(|row| row["self_ns"].as_f64().unwrap())
            .sum::<f64>()
            / 1e9,
        results["run"].stderr.trim().parse().unwrap(),
    );
    // A guest also charges the time for which its emulated CPU stood still.
    system_tests::assert_near("the sampled time", sampled, charged, 0.3 * charged);
    assert!(
        results["status"].stdout.contains("sampling at 250 Hz, not 999"),
        "{:?}",
        results["status"]
    );
    assert!(!results["back"].ok().stdout.contains("not 999"), "{:?}", results["back"]);
}
