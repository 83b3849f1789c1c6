//! Repeated measurements.

use std::fmt;

#[derive(Clone, Default)]
pub struct Series(Vec<f64>);

impl Series {
    pub fn push(&mut self, value: f64) {
        self.0.insert(self.0.partition_point(|other| *other < value), value);
    }

    /// The median with its 95% confidence interval, which the ranks give for any distribution.
    pub fn estimate(&self) -> String {
        let count = self.0.len();
        let low = (count as f64 / 2.0 - 0.98 * (count as f64).sqrt()).max(0.0) as usize;
        format!("{:.3} (95%: {:.3} to {:.3})", self.median(), self.0[low], self.0[count - 1 - low])
    }

    pub fn median(&self) -> f64 {
        (self.0[self.0.len() / 2] + self.0[(self.0.len() - 1) / 2]) / 2.0
    }
}

/// The median, then the lowest and the highest.
impl fmt::Display for Series {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        if let [only] = self.0[..] {
            return write!(formatter, "{only:.2}");
        }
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

/// Measures in pairs, in alternating order. Each value is the first contender's over the second's.
pub fn ratios(pairs: usize, mut measure: impl FnMut(usize) -> f64) -> Series {
    let mut ratios = Series::default();
    for pair in 0..pairs {
        let mut values = [0.0; 2];
        [pair % 2, 1 - pair % 2]
            .into_iter()
            .for_each(|contender| values[contender] = measure(contender));
        ratios.push(values[0] / values[1]);
    }
    ratios
}
