//! Stacks merged into a tree, for a flame graph that the reader draws.

use std::cmp::Reverse;
use std::ops::Range;

use indexmap::IndexSet;

use super::paths::{self, Names};
use super::top::Grouping;
use crate::{Labels, Stack, Text, Totals};

/// A node below this share of the whole would be far narrower than a pixel, even when zoomed in.
const SMALLEST_SHARE: f64 = 0.0001;
/// A step with this bit is a position among a merger's own titles, and any other is a function.
const TITLE: u32 = 1 << 31;
const ALL: u32 = TITLE;
const INCOMPLETE: u32 = TITLE + 1;

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: Text,
    pub kernel: bool,
    /// The position of its parent, which comes before it. The root is first, and its own parent.
    pub parent: usize,
    pub ns: u64,
    /// In the profile that this one is compared with, scaled.
    pub before_ns: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Shape {
    /// Leaves come first.
    pub is_inverted: bool,
    /// A process is split by the names of its threads.
    pub by_thread: bool,
}

struct Path {
    /// The step that the merge has come to, and where the later ones are in the list of all steps.
    step: Option<u32>,
    rest: Range<usize>,
    /// The weights now and before.
    ns: [f64; 2],
}

fn sum(paths: &[Path]) -> [f64; 2] {
    paths.iter().fold([0.0; 2], |[now, before], Path { ns, .. }| [now + ns[0], before + ns[1]])
}

/// Collects stacks, and then parts them from the root on. So it never builds the branches that are too
/// narrow to show, which are most of a busy host's tree.
pub struct Merger {
    shape: Shape,
    /// The names that are not of functions: those of processes, threads and marks.
    titles: IndexSet<Text, foldhash::fast::RandomState>,
    steps: Vec<u32>,
    paths: Vec<Path>,
}

impl Merger {
    pub fn new(shape: Shape) -> Self {
        let titles = IndexSet::from_iter(["all", Stack::INCOMPLETE].map(Text::from));
        Self { shape, titles, steps: Vec::new(), paths: Vec::new() }
    }

    /// Returns how many frames it holds. Each takes four bytes.
    pub fn frames(&self) -> usize {
        self.steps.len()
    }

    /// `leaf_first` are positions in the list that [`Self::into_nodes`] will be given.
    pub fn add(
        &mut self,
        labels: &Labels,
        is_incomplete: bool,
        leaf_first: impl DoubleEndedIterator<Item = u32>,
        ns: [f64; 2],
    ) {
        let start = self.steps.len();
        for name in labels.roots(self.shape.by_thread) {
            let known = self.titles.get_index_of(name);
            let position = known.unwrap_or_else(|| self.titles.insert_full(name.into()).0);
            self.steps.push(TITLE + position as u32);
        }
        self.steps.extend(is_incomplete.then_some(INCOMPLETE));
        self.steps.extend(leaf_first.rev());
        if self.shape.is_inverted {
            self.steps[start..].reverse();
        }
        self.paths.push(Path { step: None, rest: start..self.steps.len(), ns });
    }

    /// Each function has a name, and whether it is in the kernel.
    pub fn into_nodes(self, functions: &[(Text, bool)]) -> impl Iterator<Item = Node> {
        let Self { titles, steps, mut paths, .. } = self;
        let whole = sum(&paths);
        let smallest = (whole[0] * SMALLEST_SHARE).max(1.0);
        // The nodes that are still to come, each with its parent and the paths that pass through it.
        let mut waiting = vec![(ALL, 0, 0..paths.len(), whole)];
        (0..).map_while(move |position| {
            let (step, parent, members, [ns, before_ns]) = waiting.pop()?;
            let (mut start, members) = (members.start, &mut paths[members]);
            members.iter_mut().for_each(|path| path.step = path.rest.next().map(|at| steps[at]));
            members.sort_unstable_by_key(|path| Reverse(path.step));
            for child in members.chunk_by(|a, b| a.step == b.step) {
                let ns = sum(child);
                if let Some(step) = child[0].step.filter(|_| ns[0] >= smallest) {
                    waiting.push((step, position, start..start + child.len(), ns));
                }
                start += child.len();
            }
            let (name, kernel) = match step.checked_sub(TITLE) {
                Some(title) => (titles[title as usize].clone(), false),
                None => functions[step as usize].clone(),
            };
            Some(Node { name, kernel, parent, ns: ns as u64, before_ns: before_ns as u64 })
        })
    }
}

/// `before` has the scale for its weights.
pub fn nodes(totals: &Totals, before: Option<(&Totals, f64)>, shape: Shape) -> Vec<Node> {
    let (mut merger, mut names) = (Merger::new(shape), Names::default());
    for (side, (totals, scale)) in [(totals, 1.0)].into_iter().chain(before).enumerate() {
        paths::for_each(totals, Grouping::Function, &mut names, |path, labels, stack, weight| {
            let mut ns = [0.0; 2];
            ns[side] = weight.nanos as f64 * scale;
            let path = path.iter().map(|name| *name as u32);
            merger.add(labels, stack.outcome.is_incomplete(), path, ns);
        });
    }
    let functions = Vec::from_iter(names.into_iter().map(|(name, kernel)| (name.into(), kernel)));
    merger.into_nodes(&functions).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::totals;

    #[test]
    fn stacks_merge_from_the_root_or_from_the_leaf() {
        let totals = totals(&[("a", &["f", "x"], 1), ("a", &["g", "x"], 2)]);
        let text = |inverted| {
            Vec::from_iter(
                nodes(&totals, None, Shape { is_inverted: inverted, by_thread: false })
                    .iter()
                    .map(|node| format!("{}<{}={}", node.name, node.parent, node.ns / 1000)),
            )
            .join(" ")
        };
        assert_eq!(text(false), "all<0=3 a<0=3 f<1=1 x<2=1 g<1=2 x<4=2");
        assert_eq!(text(true), "all<0=3 x<0=3 f<1=1 a<2=1 g<1=2 a<4=2");
    }

    #[test]
    fn a_branch_too_narrow_to_show_is_left_out_and_still_counts_in_its_parent() {
        let now = totals(&[("a", &["f", "wide"], 20_000), ("a", &["f", "narrow", "x"], 1)]);
        let before = totals(&[("a", &["f", "wide"], 5), ("a", &["f", "gone"], 7)]);
        let nodes = nodes(&now, Some((&before, 2.0)), Shape::default());
        let found = nodes.iter().map(|node| (&*node.name, node.ns / 1000, node.before_ns / 1000));
        assert_eq!(
            Vec::from_iter(found),
            [("all", 20_001, 24), ("a", 20_001, 24), ("f", 20_001, 24), ("wide", 20_000, 10)]
        );
    }
}
