//! The live view of `top`.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use profiler_model::views::relatives::callers_and_callees;
use profiler_model::views::top::{Grouping, Order, Ranking, Row};
use profiler_model::{Detail, Kind, Totals};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyCode, KeyEvent, KeyModifiers};
use ratatui::widgets::TableState;

use super::report::Report;
use crate::signals::{STOPPING, Signals};

const REFRESH: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

pub struct View {
    kind: Kind,
    grouping: Grouping,
    max_rows: usize,
    totals: Totals,
    /// A long range comes with only what one grouping needs, so another asks again.
    regrouped: Option<mpsc::Sender<Grouping>>,
    pub(super) order: Order,
    pub(super) report: Report,
    /// Why there is nothing new to show.
    pub(super) problem: Option<String>,
    pub(super) advice: Option<String>,
    pub(super) paused: bool,
    pub(super) search: String,
    pub(super) is_typing: bool,
    /// The callers and the callees of the selected row, while they are shown.
    pub(super) relatives: Option<[Vec<Row>; 2]>,
    pub(super) table: TableState,
    pub(super) page: u16,
}

impl View {
    pub fn new(kind: Kind, grouping: Grouping, order: Order, max_rows: usize) -> Self {
        let totals = Totals::default();
        let report = Report { table: Ranking::default(), kind, grouping };
        Self {
            kind,
            grouping,
            order,
            max_rows,
            totals,
            report,
            regrouped: None,
            problem: None,
            advice: None,
            paused: false,
            search: String::new(),
            is_typing: false,
            relatives: None,
            table: TableState::new(),
            page: 1,
        }
    }

    pub fn run(
        mut self,
        is_live: bool,
        query: impl Fn(Detail) -> Result<Totals> + Send + 'static,
    ) -> Result<()> {
        // A file is read before the screen is taken, so that its progress and warnings are seen.
        if !is_live {
            self.show(Ok(query(self.grouping.needs())?));
        }
        let signals = Signals::catch(STOPPING)?;
        let (sender, results) = mpsc::sync_channel(0);
        if is_live {
            self.keep_asking(query, sender);
        }
        let result = self.interact(&mut ratatui::try_init()?, &results, &signals);
        ratatui::restore();
        result
    }

    /// On another thread, so that keys work while the agent is slow.
    fn keep_asking(
        &mut self,
        query: impl Fn(Detail) -> Result<Totals> + Send + 'static,
        sender: mpsc::SyncSender<Result<Totals>>,
    ) {
        let (regrouped, groupings) = mpsc::channel();
        let mut grouping = self.grouping;
        self.regrouped = Some(regrouped);
        std::thread::spawn(move || {
            loop {
                let started = Instant::now();
                let result = query(grouping.needs());
                // A view of a whole day must not keep the agent busy.
                let pause = REFRESH.max(10 * started.elapsed());
                if sender.send(result).is_err() {
                    break;
                }
                grouping = groupings.recv_timeout(pause).unwrap_or(grouping);
            }
        });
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
                self.show(result);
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

    fn show(&mut self, result: Result<Totals>) {
        self.problem =
            result.map(|totals| self.totals = totals).err().map(|error| format!("{error:#}"));
        self.advice = profiler_agent::runtimes::jit::advice(&self.totals).pop_first();
        self.rebuild();
    }

    /// The cursor stays on its row as the ranks change.
    fn rebuild(&mut self) {
        let selected =
            self.table.selected().and_then(|index| self.report.table.rows.get(index)).cloned();
        let mut table = Ranking::new(&self.totals, self.grouping);
        let search = self.search.to_lowercase();
        table.rows.retain(|row| row.name.to_lowercase().contains(&search));
        self.report = Report {
            table: table.ranked(self.order, self.max_rows),
            kind: self.kind,
            grouping: self.grouping,
        };
        let same = |old: Row| {
            self.report
                .table
                .rows
                .iter()
                .position(|row| (&row.name, row.in_kernel) == (&old.name, old.in_kernel))
        };
        self.table.select(selected.and_then(same));
        self.find_relatives();
    }

    fn find_relatives(&mut self) {
        let Some(relatives) = &mut self.relatives else { return };
        let index =
            self.table.selected().unwrap_or(0).min(self.report.table.rows.len().saturating_sub(1));
        self.table.select(Some(index));
        *relatives = self
            .report
            .table
            .rows
            .get(index)
            .map(|row| callers_and_callees(&self.totals, self.grouping, row))
            .unwrap_or_default();
    }

    fn on_search_key(&mut self, code: KeyCode) {
        match code {
            KeyCode::Char(letter) => self.search.push(letter),
            KeyCode::Backspace => drop(self.search.pop()),
            KeyCode::Esc => (self.search, self.is_typing) = (String::new(), false),
            _ => self.is_typing = false,
        }
        self.rebuild();
    }

    /// Returns whether to go on.
    fn on_key(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            code if self.is_typing || (code == KeyCode::Esc && !self.search.is_empty()) => {
                self.on_search_key(code)
            }
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('/') => self.is_typing = true,
            KeyCode::Enter => self.relatives = self.relatives.is_none().then(Default::default),
            KeyCode::Char('s') => self.arrange(self.grouping, Order::Own),
            KeyCode::Char('t') => self.arrange(self.grouping, Order::Total),
            KeyCode::Char('b') => {
                let next = Grouping::ALL
                    .into_iter()
                    .cycle()
                    .skip_while(|grouping| *grouping != self.grouping)
                    .nth(1);
                self.arrange(next.unwrap_or(self.grouping), self.order);
                self.regrouped.take_if(|query| query.send(self.grouping).is_err());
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
        self.find_relatives();
        true
    }

    fn arrange(&mut self, grouping: Grouping, order: Order) {
        (self.grouping, self.order, self.table) = (grouping, order, TableState::new());
        self.rebuild();
    }
}
