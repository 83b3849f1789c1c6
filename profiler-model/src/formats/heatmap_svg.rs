//! Draws a heat map. It holds no name from any profiled program.

use std::io::Write;

use anyhow::Result;

use crate::Kind;
use crate::time::UnixNanos;
use crate::views::heatmap::{CELL_NS, Heatmap, ROWS};

const CELL_HEIGHT: usize = 8;
const WIDTH: usize = 1100;
const LEFT: usize = 70;
const TOP: usize = 50;
/// Between two labels on the time axis.
const LABEL_WIDTH: usize = 90;

pub fn write(map: &Heatmap, kind: Kind, out: &mut dyn Write) -> Result<()> {
    let seconds = map.seconds();
    let at = |second: i64| UnixNanos(second.saturating_mul(1_000_000_000));
    let cell_width = (WIDTH / seconds.clone().count().max(1)).clamp(2, 24);
    let (plot_width, bottom) = (cell_width * seconds.clone().count(), TOP + ROWS * CELL_HEIGHT);
    let (width, height) = ((LEFT + plot_width + LABEL_WIDTH).max(720), bottom + 40);
    writeln!(
        out,
        r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" font-family="sans-serif" font-size="12">"#
    )?;
    writeln!(out, r#"<rect width="100%" height="100%" fill="white"/>"#)?;
    let (from, most) = (at(seconds.start).local("%F %T %Z"), map.coverage.amount(map.most()));
    writeln!(
        out,
        r#"<text x="{LEFT}" y="28" font-size="14">From {from}. The darkest cell holds {most} of {}.</text>"#,
        map.coverage.event_name().map_or(kind.quantity(), |_| "the event")
    )?;
    writeln!(
        out,
        r##"<rect x="{LEFT}" y="{TOP}" width="{plot_width}" height="{}" fill="none" stroke="#ccc"/>"##,
        ROWS * CELL_HEIGHT
    )?;
    for row in (0..=ROWS).step_by(10) {
        writeln!(
            out,
            r#"<text x="{}" y="{}" text-anchor="end">{} ms</text>"#,
            LEFT - 6,
            bottom - row * CELL_HEIGHT + 4,
            milliseconds(row)
        )?;
    }
    let most = map.most() as f64;
    for (column, second) in seconds.enumerate() {
        let (x, clock) = (LEFT + column * cell_width, at(second).local("%T"));
        if column % LABEL_WIDTH.div_ceil(cell_width) == 0 {
            writeln!(out, r#"<text x="{x}" y="{}">{clock}</text>"#, bottom + 18)?;
        }
        for (row, nanos) in
            map.column(second).into_iter().enumerate().filter(|(_, nanos)| *nanos > 0)
        {
            let (y, opacity) =
                (bottom - (row + 1) * CELL_HEIGHT, 0.08 + 0.92 * nanos as f64 / most);
            let start = at(second).plus(row as u64 * CELL_NS.unsigned_abs());
            let title = format!("{}: {}", start.local("%T%.3f"), map.coverage.amount(nanos));
            writeln!(
                out,
                r##"<rect x="{x}" y="{y}" width="{cell_width}" height="{CELL_HEIGHT}" fill="#c8321e" opacity="{opacity:.2}"><title>{title}</title></rect>"##
            )?;
        }
    }
    Ok(writeln!(out, "</svg>")?)
}

fn milliseconds(row: usize) -> i64 {
    row as i64 * CELL_NS / 1_000_000
}
