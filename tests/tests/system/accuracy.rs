//! The figures that a profile gives are the true ones.

use system_tests::agent::{Agent, share_in_kernel};
use system_tests::process::Run;
use system_tests::scratch::Scratch;
use system_tests::{Steal, assert_near, redis, servers};

#[test]
fn two_functions_that_burn_three_to_one_come_out_so_and_samples_match_cpu_time() {
    let (scratch, steal) = (Scratch::with("split"), Steal::from_now());
    let (profile, finished) = scratch.record("-F 999 -- ./split 3");
    steal.assert_samples_match(profile.total(), finished.stdout.trim().parse().unwrap());
    let (three, one) = (profile.share("main;three"), profile.share("main;one"));
    println!("{three:.3} and {one:.3}");
    assert_near("the larger share", three, 0.75, 0.03);
    assert_near("the smaller share", one, 0.25, 0.03);
}

#[test]
fn stock_redis_has_named_and_whole_stacks_that_are_walked_in_bpf() {
    let scratch = Scratch::default();
    let server = redis::server(&scratch);
    let _load = redis::load(&scratch);
    let agent = Agent::start(&scratch, "", &format!("--pid {}", server.pid()));
    let (warm, later) = (agent.wait_for_samples(300), agent.wait_for_samples(600));

    let top =
        scratch.run(&format!("profctl top --pid {} --format json", server.pid())).finish().json();
    let samples = top["samples"].as_f64().unwrap();
    let share = |name: &str, in_kernel: bool| {
        let row = top["rows"]
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"] == name && row["kernel"] == in_kernel);
        row.map_or(0.0, |row| row["total_samples"].as_f64().unwrap() / samples)
    };
    assert!(share("aeMain", false) > 0.9 && share("processCommand", false) > 0.1, "{top}");
    assert!(share("do_syscall_64", true) > 0.05, "{top}");
    let (whole, in_kernel) =
        (1.0 - top["incomplete"].as_f64().unwrap() / samples, share_in_kernel(&warm, &later));
    println!("{samples} samples, {whole:.4} whole, {in_kernel:.4} walked in BPF once warm");
    assert!(whole >= 0.99 && in_kernel >= 0.95 && top["lost"] == 0, "{later}");
}

#[test]
fn stock_servers_under_load_have_whole_stacks() {
    for (start, function) in [
        (servers::postgresql as fn(&Scratch) -> servers::Loaded, "PostgresMain"),
        (servers::nginx, "ngx_process_events_and_timers"),
        (servers::tokio, "tokio::runtime::*"),
        (servers::stripped_go, "net/http.(*conn).serve"),
    ] {
        let scratch = Scratch::default();
        let loaded = start(&scratch);
        let (profile, _) = scratch.record(&format!("-d 2 --children -p {}", loaded.server.pid()));
        assert!(
            profile.share(function) > 0.5 && profile.whole_share() >= 0.99,
            "{function}:\n{profile}{}",
            profile.with("[incomplete]")
        );
    }
}
