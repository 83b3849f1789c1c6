//! `profctl diff`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use profiler_model::formats::folded::marked;
use profiler_model::formats::svg;
use profiler_model::time::format_duration;
use profiler_model::views::diff::{Change, Difference, Normalization, changes};
use profiler_model::views::top::{Grouping, Order};
use profiler_model::{Coverage, Detail, Presentation, Totals};
use serde_json::json;

use crate::table::{self, Align, Format};
use crate::{client, notes, one_of, output, selection, shown};

#[derive(clap::Args)]
pub struct Flags {
    /// A file, or a range FROM..TO such as 10m..5m
    before: String,
    /// The same
    after: String,
    /// Scale BEFORE to the covered time of AFTER, to its total, or not at all [default: time, or none for a command that ran to its end]
    #[arg(long, ignore_case = true, value_parser = one_of(&Normalization::ALL, Normalization::name))]
    normalize: Option<Normalization>,
    /// The process on that side, for one that has been restarted
    #[arg(long, value_name = "PID")]
    before_pid: Option<u32>,
    /// The same
    #[arg(long, value_name = "PID")]
    after_pid: Option<u32>,
    /// Also write a flame graph of AFTER, red where it grew and blue where it shrank
    #[arg(short, long, value_name = "FILE.svg")]
    output: Option<PathBuf>,
    /// How many rows to print; 0 means all [default: 30 in a table, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    rows: Option<usize>,
    /// What a row stands for [default: function, and site in a table of waits or memory]
    #[arg(long, ignore_case = true, value_parser = one_of(&[Grouping::Function, Grouping::Site], Grouping::name))]
    by: Option<Grouping>,
    /// Rank by the change in a function itself, or by that with its callees
    #[arg(long, default_value = "self", ignore_case = true, value_parser = one_of(&Order::ALL, Order::name))]
    sort: Order,
    #[command(flatten)]
    shown: shown::Flags,
    #[command(flatten)]
    table: table::Flags,
    #[command(flatten)]
    selection: selection::Flags,
}

impl Flags {
    fn grouping(&self, side: &Totals) -> Grouping {
        let kind = side.iter().next().map(|((kind, ..), _)| *kind);
        self.by.unwrap_or(self.table.default_grouping(kind.unwrap_or_default()))
    }

    /// Also returns whether a range of time was chosen for it.
    fn side(&self, text: &str, pid: Option<u32>, agent: &client::Flags) -> Result<(Totals, bool)> {
        // A path like ../a.profcap has two dots as well.
        let range = text.split_once("..").filter(|(from, to)| {
            !from.is_empty() && !to.starts_with('/') && !Path::new(text).exists()
        });
        let flags = match range {
            Some((from, to)) => {
                self.selection.with_range(from, if to.is_empty() { "now" } else { to })
            }
            None => self.selection.with_file(text.as_ref()),
        };
        let (input, mut selection) = flags.open(agent)?;
        selection.pids = pid.map_or(selection.pids, |pid| vec![pid]);
        let totals =
            crate::empty::some_totals(&input, &selection, Detail::Folded, Presentation::default())?;
        notes::gaps(&input, &selection, &totals.coverage);
        Ok((totals, selection.names_a_time()))
    }
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let open = |path| {
        [&flags.before, &flags.after]
            .iter()
            .try_for_each(|side| output::require_distinct(path, side.as_ref()))?;
        flags.selection.output(path)
    };
    let output = flags.output.as_deref().map(open).transpose()?;
    let (before, before_is_range) =
        flags.side(&flags.before, flags.before_pid, agent).context("BEFORE")?;
    let (after, after_is_range) =
        flags.side(&flags.after, flags.after_pid, agent).context("AFTER")?;
    let [was, is] = [&before, &after].map(|side| side.coverage.event_name().unwrap_or("time"));
    anyhow::ensure!(
        was == is,
        "BEFORE counts {was} and AFTER counts {is}; export both as folded stacks, and compare those"
    );
    let has_times = before.coverage.covered_ns > 0 && after.coverage.covered_ns > 0;
    // A command that does the same work sooner would make all that did not change look slower.
    let is_fixed_work = (before.coverage.is_whole_run || after.coverage.is_whole_run)
        && !(before_is_range || after_is_range);
    if is_fixed_work && flags.normalize.is_none() {
        eprintln!(
            "profctl: BEFORE is not scaled, because a command that ran to its end does the same work however long it takes; to compare rates, pass --normalize time"
        );
    }
    let normalization = flags.normalize.unwrap_or(if has_times && !is_fixed_work {
        Normalization::Time
    } else {
        Normalization::None
    });
    let scale = normalization.scale(&before, &after)?;
    let shown = |presentation: Presentation| [&before, &after].map(|side| presentation.apply(side));
    if let Some(output) = output {
        let ([before, after], title) =
            (shown(flags.shown.presentation(true)), format!("{} to {}", flags.before, flags.after));
        output.write(|out| {
            svg::write_difference(&before, scale, &after, flags.shown.layout(&title), out)
        })?;
    }
    if flags.output.as_deref().is_some_and(output::is_standard) {
        return Ok(());
    }
    let is_table = flags.table.format == Format::Table;
    let [before, after] = shown(flags.shown.for_table(flags.grouping(&after), is_table));
    let mut rows = changes([&before, &after], scale, flags.grouping(&after), flags.sort);
    if is_table {
        rows.sort_by_key(|row| (!row.by(flags.sort).is_real, !row.total.is_real));
    }
    rows.truncate(flags.table.row_limit(flags.rows));
    print([&before, &after], (normalization, scale), &rows, flags)
}

