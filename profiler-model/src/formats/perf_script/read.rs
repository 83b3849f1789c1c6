//! Lines to samples.

use std::io::BufRead;

use anyhow::Result;
use foldhash::HashMap;

use super::fields::{Heading, Place};
use crate::formats::intake::{Intake, is_clock};
use crate::formats::lines;
use crate::*;

const MAX_REMEMBERED_LINES: usize = 200_000;
/// On x86-64 and arm64.
const KERNEL_ADDRESSES: std::ops::RangeFrom<u64> = 0xffff_0000_0000_0000..;

#[derive(Default)]
enum State {
    #[default]
    Between,
    /// Its stack is still to come.
    Reading(Sample),
    /// In a sample of another event.
    Skipping,
}

struct Reader<'a, 'b> {
    intake: &'a mut Intake<'b>,
    dictionary: Dictionary,
    /// The same few lines come again and again.
    known: HashMap<Box<[u8]>, Interned<Frame>>,
    no_stack: Interned<Stack>,
    state: State,
    frames: Vec<Interned<Frame>>,
    /// From the heading. If a call chain follows, it was the address of some data.
    sole_frame: Option<Interned<Frame>>,
    /// A line that is a heading only if frames follow, with its number.
    doubtful: Option<(u64, String)>,
    /// From perf's header, for samples that state none.
    period: Option<u64>,
    labels: Interned<Labels>,
}

pub fn read(input: &mut dyn BufRead, intake: &mut Intake) -> Result<()> {
    let mut reader = Reader {
        intake,
        dictionary: Dictionary::default(),
        known: HashMap::default(),
        no_stack: Interned::alone(Stack::from_names(&mut Vec::new())),
        state: State::Between,
        frames: Vec::new(),
        sole_frame: None,
        doubtful: None,
        period: None,
        labels: Interned::alone(Labels::default()),
    };
    lines::for_each(input, |number, line| reader.line(number, line))?;
    reader.end_sample()
}

impl Reader<'_, '_> {
    fn line(&mut self, number: u64, bytes: &[u8]) -> Result<()> {
        match self.state {
            _ if bytes.is_empty() => return self.end_sample(),
            State::Skipping if bytes[0] == b'\t' => return Ok(()),
            State::Reading(_) if let Some(frame) = self.known.get(bytes) => {
                self.frames.push(frame.clone());
                return Ok(());
            }
            _ => {}
        }
        let line = String::from_utf8_lossy(bytes);
        let heading = (bytes[0] != b'\t').then(|| Heading::parse(&line));
        let is_between = matches!(self.state, State::Between) && self.doubtful.is_none();
        // Editors turn tabs into spaces, and some tools drop them.
        let is_heading = heading.as_ref().is_some_and(|heading| {
            is_between
                || self.sole_frame.is_some()
                || heading.time.is_some()
                || heading.event.is_some() && heading.ids.is_some()
        });
        match (Place::parse(&line).filter(|_| !is_heading), heading) {
            (Some(place), _) => self.add_frame(&place, bytes)?,
            (_, Some(heading))
                if line.starts_with('#')
                    && (line.starts_with("# ")
                        || heading.ids.is_none() && !heading.is_certain()) =>
            {
                self.comment(&line)
            }
            _ if line.contains(" PERF_RECORD_") => self.end_sample()?,
            (_, Some(heading)) if heading.is_certain() => self.begin_sample(&heading)?,
            (_, Some(_)) if matches!(self.state, State::Between) => {
                self.end_sample()?;
                self.doubtful = Some((number, line.into_owned()));
            }
            _ => self.intake.skip(number, bytes),
        }
        Ok(())
    }

    /// As in `# event : name = cpu-clock, { sample_period, sample_freq } = 99, freq = 1`.
    fn comment(&mut self, line: &str) {
        let field = |name| line.split_once(name)?.1.split(',').next();
        if field("# event : name = ").is_some_and(is_clock)
            && let Some(value) =
                field("sample_freq } = ").and_then(|value| value.parse::<u64>().ok())
        {
            self.period = if line.contains(" freq = 1") {
                1_000_000_000u64.checked_div(value)
            } else {
                Some(value)
            };
        }
    }

