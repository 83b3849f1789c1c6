//! The table of where the time went.

use std::cmp::Reverse;

pub use super::grouping::Grouping;
use super::paths::{self, Names};
use super::tree::Node;
use crate::{Coverage, Presentation, Totals, Weight};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Own,
    Total,
}

impl Order {
    pub const ALL: [Self; 2] = [Self::Own, Self::Total];

    pub fn name(self) -> &'static str {
        match self {
            Self::Own => "self",
            Self::Total => "total",
        }
    }
}

/// Which table is wanted of a selection.
#[derive(Clone, Copy)]
pub struct Question {
    pub grouping: Grouping,
    pub presentation: Presentation,
    pub order: Order,
    /// How many rows.
    pub most: usize,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Row {
    pub name: String,
    pub in_kernel: bool,
    /// Where this was the leaf.
    pub own: Weight,
    /// Where this was anywhere on the stack. Recursion counts once.
    pub total: Weight,
}

#[derive(Default)]
struct Tally {
    own: Weight,
    total: Weight,
    /// The last stack that was added to `total`, counted from 1.
    counted_in: usize,
}

#[derive(Clone, Debug, Default)]
pub struct Ranking {
    pub rows: Vec<Row>,
    pub sum: Weight,
    /// How many samples have an incomplete stack.
    pub incomplete: u64,
    pub coverage: Coverage,
    /// The flame graph of the same samples, if the agent was asked for it and has made it.
    pub nodes: Vec<Node>,
}

impl Ranking {
    /// In no order.
    pub fn new(totals: &Totals, grouping: Grouping) -> Self {
        Self {
            rows: unranked(totals, grouping),
            sum: totals.sum(),
            incomplete: totals.sum_where(|stack| stack.outcome.is_incomplete()).count,
            coverage: totals.coverage.clone(),
            nodes: Vec::new(),
        }
    }

    /// Adds the table of other samples. The rows end up in no order.
    pub fn add(&mut self, other: Self) {
        self.sum += other.sum;
        self.incomplete = self.incomplete.saturating_add(other.incomplete);
        self.coverage.add(&other.coverage);
        self.rows.extend(other.rows);
        self.rows.sort_by(|a, b| (&a.name, a.in_kernel).cmp(&(&b.name, b.in_kernel)));
        self.rows.dedup_by(|row, kept| {
            let is_same = row.name == kept.name && row.in_kernel == kept.in_kernel;
            if is_same {
                kept.own += row.own;
                kept.total += row.total;
            }
            is_same
        });
    }

    /// Keeps the first `most` rows.
    pub fn ranked(mut self, order: Order, most: usize) -> Self {
        rank(&mut self.rows, order, most);
        self
    }

    /// Also keeps as many of the other rows, which are the first in the other order. So the table can be sorted either way.
    pub fn ranked_both_ways(mut self, order: Order, most: usize) -> Self {
        let mut others = rank(&mut self.rows, order, most);
        rank(&mut others, if order == Order::Own { Order::Total } else { Order::Own }, most);
        self.rows.extend(others);
        self
    }
}

pub fn rows(totals: &Totals, grouping: Grouping, order: Order) -> Vec<Row> {
    let mut rows = unranked(totals, grouping);
    rank(&mut rows, order, usize::MAX);
    rows
}

fn unranked(totals: &Totals, grouping: Grouping) -> Vec<Row> {
    let (mut names, mut tallies, mut serial) = (Names::default(), Vec::<Tally>::new(), 0);
    paths::for_each(totals, grouping, &mut names, |path, _, _, weight| {
        serial += 1;
        for &index in path {
            tallies.resize_with(tallies.len().max(index + 1), Tally::default);
            if std::mem::replace(&mut tallies[index].counted_in, serial) != serial {
                tallies[index].total += weight;
            }
        }
        tallies[path[0]].own += weight;
    });
    let row = |((name, in_kernel), Tally { own, total, .. })| Row { name, in_kernel, own, total };
    names.into_iter().zip(tallies).map(row).collect()
}

/// Returns the rows that it has left out.
fn rank(rows: &mut Vec<Row>, order: Order, most: usize) -> Vec<Row> {
    let rank = |row: &Row| {
        let [own, total] = [row.own, row.total].map(|weight| (weight.nanos, weight.count));
        Reverse(if order == Order::Own { (own, total) } else { (total, own) })
    };
    let compare =
        |a: &Row, b: &Row| (rank(a), &a.name, a.in_kernel).cmp(&(rank(b), &b.name, b.in_kernel));
    if most < rows.len() {
        rows.select_nth_unstable_by(most, compare);
    }
    let others = rows.split_off(most.min(rows.len()));
    rows.sort_unstable_by(compare);
    others
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::totals;

    fn table(grouping: Grouping, order: Order) -> Vec<String> {
        let totals = totals(&[("a", &["main", "f", "f"], 3), ("b", &["main", "f", "g"], 2)]);
        let line = |row: Row| format!("{} {} {}", row.name, row.own.count, row.total.count);
        rows(&totals, grouping, order).into_iter().map(line).collect()
    }

    #[test]
    fn recursion_counts_once_towards_the_total() {
        assert_eq!(table(Grouping::Function, Order::Own), ["f 3 5", "g 2 2", "main 0 5"]);
        assert_eq!(table(Grouping::Function, Order::Total), ["f 3 5", "main 0 5", "g 2 2"]);
    }

    #[test]
    fn a_table_for_both_orders_has_the_first_rows_of_each() {
        let totals = totals(&[("a", &["main", "f"], 3), ("a", &["main", "g"], 2)]);
        let table = Ranking::new(&totals, Grouping::Function).ranked_both_ways(Order::Own, 1);
        assert_eq!(Vec::from_iter(table.rows.iter().map(|row| &*row.name)), ["f", "main"]);
    }

    #[test]
    fn a_process_row_holds_all_of_its_samples() {
        assert_eq!(table(Grouping::Process, Order::Own), ["a (1) 3 3", "b (2) 2 2"]);
    }
}
