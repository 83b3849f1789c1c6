//! Stacks merged into a tree, for a flame graph that the reader draws.

use rustc_hash::FxHashMap;

use super::paths::{self, Names};
use super::top::Grouping;
use crate::{Stack, Totals};

/// A node below this share of the whole would be far narrower than a pixel, even when zoomed in.
const SMALLEST_SHARE: f64 = 0.0001;

#[derive(Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub kernel: bool,
    /// The position of its parent, which comes before it. The root is first, and its own parent.
    pub parent: usize,
    pub ns: u64,
    /// In the profile that this one is compared with, scaled.
    pub before_ns: u64,
}

#[derive(Clone, Copy, Default)]
pub struct Shape {
    /// Leaves come first.
    pub is_inverted: bool,
    /// A process is split by the names of its threads.
    pub by_thread: bool,
}

/// `before` has the scale for its weights.
pub fn nodes(totals: &Totals, before: Option<(&Totals, f64)>, shape: Shape) -> Vec<Node> {
    // The parent, the name's position, and the weights now and before.
    let mut tree = vec![(0, 0, [0.0; 2])];
    let mut names = Names::from_iter([("all".into(), false), (Stack::INCOMPLETE.into(), false)]);
    let (mut roots, mut children, mut whole) = (Names::default(), FxHashMap::default(), Vec::new());
    let mut last = Vec::<usize>::new();
    for (side, (totals, scale)) in [(totals, 1.0)].into_iter().chain(before).enumerate() {
        paths::for_each(totals, Grouping::Function, &mut names, |path, labels, stack, weight| {
            // The names of processes and threads count down from the top, apart from those of functions.
            let root = |name: &str| usize::MAX - roots.insert_full((name.into(), false)).0;
            whole.clear();
            whole.extend(labels.roots(shape.by_thread).map(root));
            whole
                .extend(stack.outcome.is_incomplete().then_some(1).iter().chain(path.iter().rev()));
            if shape.is_inverted {
                whole.reverse();
            }
            // Neighbouring stacks mostly start alike, so this one goes on from where it leaves the last.
            last.truncate(
                last.iter().zip(&whole).take_while(|(node, name)| tree[**node].1 == **name).count(),
            );
            for &name in &whole[last.len()..] {
                let node = last.last().copied().unwrap_or(0);
                let child = *children.entry((node as u32, name as u32)).or_insert_with(|| {
                    tree.push((node, name, [0.0; 2]));
                    tree.len() as u32 - 1
                });
                last.push(child as usize);
            }
            last.iter()
                .chain(&[0])
                .for_each(|node| tree[*node].2[side] += weight.nanos as f64 * scale);
        });
    }
    let smallest = (tree[0].2[0] * SMALLEST_SHARE).max(1.0);
    let (mut kept, mut positions) = (Vec::new(), vec![0; tree.len()]);
    for (number, (parent, name, [ns, before_ns])) in
        tree.into_iter().enumerate().filter(|(number, node)| *number == 0 || node.2[0] >= smallest)
    {
        let (name, kernel) =
            names.get_index(name).unwrap_or_else(|| &roots[usize::MAX - name]).clone();
        positions[number] = kept.len();
        kept.push(Node {
            name,
            kernel,
            parent: positions[parent],
            ns: ns as u64,
            before_ns: before_ns as u64,
        });
    }
    kept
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
}
