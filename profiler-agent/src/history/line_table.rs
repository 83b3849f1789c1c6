//! The table of `top --by line` for one closed file of samples, in the form in which the file keeps it.

use anyhow::Result;
use profiler_model::views::top::{Grouping, Order, Question, Ranking, Row};
use profiler_model::{Coverage, Kind, Presentation, Selection, Weight};
use serde::{Deserialize, Serialize};

/// Another release may lay out or name the rows differently, so it does not use this one's tables. Raise the
/// last number when either changes within a release.
const RELEASE: &str = concat!(env!("CARGO_PKG_VERSION"), "/1");

/// It is stored a column at a time, in the order of [`key`], which packs well.
#[derive(Serialize, Deserialize)]
pub struct LineTable<'a> {
    period_ns: u64,
    sum: [u64; 2],
    incomplete: u64,
    #[serde(borrow)]
    names: Vec<&'a str>,
    in_kernel: Vec<bool>,
    /// Of self and total time. Each is a count, and what the weight has beyond that many periods.
    weights: Vec<[[u64; 2]; 2]>,
}

fn key(row: &Row) -> (&str, bool) {
    (&row.name, row.in_kernel)
}

impl<'a> LineTable<'a> {
    pub const QUESTION: Question = Question {
        grouping: Grouping::Line,
        presentation: Presentation::FOR_PEOPLE,
        order: Order::Own,
        most: usize::MAX,
    };

    /// Whether it answers this, for a file that lies within the range.
    pub fn answers(selection: &Selection, question: Question) -> bool {
        let Question { grouping, presentation, .. } = Self::QUESTION;
        (selection.kind, question.grouping, question.presentation)
            == (Kind::Cpu, grouping, presentation)
            && !selection.looks_at_labels()
            && !selection.looks_at_stacks()
    }

    pub fn encode(Ranking { mut rows, sum, incomplete, coverage, .. }: Ranking) -> Result<Vec<u8>> {
        rows.sort_unstable_by(|first, second| key(first).cmp(&key(second)));
        let Coverage { period_ns, .. } = coverage;
        let stored =
            |Weight { count, nanos }| [count, nanos.wrapping_sub(count.wrapping_mul(period_ns))];
        let table = LineTable {
            period_ns,
            sum: stored(sum),
            incomplete,
            names: rows.iter().map(|row| &*row.name).collect(),
            in_kernel: rows.iter().map(|row| row.in_kernel).collect(),
            weights: rows.iter().map(|row| [row.own, row.total].map(stored)).collect(),
        };
        Ok(postcard::to_stdvec(&(RELEASE, table))?)
    }

    /// `None` if another release wrote it, or it is damaged. The file's samples then still give the answer.
    pub fn decode(bytes: &'a [u8]) -> Option<Self> {
        let (release, rest) = postcard::take_from_bytes::<&str>(bytes).ok()?;
        let table: Self = postcard::from_bytes((release == RELEASE).then_some(rest)?).ok()?;
        ([table.in_kernel.len(), table.weights.len()] == [table.names.len(); 2]).then_some(table)
    }

    /// The rows of `into` are kept in the same order as these, so merging reads both from start to end.
    pub fn add_to(self, into: &mut Ranking) {
        let weight = |[count, beyond]: [u64; 2]| Weight {
            count,
            nanos: count.wrapping_mul(self.period_ns).wrapping_add(beyond),
        };
        into.sum += weight(self.sum);
        into.incomplete += self.incomplete;
        let (mut known, mut new) = (into.rows.iter_mut().peekable(), Vec::new());
        for (wanted, weights) in self.names.into_iter().zip(self.in_kernel).zip(self.weights) {
            let [own, total] = weights.map(weight);
            while known.next_if(|row| key(row) < wanted).is_some() {}
            if let Some(row) = known.next_if(|row| key(row) == wanted) {
                row.own += own;
                row.total += total;
            } else {
                new.push(Row { name: wanted.0.into(), in_kernel: wanted.1, own, total });
            }
        }
        into.rows.extend(new);
        into.rows.sort_by(|first, second| key(first).cmp(&key(second)));
    }
}
