//! `make bench`: measures the product beside its peers, in one run. `ONLY=NAME` picks the
//! benchmarks whose names start so.

mod allocations;
mod answers;
mod calls;
mod cost;
mod files;
mod history;
mod languages;
mod replay;
mod series;
mod soak;
mod stalls;
mod start;
mod waits;
mod whole;

use cost::Workload;
use system_tests::languages::Language;

const BENCHMARKS: [(&str, fn()); 33] = [
    ("cost-40-frames", || cost::compare(Workload::forty_frames())),
    ("cost-redis", || cost::compare(Workload::redis())),
    ("cost-postgresql", || cost::compare(Workload::postgresql())),
    ("cost-python", || cost::compare(Workload::python())),
    ("cost-java", || cost::compare(Workload::forty_frames_of(Language::Java))),
    ("cost-node", || cost::compare(Workload::forty_frames_of(Language::Node))),
    ("cost-c-build", || cost::compare(Workload::c_build(0))),
    ("cost-c-rebuild", || cost::compare(Workload::c_build(1))),
    ("cost-rustc", || cost::alone(Workload::rust_build())),
    ("cost-chromium", || cost::alone(Workload::chromium())),
    ("runtime-frames", cost::runtimes::run),
    ("start", start::run),
    ("replay", replay::run),
    ("whole", whole::run),
    ("languages-named", languages::named),
    ("languages-peers", languages::peers),
    ("languages-churn", languages::churn),
    ("waits", waits::run),
    ("pollers", cost::quiet::pollers),
    ("idle", cost::quiet::idle),
    ("stalls-found", stalls::found),
    ("stalls-healthy", stalls::healthy),
    ("user-call", calls::user_function),
    ("kernel-call", calls::kernel_function),
    ("wide-glob", calls::wide_glob),
    ("malloc", allocations::run),
    ("files", files::run),
    ("disk", history::disk),
    ("day", history::day),
    ("views", history::views),
    ("uvicorn", answers::uvicorn),
    ("stripped", answers::stripped_postgresql),
    ("soak", soak::run),
];

fn main() {
    profiler_agent::become_worker_if_asked();
    let wanted = Vec::from_iter(std::env::args().skip(1));
    let names = BENCHMARKS.map(|(name, _)| name);
    assert!(
        wanted.iter().all(|wanted| names.iter().any(|name| name.starts_with(wanted))),
        "the benchmarks are {names:?}"
    );
    for (name, run) in BENCHMARKS {
        if wanted.is_empty() || wanted.iter().any(|wanted| name.starts_with(wanted)) {
            println!("\n== {name}");
            run();
        }
    }
}
