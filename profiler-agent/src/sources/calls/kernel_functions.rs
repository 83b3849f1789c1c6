//! Which kernel functions a glob means.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};

use anyhow::{Result, ensure};

use super::pattern::Pattern;
use crate::sys::{kallsyms, probes};

/// A probe on one of these can run inside the lock that it needs, or inside another probe.
const NEVER_PREFIXES: [&str; 16] = [
    "raw_spin",
    "raw_read_",
    "raw_write_",
    "rcu",
    "srcu_",
    "lock_acquire",
    "lock_release",
    "lockdep_",
    "preempt_",
    "migrate_disable",
    "migrate_enable",
    "bpf_prog_",
    "bpf_trampoline",
    "ftrace_",
    "fprobe_",
    "rethook_",
];
const NEVER_PARTS: [&str; 8] = [
    "spin_lock",
    "spin_unlock",
    "spin_trylock",
    "_lock_slowpath",
    "rcu_read_",
    "kprobe",
    "kretprobe",
    "osq_",
];

pub struct KernelFunction {
    pub name: String,
    pub address: u64,
    /// Why it will not be probed.
    pub refusal: Option<&'static str>,
}

fn is_dangerous(name: &str) -> bool {
    let name = name.trim_start_matches('_');
    NEVER_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
        || NEVER_PARTS.iter().any(|part| name.contains(part))
}

/// A system call also goes by its name without the architecture, as in `sys_nanosleep`.
fn short_name(name: &str) -> Option<&str> {
    name.strip_prefix(crate::arch::SYSTEM_CALL_PREFIX).filter(|rest| rest.starts_with("sys_"))
}

fn is_function(symbol: &kallsyms::Symbol) -> bool {
    !symbol.name.contains(".cold") && symbol.module != Some("[bpf]")
}

pub fn find(glob: &str) -> Result<Vec<KernelFunction>> {
    let mut pattern = Pattern::new(glob)?;
    let mut found = Vec::new();
    kallsyms::for_each(|symbol| {
        let kallsyms::Symbol { name, address, .. } = symbol;
        if is_function(&symbol)
            && (pattern.matches(name) || short_name(name).is_some_and(|name| pattern.matches(name)))
        {
            let refusal =
                is_dangerous(name).then_some("lock, RCU and tracing internals are never probed");
            found.push(KernelFunction { name: name.into(), address, refusal });
        }
    });
    if found.is_empty() {
        kallsyms::for_each(|symbol| {
            if is_function(&symbol) {
                pattern.consider(short_name(symbol.name).unwrap_or(symbol.name))
            }
        });
        return Err(pattern.no_match("in the kernel"));
    }
    ensure!(
        found[0].address != 0,
        "/proc/kallsyms shows no addresses; grant CAP_SYSLOG, and lower kernel.kptr_restrict to 1"
    );
    let mut addresses = HashSet::new();
    found.retain(|function| addresses.insert(function.address));
    Ok(found)
}

/// Marks what ftrace cannot trace, since one such function fails a whole kprobe_multi link.
pub fn mark_untraceable(functions: &mut [KernelFunction]) {
    let Some(list) = probes::traceable_functions() else { return };
    let mut missing: HashSet<_> = functions.iter().map(|function| function.name.clone()).collect();
    for line in BufReader::new(list).lines().map_while(Result::ok) {
        missing.remove(line.split(' ').next().unwrap_or_default());
    }
    for function in functions.iter_mut().filter(|function| missing.contains(&function.name)) {
        function.refusal.get_or_insert("the kernel does not offer it for tracing");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn locks_and_rcu_are_refused_and_their_namesakes_are_not() {
        for name in [
            "_raw_spin_lock_irqsave",
            "_raw_read_lock",
            "__rcu_read_unlock",
            "rcu_core",
            "native_queued_spin_lock_slowpath",
        ] {
            assert!(is_dangerous(name), "{name}");
        }
        for name in
            ["raw_sendmsg", "mutex_lock", "ext4_block_bitmap", "lock_sock_nested", "migrate_pages"]
        {
            assert!(!is_dangerous(name), "{name}");
        }
    }
}
