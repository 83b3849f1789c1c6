//! The verdict of the soak benchmark.

use system_tests::assert_near;
use system_tests::generated::Random;
use system_tests::growth::{EARLIEST_START, MAX_MIB, MINUTES, WARM_UP_MINUTES, mib_in_all};

/// A steep warm-up, a history file that grows by 10 MiB an hour, 1 MiB of noise, and one minute in which queries never pause.
fn series(leak_an_hour: f64, start: usize) -> Vec<f64> {
    let mut random = Random(start as u64);
    Vec::from_iter((0..MINUTES).map(|minute| {
        let noise = random.below(1000) as f64 / 1000.0 + if minute == 118 { 25.0 } else { 0.0 };
        let file = minute.min((start + minute) % 60) as f64 / 6.0;
        let leak = leak_an_hour * minute as f64 / 60.0;
        40.0 + minute.min(WARM_UP_MINUTES) as f64 + file + leak + noise
    }))
}

#[test]
fn a_leak_of_2_mib_an_hour_fails_the_soak_and_noise_does_not_whenever_it_starts() {
    for start in EARLIEST_START..60 {
        let [flat, leaking] = [0.0, 2.0].map(|leak| mib_in_all(&series(leak, start), start));
        assert!(flat < MAX_MIB && leaking > MAX_MIB, "{flat} and {leaking}");
        assert_near("the leak", leaking, 3.0, 0.9);
    }
}
