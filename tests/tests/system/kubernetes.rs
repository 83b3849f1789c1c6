//! The DaemonSet: its manifest against the schema, and its container under runc in a guest.

use serde::Deserialize;
use serde_json::{Value, json};
use system_tests::folded::Folded;
use system_tests::guest::Guest;
use system_tests::process::Run;
use system_tests::project;
use system_tests::scratch::Scratch;

fn shipped(name: &str) -> String {
    std::fs::read_to_string(project().join("deploy").join(name)).unwrap()
}

fn object(kind: &str) -> Value {
    let text = shipped("kubernetes.yaml");
    let mut objects = serde_yaml::Deserializer::from_str(&text)
        .map(|document| Value::deserialize(document).unwrap());
    objects.find(|object| object["kind"] == kind).unwrap()
}

#[test]
fn the_manifest_fits_the_kubernetes_schema_and_a_misspelled_one_does_not() {
    let scratch = Scratch::default();
    let validate = |text: String| {
        scratch.write("manifest.yaml", text);
        let tools = project().join("target/tools/kubernetes-validate");
        let mut command = scratch.command(tools.join("bin/kubernetes-validate"));
        command.env("PYTHONPATH", &tools).args(["--strict", "manifest.yaml"]).finish()
    };
    assert_eq!(validate(shipped("kubernetes.yaml")).ok().stdout.matches("INFO").count(), 3);
    assert_ne!(validate(shipped("kubernetes.yaml").replace("hostPID", "hostPid")).status, Some(0));
}

/// What a container runtime gives any container.
fn container(root: &str, arguments: Value, cgroup: &str) -> Value {
    json!({
        "ociVersion": "1.0.2",
        "root": {"path": root},
        "process": {"args": arguments, "cwd": "/", "env": ["PATH=/usr/bin:/bin"], "user": {"uid": 0, "gid": 0}},
        "mounts": [
            {"destination": "/proc", "type": "proc", "source": "proc"},
            {"destination": "/dev", "type": "tmpfs", "source": "tmpfs"},
            {"destination": "/sys", "type": "sysfs", "source": "sysfs"},
        ],
        "linux": {"cgroupsPath": cgroup, "namespaces": [{"type": "mount"}, {"type": "ipc"}, {"type": "uts"}]},
    })
}

