//! The callers and the callees of one row of `top`.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::paths::{self, Names};
use super::top::{Grouping, Row};
use crate::{Totals, Weight};

/// Both are ranked. A row's `total` is the time in stacks where it is next to the chosen one.
pub fn callers_and_callees(totals: &Totals, grouping: Grouping, of: &Row) -> [Vec<Row>; 2] {
    const CHOSEN: usize = 0;
    let mut names = Names::from_iter([(of.name.clone(), of.in_kernel)]);
    let mut sums = [BTreeMap::<usize, Weight>::new(), BTreeMap::new()];
    paths::for_each(totals, grouping, &mut names, |path, _, _, weight| {
        // A pair is a callee and then its caller. Recursion counts once in a stack.
        for (sums, own) in sums.iter_mut().zip([0, 1]) {
            let others: BTreeSet<_> = path
                .windows(2)
                .filter(|pair| pair[own] == CHOSEN)
                .map(|pair| pair[1 - own])
                .collect();
            others.into_iter().for_each(|other| *sums.entry(other).or_default() += weight);
        }
    });
    sums.map(|sums| ranked(sums, &names))
}

/// `chain` is a function, and then its callers as far as they have been chosen. Returns the next ones, ranked.
pub fn callers_of_chain(totals: &Totals, grouping: Grouping, chain: &[Row]) -> Vec<Row> {
    let (mut names, mut sums) = (Names::default(), BTreeMap::new());
    let chain = Vec::from_iter(
        chain.iter().map(|row| names.insert_full((row.name.clone(), row.in_kernel)).0),
    );
    paths::for_each(totals, grouping, &mut names, |path, _, _, weight| {
        let calls = path.windows(chain.len() + 1).filter_map(|part| part.strip_prefix(&chain[..]));
        for caller in BTreeSet::from_iter(calls.flatten()) {
            *sums.entry(*caller).or_default() += weight;
        }
    });
    ranked(sums, &names)
}

fn ranked(sums: BTreeMap<usize, Weight>, names: &Names) -> Vec<Row> {
    let row = |(position, total): (usize, Weight)| {
        let (name, in_kernel) = names[position].clone();
        Row { name, in_kernel, own: Weight::default(), total }
    };
    let mut rows = Vec::from_iter(sums.into_iter().map(row));
    rows.sort_by_key(|row| Reverse(row.total.nanos));
    rows
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::examples::totals;

    #[test]
    fn each_neighbour_has_the_time_that_it_shares() {
        let totals = totals(&[
            ("a", &["main", "f", "f", "f", "g"], 3),
            ("a", &["other", "f"], 5),
            ("a", &["main", "g"], 9),
        ]);
        let chosen = Row {
            name: "f".into(),
            in_kernel: false,
            own: Weight::default(),
            total: Weight::default(),
        };
        let found = callers_and_callees(&totals, Grouping::Function, &chosen);
        let text = found.map(|rows| {
            Vec::from_iter(rows.iter().map(|row| format!("{} {}", row.name, row.total.count)))
                .join(", ")
        });
        assert_eq!(text, ["other 5, f 3, main 3", "f 3, g 3"]);
        let chain = ["g", "f"].map(|name| Row { name: name.into(), ..Row::default() });
        let above = callers_of_chain(&totals, Grouping::Function, &chain);
        assert_eq!(
            Vec::from_iter(above.iter().map(|row| (&*row.name, row.total.count))),
            [("f", 3)]
        );
    }
}
