//! `profctl top`.

mod draw;
mod keys;
mod live;
mod report;
mod sites;

use std::io::IsTerminal;

use anyhow::Result;
use profiler_model::views::top::{Grouping, Order, Question, Ranking};
use profiler_model::{Detail, Frame, FrameKind, Kind, Presentation, Selection, Source, Totals};

use crate::input::Input;
use crate::table::{self, Format};
use crate::{client, empty, notes, one_of, selection, shown};

#[derive(clap::Args)]
#[command(mut_arg("threads", |threads| threads.help("The same as --by thread")))]
pub struct Flags {
    /// Print once, even on a terminal
    #[arg(long)]
    once: bool,
    /// How many rows to print; 0 means all [default: 30 in a table, else all]
    #[arg(short = 'n', long, value_name = "ROWS")]
    rows: Option<usize>,
    /// What a row stands for [default: function, and site in a table of waits or memory]
    #[arg(long, ignore_case = true, value_parser = one_of(&Grouping::ALL, Grouping::name))]
    by: Option<Grouping>,
    /// Rank by the time in a function itself, or by that with its callees [default: self, and total for waits]
    #[arg(long, ignore_case = true, value_parser = one_of(&Order::ALL, Order::name))]
    sort: Option<Order>,
    #[command(flatten)]
    shown: shown::Flags,
    #[command(flatten)]
    table: table::Flags,
    #[command(flatten)]
    selection: selection::Flags,
}

impl Flags {
    fn question(&self, kind: Kind) -> Question {
        let usual =
            if self.shown.threads { Grouping::Thread } else { self.table.default_grouping(kind) };
        let grouping = self.by.unwrap_or(usual);
        // Every wait ends in the same few frames of the scheduler.
        let order =
            self.sort.unwrap_or(if kind == Kind::OffCpu { Order::Total } else { Order::Own });
        let presentation = self.shown.for_table(grouping, self.table.format == Format::Table);
        Question { grouping, presentation, order, most: self.table.row_limit(self.rows) }
    }
}

pub fn run(flags: &Flags, agent: &client::Flags) -> Result<()> {
    let (input, selection) = flags.selection.open(agent)?;
    let (format, question) = (flags.table.format, flags.question(selection.kind));
    if flags.once || format != Format::Table || !std::io::stdout().is_terminal() {
        if (question.grouping, selection.kind) == (Grouping::Site, Kind::OffCpu) {
            return sites::print(&input, &selection, format, question.most);
        }
        let table = ranked(&input, &selection, question)?;
        notes::gaps(&input, &selection, &table.coverage);
        return report::Report { table, kind: selection.kind, grouping: question.grouping }
            .print(format);
    }
    // An idle process may get busy while the view is open. One that does not exist will not.
    let is_live = matches!(input, Input::Agent(_));
    if empty::missing_process(&input, &selection).is_some() {
        empty::some_totals(&input, &selection, Detail::Labels, Presentation::default())?;
    }
    let (chosen, presentation) = (flags.selection.clone(), flags.shown.presentation(true));
    let most = flags.table.row_limit(flags.rows.or(Some(0)));
    live::View::new(selection.kind, Question { most, ..question }).run(
        is_live,
        move |(kind, detail)| {
            empty::some_totals(
                &input,
                &Selection { kind, ..chosen.selection(&input)? },
                detail,
                presentation,
            )
        },
    )
}

fn ranked(input: &Input, selection: &Selection, question: Question) -> Result<Ranking> {
    let table = input.rank(selection, question)?;
    if table.rows.is_empty() {
        return Err(empty::why(input, selection, &table.coverage));
    }
    // Only the stacks tell whose code has no names.
    if !selection.is_long() && table.rows.iter().any(|row| row.name == Frame::UNKNOWN) {
        let mut with_jit = Totals::default();
        input.read(selection, Detail::Totals, &mut |mut block| {
            block.samples.retain(|sample| {
                sample.stack.frames.iter().any(|frame| frame.kind == FrameKind::Jit)
            });
            with_jit.add(block);
            Ok(())
        })?;
        notes::advice(&with_jit);
    }
    Ok(table)
}
