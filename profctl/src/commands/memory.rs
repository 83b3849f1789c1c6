//! `profctl memory`.

use std::io::Write;
use std::ops::Range;

use anyhow::{Result, ensure};
use bytesize::ByteSize;
use profiler_model::text::printable;
use profiler_model::time::UnixNanos;
use profiler_model::views::resident::{Footprint, Footprints, oom_kills};
use profiler_model::{Kind, Sample};
use serde_json::{Value, json};

use crate::input::Input;
use crate::table::{self, Align, EventFormat};
use crate::{client, empty, notes, selection};

const USUAL_RANGE_NS: u64 = 3_600_000_000_000;
const CHART_CELLS: u64 = 30;
const BARS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];

#[derive(clap::Args)]
#[command(mut_arg("since", |since| since.help(selection::since_help("an hour"))))]
#[command(mut_arg("kind", |kind| kind.hide(true)))]
pub struct Flags {
    /// How many processes to print; 0 means all [default: 15 in a table, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    rows: Option<usize>,
    /// How to print the result
    #[arg(long, default_value = "table", ignore_case = true)]
    format: EventFormat,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    flags.selection.refuse_kind("memory shows only resident memory")?;
    let (input, asked) = flags.selection.open(agent)?;
    ensure!(
        input.usual_kind() != Kind::Memory,
        "the file is a recording of allocations; read it with `profctl top`"
    );
    input.require_recorded(Kind::Resident)?;
    let mut selection = asked.clone();
    if let Input::Agent(_) = input {
        selection
            .since
            .get_or_insert(asked.until.unwrap_or_else(UnixNanos::now).minus(USUAL_RANGE_NS));
    }
    let kills = oom_kills(&input, &selection)?;
    let Footprints { mut processes, coverage, .. } = Footprints::read(&input, &selection, &kills)?;
    notes::gaps(&input, &asked, &coverage);
    let Some(range) = coverage.range.filter(|_| !processes.is_empty()) else {
        let mistake = empty::mistaken_selector(&input, &selection)?;
        anyhow::bail!(mistake.unwrap_or(
            "no process that was chosen had 4 MiB or more in this range; widen --since".into()
        ));
    };
    let is_table = flags.format == EventFormat::Table;
    processes.truncate(table::row_limit(flags.rows, is_table.then_some(15)));
    match flags.format {
        EventFormat::Json => table::print_json(&json!({
            "from": range.start,
            "until": range.end,
            "rows": Vec::from_iter(processes.iter().map(process_json)),
            "oom_kills": Vec::from_iter(kills.iter().map(kill_json)),
        })),
        EventFormat::Table => print(&processes, &kills, &range),
    }
}

pub fn process_json(process: &Footprint) -> Value {
    let labels = &process.labels;
    json!({
        "pid": labels.pid,
        "process": labels.process_name(),
        "unit": &*labels.unit,
        "first_bytes": process.first(),
        "last_bytes": process.last(),
        "peak_bytes": process.peak(),
        "growth_bytes": process.growth(),
        "grew_most_at": process.steepest(),
    })
}

pub fn kill_json(kill: &Sample) -> Value {
    let labels = &kill.labels;
    json!({"time": kill.time, "pid": labels.pid, "process": labels.process_name(), "unit": &*labels.unit, "peak_bytes": kill.weight.nanos})
}

/// The bars run from nothing to the process's peak. A cell is blank where the process has no reading.
fn chart(process: &Footprint, range: &Range<UnixNanos>) -> String {
    let (step, peak) = (range.end.since(range.start).div_ceil(CHART_CELLS), process.peak().max(1));
    let bar = |cell: u64| {
        let (from, until) = (range.start.plus(cell * step), range.start.plus((cell + 1) * step));
        let inside =
            process.levels.iter().filter(|(during, _)| during.start < until && from <= during.end);
        let level = inside.map(|(_, bytes)| *bytes as f64 / peak as f64).reduce(f64::max);
        level.map_or(' ', |level| BARS[(level * (BARS.len() - 1) as f64).round() as usize])
    };
    (0..CHART_CELLS).map(bar).collect()
}

fn print(processes: &[Footprint], kills: &[Sample], range: &Range<UnixNanos>) -> Result<()> {
    const MAX_KILLS: usize = 10;
    let mut out = std::io::stdout();
    let second = |time| table::moment(time).rsplit_once('.').unwrap_or_default().0.to_string();
    for kill in kills.iter().take(MAX_KILLS) {
        let (when, who) =
            (kill.time.map(second).unwrap_or_default(), kill.labels.describe_process());
        writeln!(
            out,
            "{when}  The OOM killer ended {}, at {}.",
            printable(&who),
            ByteSize(kill.weight.nanos)
        )?;
    }
    if kills.len() > MAX_KILLS {
        writeln!(out, "{} more kills came before those.", kills.len() - MAX_KILLS)?;
    }
    writeln!(out, "Resident memory from {} to {}.\n", second(range.start), second(range.end))?;
    let row = |process: &Footprint| {
        let sign = if process.growth() < 0 { "-" } else { "+" };
        [
            format!("{sign}{}", ByteSize(process.growth().unsigned_abs())),
            ByteSize(process.last()).to_string(),
            ByteSize(process.peak()).to_string(),
            chart(process, range),
            process.steepest().map(second).unwrap_or_default(),
            process.labels.describe_process(),
        ]
    };
    let header = ["GROWTH", "LAST", "PEAK", "OVER TIME", "GREW MOST", "PROCESS"].map(String::from);
    table::print_columns(Align::Right, [header].into_iter().chain(processes.iter().map(row)))?;
    eprintln!("\nTo see where one of them allocates: sudo profctl record --memory --pid PID");
    Ok(())
}
