//! `profctl doctor`.

use std::process::ExitCode;

use anyhow::Result;
use profiler_agent::sources::calls::kernel_backends;
use profiler_agent::sources::waits;
use profiler_agent::sys::checks::{self, Check, Verdict};
use profiler_agent::sys::{LoadOptions, Programs, probes};
use serde_json::json;

use crate::client;
use crate::table::{self, Align, Format};

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    table: table::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<ExitCode> {
    let is_blocked = |checks: &[Check]| {
        checks.iter().any(|check| matches!(check.verdict, Verdict::Blocked { .. }))
    };
    let mut checks = checks::all(false);
    if !is_blocked(&checks) {
        checks.extend(programs());
    }
    let limited =
        |name, text: &str| from_text(text, |finding, remedy| Check::limited(name, finding, remedy));
    match agent.connect().and_then(|agent| agent.status()) {
        Ok(status) => {
            checks.push(Check::works(
                "agent",
                format!("version {} samples {}", status.version, status.scope),
            ));
            checks.extend(status.runtimes.iter().map(
                |runtime| match super::status::describe_runtime(runtime) {
                    text if runtime.problem.is_empty() => Check::works("runtime", text),
                    text => limited("runtime", &text),
                },
            ));
        }
        Err(error) => checks.push(limited("agent", &format!("{error:#}"))),
    }
    let rows = checks.iter().cloned().map(|Check { name, finding, verdict }| match verdict {
        Verdict::Works => [name.into(), "ok".into(), finding, String::new()],
        Verdict::Limited { remedy } => [name.into(), "limited".into(), finding, remedy],
        Verdict::Blocked { remedy } => [name.into(), "blocked".into(), finding, remedy],
    });
    match flags.table.format {
        Format::Csv => table::print_csv(["name", "verdict", "finding", "remedy"], rows),
        Format::Json => {
            let row = |[name, verdict, finding, remedy]: [String; 4]| json!({"name": name, "verdict": verdict, "finding": finding, "remedy": remedy});
            table::print_json(&json!({"rows": Vec::from_iter(rows.map(row))}))
        }
        Format::Table => {
            let lines = rows.flat_map(|[name, verdict, finding, remedy]| {
                let fix = (!remedy.is_empty())
                    .then(|| [String::new(), String::new(), format!("Fix: {remedy}")]);
                [[verdict, name, finding]].into_iter().chain(fix)
            });
            table::print_columns(Align::Left, lines)
        }
    }?;
    Ok(if is_blocked(&checks) { ExitCode::FAILURE } else { ExitCode::SUCCESS })
}

/// Loads the real programs with nothing in scope, so no process is observed.
fn programs() -> Vec<Check> {
    let loaded = Programs::load(&LoadOptions::default())
        .and_then(|programs| programs.sampler().map(|_| programs));
    let programs = match loaded {
        Ok(programs) => programs,
        Err(error) => {
            return vec![from_text(&format!("{error:#}"), |finding, remedy| {
                Check::blocked("programs", finding, remedy)
            })];
        }
    };
    let feature = |name, is_there, [yes, no, remedy]: [&str; 3]| {
        if is_there { Check::works(name, yes) } else { Check::limited(name, no, remedy) }
    };
    let backends = kernel_backends(&programs.loader);
    let findings = backends.iter().map(|(backend, result)| match result {
        Ok(()) => format!("{backend:?} works").to_lowercase(),
        Err(reason) => reason.to_string(),
    });
    let finding = Vec::from_iter(findings).join(", and ");
    vec![
        Check::works("programs", "the kernel accepts the BPF programs"),
        feature(
            "waits",
            waits::can_record(),
            ["waits can be recorded", waits::CANNOT_RECORD, waits::KERNEL_FOR_WAITS],
        ),
        feature(
            "kernel_functions",
            backends.iter().any(|(_, result)| result.is_ok()),
            [&finding, &finding, "use a kernel built with CONFIG_KPROBE_EVENTS=y"],
        ),
        feature(
            "user_functions",
            probes::event_source("uprobe").is_some(),
            [
                "the kernel has uprobes",
                "the kernel has no uprobes",
                "use one built with CONFIG_UPROBE_EVENTS=y",
            ],
        ),
    ]
}

/// Errors read "cause; remedy".
fn from_text(text: &str, check: impl FnOnce(&str, &str) -> Check) -> Check {
    let (finding, remedy) =
        text.split_once("; ").unwrap_or((text, "run again with --log-level debug"));
    check(finding, remedy)
}
