//! What the keys do in the live view of `top`.

use profiler_model::views::top::{Grouping, Order};
use profiler_model::{Detail, Kind};
use ratatui::crossterm::event::{KeyCode, KeyEvent, KeyModifiers};

use super::live::View;

impl View {
    /// Returns whether to go on.
    pub(super) fn on_key(&mut self, key: KeyEvent) -> bool {
        match key.code {
            KeyCode::Char('c') if key.modifiers.contains(KeyModifiers::CONTROL) => return false,
            code if self.is_typing => self.on_search_key(code),
            KeyCode::Esc | KeyCode::Left if !self.opened.is_empty() => {
                let closed = self.opened.pop();
                self.rebuild_at(closed);
            }
            KeyCode::Esc if !self.search.is_empty() => self.on_search_key(KeyCode::Esc),
            KeyCode::Char('q') | KeyCode::Esc => return false,
            KeyCode::Char('/') => {
                self.is_typing = true;
                self.arrange(self.kind, self.grouping, self.order);
            }
            KeyCode::Enter | KeyCode::Right => self.open(),
            KeyCode::Char('s') => self.arrange(self.kind, self.grouping, Order::Own),
            KeyCode::Char('t') => self.arrange(self.kind, self.grouping, Order::Total),
            KeyCode::Char('w') if !self.kind.is_time() => {
                let other =
                    if self.kind == Kind::Memory { Kind::Allocations } else { Kind::Memory };
                self.arrange(other, self.grouping, self.order)
            }
            KeyCode::Char('w') if self.kind == Kind::Cpu => {
                self.arrange(Kind::OffCpu, Grouping::Site, Order::Total)
            }
            KeyCode::Char('w') => self.arrange(Kind::Cpu, Grouping::Function, Order::Own),
            KeyCode::Char('b') => {
                let mut groupings = Grouping::ALL
                    .into_iter()
                    .cycle()
                    .skip_while(|grouping| *grouping != self.grouping);
                self.arrange(self.kind, groupings.nth(1).unwrap_or(self.grouping), self.order);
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

    /// A process or a unit has no callers.
    fn open(&mut self) {
        let row = self.selected().or_else(|| self.report.table.rows.first().cloned());
        self.opened.extend(row.filter(|_| self.grouping.needs() != Detail::Labels));
        self.rebuild_at(None);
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
}
