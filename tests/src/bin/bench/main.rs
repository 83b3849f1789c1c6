//! `make bench`: measures the product beside its peers, in one run. `ONLY=NAME` picks benchmarks.

mod bpf_time;
mod series;
mod walk;

const BENCHMARKS: [(&str, fn()); 1] = [("walk", walk::run)];

fn main() {
    let wanted = Vec::from_iter(std::env::args().skip(1));
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(
        wanted.iter().all(|name| names.contains(&name.as_str())),
        "the benchmarks are {names:?}"
    );
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| wanted == name) {
            println!("\n== {name}");
            run();
        }
    }
}
