//! Draws a heat map for a terminal. It holds no name from any profiled program.

use std::io::Write;

use anyhow::Result;

use crate::Kind;
use crate::time::UnixNanos;
use crate::views::heatmap::{Heatmap, ROWS};

const LINES: usize = 10;
const SHADES: [char; 5] = [' ', '░', '▒', '▓', '█'];
const NO_DATA: char = '·';
const MARGIN: usize = 8;
/// Between two labels on the time axis.
const LABEL_WIDTH: usize = 12;

/// Several seconds share a column if `width` characters are too few, and a cell then shows the highest of them.
pub fn write(map: &Heatmap, kind: Kind, width: usize, out: &mut dyn Write) -> Result<()> {
    let (seconds, room) =
        (Vec::from_iter(map.seconds()), width.saturating_sub(MARGIN + 1).max(LABEL_WIDTH));
    let (per_column, cell_width) =
        (seconds.len().div_ceil(room).max(1), (room / seconds.len().max(1)).clamp(1, 3));
    let cell = |second: i64, line: usize| -> u64 {
        map.column(second)[line * ROWS / LINES..][..ROWS / LINES].iter().sum()
    };
    let cells = seconds.iter().flat_map(|second| (0..LINES).map(move |line| (*second, line)));
    let Some((second, line)) = cells.max_by_key(|(second, line)| cell(*second, *line)) else {
        return Ok(());
    };
    let most = cell(second, line).max(1);
    for line in (0..LINES).rev() {
        let shade = |column: &[i64]| {
            let highest = column
                .iter()
                .filter(|second| map.has_data(**second))
                .map(|second| cell(*second, line))
                .max();
            let shade = highest.map_or(NO_DATA, |nanos| {
                SHADES[(4.0 * nanos as f64 / most as f64).ceil() as usize]
            });
            std::iter::repeat_n(shade, cell_width)
        };
        writeln!(
            out,
            "{:3} ms │{}",
            line * 1000 / LINES,
            String::from_iter(seconds.chunks(per_column).flat_map(shade))
        )?;
    }
    let at = |second: i64| UnixNanos(second.saturating_mul(1_000_000_000));
    let labelled =
        seconds.iter().step_by(per_column * LABEL_WIDTH / cell_width).take(room / LABEL_WIDTH);
    let axis = String::from_iter(
        labelled.map(|second| format!("{:LABEL_WIDTH$}", format!("╵{}", at(*second).local("%T")))),
    );
    writeln!(out, "{:MARGIN$}{}\n", "", axis.trim_end())?;
    let (amount, quantity) = (
        map.coverage.amount(most),
        map.coverage.event_name().map_or(kind.quantity(), |_| "the event"),
    );
    writeln!(
        out,
        "A column is {per_column} s, and {NO_DATA} marks time with no data. The darkest cell holds {amount} of {quantity}."
    )?;
    let middle = at(second).plus((2 * line as u64 + 1) * 500_000_000 / LINES as u64);
    let middle = if middle.counts_from_boot() {
        format!("@{:.3}", middle.0 as f64 / 1e9)
    } else {
        middle.local("%FT%T%.3f")
    };
    Ok(writeln!(
        out,
        "To see it, give `profctl top` the same selection and --at {middle} --window 100ms."
    )?)
}
