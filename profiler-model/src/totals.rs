//! The sum of the samples for each label set and stack.

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use crate::{Block, Coverage, Interned, Kind, Labels, Sample, Stack, Weight};

type Key = (Kind, Interned<Labels>, Interned<Stack>);

#[derive(Clone, Debug, Default)]
pub struct Totals {
    weights: IndexMap<Key, Weight, FxBuildHasher>,
    pub coverage: Coverage,
}

impl Totals {
    pub fn add(&mut self, block: Block) {
        self.coverage.add(&block.coverage);
        for Sample { kind, labels, stack, weight, .. } in block.samples {
            *self.weights.entry((kind, labels, stack)).or_default() += weight;
        }
    }

    /// In the order of first appearance.
    pub fn iter(&self) -> impl Iterator<Item = (&Key, Weight)> {
        self.weights.iter().map(|(key, weight)| (key, *weight))
    }

    pub fn len(&self) -> usize {
        self.weights.len()
    }

    pub fn is_empty(&self) -> bool {
        self.weights.is_empty()
    }

    pub fn sum(&self) -> Weight {
        self.sum_where(|_| true)
    }

    /// The sum for each kind that has samples.
    pub fn sums(&self) -> Vec<(Kind, Weight)> {
        let mut sums = Kind::ALL.map(|kind| (kind, Weight::default()));
        self.iter().for_each(|((kind, ..), weight)| sums[*kind as usize].1 += weight);
        sums.into_iter().filter(|(_, sum)| *sum != Weight::default()).collect()
    }

    pub fn describe(&self) -> String {
        let parts = Vec::from_iter(
            self.sums().into_iter().map(|(kind, sum)| self.coverage.describe(kind, sum)),
        );
        if parts.is_empty() { "No samples".into() } else { parts.join(" and ") }
    }

    pub fn sum_where(&self, wanted: impl Fn(&Stack) -> bool) -> Weight {
        let mut sum = Weight::default();
        for (_, weight) in self.iter().filter(|((_, _, stack), _)| wanted(stack)) {
            sum += weight;
        }
        sum
    }

    pub fn into_block(self) -> Block {
        let sample =
            |((kind, labels, stack), weight)| Sample { kind, ..Sample::new(labels, stack, weight) };
        Block { samples: self.weights.into_iter().map(sample).collect(), coverage: self.coverage }
    }
}

impl FromIterator<Block> for Totals {
    fn from_iter<I: IntoIterator<Item = Block>>(blocks: I) -> Self {
        let mut totals = Self::default();
        blocks.into_iter().for_each(|block| totals.add(block));
        totals
    }
}
