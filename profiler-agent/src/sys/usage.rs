//! What a process costs, with its children, as `/proc` tells it.

use std::collections::BTreeMap;
use std::fs;
use std::time::Duration;

/// `USER_HZ`, which is the same on every architecture that the profiler supports.
const TICK: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, Default)]
pub struct Usage {
    pub cpu: Duration,
    /// A child counts with its own pages, and not with the files that it maps.
    pub resident_bytes: u64,
    /// The most that the process itself has had.
    pub own_peak_bytes: u64,
    pub descriptors: usize,
    pub threads: usize,
    pub map_bytes: u64,
    /// Maps, programs and links.
    pub bpf_objects: usize,
    /// The kernel counts it only while someone asks it to.
    pub bpf_time: Duration,
}

fn field(text: &str, name: &str) -> Option<u64> {
    text.lines().find_map(|line| line.strip_prefix(name)?.split_whitespace().next()?.parse().ok())
}

fn each_file(directory: String, name: &str) -> Vec<String> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| fs::read_to_string(format!("{}{name}", entry.path().display())).ok())
        .collect()
}

/// Its own, and that of the children that it has waited for.
fn cpu(pid: &str) -> Duration {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
    let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(4);
    TICK * ticks.filter_map(|ticks| ticks.parse::<u32>().ok()).sum::<u32>()
}

impl Usage {
    /// `pid` may be `self`.
    pub fn of(pid: &str) -> Self {
        let bytes = |pid: &str, name| {
            1024 * field(
                &fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default(),
                name,
            )
            .unwrap_or(0)
        };
        let threads = each_file(format!("/proc/{pid}/task"), "/children");
        let children = threads.iter().flat_map(|children| children.split_whitespace());
        let descriptors = each_file(format!("/proc/{pid}/fdinfo"), "");
        // Several descriptors may be of one object.
        let by_id = |id, name| {
            BTreeMap::from_iter(
                descriptors.iter().filter_map(|info| Some((field(info, id)?, field(info, name)?))),
            )
        };
        let (maps, programs) = (by_id("map_id:", "memlock:"), by_id("prog_id:", "run_time_ns:"));
        Self {
            cpu: cpu(pid) + children.clone().map(cpu).sum::<Duration>(),
            resident_bytes: bytes(pid, "VmRSS:")
                + children.map(|child| bytes(child, "RssAnon:")).sum::<u64>(),
            own_peak_bytes: bytes(pid, "VmHWM:"),
            descriptors: descriptors.len(),
            threads: threads.len(),
            map_bytes: maps.values().sum(),
            bpf_objects: maps.len() + programs.len() + by_id("link_id:", "link_id:").len(),
            bpf_time: Duration::from_nanos(programs.values().sum()),
        }
    }
}
