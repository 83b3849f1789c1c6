//! What the readers of files share: choosing one event, making blocks, and noting what was left out.

use anyhow::{Result, bail, ensure};
use indexmap::IndexMap;

use crate::text::printable;
use crate::time::UnixNanos;
use crate::{Block, Coverage, Sample, Sink};

const SAMPLES_IN_A_BLOCK: usize = 4096;
const MAX_EVENTS: usize = 1000;
const MAX_SHOWN_CHARACTERS: usize = 100;

pub struct Intake<'a> {
    sink: Sink<'a>,
    wanted: Option<&'a str>,
    /// The samples of each event, and the position of the one that is read.
    events: IndexMap<String, u64>,
    chosen: Option<usize>,
    /// For the next block. Its range follows from the samples' times, if they have any.
    pub coverage: Coverage,
    samples: Vec<Sample>,
    covered_until: Option<UnixNanos>,
    has_samples: bool,
    /// How many lines were not understood, and the first.
    skipped: (u64, String),
    /// For the person who asked.
    pub notes: Vec<String>,
}

/// Whether its periods are nanoseconds.
pub fn is_clock(event: &str) -> bool {
    ["cpu-clock", "task-clock"].iter().any(|clock| is_called(event, clock))
}

/// `cycles` also means `cycles:ppp` and `cycles/period=9/`.
fn is_called(event: &str, name: &str) -> bool {
    event.strip_prefix(name).is_some_and(|rest| rest.is_empty() || rest.starts_with([':', '/']))
}

impl<'a> Intake<'a> {
    /// Without an event, that of the first sample is read.
    pub fn new(event: Option<&'a str>, sink: Sink<'a>) -> Self {
        Self {
            sink,
            wanted: event,
            events: IndexMap::new(),
            chosen: None,
            coverage: Coverage::default(),
            samples: Vec::new(),
            covered_until: None,
            has_samples: false,
            skipped: (0, String::new()),
            notes: Vec::new(),
        }
    }

    pub fn wanted_event(&self) -> Option<&str> {
        self.wanted
    }

    /// Counts a sample of the event, and says whether to read it.
    pub fn wants(&mut self, event: &str) -> Result<bool> {
        // A CPU with two kinds of core has each event twice, as in `cpu_atom/cycles/P`.
        let hybrid = ["cpu_core/", "cpu_atom/"]
            .iter()
            .find_map(|cores| event.strip_prefix(cores)?.split_once('/'));
        let joined = hybrid.map(|(name, modifiers)| [name, modifiers].join(":"));
        let event = joined.as_deref().map_or(event, |joined| joined.trim_end_matches(':'));
        let is_chosen =
            |index: &usize| self.events.get_index(*index).is_some_and(|(name, _)| name == event);
        let known = self.chosen.filter(is_chosen).or_else(|| self.events.get_index_of(event));
        let index = known.unwrap_or_else(|| self.events.insert_full(event.into(), 0).0);
        ensure!(index < MAX_EVENTS, "has over {MAX_EVENTS} events; record fewer");
        self.events[index] += 1;
        if self.chosen.is_none() && self.wanted.is_none_or(|wanted| is_called(event, wanted)) {
            self.chosen = Some(index);
        }
        Ok(self.chosen == Some(index))
    }

    /// For a format in which every sample has each event.
    pub fn choose_among(&mut self, names: &[&str], default: Option<usize>) -> Result<usize> {
        match self.wanted.take() {
            Some(wanted) => names
                .iter()
                .position(|name| *name == wanted)
                .ok_or_else(|| no_such_event(wanted, &names.join(", "))),
            None => default.ok_or_else(|| anyhow::anyhow!("has no samples; record it again")),
        }
    }

    pub fn skip(&mut self, number: u64, line: &[u8]) {
        if self.skipped.0 == 0 {
            let text =
                String::from_iter(String::from_utf8_lossy(line).chars().take(MAX_SHOWN_CHARACTERS));
            self.skipped.1 = format!("line {number}: {}", printable(&text));
        }
        self.skipped.0 += 1;
    }

    pub fn push(&mut self, sample: Sample) -> Result<()> {
        self.samples.push(sample);
        if self.samples.len() < SAMPLES_IN_A_BLOCK { Ok(()) } else { self.flush() }
    }

    pub fn push_block(&mut self, block: Block) -> Result<()> {
        self.has_samples |= !block.samples.is_empty();
        (self.sink)(block)
    }

    fn flush(&mut self) -> Result<()> {
        let rest = self.coverage.without_amounts();
        let mut coverage = std::mem::replace(&mut self.coverage, rest);
        let times = self.samples.iter().filter_map(|sample| sample.time);
        if let Some((first, last)) = times.clone().min().zip(times.max()) {
            let (start, end) = (self.covered_until.unwrap_or(first), last.plus(1));
            (coverage.range, coverage.covered_ns) = (Some(start.min(first)..end), end.since(start));
            self.covered_until = Some(end.max(start));
        }
        let samples = std::mem::take(&mut self.samples);
        self.push_block(Block { samples, coverage })
    }

    /// Returns the notes. A file with no samples is an error.
    pub fn finish(mut self) -> Result<Vec<String>> {
        if !self.samples.is_empty() || !self.coverage.lost.is_empty() || self.coverage.is_whole_run
        {
            self.flush()?;
        }
        let listed = |skip: Option<usize>| {
            let others = self.events.iter().enumerate().filter(|(index, _)| Some(*index) != skip);
            Vec::from_iter(others.map(|(_, (name, count))| format!("{name} ({count} samples)")))
                .join(", ")
        };
        let (skipped, first) = &self.skipped;
        match (self.wanted, self.chosen) {
            (Some(wanted), None) if !self.events.is_empty() => {
                return Err(no_such_event(wanted, &listed(None)));
            }
            (Some(_), None) if self.has_samples => {
                bail!("has no events to choose from; leave out --event")
            }
            _ if !self.has_samples && *skipped > 0 => bail!(
                "has no samples, and {skipped} lines that are not understood, such as {first}; check that it is a profile"
            ),
            _ if !self.has_samples => bail!(
                "has no samples{}; record it again",
                String::from_iter(self.notes.iter().map(|note| format!(", and {note}")))
            ),
            (wanted, Some(chosen))
                if self
                    .events
                    .keys()
                    .filter(|event| wanted.is_none_or(|wanted| is_called(event, wanted)))
                    .count()
                    > 1 =>
            {
                let name = self.events.keys().nth(chosen).map_or("", String::as_str);
                self.notes.push(format!(
                    "is read for its event {name}; choose another with --event: {}",
                    listed(Some(chosen))
                ));
            }
            _ => {}
        }
        if *skipped > 0 {
            self.notes.push(format!("has {skipped} lines that were skipped, first {first}"));
        }
        Ok(self.notes)
    }
}

fn no_such_event(wanted: &str, known: &str) -> anyhow::Error {
    anyhow::anyhow!("has no samples of the event {wanted}; choose among {known}")
}
