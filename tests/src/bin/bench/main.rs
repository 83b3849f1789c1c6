//! `make bench`: measures the product beside its peers, in one run. `ONLY=NAME` picks benchmarks.

mod bpf_time;
mod calls;
mod cost;
mod files;
mod history;
mod replay;
mod series;
mod waits;
mod walk;
mod whole;

const BENCHMARKS: [(&str, fn()); 11] = [
    ("walk", walk::run),
    ("cost", cost::run),
    ("replay", replay::run),
    ("whole", whole::run),
    ("waits", waits::run),
    ("user-call", calls::user_function),
    ("kernel-call", calls::kernel_function),
    ("wide-glob", calls::wide_glob),
    ("files", files::run),
    ("disk", history::disk),
    ("day", history::day),
];

fn main() {
    profiler_agent::become_worker_if_asked();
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
