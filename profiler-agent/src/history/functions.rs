//! `top` by function, straight from the stored tree of callers.
//!
//! It gives what the model's view gives. That one visits each frame of each stack, and this one
//! each node of the tree once, which on a busy host is several times quicker.

use std::sync::Arc;

use anyhow::{Context, Result};
use hashbrown::HashMap;
use profiler_model::views::top::{Ranking, Row};
use profiler_model::{Block, Filter, FrameKind, Outcome, Selection, Weight};

use super::convert::{Exporter, Importer};
use super::dictionary::{FileDictionary, ROOTS, StoredFrame};
use super::loaded::Loaded;
use super::plan::Step;
use super::scan::Scan;

pub struct Functions<'a> {
    selection: &'a Selection,
    filter: Filter<'a>,
    /// Self and total, by name and whether it is in the kernel.
    tallies: HashMap<(String, bool), [Weight; 2]>,
    table: Ranking,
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

/// The functions of one file.
struct Tallies<'a> {
    dictionary: &'a FileDictionary,
    exporter: Exporter<'a>,
    /// For each frame, where its functions are in `listed`, innermost first. Empty until it is met.
    of_frame: Vec<[u32; 2]>,
    listed: Vec<u32>,
    /// By text, and whether it is in the kernel: one more than the position in `tallies`.
    of_text: Vec<[u32; 2]>,
    tallies: Vec<Tally>,
    names: Vec<(String, bool)>,
    /// This finds the names that are not in the file's dictionary.
    by_name: HashMap<(String, bool), u32>,
}

#[derive(Clone, Copy, Default)]
struct Tally {
    own: Weight,
    total: Weight,
    /// How often it is among the callers of the node that is being visited.
    on_path: u32,
}

impl<'a> Functions<'a> {
    /// The selection must not look at stacks.
    pub fn new(selection: &'a Selection) -> Result<Self> {
        Ok(Self {
            selection,
            filter: selection.compile()?,
            tallies: HashMap::new(),
            table: Ranking::default(),
        })
    }

    pub fn read_file(&mut self, step: &Step, loaded: &Loaded) -> Result<()> {
        let (mut scan, dictionary) = Scan::open(step, loaded, self.selection, &mut self.filter)?;
        let mut own = vec![[0u64; 2]; ROOTS as usize + dictionary.counts()[3]];
        while let Some(block) = scan.next_block(&self.filter, false)? {
            self.table.coverage.add(&block.coverage);
            block.rows().try_for_each(|row| add(&mut own, row.stack, row.weight))?;
        }
        self.tally(&dictionary, &own)
    }

    /// After the files.
    pub fn finish(mut self, recent: &[Arc<Block>]) -> Result<Ranking> {
        let (mut importer, mut dictionary, mut own) =
            (Importer::default(), FileDictionary::default(), vec![[0; 2]; ROOTS as usize]);
        for block in recent.iter().filter_map(|block| self.filter.apply(block)) {
            self.table.coverage.add(&block.coverage);
            for sample in &block.samples {
                let row = importer.row(sample, &mut dictionary);
                own.resize(ROOTS as usize + dictionary.counts()[3], [0; 2]);
                add(&mut own, row.stack, row.weight)?;
            }
        }
        self.tally(&dictionary, &own)?;
        let row = |((name, in_kernel), [own, total]): (_, [Weight; 2])| Row {
            name,
            in_kernel,
            own,
            total,
        };
        Ok(Ranking { rows: self.tallies.into_iter().map(row).collect(), ..self.table })
    }

    fn tally(&mut self, dictionary: &FileDictionary, own: &[[u64; 2]]) -> Result<()> {
        let mut tallies = Tallies::new(dictionary);
        let nodes = grow_tree(own, &mut tallies)?;
        for (root, node) in nodes.iter().enumerate().take(ROOTS as usize) {
            self.table.sum += node.total;
            if Outcome::ALL.get(root).is_some_and(|outcome| outcome.is_incomplete()) {
                self.table.incomplete += node.total.count;
            }
            tallies.add_totals(&nodes, node.first_callee)?;
        }
        self.tallies.reserve(tallies.names.len().saturating_sub(self.tallies.len()));
        for (name, tally) in tallies.names.into_iter().zip(tallies.tallies) {
            let [own, total] = self.tallies.entry(name).or_default();
            *own += tally.own;
            *total += tally.total;
        }
        Ok(())
    }
}

/// Plain numbers, since a list of zeros then takes memory only where it is touched.
#[inline]
fn add(own: &mut [[u64; 2]], stack: u32, weight: Weight) -> Result<()> {
    let [count, nanos] = own.get_mut(stack as usize).context("it refers to a missing stack")?;
    (*count, *nanos) = (count.wrapping_add(weight.count), nanos.wrapping_add(weight.nanos));
    Ok(())
}