    fn add_frame(&mut self, place: &Place, line: &[u8]) -> Result<()> {
        if matches!(self.state, State::Between) {
            let (_, heading) = self.doubtful.take().unwrap_or_default();
            self.begin_sample(&Heading { frame: None, ..Heading::parse(&heading) })?;
        }
        if self.known.len() >= MAX_REMEMBERED_LINES {
            self.known.clear();
        }
        let frame = self.frame(place);
        self.known.insert(line.into(), frame.clone());
        self.frames.push(frame);
        Ok(())
    }

    fn frame(&mut self, place: &Place) -> Interned<Frame> {
        let dictionary = &mut self.dictionary;
        let kind = match place.module {
            Some(path) if path != "inlined" => FrameKind::of_module(path),
            _ if KERNEL_ADDRESSES.contains(&place.address) && place.name.is_some() => {
                FrameKind::Kernel
            }
            _ => FrameKind::Native,
        };
        let module = place
            .module
            .map(|path| Module { path: dictionary.text(path), build_id: Text::default() });
        let lines =
            place.name.map(|name| Line { function: dictionary.text(name), ..Line::default() });
        // perf's addresses may be those of one process, and would keep equal stacks apart.
        let address = if lines.is_none() && module.is_some() { place.address } else { 0 };
        let module = module.map(|module| dictionary.module(module));
        dictionary.frame(Frame {
            kind,
            module,
            address,
            into_function: 0,
            lines: lines.into_iter().collect(),
        })
    }

    fn begin_sample(&mut self, heading: &Heading) -> Result<()> {
        self.end_sample()?;
        let event = heading.event.unwrap_or("samples");
        let kind = Kind::ALL
            .into_iter()
            .find(|kind| *kind != Kind::Cpu && kind.is_time() && kind.name() == event)
            .unwrap_or_default();
        if kind == Kind::Cpu && !self.intake.wants(event)? {
            self.state = State::Skipping;

            return Ok(());
        }
        let period = heading.period.or(self.period.filter(|_| is_clock(event)));
        let coverage = &mut self.intake.coverage;
        match period {
            Some(period) if is_clock(event) => coverage.period_ns = period,
            _ if kind != Kind::Cpu || !coverage.event.is_empty() => {}
            Some(_) => coverage.event = event.into(),
            None => coverage.event = Coverage::SAMPLES.into(),
        }
        let [pid, tid] = heading.ids.unwrap_or_default();
        if (self.labels.pid, self.labels.tid, &*self.labels.comm) != (pid, tid, heading.comm) {
            let comm = self.dictionary.text(heading.comm);
            self.labels = self.dictionary.labels(Labels { pid, tid, comm, ..Labels::default() });
        }
        let weight = Weight { count: 1, nanos: period.unwrap_or(1) };
        self.state = State::Reading(Sample {
            time: heading.time,
            kind,
            ..Sample::new(self.labels.clone(), self.no_stack.clone(), weight)
        });
        self.sole_frame = heading.frame.and_then(Place::parse).map(|place| self.frame(&place));
        Ok(())
    }

    fn end_sample(&mut self) -> Result<()> {
        if let Some((number, line)) = self.doubtful.take() {
            let heading = Heading::parse(&line);
            match heading.ids.is_some() || heading.event.is_some() && !heading.comm.contains(' ') {
                true => self.begin_sample(&heading)?,
                false => self.intake.skip(number, line.as_bytes()),
            }
        }
        self.frames.extend(self.sole_frame.take().filter(|_| self.frames.is_empty()));
        let stack = Stack::from_names(&mut self.frames);
        let State::Reading(sample) = std::mem::take(&mut self.state) else { return Ok(()) };
        let stack = self.dictionary.stack(stack);
        self.intake.push(Sample { stack, ..sample })
    }
}
