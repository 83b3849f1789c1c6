//! Draws the live view of `top`.

use profiler_model::text::printable;
use profiler_model::views::top::{self, Order};
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, Wrap};

use super::live::View;

const BAR_CELLS: u64 = 10;
const KEYS: &str =
    " q quit  w CPU or waits  s self  t total  b group by  / search  enter callers  space pause";
const KEYS_WHEN_OPEN: &str = " esc back  enter this caller's callers  q quit  space pause";

impl View {
    pub(super) fn draw(&mut self, frame: &mut Frame) {
        let [top, middle, bottom] =
            Layout::vertical([Constraint::Length(2), Constraint::Fill(1), Constraint::Length(1)])
                .areas(frame.area());
        let heading = match &self.problem {
            Some(problem) => Line::from(printable(problem).into_owned()).red(),
            None if self.paused => {
                Line::from(format!("PAUSED  {}", self.report.summary())).yellow()
            }
            None => Line::from(self.report.summary()).bold(),
        };
        frame.render_widget(
            Paragraph::new(Vec::from_iter(
                [heading]
                    .into_iter()
                    .chain(self.advice.clone().map(|advice| Line::from(advice).yellow())),
            ))
            .wrap(Wrap { trim: true }),
            top,
        );
        if self.opened.is_empty() {
            self.draw_table(frame, middle);
        } else {
            self.draw_relatives(frame, middle);
        }
        let footer = match (self.is_typing, &*self.search) {
            (true, search) => format!(" Search: {search}▏ enter keep  esc clear"),
            _ if !self.opened.is_empty() => KEYS_WHEN_OPEN.into(),
            (false, "") => KEYS.into(),
            (false, search) => format!(" Only names with {search:?}  esc clear {KEYS}"),
        };
        let footer = if self.kind.is_time() {
            footer
        } else {
            footer.replace("CPU or waits", "in use or allocated")
        };
        frame.render_widget(Line::from(footer).reversed(), bottom);
    }

    fn draw_relatives(&mut self, frame: &mut Frame, area: Rect) {
        let [above, below] =
            Layout::vertical([Constraint::Fill(3), Constraint::Fill(2)]).areas(area);
        let names = Vec::from_iter(self.opened.iter().map(|row| printable(&row.name)));
        let list = |title: String, rows: &[top::Row]| {
            let lines = rows.iter().map(|row| {
                let [_, _, share, time, name] = self.report.cells(row);
                Row::new([format!("{share:>7} {time:>9}  {}", printable(&name))])
            });
            Table::new(lines, [Constraint::Fill(1)])
                .block(Block::new().borders(Borders::TOP).title(title))
                .row_highlight_style(Style::new().reversed())
        };
        let callers = list(format!("Callers of {} ", names.join(" ← ")), &self.report.table.rows);
        frame.render_widget(list(format!("Callees of {} ", names[0]), &self.callees), below);
        frame.render_stateful_widget(callers, above, &mut self.table);
    }

    fn draw_table(&mut self, frame: &mut Frame, area: Rect) {
        let line = |[own_share, own, total_share, total, name]: [String; 5], bar: String| {
            let numbers =
                [own_share, own, total_share, total].map(|cell| Line::from(cell).right_aligned());
            Row::new(
                numbers
                    .into_iter()
                    .chain([Line::from(bar), Line::from(printable(&name).into_owned())]),
            )
        };
        let mut header = self.report.header();
        header[if self.order == Order::Own { 0 } else { 2 }].insert(0, '▼');
        self.page = area.height.saturating_sub(1);
        // No row below these can come into view before the next draw.
        let reach = self.table.selected().unwrap_or(0).saturating_add(area.height.into());
        let rows = self.report.table.rows.iter().take(reach).map(|row| {
            let ranked = if self.order == Order::Own { row.own } else { row.total };
            let colour = if row.in_kernel { Color::Cyan } else { Color::Reset };
            line(self.report.cells(row), bar(ranked.nanos, self.report.table.sum.nanos)).fg(colour)
        });
        let widths = [7, 9, 7, 9, BAR_CELLS as u16]
            .map(Constraint::Length)
            .into_iter()
            .chain([Constraint::Fill(1)]);
        let table = Table::new(rows, widths)
            .header(line(header, String::new()).reversed())
            .row_highlight_style(Style::new().reversed());
        frame.render_stateful_widget(table, area, &mut self.table);
    }
}

fn bar(part: u64, whole: u64) -> String {
    let eighths = (part as f64 / whole.max(1) as f64 * 8.0 * BAR_CELLS as f64).round() as usize;
    "█".repeat(eighths / 8) + ["", "▏", "▎", "▍", "▌", "▋", "▊", "▉"][eighths % 8]
}
