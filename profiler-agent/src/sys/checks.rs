//! What this kernel and these privileges allow, and how to get the rest.

use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Result, bail};
use caps::{CapSet, Capability};

use super::version::Version;
use super::{btf, cgroup, perf};

const LOCKDOWN: &str = "/sys/kernel/security/lockdown";
pub(super) const LOCKDOWN_REMEDY: &str =
    "boot with lockdown=integrity, since a running kernel cannot lower it";

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    Works,
    /// Profiling works with less.
    Limited {
        remedy: String,
    },
    Blocked {
        remedy: String,
    },
}

#[derive(Clone, Debug)]
pub struct Check {
    pub name: &'static str,
    pub finding: String,
    pub verdict: Verdict,
}

impl Check {
    pub fn works(name: &'static str, finding: impl Into<String>) -> Self {
        Self { name, finding: finding.into(), verdict: Verdict::Works }
    }

    pub fn limited(
        name: &'static str,
        finding: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { name, finding: finding.into(), verdict: Verdict::Limited { remedy: remedy.into() } }
    }

    pub fn blocked(
        name: &'static str,
        finding: impl Into<String>,
        remedy: impl Into<String>,
    ) -> Self {
        Self { name, finding: finding.into(), verdict: Verdict::Blocked { remedy: remedy.into() } }
    }
}

pub fn all(allow_unsafe_kernel: bool) -> Vec<Check> {
    let version = kernel_version(allow_unsafe_kernel);
    vec![
        version,
        type_information(),
        bpf(),
        lockdown(),
        perf_events(),
        other_processes(),
        kernel_names(),
        cgroups(),
    ]
}

/// Fails on the first check that blocks profiling, and logs those that limit it.
pub fn require(allow_unsafe_kernel: bool) -> Result<()> {
    let checks = all(allow_unsafe_kernel);
    for Check { finding, verdict, .. } in &checks {
        if let Verdict::Blocked { remedy } = verdict {
            bail!("{finding}; {remedy}");
        }
    }
    for Check { finding, verdict, .. } in &checks {
        if let Verdict::Limited { remedy } = verdict {
            tracing::warn!("{finding}; {remedy}");
        }
    }
    Ok(())
}

/// A setting under `/proc/sys/kernel`.
pub fn sysctl(name: &str) -> Option<i64> {
    fs::read_to_string(format!("/proc/sys/kernel/{name}")).ok()?.trim().parse().ok()
}

/// Those of `wanted` that this process lacks, joined for a message.
fn lacking(wanted: &[Capability]) -> Option<String> {
    use Capability::*;
    let has = |capability| caps::has_cap(None, CapSet::Effective, capability).unwrap_or(false);
    // These were split off from CAP_SYS_ADMIN, which still stands in for them.
    let implied = |capability| {
        matches!(capability, CAP_BPF | CAP_PERFMON | CAP_CHECKPOINT_RESTORE) && has(CAP_SYS_ADMIN)
    };
    let missing = wanted.iter().filter(|capability| !has(**capability) && !implied(**capability));
    let names: Vec<_> = missing.map(Capability::to_string).collect();
    (!names.is_empty()).then(|| names.join(" and "))
}

fn kernel_version(allow_unsafe: bool) -> Check {
    const NAME: &str = "kernel";
    match Version::running() {
        Some(version) if version.can_freeze() => {
            let finding =
                format!("Linux {version} has a bug by which sampling can freeze the host");
            let remedy = "upgrade to 6.1.36, 6.3.10 or later";
            if allow_unsafe {
                return Check::limited(NAME, finding, remedy);
            }
            Check::blocked(
                NAME,
                finding,
                format!("{remedy}, or for a patched build pass --allow-unsafe-kernel"),
            )
        }
        Some(version) if version.is_older_than_supported() && lacks_bpf_loop() => Check::blocked(
            NAME,
            format!("Linux {version} is too old: it has no bpf_loop, with which stacks are walked"),
            "upgrade to 6.1.36 or later",
        ),
        Some(version) => Check::works(NAME, format!("Linux {version}")),
        None => Check::limited(
            NAME,
            "the kernel's version is unreadable",
            "make sure it is 6.1.36 or later",
        ),
    }
}

/// A kernel whose BTF cannot be read is left to the check of that.
fn lacks_bpf_loop() -> bool {
    btf::function_ids(&["bpf_loop"]).is_ok_and(|ids| ids == [None])
}