fn print(
    sides: [&Totals; 2],
    (normalization, scale): (Normalization, f64),
    rows: &[Change],
    flags: &Flags,
) -> Result<()> {
    match flags.table.format {
        Format::Json => {
            let [before, after] = sides.map(|side| json!({"samples": side.sum().count, "total_ns": side.sum().nanos, "covered_ns": side.coverage.covered_ns, "resolution_ns": side.coverage.resolution_ns}));
            let row = |row: &Change| json!({"name": row.name, "kernel": row.in_kernel, "before_self_ns": row.own.amounts[0], "after_self_ns": row.own.amounts[1], "before_total_ns": row.total.amounts[0], "after_total_ns": row.total.amounts[1], "self_is_significant": row.own.is_real, "total_is_significant": row.total.is_real});
            table::print_json(&table::with_weight_names(
                json!({"before": before, "after": after, "scale": scale, "is_significant": Difference::of_sums(sides, scale).is_real, "event": sides[1].coverage.event_name(), "rows": Vec::from_iter(rows.iter().map(row))}),
                &sides[1].coverage,
            ))
        }
        Format::Csv => {
            let cells = |row: &Change| {
                let [[a, b], [c, d]] = [row.own, row.total]
                    .map(|difference| difference.amounts.map(|nanos| nanos.to_string()));
                [row.name.clone(), row.in_kernel.to_string(), a, b, c, d]
            };
            table::print_csv(
                [
                    "name",
                    "kernel",
                    "before_self_ns",
                    "after_self_ns",
                    "before_total_ns",
                    "after_total_ns",
                ]
                .map(|name| table::weight_name(name, &sides[1].coverage)),
                rows.iter().map(cells),
            )
        }
        Format::Table => {
            let [before, after] = sides.map(|side| match side.coverage.covered_ns {
                0 => side.describe(),
                covered => format!("{} in {}", side.describe(), format_duration(covered)),
            });
            let change = describe(Difference::of_sums(sides, scale), &sides[1].coverage);
            let quantity = if sides[1].coverage.counts_bytes() { "memory" } else { "time" };
            let (how, measure) = (normalization.name(), flags.sort.name());
            writeln!(
                std::io::stdout(),
                "Before: {before}\nAfter:  {after}\nChange: {change}\nBelow is {measure} {quantity}, with BEFORE scaled by {scale:.3} (--normalize {how}). A change marked ~ is within sampling noise.\n"
            )?;
            let header =
                ["BEFORE", "AFTER", "CHANGE", "WITH CALLEES", "", flags.grouping(sides[1]).name()]
                    .map(str::to_uppercase);
            table::print_columns(
                Align::Right,
                [header]
                    .into_iter()
                    .chain(rows.iter().map(|row| cells(row, flags.sort, &sides[1].coverage))),
            )
        }
    }
}

fn signed(difference: Difference, coverage: &Coverage) -> String {
    let [before, after] = difference.amounts;
    let noise = if difference.is_real || before == after { "" } else { "~" };
    format!(
        "{noise}{}{}",
        if after < before { "-" } else { "+" },
        coverage.amount(difference.size())
    )
}

fn describe(sums: Difference, coverage: &Coverage) -> String {
    let [before, after] = sums.amounts.map(|amount| amount as f64);
    let verdict = if sums.is_real { "" } else { ", which is within sampling noise" };
    format!(
        "{} ({:+.1}%) in all{verdict}",
        signed(sums, coverage),
        100.0 * (after - before) / before.max(1.0)
    )
}

fn cells(row: &Change, order: Order, coverage: &Coverage) -> [String; 6] {
    let [before, after] = row.by(order).amounts;
    let ratio = match (before, after) {
        (0, 0) => String::new(),
        (0, _) => "new".into(),
        (_, 0) => "gone".into(),
        _ => format!("x{:.2}", after as f64 / before as f64),
    };
    let [change, with_callees] =
        [row.by(order), row.total].map(|difference| signed(difference, coverage));
    [
        coverage.amount(before),
        coverage.amount(after),
        change,
        with_callees,
        ratio,
        marked(&row.name, row.in_kernel),
    ]
}
