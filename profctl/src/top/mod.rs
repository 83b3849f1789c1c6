//! `profctl top`.

mod draw;
mod live;
mod report;
mod sites;

use std::io::IsTerminal;

use anyhow::Result;
use profiler_model::views::top::{Grouping, Order, Ranking};
use profiler_model::{Detail, FrameKind, Kind, Selection, Source, Totals};

use crate::input::Input;
use crate::table::{self, Format};
use crate::{client, empty, notes, one_of, selection};

#[derive(clap::Args)]
pub struct Flags {
    /// Print once, even on a terminal
    #[arg(long)]
    once: bool,
    /// How many rows to print; 0 means all [default: 30 in a table, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    rows: Option<usize>,
    /// What a row stands for [default: function, and site in a table of waits]
    #[arg(long, ignore_case = true, value_parser = one_of(&Grouping::ALL, Grouping::name))]
    by: Option<Grouping>,
    /// Rank by the time in a function itself, or by that with its callees [default: self, and total for waits]
    #[arg(long, ignore_case = true, value_parser = one_of(&Order::ALL, Order::name))]
    sort: Option<Order>,
    #[command(flatten)]
    table: table::Flags,
    #[command(flatten)]
    selection: selection::Flags,
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let (input, selection) = flags.selection.open(agent)?;
    let format = flags.table.format;
    let by = flags.by.unwrap_or(flags.table.default_grouping(selection.kind));
    // Every wait ends in the same few frames of the scheduler.
    let order =
        flags.sort.unwrap_or(if selection.kind == Kind::Cpu { Order::Own } else { Order::Total });
    if flags.once || format != Format::Table || !std::io::stdout().is_terminal() {
        if (by, selection.kind) == (Grouping::Site, Kind::OffCpu) {
            return sites::print(&input, &selection, format, flags.table.row_limit(flags.rows));
        }
        let table = ranked(&input, &selection, by, order, flags.table.row_limit(flags.rows))?;
        notes::gaps(&input, &selection, &table.coverage);
        return report::Report { table, kind: selection.kind, grouping: by }.print(format);
    }
    // An idle process may get busy while the view is open. One that does not exist will not.
    let is_live = matches!(input, Input::Agent(_));
    if empty::missing_process(&input, &selection).is_some() {
        empty::some_totals(&input, &selection, Detail::Labels)?;
    }
    let selection_flags = flags.selection.clone();
    let view =
        live::View::new(selection.kind, by, order, flags.table.row_limit(flags.rows.or(Some(0))));
    view.run(is_live, move |detail| {
        empty::some_totals(&input, &selection_flags.selection(&input)?, detail)
    })
}

fn ranked(
    input: &Input,
    selection: &Selection,
    grouping: Grouping,
    order: Order,
    most: usize,
) -> Result<Ranking> {
    if let Input::Agent(agent) = input
        && grouping == Grouping::Function
        && !selection.looks_at_stacks()
    {
        let table = agent.functions(selection, order, most)?;
        if table.rows.is_empty() {
            return Err(empty::why(input, selection, &table.coverage));
        }
        // Only the stacks tell whose code has no names.
        if !selection.is_long()
            && table.rows.iter().any(|row| row.name == profiler_model::Frame::UNKNOWN)
        {
            notes::advice(&input.totals(selection, Detail::Totals)?);
        }
        return Ok(table);
    }
    Ok(tabulated(input, selection, grouping)?.ranked(order, most))
}

/// The stacks are added to the table in batches, so that not all of them are held at once.
fn tabulated(input: &Input, selection: &Selection, grouping: Grouping) -> Result<Ranking> {
    const STACKS_IN_A_BATCH: usize = 100_000;
    let (mut table, mut batch) = (Ranking::default(), Totals::default());
    // The advice is about generated code, and weighs all of its stacks together.
    let mut with_jit = Totals::default();
    let mut add = |batch: Totals| {
        table.add(Ranking::new(&batch, grouping));
        let mut block = batch.into_block();
        block
            .samples
            .retain(|sample| sample.stack.frames.iter().any(|frame| frame.kind == FrameKind::Jit));
        with_jit.add(block);
    };
    input.read(selection, grouping.needs(), &mut |block| {
        batch.add(block);
        if batch.len() >= STACKS_IN_A_BATCH {
            add(std::mem::take(&mut batch));
        }
        Ok(())
    })?;
    add(batch);
    if table.rows.is_empty() {
        return Err(empty::why(input, selection, &table.coverage));
    }
    notes::advice(&with_jit);
    Ok(table)
}
