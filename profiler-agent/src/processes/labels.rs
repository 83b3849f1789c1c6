//! What a cgroup's path tells about the processes in it.

use std::num::NonZero;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use lru::LruCache;

use super::pods::{PodIndex, PodNames};
use crate::blocking;
use crate::sys::cgroup;

const MAX_CGROUPS: NonZero<usize> = NonZero::new(8 << 10).unwrap();
/// The kubelet's directories are read at most this often, and for a container's name only while that is new.
/// A pod's sandbox never gets one.
const READ_PODS_AGAIN: Duration = Duration::from_millis(200);
const WAIT_FOR_NAME: Duration = Duration::from_secs(30);

/// What is unknown is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Placement {
    pub cgroup: String,
    pub unit: String,
    pub container_id: String,
    pub pod_uid: String,
    pub names: PodNames,
}

impl Placement {
    pub fn of_path(cgroup: &str) -> Self {
        let innermost = |recognise: fn(&str) -> Option<String>| {
            cgroup.rsplit('/').find_map(recognise).unwrap_or_default()
        };
        Self {
            cgroup: cgroup.into(),
            unit: innermost(unit),
            container_id: innermost(container_id),
            pod_uid: innermost(pod_uid),
            names: PodNames::default(),
        }
    }
}

fn unit(part: &str) -> Option<String> {
    [".service", ".scope"].iter().any(|ending| part.ends_with(ending)).then(|| part.into())
}

/// The id alone, or as in `docker-ID.scope`, `cri-containerd-ID.scope` and `a.slice:crio:ID`.
fn container_id(part: &str) -> Option<String> {
    // conmon watches a container from outside, under that container's id.
    let id = part
        .trim_end_matches(".scope")
        .rsplit(['-', ':'])
        .next()
        .filter(|_| !part.contains("conmon"))?;
    (id.len() == 64 && id.bytes().all(|byte| byte.is_ascii_hexdigit())).then(|| id.into())
}

/// As in `podUID`, or `kubepods-burstable-podUID.slice`, where systemd needs `_` for `-`.
fn pod_uid(part: &str) -> Option<String> {
    let uid = part.rsplit_once("pod")?.1.split(['.', ':']).next()?.replace('_', "-");
    // A static pod has a plain hash for its uid.
    let digits = uid.replace('-', "");
    (digits.len() == 32 && digits.bytes().all(|byte| byte.is_ascii_hexdigit())).then_some(uid)
}

pub struct Placements {
    /// By cgroup id, each with when it was first seen.
    known: LruCache<u64, (Arc<Placement>, Instant)>,
    /// See [`PodIndex::read`].
    pub kubelet_logs: PathBuf,
    pods: Option<(PodIndex, Instant)>,
}

impl Default for Placements {
    fn default() -> Self {
        Self { known: LruCache::unbounded(), kubelet_logs: PathBuf::new(), pods: None }
    }
}

struct NotFound;

impl Placements {
    pub fn of(&mut self, cgroup_id: u64, pid: crate::ids::Pid) -> Arc<Placement> {
        if self.known.len() > MAX_CGROUPS.get() {
            self.known.pop_lru();
        }
        // perf's samples have no cgroup, and their pids may be of another host.
        if cgroup_id == 0 {
            return Arc::default();
        }
        let find = || {
            // Opening by id takes CAP_DAC_READ_SEARCH. The process may have moved since its sample.
            let of_process =
                || cgroup::of_process(pid).filter(|path| cgroup::id_of(path) == Some(cgroup_id));
            let path = cgroup::of_id(cgroup_id).or_else(of_process).ok_or(NotFound)?;
            Ok((Placement::of_path(&path.to_string_lossy()).into(), Instant::now()))
        };
        let (placement, seen) = match self.known.try_get_or_insert_mut(cgroup_id, find) {
            Ok(known) => known,
            // The failure is not remembered, because another of the cgroup's processes may still tell.
            Err(NotFound) => return Arc::default(),
        };
        if !placement.pod_uid.is_empty()
            && placement.names.container.is_empty()
            && seen.elapsed() < WAIT_FOR_NAME
        {
            if self
                .pods
                .as_ref()
                .is_none_or(|(_, read)| *read < *seen || read.elapsed() >= READ_PODS_AGAIN)
            {
                let logs = self.kubelet_logs.clone();
                let index =
                    blocking::list(self.kubelet_logs.clone(), move || PodIndex::read(&logs));
                self.pods = Some((index.unwrap_or_default(), Instant::now()));
            }
            let names = self
                .pods
                .as_ref()
                .and_then(|(index, _)| index.find(&placement.container_id, &placement.pod_uid));
            if let Some(names) = names.filter(|names| **names != placement.names) {
                Arc::make_mut(placement).names = names.clone();
            }
        }
        Arc::clone(placement)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_cgroup_drivers_give_the_same_container_and_pod() {
        let (id, uid) = ("ab".repeat(32), "0f1e2d3c-1111-2222-3333-444455556666");
        let slice = format!("kubepods-burstable-pod{}.slice", uid.replace('-', "_"));
        for path in [
            format!("/kubepods/burstable/pod{uid}/{id}"),
            format!("/kubepods.slice/{slice}/cri-containerd-{id}.scope"),
            format!("/system.slice/containerd.service/{slice}:cri-containerd:{id}"),
        ] {
            let found = Placement::of_path(&path);
            assert_eq!((&found.container_id, &*found.pod_uid), (&id, uid), "{path}");
        }
        assert_eq!(
            Placement::of_path(&format!("/machine.slice/libpod-conmon-{id}.scope")).container_id,
            ""
        );
    }

    #[test]
    fn the_unit_is_the_innermost_service_or_scope() {
        let unit = |path| Placement::of_path(path).unit;
        assert_eq!(unit("/system.slice/nginx.service/workers"), "nginx.service");
        assert_eq!(
            unit("/user.slice/user@1000.service/app.slice/backup.service"),
            "backup.service"
        );
        assert_eq!(unit("/system.slice"), "");
    }
}