/// Translates the pod as the kubelet and containerd would. Also returns a script that makes its volumes.
fn agent_container(pod: &Value) -> (Value, String) {
    let dockerfile = shipped("Dockerfile");
    let entry = dockerfile.lines().find_map(|line| line.strip_prefix("ENTRYPOINT ")).unwrap();
    let (own, mut spec) = (
        &pod["containers"][0],
        container("/images/agent", serde_json::from_str(entry).unwrap(), "/kubepods/agent"),
    );
    let is_privileged = own["securityContext"]["privileged"] == true;
    for (namespace, is_shared) in [
        ("pid", pod["hostPID"] == true),
        ("network", pod["hostNetwork"] == true),
        ("cgroup", is_privileged),
    ] {
        spec["linux"]["namespaces"]
            .as_array_mut()
            .unwrap()
            .extend((!is_shared).then(|| json!({"type": namespace})));
    }
    let all = Vec::from_iter(caps::all().iter().filter(|_| is_privileged).map(ToString::to_string));
    spec["process"]["capabilities"] = json!({"bounding": all, "effective": all, "permitted": all});
    spec["root"]["readonly"] = own["securityContext"]["readOnlyRootFilesystem"].clone();
    let limit: u64 = own["resources"]["limits"]["memory"]
        .as_str()
        .unwrap()
        .strip_suffix("Gi")
        .unwrap()
        .parse()
        .unwrap();
    spec["linux"]["resources"] = json!({"memory": {"limit": limit << 30}});
    let mut script = String::new();
    for mount in own["volumeMounts"].as_array().unwrap() {
        let volume = pod["volumes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|volume| volume["name"] == mount["name"])
            .unwrap();
        let source = volume["hostPath"]["path"]
            .as_str()
            .map_or(format!("/volumes/{}", mount["name"].as_str().unwrap()), String::from);
        if volume["hostPath"]["type"] != "Directory" {
            script += &format!("mkdir -p {source}\n");
        }
        let access = if mount["readOnly"] == true { "ro" } else { "rw" };
        let bind = json!({"destination": mount["mountPath"], "type": "bind", "source": source, "options": ["rbind", access]});
        spec["mounts"].as_array_mut().unwrap().push(bind);
    }
    (spec, script)
}

/// The namespace, the pod, its container and its workload. The last has directories that no kubelet would make.
const PODS: [[&str; 4]; 3] = [
    ["shop", "cart-7d9f", "web", "sort"],
    ["jobs", "report-1", "main", "frames"],
    ["odd", "<b>", "main", "noreturn"],
];

fn ids(number: usize) -> [String; 2] {
    [format!("0f1e2d3c-1111-2222-3333-44445555666{number}"), format!("ab{number}c").repeat(16)]
}

const ASK: &str = "ask() { runc exec agent profctl \"$@\"; }\n";

#[test]
fn in_a_guest_the_daemonsets_container_names_a_pod_and_still_does_after_that_has_gone() {
    let scratch = Scratch::with("stacks");
    let pod = object("DaemonSet")["spec"]["template"]["spec"].take();
    let (agent, volumes) = agent_container(&pod);
    let mut guest = Guest::new(&scratch, "6.1");
    guest.program("stacks");
    // The images have programs and libraries, and the node has none of those programs.
    scratch.shell(
        "cd root; for image in agent app; do mkdir -p images/$image/usr/bin; cp -r lib lib64 images/$image; done
        mv usr/bin/prof* images/agent/usr/bin; mv usr/bin/stacks images/app/usr/bin",
    );
    guest.program("/usr/sbin/runc").write("/bundles/agent/config.json", agent.to_string());
    guest.write(
        "/volumes/config/agent.yaml",
        object("ConfigMap")["data"]["agent.yaml"].as_str().unwrap(),
    );
    let probe = Vec::from_iter(
        pod["containers"][0]["livenessProbe"]["exec"]["command"]
            .as_array()
            .unwrap()
            .iter()
            .flat_map(Value::as_str),
    );
    let run = |name: &str| {
        format!(
            "runc run --no-pivot -d -b /bundles/{name} {name} </dev/null >>/tmp/{name}.log 2>&1 || cat /tmp/{name}.log >&2\n"
        )
    };
    let start_agent = format!(
        "{}until runc exec agent {} >/dev/null 2>&1; do sleep 1; runc state agent | grep -q running; done\n",
        run("agent"),
        probe.join(" ")
    );
    let mut start = format!("mkdir -p /var/log/pods /var/log/containers\n{volumes}{start_agent}");
    for (number, [namespace, name, own, case]) in PODS.into_iter().enumerate() {
        let [uid, id] = ids(number);
        let mut spec = container(
            "/images/app",
            json!(["stacks", case, "600"]),
            &format!("/kubepods/burstable/pod{uid}/{id}"),
        );
        spec["linux"]["namespaces"]
            .as_array_mut()
            .unwrap()
            .extend(["pid", "network", "cgroup"].map(|kind| json!({"type": kind})));
        guest.write(&format!("/bundles/{case}/config.json"), spec.to_string());
        start += &format!(
            "mkdir -p '/var/log/pods/{namespace}_{name}_{uid}/{own}'\n{}ln -s 0.log '/var/log/containers/{name}_{namespace}_{own}-{id}.log'\n",
            run(case)
        );
    }
    let folded = |selection: &str| {
        format!("{ASK}ask export --since 10m {selection} --focus spin --format folded -o -")
    };
    let gone = format!("for pod in sort frames noreturn; do runc delete -f $pod; done; rm -r /var/log/pods/* /var/log/containers/*
        runc kill agent TERM; sleep 6; runc delete agent\n{start_agent}");
    let results = guest
        .step("start", &format!("{start}sleep 10"))
        .step("live", &folded("--pod cart-7d9f"))
        .step("status", &format!("{ASK}ask status --format json"))
        .step("gone", &gone)
        .step("pod", &folded("--pod 'shop/cart-*'"))
        .step("namespace", &folded("--namespace jobs --container main"))
        .step("pods", &format!("{ASK}ask top --since 10m --by pod --format csv"))
        .step("odd", &folded(&format!("--container {}", &ids(2)[1][..12])))
        .step("slip", &format!("{ASK}ask top --since 10m --pod cart-7d9g"))
        .run();
    ["start", "gone"].iter().for_each(|step| drop(results[*step].ok()));
    // While runc starts, copies of its stacks can fill the ring, and the first samples of a pod then
    // get no copy. The agent counts those, and no other stack may be incomplete.
    let outcomes = &results["status"].ok().json()["outcomes"];
    let without_copy = outcomes["beyond_stack_copy"].as_u64().unwrap_or(0);
    let sort = "_start;..;main;sort;..;compare;spin";
    for (step, path) in [
        ("live", sort),
        ("pod", sort),
        ("namespace", "main;with_alloca"),
        ("odd", "main;ends_in_call"),
    ] {
        let hot = Folded::parse(&results[step].ok().stdout).with("spin");
        let allowed = without_copy.min(hot.total() / 10);
        assert!(hot.count("[incomplete]") <= allowed, "{step}, with {outcomes}:\n{hot}");
        hot.without("[incomplete]").assert_whole("spin", path);
    }
    let rows = results["pods"].ok().stdout;
    let mut names =
        Vec::from_iter(rows.lines().skip(1).map(|line| line.split(',').next().unwrap()));
    names.sort_unstable();
    assert_eq!(names, ["[none]", "jobs/report-1", "shop/cart-7d9f"]);
    assert!(results["slip"].stderr.contains("did you mean cart-7d9f"), "{:?}", results["slip"]);
}
