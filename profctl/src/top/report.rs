//! The content of `top`, and its printed forms.

use std::io::Write;

use anyhow::Result;
use profiler_model::formats::folded::KERNEL_SUFFIX;
use profiler_model::time::format_duration;
use profiler_model::views::top::{Grouping, Order, Row, rows};
use profiler_model::{Coverage, Kind, Totals, Weight};
use serde_json::json;

use crate::table::{self, Align, Format, percent};

pub struct Report {
    pub rows: Vec<Row>,
    pub sum: Weight,
    kind: Kind,
    grouping: Grouping,
    coverage: Coverage,
    incomplete: u64,
    description: String,
}

impl Report {
    pub fn new(totals: &Totals, kind: Kind, grouping: Grouping, order: Order) -> Self {
        Self {
            rows: rows(totals, grouping, order),
            sum: totals.sum(),
            description: totals.describe(),
            kind,
            grouping,
            coverage: totals.coverage.clone(),
            incomplete: totals.sum_where(|stack| stack.outcome.is_incomplete()).count,
        }
    }

    pub fn limited_to(mut self, rows: usize) -> Self {
        self.rows.truncate(rows);
        self
    }

    pub fn summary(&self) -> String {
        let Self { sum, coverage, .. } = self;
        let mut text = self.description.clone();
        if let Some(range) = &coverage.range {
            let things = if self.kind == Kind::Cpu { "CPUs" } else { "threads" };
            let cpus = sum.nanos as f64 / coverage.covered_ns.max(1) as f64;
            let (from, until) = (range.start.local("%T"), range.end.local("%T"));
            text += &format!(
                " in {} ({cpus:.2} {things}), {from} to {until}",
                format_duration(coverage.covered_ns)
            );
        }
        text + &format!(". {} incomplete, {} lost.", self.incomplete, coverage.total_lost())
    }

    pub fn header(&self) -> [String; 5] {
        ["SELF%", "SELF", "TOTAL%", "TOTAL", self.grouping.name()].map(str::to_uppercase)
    }

    pub fn cells(&self, row: &Row) -> [String; 5] {
        let share = |weight: Weight| percent(weight.nanos, self.sum.nanos);
        let suffix = if row.in_kernel { KERNEL_SUFFIX } else { "" };
        let [own, total] = [row.own, row.total];
        [
            share(own),
            format_duration(own.nanos),
            share(total),
            format_duration(total.nanos),
            format!("{}{suffix}", row.name),
        ]
    }

    pub fn print(&self, format: Format) -> Result<()> {
        match format {
            Format::Table => {
                writeln!(std::io::stdout(), "{}\n", self.summary())?;
                table::print_columns(
                    Align::Right,
                    [self.header()].into_iter().chain(self.rows.iter().map(|row| self.cells(row))),
                )
            }
            Format::Json => table::print_json(&self.as_json()),
            Format::Csv => {
                let cells = |Row { name, in_kernel, own, total }: &Row| {
                    let [a, b, c, d] = [own.count, total.count, own.nanos, total.nanos]
                        .map(|number| number.to_string());
                    [name.clone(), a, b, c, d, in_kernel.to_string()]
                };
                table::print_csv(
                    ["name", "self_samples", "total_samples", "self_ns", "total_ns", "kernel"],
                    self.rows.iter().map(cells),
                )
            }
        }
    }

    fn as_json(&self) -> serde_json::Value {
        let row = |row: &Row| {
            json!({
                "name": row.name,
                "self_samples": row.own.count,
                "total_samples": row.total.count,
                "self_ns": row.own.nanos,
                "total_ns": row.total.nanos,
                "kernel": row.in_kernel,
            })
        };
        let range = self.coverage.range.as_ref();
        json!({
            "kind": self.kind.name(),
            "from": range.map(|range| range.start),
            "until": range.map(|range| range.end),
            "covered_ns": self.coverage.covered_ns,
            "samples": self.sum.count,
            "lost": self.coverage.total_lost(),
            "incomplete": self.incomplete,
            "rows": Vec::from_iter(self.rows.iter().map(row)),
        })
    }
}
