//! Repeated measurements.

use std::fmt;

#[derive(Clone, Default)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn push(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|other| *other < value), value);
    }

    pub fn median(&self) -> f64 {
        (self.0[self.0.len() / 2] + self.0[(self.0.len() - 1) / 2]) / 2.0
    }
}

/// The median, then the lowest and the highest.
impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(
            formatter,
            "{:.2} ({:.2} to {:.2})",
            self.median(),
            self.0[0],
            self.0[self.0.len() - 1]
        )
    }
}

/// Takes turns, so that a change in the machine's speed hits all contenders alike.
pub fn alternate<const N: usize>(
    rounds: usize,
    mut measure: impl FnMut(usize) -> f64,
) -> [Series; N] {
    let mut all = std::array::from_fn(|_| Series::default());
    for round in 0..rounds {
        for contender in (0..N).map(|turn| (turn + round) % N) {
            all[contender].push(measure(contender));
        }
    }
    all
}
