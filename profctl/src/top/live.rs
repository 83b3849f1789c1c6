//! The live view of `top`.

use std::sync::mpsc;
use std::time::{Duration, Instant};

use anyhow::Result;
use profiler_model::views::relatives::{callers_and_callees, callers_of_chain};
use profiler_model::views::top::{Grouping, Order, Question, Ranking, Row};
use profiler_model::{Detail, Kind, Totals};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event};
use ratatui::widgets::TableState;

use super::report::Report;
use crate::signals::{STOPPING, Signals};

const REFRESH: Duration = Duration::from_secs(1);
const POLL: Duration = Duration::from_millis(100);

/// A long range comes with only what one grouping needs, so another grouping asks again, as another kind does.
type Wanted = (Kind, Detail);

pub struct View {
    pub(super) kind: Kind,
    pub(super) grouping: Grouping,
    max_rows: usize,
    totals: Totals,
    wanted: Option<mpsc::Sender<Wanted>>,
    pub(super) order: Order,
    pub(super) report: Report,
    /// Why there is nothing new to show.
    pub(super) problem: Option<String>,
    pub(super) advice: Option<String>,
    pub(super) paused: bool,
    pub(super) search: String,
    pub(super) is_typing: bool,
    /// The row that has been opened, and then each caller that has. The table holds the callers of the last.
    pub(super) opened: Vec<Row>,
    /// Of the first of those.
    pub(super) callees: Vec<Row>,
    pub(super) table: TableState,
    pub(super) page: u16,
}

impl View {
    pub fn new(kind: Kind, Question { grouping, order, most, .. }: Question) -> Self {
        Self {
            kind,
            grouping,
            order,
            max_rows: most,
            totals: Totals::default(),
            report: Report { table: Ranking::default(), kind, grouping },
            wanted: None,
            problem: None,
            advice: None,
            paused: false,
            search: String::new(),
            is_typing: false,
            opened: Vec::new(),
            callees: Vec::new(),
            table: TableState::new(),
            page: 1,
        }
    }

    pub fn run(
        mut self,
        is_live: bool,
        query: impl Fn(Wanted) -> Result<Totals> + Send + 'static,
    ) -> Result<()> {
        let mut wanted = (self.kind, self.grouping.needs());
        // A file is read before the screen is taken, so that its progress and warnings are seen.
        if !is_live {
            self.show(Ok(query(wanted)?));
        }
        let signals = Signals::catch(STOPPING)?;
        let ((sender, results), (asker, asked)) = (mpsc::sync_channel(0), mpsc::channel());
        self.wanted = Some(asker);
        // It asks on another thread, so that keys work while the agent is slow.
        std::thread::spawn(move || {
            let mut pause = Duration::ZERO;
            loop {
                let next = asked.recv_timeout(if is_live { pause } else { Duration::MAX });
                wanted = asked.try_iter().last().or(next.ok()).unwrap_or(wanted);
                let (started, result) = (Instant::now(), query(wanted));
                // A view of a whole day must not keep the agent busy.
                pause = REFRESH.max(10 * started.elapsed());
                if sender.send((wanted, result)).is_err() {
                    break;
                }
            }
        });
        let result = self.interact(&mut ratatui::try_init()?, &results, &signals);
        ratatui::restore();
        result
    }

    fn interact(
        &mut self,
        terminal: &mut DefaultTerminal,
        results: &mpsc::Receiver<(Wanted, Result<Totals>)>,
        signals: &Signals,
    ) -> Result<()> {
        while signals.wait(Duration::ZERO)?.is_none() {
            if !self.paused
                && let Ok(((kind, _), result)) = results.try_recv()
                && kind == self.kind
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

    /// Starts again at the top of the table, and asks for what that needs.
    pub(super) fn arrange(&mut self, kind: Kind, grouping: Grouping, order: Order) {
        if kind != self.kind {
            (self.totals, self.problem, self.paused) =
                (Totals::default(), Some("Asking…".into()), false);
        }
        if (kind, grouping) != (self.kind, self.grouping) {
            self.wanted.take_if(|query| query.send((kind, grouping.needs())).is_err());
        }
        (self.kind, self.grouping, self.order) = (kind, grouping, order);
        (self.table, self.opened) = Default::default();
        self.rebuild();
    }

    pub(super) fn selected(&self) -> Option<Row> {
        let rows = &self.report.table.rows;
        rows.get(self.table.selected()?).or(rows.last()).cloned()
    }

    pub(super) fn rebuild(&mut self) {
        self.rebuild_at(self.selected());
    }

    /// The cursor stays on its row as the ranks change.
    pub(super) fn rebuild_at(&mut self, cursor: Option<Row>) {
        // A site is a function, and has the callers of that.
        let is_of_site = self.grouping == Grouping::Site && !self.opened.is_empty();
        let grouping = if is_of_site { Grouping::Function } else { self.grouping };
        let mut table = Ranking::new(&self.totals, grouping);
        if let Some(first) = self.opened.first() {
            [_, self.callees] = callers_and_callees(&self.totals, grouping, first);
            table.rows = callers_of_chain(&self.totals, grouping, &self.opened);
        } else {
            let search = self.search.to_lowercase();
            table.rows.retain(|row| row.name.to_lowercase().contains(&search));
            table = table.ranked(self.order, self.max_rows);
        }
        let is_same = |old: Row| {
            table
                .rows
                .iter()
                .position(|row| (&row.name, row.in_kernel) == (&old.name, old.in_kernel))
        };
        self.table.select(cursor.and_then(is_same).or((!self.opened.is_empty()).then_some(0)));
        self.report = Report { table, kind: self.kind, grouping };
    }
}