fn lockdown() -> Check {
    const NAME: &str = "lockdown";
    // The file lists all modes, with the current one in brackets.
    let modes = fs::read_to_string(LOCKDOWN).unwrap_or_default();
    match modes.split(['[', ']']).nth(1) {
        Some("confidentiality") => Check::blocked(
            NAME,
            "kernel lockdown is in confidentiality mode, in which BPF may not read kernel memory",
            LOCKDOWN_REMEDY,
        ),
        Some(mode) => Check::works(NAME, format!("the mode is {mode}")),
        None => Check::works(NAME, "the kernel shows none"),
    }
}

fn type_information() -> Check {
    if Path::new(btf::PATH).exists() {
        return Check::works("btf", "the kernel describes its types");
    }
    let remedy = "mount /sys, and use a kernel built with CONFIG_DEBUG_INFO_BTF=y";
    Check::blocked("btf", format!("the kernel has no BTF at {}", btf::PATH), remedy)
}

fn bpf() -> Check {
    match lacking(&[Capability::CAP_BPF, Capability::CAP_PERFMON]) {
        None => Check::works("bpf", "this process may load tracing programs"),
        Some(names) => Check::blocked(
            "bpf",
            format!("loading BPF needs {names}"),
            "run with sudo, or grant that",
        ),
    }
}

fn perf_events() -> Check {
    const NAME: &str = "perf_events";
    let Err(error) = perf::probe() else { return Check::works(NAME, "per-CPU events open") };
    let finding = format!("cannot open a perf event: {error}");
    let remedy = match (sysctl("perf_event_paranoid"), lacking(&[Capability::CAP_SYS_ADMIN])) {
        (None, _) => "use a kernel built with CONFIG_PERF_EVENTS=y".into(),
        (Some(level @ 3..), Some(_)) => {
            format!(
                "kernel.perf_event_paranoid is {level}, so grant CAP_SYS_ADMIN or lower it to 2"
            )
        }
        _ if lacking(&[Capability::CAP_PERFMON]).is_some() => {
            "run with sudo, or grant CAP_PERFMON".into()
        }
        _ => "allow perf_event_open in the seccomp profile or security module".to_string(),
    };
    Check::blocked(NAME, finding, remedy)
}

fn other_processes() -> Check {
    use Capability::*;
    const NAME: &str = "processes";
    let remedy = "run with sudo, or grant that";
    if let Some(names) = lacking(&[CAP_SYS_PTRACE, CAP_DAC_READ_SEARCH]) {
        return Check::limited(
            NAME,
            format!("without {names}, other users' programs may have no names"),
            remedy,
        );
    }
    match lacking(&[CAP_CHECKPOINT_RESTORE]) {
        Some(names) => {
            Check::limited(NAME, format!("without {names}, deleted binaries have no names"), remedy)
        }
        None => Check::works(NAME, "the files of any process can be read"),
    }
}

fn kernel_names() -> Check {
    const NAME: &str = "kernel_names";
    // Hidden addresses read as zero. So may those of per-CPU data, which comes first.
    let first_function = File::open("/proc/kallsyms").ok().and_then(|file| {
        BufReader::new(file).lines().map_while(Result::ok).find(|line| line.contains(" T "))
    });
    let remedy = match first_function {
        Some(line) if !line.starts_with("0000000000000000") => {
            return Check::works(NAME, "/proc/kallsyms shows addresses");
        }
        None => "use a kernel built with CONFIG_KALLSYMS=y, and do not mask /proc/kallsyms",
        Some(_) if sysctl("kptr_restrict") == Some(2) => "lower kernel.kptr_restrict from 2 to 1",
        Some(_) => "run with sudo, or grant CAP_SYSLOG",
    };
    Check::limited(
        NAME,
        "kernel frames have no names, because /proc/kallsyms shows no addresses",
        remedy,
    )
}

fn cgroups() -> Check {
    match cgroup::mount() {
        Some(mount) => Check::works("cgroups", format!("cgroup v2 is at {}", mount.display())),
        None => {
            let finding = "cgroup v2 is not mounted, so samples have no cgroup, unit or container";
            Check::limited("cgroups", finding, "mount it at /sys/fs/cgroup")
        }
    }
}
