//! The edges between functions that branch stacks show.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use rustc_hash::FxHashMap;

use crate::{Block, Frame, Interned};

#[derive(Debug, PartialEq, Eq)]
pub struct Edge {
    pub from: String,
    pub to: String,
    pub count: u64,
    pub mispredicted: u64,
}

#[derive(Default)]
pub struct Edges {
    /// How often each was taken, and mispredicted.
    by_frames: FxHashMap<[Interned<Frame>; 2], [u64; 2]>,
    pub samples: u64,
    pub branches: u64,
}

/// The function that the code was compiled into, since a branch is between such.
pub fn function(frame: &Frame) -> String {
    frame.names().next_back().unwrap_or_default().into_owned()
}

impl Edges {
    pub fn add(&mut self, block: &Block) {
        self.samples += block.samples.len() as u64;
        for branch in block.samples.iter().flat_map(|sample| sample.branches()) {
            let [count, mispredicted] =
                self.by_frames.entry([branch.from.clone(), branch.to.clone()]).or_default();
            *count += 1;
            *mispredicted += u64::from(branch.mispredicted);
            self.branches += 1;
        }
    }

    /// The most taken first.
    pub fn ranked(&self) -> Vec<Edge> {
        let mut by_names = BTreeMap::<[String; 2], [u64; 2]>::new();
        for (frames, [count, mispredicted]) in &self.by_frames {
            let sums = by_names.entry(frames.each_ref().map(|frame| function(frame))).or_default();
            *sums = [sums[0] + count, sums[1] + mispredicted];
        }
        let edge = |([from, to], [count, mispredicted]): ([String; 2], [u64; 2])| Edge {
            from,
            to,
            count,
            mispredicted,
        };
        let mut edges = Vec::from_iter(by_names.into_iter().map(edge));
        edges.sort_by_key(|edge| Reverse(edge.count));
        edges
    }
}
