//! The content of `top`, and its printed forms.

use std::io::Write;

use anyhow::Result;
use profiler_model::formats::folded::marked;
use profiler_model::time::{UnixNanos, format_duration};
use profiler_model::views::top::{Grouping, Ranking, Row};
use profiler_model::{Kind, Weight};
use serde_json::json;

use crate::table::{self, Align, Format, percent};

pub struct Report {
    pub table: Ranking,
    pub kind: Kind,
    pub grouping: Grouping,
}

impl Report {
    pub fn summary(&self) -> String {
        let Ranking { sum, coverage, .. } = &self.table;
        let mut text = coverage.describe(self.kind, *sum);
        if let Some(range) = &coverage.range {
            let things = if self.kind == Kind::Cpu { "CPUs" } else { "threads" };
            let cpus = sum.nanos as f64 / coverage.covered_ns.max(1) as f64;
            let is_today = range.start.local("%F") == UnixNanos::now().local("%F");
            let [from, until] = [range.start, range.end]
                .map(|time| time.local(if is_today { "%T" } else { "%F %T" }));
            let load = if coverage.event.is_empty() {
                format!(" ({cpus:.2} {things})")
            } else {
                String::new()
            };
            text +=
                &format!(" in {}{load}, {from} to {until}", format_duration(coverage.covered_ns));
        }
        if coverage.is_coarse() {
            text += &format!(", from {}", crate::notes::totals_by(coverage));
        }
        text + &format!(". {} incomplete, {} lost.", self.table.incomplete, coverage.total_lost())
    }

    pub fn header(&self) -> [String; 5] {
        ["SELF%", "SELF", "TOTAL%", "TOTAL", self.grouping.name()].map(str::to_uppercase)
    }

    pub fn cells(&self, row: &Row) -> [String; 5] {
        let share = |weight: Weight| percent(weight.nanos, self.table.sum.nanos);
        let [own, total] = [row.own, row.total];
        [
            share(own),
            self.table.coverage.amount(own.nanos),
            share(total),
            self.table.coverage.amount(total.nanos),
            marked(&row.name, row.in_kernel),
        ]
    }

    pub fn print(&self, format: Format) -> Result<()> {
        match format {
            Format::Table => {
                writeln!(std::io::stdout(), "{}\n", self.summary())?;
                table::print_columns(
                    Align::Right,
                    [self.header()]
                        .into_iter()
                        .chain(self.table.rows.iter().map(|row| self.cells(row))),
                )
            }
            Format::Json => table::print_json(&self.as_json()),
            Format::Csv => {
                let cells = |Row { name, in_kernel, own, total }: &Row| {
                    let [a, b, c, d] = [own.count, total.count, own.nanos, total.nanos]
                        .map(|number| number.to_string());
                    [name.clone(), a, b, c, d, in_kernel.to_string()]
                };
                let [own, total] = self.weight_names();
                table::print_csv(
                    ["name", "self_samples", "total_samples", own, total, "kernel"],
                    self.table.rows.iter().map(cells),
                )
            }
        }
    }

    /// A name carries its unit, and a period of cycles is no time.
    fn weight_names(&self) -> [&'static str; 2] {
        if self.table.coverage.event.is_empty() {
            ["self_ns", "total_ns"]
        } else if self.table.coverage.counts_bytes() {
            ["self_bytes", "total_bytes"]
        } else {
            ["self_period", "total_period"]
        }
    }

    pub fn as_json(&self) -> serde_json::Value {
        let [own, total] = self.weight_names();
        let row = |row: &Row| {
            json!({
                "name": row.name,
                "self_samples": row.own.count,
                "total_samples": row.total.count,
                own: row.own.nanos,
                total: row.total.nanos,
                "kernel": row.in_kernel,
            })
        };
        let range = self.table.coverage.range.as_ref();
        json!({
            "kind": self.kind.name(),
            "event": self.table.coverage.event_name(),
            "from": range.map(|range| range.start),
            "until": range.map(|range| range.end),
            "covered_ns": self.table.coverage.covered_ns,
            "resolution_ns": self.table.coverage.resolution_ns,
            "samples": self.table.sum.count,
            "lost": self.table.coverage.total_lost(),
            "incomplete": self.table.incomplete,
            "rows": Vec::from_iter(self.table.rows.iter().map(row)),
        })
    }
}
