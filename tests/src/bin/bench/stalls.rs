//! How often the first row of `profctl stalls` is right, and how often a healthy service gets a row.

use std::time::Duration;

use system_tests::incidents;
use system_tests::scratch::Scratch;

const RUNS: usize = 10;
const HEALTHY_FOR: Duration = Duration::from_mins(10);

/// `INCIDENTS` may hold some of the names, with commas between.
fn chosen() -> impl Iterator<Item = (&'static str, incidents::Start)> {
    let names = std::env::var("INCIDENTS").ok();
    incidents::ALL.into_iter().filter(move |(name, _)| {
        names.as_ref().is_none_or(|names| names.split(',').any(|wanted| wanted == *name))
    })
}

pub fn found() {
    for (name, start) in chosen() {
        let scratch = Scratch::default();
        let mut incident = start(&scratch);
        let mut run = |_| {
            let agent = incident.watch(&scratch);
            let row =
                incident.strike(&scratch, &agent).inspect_err(|error| println!("{name}: {error}"));
            agent.stop();
            std::fs::remove_dir_all(scratch.path("history")).unwrap();
            row.ok()
        };
        let right = Vec::from_iter((0..RUNS).filter_map(&mut run));
        let example =
            right.first().map(|row| format!(", as in {} {}", row["function"], row["why"]));
        println!("{name}: right in {} of {RUNS} runs{}", right.len(), example.unwrap_or_default());
    }
}

pub fn healthy() {
    for (name, start) in chosen() {
        let scratch = Scratch::default();
        let incident = start(&scratch);
        let agent = incident.watch(&scratch);
        std::thread::sleep(HEALTHY_FOR);
        agent.wait_for_all_until_now();
        let rows = incident.stalls(&scratch, "--since 1h");
        println!("{name}: {} rows in {HEALTHY_FOR:?}", rows.len());
        rows.iter().take(5).for_each(|row| {
            println!(
                "    {} {} ns {} {}",
                row["time"], row["duration_ns"], row["function"], row["why"]
            )
        });
    }
}
