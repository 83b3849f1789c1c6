//! Splits samples by the service that they belong to.

use std::collections::BTreeMap;

use profiler_model::{Kind, Labels, Sample};

/// The length of a container's id as `docker ps` shows it.
const SHORT_ID: usize = 12;

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub struct Service<'a> {
    pub name: &'a str,
    pub container_id: &'a str,
    pub pod_uid: &'a str,
    /// The names of the pod, of its namespace and of the container.
    pod_names: [&'a str; 3],
}

impl<'a> Service<'a> {
    /// Its container, else its unit, else its process.
    fn of(labels: &'a Labels) -> Self {
        let unit = labels.unit.strip_suffix(".service").unwrap_or(&labels.unit);
        // The name of a kernel worker goes on with its CPU and its work.
        let process = labels.process_name().split('/').next().unwrap_or_default();
        let names = [labels.container_id.get(..SHORT_ID).unwrap_or_default(), unit, process];
        let name = names.into_iter().find(|name| !name.is_empty()).unwrap_or("unnamed");
        Self {
            name,
            container_id: &labels.container_id,
            pod_uid: &labels.pod_uid,
            pod_names: [&labels.pod, &labels.namespace, &labels.container],
        }
    }

    /// `names` are the protocol's for the service, the host, the ids of the container and the pod, and
    /// `pod_names`. What is configured overrides them.
    pub fn labels(
        &self,
        names: [&str; 7],
        configured: &BTreeMap<String, String>,
    ) -> BTreeMap<String, String> {
        let host = nix::sys::utsname::uname()
            .map_or(String::new(), |host| host.nodename().to_string_lossy().into());
        let own = names.into_iter().zip(
            [self.name, &host, self.container_id, self.pod_uid].into_iter().chain(self.pod_names),
        );
        let mut labels = BTreeMap::from_iter(
            own.map(|(name, value)| (name.into(), value.into())).chain(configured.clone()),
        );
        labels.retain(|_, value: &mut String| !value.is_empty());
        labels
    }
}

/// Each part is a profile of its own. The flag tells waits from CPU samples.
pub fn split(samples: &[Sample]) -> BTreeMap<(Service<'_>, bool), Vec<&Sample>> {
    let mut services = BTreeMap::<_, Vec<_>>::new();
    for sample in samples {
        services
            .entry((Service::of(&sample.labels), sample.kind == Kind::OffCpu))
            .or_default()
            .push(sample);
    }
    services
}
