//! How much one sample, or a total of samples, stands for.

use std::ops::AddAssign;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    pub count: u64,
    /// It is in the unit of the sample's kind, which for most is nanoseconds.
    pub nanos: u64,
}

impl Weight {
    /// The length of one interval. A wait that was kept in place of several has the weight of them all.
    #[inline]
    pub fn length(self) -> u64 {
        if self.count > 1 { self.nanos / self.count } else { self.nanos }
    }
}

impl AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.saturating_add(other.count);
        self.nanos = self.nanos.saturating_add(other.nanos);
    }
}
