//! Adds up the self and total time of each row, over the tree of callers.

use std::ops::Range;

use anyhow::Result;
use hashbrown::HashMap;
use profiler_model::views::top::{Grouping, Question, Row};
use profiler_model::{Frame, FrameKind, Text, Weight};

use super::dictionary::ROOTS;
use super::traits::Tree;

#[derive(Clone, Copy, Default)]
struct Tally {
    own: Weight,
    total: Weight,
    /// How often it is among the callers of the node that is being visited.
    on_path: u32,
}

impl Tally {
    /// A row counts only where it is not among its own callers.
    #[inline]
    fn enter(&mut self, weight: Weight) {
        if self.on_path == 0 {
            self.total += weight;
        }
        self.on_path += 1;
    }
}

#[derive(Default)]
pub struct Tallies {
    /// By name, and whether it is in the kernel.
    positions: HashMap<(String, bool), u32>,
    tallies: Vec<Tally>,
}

impl Tallies {
    fn position(&mut self, name: String, in_kernel: bool) -> u32 {
        *self.positions.entry((name, in_kernel)).or_insert_with(|| {
            self.tallies.push(Tally::default());
            self.tallies.len() as u32 - 1
        })
    }

    pub fn count(&self) -> usize {
        self.tallies.len()
    }

    pub fn add_row(&mut self, Row { name, in_kernel, own, total }: Row) {
        let position = self.position(name, in_kernel) as usize;
        self.tallies[position].own += own;
        self.tallies[position].total += total;
    }

    /// For a row that stands for whole samples.
    pub fn add_leaf(&mut self, name: String, weight: Weight) {
        self.add_row(Row { name, in_kernel: false, own: weight, total: weight });
    }

    /// Returns the name at each position, and whether it is in the kernel.
    pub fn names(&self) -> Vec<(Text, bool)> {
        let mut names = vec![(Text::default(), false); self.tallies.len()];
        for ((name, in_kernel), position) in &self.positions {
            names[*position as usize] = (name.as_str().into(), *in_kernel);
        }
        names
    }

    pub fn into_rows(self) -> Vec<Row> {
        let row = |((name, in_kernel), position): (_, u32)| {
            let Tally { own, total, .. } = self.tallies[position as usize];
            Row { name, in_kernel, own, total }
        };
        self.positions.into_iter().map(row).filter(|row| row.total != Weight::default()).collect()
    }
}

/// A stack that has samples, or leads to one that has.
#[derive(Clone, Copy, Default)]
struct Node {
    leaf: u32,
    /// Positions in the list of nodes. The first is a root, so 0 means none.
    first_callee: u32,
    next_sibling: u32,
    total: Weight,
}

/// Tallies the stacks of one file.
pub struct TreeWalk<'a> {
    pub tree: Tree<'a>,
    question: Question,
    into: &'a mut Tallies,
    /// For each frame, where its rows start and end in `listed`, innermost first, and whether it can be
    /// left out. They are zero until it is met.
    of_frame: Vec<[u32; 3]>,
    listed: Vec<u32>,
    /// Of the stacks in hand.
    has_source: bool,
}

impl<'a> TreeWalk<'a> {
    pub fn new(tree: Tree<'a>, question: Question, into: &'a mut Tallies) -> Self {
        let of_frame = vec![[0; 3]; tree.dictionary.counts()[1]];
        Self { tree, question, into, of_frame, listed: Vec::new(), has_source: false }
    }

    /// `stacks` are in the order of their numbers. Only those with source lose any frames.
    pub fn add(&mut self, stacks: Vec<(u32, Weight)>, has_source: bool) -> Result<()> {
        self.has_source = has_source;
        stacks.iter().try_for_each(|(stack, weight)| self.add_own(*stack, *weight))?;
        let nodes = self.grow_tree(stacks)?;
        nodes
            .iter()
            .take(ROOTS as usize)
            .try_for_each(|root| self.add_totals(&nodes, root.first_callee))
    }

    /// Tallies one stack, and lists its rows by their positions in the tallies, leaf first.
    pub fn add_path(
        &mut self,
        mut stack: u32,
        weight: Weight,
        has_source: bool,
        into: &mut Vec<u32>,
    ) -> Result<()> {
        self.has_source = has_source;
        into.clear();
        while let Some([caller, leaf]) = self.tree.dictionary.stack(stack)? {
            self.rows(leaf)?.for_each(|row| into.push(self.listed[row]));
            stack = caller;
        }
        if into.is_empty() {
            into.push(self.into.position(Frame::UNKNOWN.into(), false));
        }
        let tallies = &mut self.into.tallies;
        tallies[into[0] as usize].own += weight;
        into.iter().for_each(|row| tallies[*row as usize].enter(weight));
        into.iter().for_each(|row| tallies[*row as usize].on_path -= 1);
        Ok(())
    }

