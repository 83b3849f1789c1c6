//! Stacks as lists of rows, which is what every view by name works on.

use indexmap::IndexSet;
use rustc_hash::FxHashMap;

use super::grouping::Grouping;
use super::site::site_row;
use crate::{FrameKind, Labels, Stack, Totals, Weight};

/// Each has a name, and whether it is in the kernel.
pub type Names = IndexSet<(String, bool), foldhash::fast::RandomState>;

/// Calls `visit` with each stack as positions in `names`, leaf first. None is empty.
pub fn for_each(
    totals: &Totals,
    grouping: Grouping,
    names: &mut Names,
    mut visit: impl FnMut(&[usize], &Labels, &Stack, Weight),
) {
    let mut of_frames = FxHashMap::default();
    let mut of_labels = FxHashMap::default();
    let mut path = Vec::new();
    for ((_, labels, stack), weight) in totals.iter() {
        let mut position = |name, in_kernel| names.insert_full((name, in_kernel)).0;
        path.clear();
        path.extend(
            *of_labels
                .entry(labels)
                .or_insert_with(|| grouping.of_labels(labels).map(|name| position(name, false))),
        );
        if grouping == Grouping::Site {
            let (name, in_kernel) = site_row(stack);
            path.push(position(name, in_kernel));
        }
        if path.is_empty() {
            for frame in &stack.frames {
                let in_kernel = frame.kind == FrameKind::Kernel;
                let positions = || {
                    grouping
                        .of_frame(frame)
                        .into_iter()
                        .map(|name| position(name, in_kernel))
                        .collect()
                };
                let positions: &Vec<usize> = of_frames.entry(frame).or_insert_with(positions);
                path.extend(positions);
            }
        }
        if path.is_empty() {
            path.push(position(crate::Frame::UNKNOWN.into(), false));
        }
        visit(&path, labels, stack, weight);
    }
}
