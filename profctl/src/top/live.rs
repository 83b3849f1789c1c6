//! The live view of `top`.

use std::sync::mpsc;
use std::time::Duration;

use anyhow::Result;
use profiler_model::text::printable;
use profiler_model::views::top::{Grouping, Order};
use profiler_model::{Kind, Totals};
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::layout::{Constraint, Layout, Rect};
use ratatui::style::{Color, Style, Stylize};
use ratatui::text::Line;
use ratatui::widgets::{Paragraph, Row, Table, TableState, Wrap};
use ratatui::{DefaultTerminal, Frame};

use super::report::Report;
use crate::signals::{STOPPING, Signals};

const REFRESH: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);
const BAR_CELLS: u64 = 10;
const KEYS: &str =
    " q quit   s sort by self   t sort by total   b group by   space pause   ↑↓ move";

pub struct View {
    kind: Kind,
    grouping: Grouping,
    order: Order,
    max_rows: usize,
    totals: Totals,
    report: Report,
    /// Why there is nothing new to show.
    problem: Option<String>,
    advice: Option<String>,
    paused: bool,
    table: TableState,
    page: u16,
}

impl View {
    pub fn new(kind: Kind, grouping: Grouping, order: Order, max_rows: usize) -> Self {
        let totals = Totals::default();
        let report = Report::new(&totals, kind, grouping, order);
        Self {
            kind,
            grouping,
            order,
            max_rows,
            totals,
            report,
            problem: None,
            advice: None,
            paused: false,
            table: TableState::new(),
            page: 1,
        }
    }

    /// `query` runs on another thread, so keys work while the agent is slow.
    pub fn run(mut self, query: impl Fn() -> Result<Totals> + Send + 'static) -> Result<()> {
        let signals = Signals::catch(STOPPING)?;
        let (sender, results) = mpsc::sync_channel(0);
        std::thread::spawn(move || {
            while sender.send(query()).is_ok() {
                std::thread::sleep(REFRESH);
            }
        });
        let result = self.interact(&mut ratatui::try_init()?, &results, &signals);
        ratatui::restore();
        result
    }

    fn interact(
        &mut self,
        terminal: &mut DefaultTerminal,
        results: &mpsc::Receiver<Result<Totals>>,
        signals: &Signals,
    ) -> Result<()> {
        while signals.wait(Duration::ZERO)?.is_none() {
            if !self.paused
                && let Ok(result) = results.try_recv()
            {
                self.problem = result
                    .map(|totals| self.totals = totals)
                    .err()
                    .map(|error| format!("{error:#}"));
                self.advice = profiler_agent::runtimes::jit::advice(&self.totals).pop_first();
                self.rebuild();
            }
            terminal.draw(|frame| self.draw(frame))?;
            if event::poll(POLL)?
                && let Event::Key(key) = event::read()?
                && !self.on_key(key)
            {
                break;
            }
        }
        Ok(())
    }

    /// The cursor stays on its row as the ranks change.
    fn rebuild(&mut self) {
        let selected = self.table.selected().and_then(|index| self.report.rows.get(index)).cloned();
        self.report = Report::new(&self.totals, self.kind, self.grouping, self.order)
            .limited_to(self.max_rows);
        let same = |old: profiler_model::views::top::Row| {
            self.report
                .rows
                .iter()
                .position(|row| (&row.name, row.in_kernel) == (&old.name, old.in_kernel))
        };
        self.table.select(selected.and_then(same));
    }

    /// Returns whether to go on.
    fn on_key(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            KeyCode::Char('s') => self.arrange(self.grouping, Order::Own),
            KeyCode::Char('t') => self.arrange(self.grouping, Order::Total),
            KeyCode::Char('b') => {
                let next = Grouping::ALL
                    .into_iter()
                    .cycle()
                    .skip_while(|grouping| *grouping != self.grouping)
                    .nth(1);
                self.arrange(next.unwrap_or(self.grouping), self.order);
            }
            KeyCode::Char(' ') => self.paused = !self.paused,
            KeyCode::Down | KeyCode::Char('j') => self.table.select_next(),
            KeyCode::Up | KeyCode::Char('k') => self.table.scroll_up_by(1),
            KeyCode::PageDown => self.table.scroll_down_by(self.page),
            KeyCode::PageUp => self.table.scroll_up_by(self.page),
            KeyCode::Home => self.table.select_first(),
            KeyCode::End => self.table.select_last(),
            _ => {}
        }
        true
    }

    fn arrange(&mut self, grouping: Grouping, order: Order) {
        (self.grouping, self.order, self.table) = (grouping, order, TableState::new());
        self.rebuild();
    }

    fn draw(&mut self, frame: &mut Frame) {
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
        self.draw_table(frame, middle);
        frame.render_widget(Line::from(KEYS).reversed(), bottom);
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
        let rows = self.report.rows.iter().take(reach).map(|row| {
            let ranked = if self.order == Order::Own { row.own } else { row.total };
            let colour = if row.in_kernel { Color::Cyan } else { Color::Reset };
            line(self.report.cells(row), bar(ranked.nanos, self.report.sum.nanos)).fg(colour)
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
