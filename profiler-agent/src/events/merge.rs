//! Puts the events of all rings in one order.

use super::Event;
use crate::sys::Monotonic;

#[derive(Default)]
pub struct Merger {
    waiting: Vec<Event>,
    bytes: usize,
}

impl Merger {
    pub fn push(&mut self, event: Event) {
        self.bytes += event.bytes();
        self.waiting.push(event);
    }

    pub fn count(&self) -> usize {
        self.waiting.len()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The events before `watermark`, oldest first. The caller has read every ring since then.
    pub fn release(&mut self, watermark: Monotonic) -> Vec<Event> {
        // Stable, and quick on what is a few runs that are already in order.
        self.waiting.sort_by_key(|event| event.time);
        let later =
            self.waiting.split_off(self.waiting.partition_point(|event| event.time < watermark));
        self.bytes = later.iter().map(Event::bytes).sum();
        std::mem::replace(&mut self.waiting, later)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::events::EventData;

    #[test]
    fn an_event_waits_for_the_watermark_and_for_earlier_ones_from_other_rings() {
        let mut merger = Merger::default();
        let mut release = |times: &[u64], watermark| {
            times.iter().for_each(|time| {
                merger.push(Event { time: Monotonic(*time), data: EventData::Gap })
            });
            Vec::from_iter(merger.release(Monotonic(watermark)).iter().map(|event| event.time.0))
        };
        assert_eq!(release(&[3, 9, 1, 5], 5), [1, 3]);
        assert_eq!(release(&[7], 10), [5, 7, 9]);
    }
}