    fn add_own(&mut self, mut stack: u32, weight: Weight) -> Result<()> {
        while let Some([caller, leaf]) = self.tree.dictionary.stack(stack)? {
            if let Some(innermost) = self.rows(leaf)?.next() {
                self.into.tallies[self.listed[innermost] as usize].own += weight;
                return Ok(());
            }
            stack = caller;
        }
        self.into.add_leaf(Frame::UNKNOWN.into(), weight);
        Ok(())
    }

    /// The roots come first.
    fn grow_tree(&self, mut stacks: Vec<(u32, Weight)>) -> Result<Vec<Node>> {
        let end = stacks.last().map_or(0, |(last, _)| *last + 1);
        let (mut nodes, mut positions) =
            (vec![Node::default(); ROOTS as usize], vec![0u32; end as usize]);
        // Untouched pages cost nothing, and growing would copy the list again and again.
        nodes.reserve(end as usize);
        // A caller has a lower number than its callees, so each total is complete when its turn comes.
        for stack in (ROOTS..end).rev() {
            let own = stacks.pop_if(|(next, _)| *next == stack);
            if own.is_none() && positions[stack as usize] == 0 {
                continue;
            }
            let Some([caller, leaf]) = self.tree.dictionary.stack(stack)? else { continue };
            let [here, above] = [stack, caller].map(|stack| {
                if positions[stack as usize] == 0 && stack >= ROOTS {
                    positions[stack as usize] = nodes.len() as u32;
                    nodes.push(Node::default());
                }
                (if stack < ROOTS { stack } else { positions[stack as usize] }) as usize
            });
            nodes[here].total += own.unwrap_or_default().1;
            let total = nodes[here].total;
            nodes[above].total += total;
            nodes[here].next_sibling =
                std::mem::replace(&mut nodes[above].first_callee, here as u32);
            nodes[here].leaf = leaf;
        }
        Ok(nodes)
    }

    /// Where the frame's rows are in `listed`.
    #[inline]
    fn rows(&mut self, frame: u32) -> Result<Range<usize>> {
        let [start, end, can_be_left_out] = match self.of_frame.get(frame as usize) {
            Some(known) if known[1] > 0 => *known,
            _ => self.list(frame)?,
        };
        Ok(if self.has_source && can_be_left_out != 0 {
            0..0
        } else {
            start as usize..end as usize
        })
    }

    fn list(&mut self, number: u32) -> Result<[u32; 3]> {
        let alike = self.tree.alike(number)?;
        if alike != number && self.question.grouping != Grouping::Line {
            self.rows(alike)?;
            self.of_frame[number as usize] = self.of_frame[alike as usize];
            return Ok(self.of_frame[number as usize]);
        }
        let (exporter, start) = (&mut self.tree.exporter, self.listed.len() as u32);
        let frame =
            if alike == number { exporter.frame(number)? } else { exporter.frame_once(number)? };
        let Question { grouping, presentation, .. } = self.question;
        let names = grouping.of_frame(&presentation.rename(&frame)).into_iter();
        self.listed
            .extend(names.map(|name| self.into.position(name, frame.kind == FrameKind::Kernel)));
        self.of_frame[number as usize] =
            [start, self.listed.len() as u32, presentation.frames.leaves_out(&frame).into()];
        Ok(self.of_frame[number as usize])
    }

    /// Visits the nodes depth first.
    fn add_totals(&mut self, nodes: &[Node], mut next: u32) -> Result<()> {
        let mut path = Vec::new();
        loop {
            while next != 0 {
                let node = nodes[next as usize];
                let rows = self.rows(node.leaf)?;
                for row in &self.listed[rows.clone()] {
                    self.into.tallies[*row as usize].enter(node.total);
                }
                path.push((rows, node.next_sibling));
                next = node.first_callee;
            }
            let Some((rows, sibling)) = path.pop() else { return Ok(()) };
            self.listed[rows].iter().for_each(|row| self.into.tallies[*row as usize].on_path -= 1);
            next = sibling;
        }
    }
}