/// The roots come first. It also tallies the self times.
fn grow_tree(own: &[[u64; 2]], tallies: &mut Tallies) -> Result<Vec<Node>> {
    let mut nodes = vec![Node::default(); ROOTS as usize];
    let mut positions = vec![0u32; own.len()];
    // Untouched pages cost nothing, and growing would copy the list again and again.
    nodes.reserve(own.len());
    // A caller has a lower number than its callees, so each total is complete when its turn comes.
    for (stack, &[count, nanos]) in own.iter().enumerate().rev() {
        let weight = Weight { count, nanos };
        if weight == Weight::default() && positions[stack] == 0 {
            continue;
        }
        let mut position = |stack: usize, nodes: &mut Vec<Node>| {
            if positions[stack] == 0 && stack >= ROOTS as usize {
                positions[stack] = nodes.len() as u32;
                nodes.push(Node::default());
            }
            if stack < ROOTS as usize { stack } else { positions[stack] as usize }
        };
        let here = position(stack, &mut nodes);
        nodes[here].total += weight;
        let Some([caller, leaf]) = tallies.dictionary.stack(stack as u32)? else {
            let unknown = tallies.named(("[unknown]".into(), false)) as usize;
            tallies.tallies[unknown].own += weight;
            tallies.tallies[unknown].total += weight;
            continue;
        };
        let (above, total) = (position(caller as usize, &mut nodes), nodes[here].total);
        nodes[above].total += total;
        nodes[here].next_sibling = std::mem::replace(&mut nodes[above].first_callee, here as u32);
        nodes[here].leaf = leaf;
        if weight != Weight::default() {
            let innermost = tallies.functions(leaf)?.start;
            tallies.tallies[tallies.listed[innermost] as usize].own += weight;
        }
    }
    Ok(nodes)
}

impl<'a> Tallies<'a> {
    fn new(dictionary: &'a FileDictionary) -> Self {
        let [texts, frames, ..] = dictionary.counts();
        Self {
            dictionary,
            exporter: Exporter::new(dictionary),
            of_frame: vec![[0; 2]; frames],
            listed: Vec::new(),
            of_text: vec![[0; 2]; texts],
            tallies: Vec::new(),
            names: Vec::new(),
            by_name: HashMap::new(),
        }
    }

    fn add(&mut self, name: (String, bool)) -> u32 {
        self.names.push(name);
        self.tallies.push(Tally::default());
        self.tallies.len() as u32 - 1
    }

    fn named(&mut self, name: (String, bool)) -> u32 {
        self.by_name.get(&name).copied().unwrap_or_else(|| {
            let position = self.add(name.clone());
            *self.by_name.entry(name).or_insert(position)
        })
    }

    /// Where the frame's functions are in `listed`.
    #[inline]
    fn functions(&mut self, frame: u32) -> Result<std::ops::Range<usize>> {
        match self.of_frame.get(frame as usize) {
            Some(&[start, end]) if end > 0 => Ok(start as usize..end as usize),
            _ => self.list(frame),
        }
    }

    fn list(&mut self, number: u32) -> Result<std::ops::Range<usize>> {
        let frame: StoredFrame = self.dictionary.frames.decode(number)?;
        let (start, in_kernel) = (self.listed.len(), frame.kind == FrameKind::Kernel as u8);
        for &[text, ..] in &frame.lines {
            if self
                .of_text
                .get(text as usize)
                .is_none_or(|known| known[usize::from(in_kernel)] == 0)
            {
                let position =
                    self.add((str::from_utf8(self.dictionary.texts.get(text)?)?.into(), in_kernel));
                self.of_text[text as usize][usize::from(in_kernel)] = position + 1;
            }
            self.listed.push(self.of_text[text as usize][usize::from(in_kernel)] - 1);
        }
        if frame.lines.is_empty() {
            let placeholder = self.exporter.frame(number)?.placeholder().into_owned();
            let position = self.named((placeholder, in_kernel));
            self.listed.push(position);
        }
        self.of_frame[number as usize] = [start as u32, self.listed.len() as u32];
        Ok(start..self.listed.len())
    }

    /// Depth first. A function counts only where it is not among its own callers.
    fn add_totals(&mut self, nodes: &[Node], mut next: u32) -> Result<()> {
        let mut path = Vec::new();
        loop {
            while next != 0 {
                let node = nodes[next as usize];
                let functions = self.functions(node.leaf)?;
                for function in &self.listed[functions.clone()] {
                    let tally = &mut self.tallies[*function as usize];
                    if tally.on_path == 0 {
                        tally.total += node.total;
                    }
                    tally.on_path += 1;
                }
                path.push((functions, node.next_sibling));
                next = node.first_callee;
            }
            let Some((functions, sibling)) = path.pop() else { return Ok(()) };
            self.listed[functions]
                .iter()
                .for_each(|function| self.tallies[*function as usize].on_path -= 1);
            next = sibling;
        }
    }
}
