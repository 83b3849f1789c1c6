//! The processes in a result.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use profiler_model::Totals;
use profiler_proto::v1;

const MAX_TARGETS: usize = 10_000;

pub fn busiest_first(totals: &Totals) -> Vec<v1::Target> {
    let mut targets = BTreeMap::new();
    for ((_, labels, _), weight) in totals.iter() {
        let target =
            targets.entry((labels.pid, labels.process_name())).or_insert_with(|| v1::Target {
                pid: labels.pid,
                comm: labels.process_name().into(),
                cgroup: labels.cgroup.to_string(),
                unit: labels.unit.to_string(),
                container_id: labels.container_id.to_string(),
                pod_uid: labels.pod_uid.to_string(),
                ..v1::Target::default()
            });
        target.samples += weight.count;
        target.weight_ns += weight.nanos;
    }
    let mut targets = Vec::from_iter(targets.into_values());
    targets.sort_by_key(|target| Reverse(target.weight_ns));
    targets.truncate(MAX_TARGETS);
    targets
}
