//! The names of pods and containers, from the names of the kubelet's log files. No file is opened.
//!
//! The kubelet makes `pods/NAMESPACE_POD_UID` before a pod starts, and `containers/POD_NAMESPACE_CONTAINER-ID.log`
//! just after each of its containers has.

use std::path::Path;

use rustc_hash::FxHashMap;

/// A node runs a few hundred containers.
const MAX_ENTRIES: usize = 20_000;

/// What is unknown is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct PodNames {
    pub pod: String,
    pub namespace: String,
    pub container: String,
}

#[derive(Default)]
pub struct PodIndex {
    /// By the uid of a pod or the id of a container.
    names: FxHashMap<String, PodNames>,
}

/// Kubernetes allows only these characters, so any other name is not the kubelet's.
fn checked(name: &str) -> Option<String> {
    let is_allowed =
        |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.".contains(&byte);
    (!name.is_empty() && name.bytes().all(is_allowed)).then(|| name.into())
}

fn of_pod(entry: &str) -> Option<(String, PodNames)> {
    let [namespace, pod, uid] = Vec::from_iter(entry.split('_')).try_into().ok()?;
    Some((
        uid.into(),
        PodNames { pod: checked(pod)?, namespace: checked(namespace)?, container: String::new() },
    ))
}

fn of_container(entry: &str) -> Option<(String, PodNames)> {
    let (names, id) = entry.strip_suffix(".log")?.rsplit_once('-')?;
    let [pod, namespace, container] =
        Vec::from_iter(names.split('_').map(checked)).try_into().ok()?;
    Some((id.into(), PodNames { pod: pod?, namespace: namespace?, container: container? }))
}

impl PodIndex {
    /// `logs` is the directory that holds `pods` and `containers`. One that is missing counts as empty.
    pub fn read(logs: &Path) -> Self {
        let entries = |directory| {
            let entries = std::fs::read_dir(logs.join(directory)).into_iter().flatten().flatten();
            entries.take(MAX_ENTRIES).filter_map(|entry| entry.file_name().into_string().ok())
        };
        let pods = entries("pods").filter_map(|entry| of_pod(&entry));
        Self {
            names: pods
                .chain(entries("containers").filter_map(|entry| of_container(&entry)))
                .collect(),
        }
    }

    pub fn find(&self, container_id: &str, pod_uid: &str) -> Option<&PodNames> {
        [container_id, pod_uid]
            .into_iter()
            .filter(|key| !key.is_empty())
            .find_map(|key| self.names.get(key))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_container_has_three_names_its_pod_two_and_an_odd_entry_none() {
        let logs = tempfile::tempdir().unwrap();
        for entry in [
            "pods/shop_cart-7d9f_u1",
            "pods/shop_\x1b[31m_u2",
            "pods/lost+found",
            "containers/cart-7d9f_shop_side-car-c1.log",
            "containers/a_b_c_d-c2.log",
        ] {
            std::fs::create_dir_all(logs.path().join(entry)).unwrap();
        }
        let index = PodIndex::read(logs.path());
        let find = |id, uid| {
            index
                .find(id, uid)
                .map(|names| format!("{}/{}/{}", names.namespace, names.pod, names.container))
        };
        assert_eq!(find("c1", "u1").unwrap(), "shop/cart-7d9f/side-car");
        assert_eq!(find("sandbox", "u1").unwrap(), "shop/cart-7d9f/");
        assert_eq!([find("c2", "u2"), find("", "")], [None, None]);
        assert!(PodIndex::read(&logs.path().join("missing")).names.is_empty());
    }
}
