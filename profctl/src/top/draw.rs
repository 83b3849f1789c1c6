//! Draws the live view of `top`.

use profiler_model::text::printable;
use profiler_model::views::top::Order;
use ratatui::Frame;
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Block, Borders, Paragraph, Row, Table, Wrap};

use super::live::View;

const BAR_CELLS: u64 = 10;
const KEYS: &str =
    " q quit  s self  t total  b group by  / search  enter callers and callees  space pause";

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
        let share = if self.relatives.is_some() { 40 } else { 0 };
        let [table, relatives] =
            Layout::vertical([Constraint::Fill(1), Constraint::Percentage(share)]).areas(middle);
        self.draw_table(frame, table);
        self.draw_relatives(frame, relatives);
        let footer = match (self.is_typing, &*self.search) {
            (true, search) => format!(" Search: {search}▏ enter keep  esc clear"),
            (false, "") => KEYS.into(),
            (false, search) => format!(" Only names with {search:?}  esc clear {KEYS}"),
        };
        frame.render_widget(Line::from(footer).reversed(), bottom);
    }

    fn draw_relatives(&self, frame: &mut Frame, area: Rect) {
        let halves: [Rect; 2] = Layout::horizontal([Constraint::Fill(1); 2]).spacing(2).areas(area);
        for ((rows, title), area) in
            self.relatives.iter().flatten().zip(["Callers ", "Callees "]).zip(halves)
        {
            let lines = rows.iter().take(area.height.into()).map(|row| {
                let [_, _, share, time, name] = self.report.cells(row);
                Line::from(format!("{share:>7} {time:>9}  {}", printable(&name)))
            });
            frame.render_widget(
                Paragraph::new(Vec::from_iter(lines))
                    .block(Block::new().borders(Borders::TOP).title(title)),
                area,
            );
        }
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
