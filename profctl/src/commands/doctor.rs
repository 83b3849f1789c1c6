//! `profctl doctor`.

use std::process::ExitCode;

use anyhow::Result;
use profiler_agent::kernel::checks::{self, Check, Verdict};
use profiler_agent::kernel::{LoadOptions, Programs, Scope};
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
        checks.push(verifier());
    }
    checks.push(match agent.connect().and_then(|agent| agent.status()) {
        Ok(status) => {
            Check::works("agent", format!("version {} samples {}", status.version, status.scope))
        }
        Err(error) => {
            from_error(&error, |finding, remedy| Check::limited("agent", finding, remedy))
        }
    });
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
fn verifier() -> Check {
    let options = LoadOptions {
        scope: &Scope::default(),
        ring_bytes: 4096,
        max_processes: 1,
        max_table_pages: 1,
    };
    match Programs::load(&options) {
        Ok(_) => Check::works("programs", "the kernel accepts the BPF programs"),
        Err(error) => {
            from_error(&error, |finding, remedy| Check::blocked("programs", finding, remedy))
        }
    }
}

/// Errors read "cause; remedy".
fn from_error(error: &anyhow::Error, check: impl FnOnce(&str, &str) -> Check) -> Check {
    let text = format!("{error:#}");
    let (finding, remedy) =
        text.split_once("; ").unwrap_or((&text, "run again with --log-level debug"));
    check(finding, remedy)
}
