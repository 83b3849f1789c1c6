//! Adds up a closed file of samples, by the minute, by the hour and as a whole.

use std::path::Path;

use anyhow::Result;
use profiler_model::{ByKind, Coverage, Extent, Kind, Selection, Totalling, Weight};

use super::catalog::Tier;
use super::database::{Database, Header, Needed, Span, Summary};
use super::dictionary::{FileDictionary, ROOTS};
use super::line_table::LineTable;
use super::loaded::Loaded;
use super::plan::Step;
use super::ranking::Ranker;
use super::rows::{Event, Row, Rows, Sums, Weights};
use super::translate::{KeepFrames, KeepLabels, Translator};

pub struct Samples {
    database: Database,
    headers: Vec<Header>,
    dictionary: FileDictionary,
    span: Span,
}

/// The block of totals that is being made.
struct Bucket {
    header: Header,
    /// There is one for each kind of sample.
    rows: ByKind<Rows>,
    sums: ByKind<Sums>,
    /// By label set and root.
    cpu_by_labels: Sums,
}

impl Samples {
    pub fn read(mut database: Database, span: &Span) -> Result<Self> {
        let (headers, dictionary) =
            (database.headers(&(span.first..=span.last))?, database.dictionary(span.last)?);
        Ok(Self { database, headers, dictionary, span: span.clone() })
    }

    /// `dictionary` are those of `target`. An error in the samples comes back as [`Unreadable`].
    pub fn roll_up(
        &mut self,
        tier: Tier,
        target: &mut Database,
        dictionary: &mut FileDictionary,
    ) -> Result<Span> {
        let mut translator =
            Translator::new(&self.dictionary, (KeepFrames::Functions, KeepLabels::All));
        let period =
            |header: &Header| header.span.range.start.0.div_euclid(tier.resolution_ns() as i64);
        let (mut open, roots) = (None::<Bucket>, self.dictionary.roots());
        for header in &self.headers {
            crate::health::progress();
            let is_done = |bucket: &mut Bucket| {
                period(&bucket.header) != period(header) || bucket.sums.iter().any(Sums::is_full)
            };
            open.take_if(is_done)
                .map_or(Ok(()), |bucket| bucket.write(tier, target, dictionary))?;
            if let Some(bucket) = &mut open {
                bucket.header.span.extend(&header.span);
                bucket.header.coverage.add(&header.coverage);
            }
            let bucket = open.get_or_insert_with(|| Bucket {
                header: header.clone(),
                rows: Kind::ALL.map(|kind| Rows::new(kind, &header.coverage)),
                sums: Default::default(),
                cpu_by_labels: Sums::default(),
            });
            let mut add = |kind| {
                let rows = self.database.rows(header, kind, Needed::Both)?;
                rows.events().try_for_each(|row| {
                    if let Some(root) = roots.get(row.stack as usize).filter(|_| kind == Kind::Cpu)
                    {
                        bucket.cpu_by_labels.add(
                            translator.labels(row.labels, dictionary)?,
                            (*root).into(),
                            row.weight,
                        );
                    }
                    bucket.add(kind, row, &mut translator, dictionary)
                })
            };
            Kind::ALL.into_iter().try_for_each(&mut add).map_err(Unreadable)?;
        }
        open.map_or(Ok(()), |bucket| bucket.write(tier, target, dictionary))?;
        Ok(self.span.clone())
    }

    /// Sums the CPU time of the whole file by its own stacks, which have their lines.
    fn cpu_by_stack(mut self) -> Result<Rows> {
        let [.., stacks] = self.dictionary.counts();
        let (mut weights, mut coverage) =
            (Weights::new(ROOTS as usize + stacks), Coverage::default());
        for header in &self.headers {
            crate::health::progress();
            coverage.add(&header.coverage);
            let rows = self.database.rows(header, Kind::Cpu, Needed::Stacks)?;
            rows.events().try_for_each(|row| weights.add(row.stack, row.weight))?;
        }
        let mut sums = Rows::new(Kind::Cpu, &coverage);
        for (stack, weight) in weights.into_list() {
            sums.push(Row { labels: 0, stack, weight, event: None });
        }
        Ok(sums)
    }
}

/// Gives a closed file of samples each [`Summary`].
pub fn add_summaries(path: &Path, span: &Span, samples: Samples) -> Result<()> {
    let add =
        |summary, bytes: Vec<u8>| Database::for_recovery(path)?.add_summary(summary, span, &bytes);
    add(Summary::ByStack, samples.cpu_by_stack()?.encode()?)?;
    crate::health::progress();
    crate::sys::memory::give_back();
    let step = Step { path: path.into(), tier: Tier::Samples, numbers: span.first..=span.last };
    let everything = Selection::default();
    let mut ranker = Ranker::new(&everything, LineTable::QUESTION)?;
    ranker.read_file(&step, &Loaded::default())?;
    add(Summary::ByLine, LineTable::encode(ranker.finish(&[])?)?)
}

#[derive(Debug)]
pub struct Unreadable(pub anyhow::Error);

impl std::fmt::Display for Unreadable {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.0.fmt(formatter)
    }
}

impl std::error::Error for Unreadable {}

impl Bucket {
    #[inline]
    fn add(
        &mut self,
        kind: Kind,
        mut row: Row,
        translator: &mut Translator,
        dictionary: &mut FileDictionary,
    ) -> Result<()> {
        (row.labels, row.stack) =
            (translator.labels(row.labels, dictionary)?, translator.stack(row.stack, dictionary)?);
        // A slow call or a stall is of interest by itself. A wait from before the bucket keeps its time, so
        // that each range gets just its own part of it.
        let began_earlier =
            |end: Event| end.time.minus(row.weight.length()) < self.header.span.range.start;
        let stays_an_event = kind.totalling() == Totalling::KeptApart
            || (kind.extent() == Extent::Interval && row.event.is_some_and(began_earlier));
        if !stays_an_event {
            self.sums[kind as usize].add(row.labels, row.stack, row.weight);
            return Ok(());
        }
        if let Some(call) = row.event.as_mut().and_then(|event| event.call.as_mut()) {
            call.function = translator.text(call.function, dictionary)?;
        }
        if let Some(stall) = row.event.as_mut().and_then(|event| event.stall.as_mut()) {
            *stall = translator.stall(*stall, dictionary)?;
        }
        self.rows[kind as usize].push(row);
        Ok(())
    }

    fn write(
        mut self,
        tier: Tier,
        target: &mut Database,
        dictionary: &mut FileDictionary,
    ) -> Result<()> {
        // A long range is mostly asked for without labels, and is then a third of the rows.
        let (mut by_stack, mut last) = (Rows::new(Kind::Cpu, &self.header.coverage), None::<Row>);
        for ((kind, rows), sums) in Kind::ALL.into_iter().zip(&mut self.rows).zip(&mut self.sums) {
            for row in sums.take() {
                rows.push(row);
                if (tier, kind) == (Tier::Hours, Kind::Cpu) {
                    last.take_if(|last| last.stack != row.stack)
                        .into_iter()
                        .for_each(|last| by_stack.push(last));
                    last.get_or_insert(Row { labels: 0, weight: Weight::default(), ..row })
                        .weight += row.weight;
                }
            }
        }
        last.into_iter().for_each(|last| by_stack.push(last));
        target.add(&self.header, dictionary, self.rows, by_stack)?;
        let mut by_labels = Rows::new(Kind::Cpu, &self.header.coverage);
        self.cpu_by_labels.take().for_each(|row| by_labels.push(row));
        target.add_cpu_by_labels(&self.header, by_labels)?;
        dictionary.mark_stored();
        Ok(())
    }
}
