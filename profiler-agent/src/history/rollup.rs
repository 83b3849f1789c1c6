//! Adds up a closed file of samples, by the minute or by the hour.

use anyhow::Result;
use profiler_model::Kind;

use super::catalog::Tier;
use super::database::{Database, Header, Span};
use super::rows::{Row, Rows, Sums};
use super::tables::Tables;
use super::translate::{KeepFrames, KeepLabels, Translator};

pub struct Samples {
    database: Database,
    headers: Vec<Header>,
    tables: Tables,
    span: Span,
}

/// The block of totals that is being made.
struct Bucket {
    header: Header,
    /// By kind.
    rows: [Rows; 3],
    sums: [Sums; 3],
}

impl Samples {
    pub fn read(mut database: Database, span: &Span) -> Result<Self> {
        let (headers, tables) =
            (database.headers(&(span.first..=span.last))?, database.tables(span.last)?);
        Ok(Self { database, headers, tables, span: span.clone() })
    }

    /// `tables` are those of `target`. An error in the samples comes back as [`Unreadable`].
    pub fn roll_up(
        &mut self,
        tier: Tier,
        target: &mut Database,
        tables: &mut Tables,
    ) -> Result<Span> {
        let mut translator =
            Translator::new(&self.tables, (KeepFrames::Functions, KeepLabels::All));
        let period =
            |header: &Header| header.span.range.start.0.div_euclid(tier.resolution_ns() as i64);
        let mut open: Option<Bucket> = None;
        for header in &self.headers {
            let is_done = |bucket: &mut Bucket| {
                period(&bucket.header) != period(header) || bucket.sums.iter().any(Sums::is_full)
            };
            open.take_if(is_done).map_or(Ok(()), |bucket| bucket.write(target, tables))?;
            if let Some(bucket) = &mut open {
                bucket.header.span.extend(&header.span);
                bucket.header.coverage.add(&header.coverage);
            }
            let bucket = open.get_or_insert_with(|| Bucket {
                header: header.clone(),
                rows: Kind::ALL.map(|kind| Rows::new(kind, &header.coverage)),
                sums: Default::default(),
            });
            let mut add = |kind| {
                let rows = self.database.rows(header, kind)?;
                rows.events().try_for_each(|row| bucket.add(kind, row, &mut translator, tables))
            };
            Kind::ALL.into_iter().try_for_each(&mut add).map_err(Unreadable)?;
        }
        open.map_or(Ok(()), |bucket| bucket.write(target, tables))?;
        Ok(self.span.clone())
    }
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
        tables: &mut Tables,
    ) -> Result<()> {
        (row.labels, row.stack) =
            (translator.labels(row.labels, tables)?, translator.stack(row.stack, tables)?);
        // A slow call is of interest by itself. A wait from before the bucket keeps its time, so
        // that each range gets just its own part of it.
        let stays_an_event = match kind {
            Kind::Cpu => false,
            Kind::OffCpu => row
                .event
                .is_some_and(|end| end.time.minus(row.weight.nanos) < self.header.span.range.start),
            Kind::Call => true,
        };
        if !stays_an_event {
            self.sums[kind as usize].add(row.labels, row.stack, row.weight);
            return Ok(());
        }
        if let Some(call) = row.event.as_mut().and_then(|event| event.call.as_mut()) {
            call.function = translator.text(call.function, tables)?;
        }
        self.rows[kind as usize].push(row);
        Ok(())
    }

    fn write(mut self, target: &mut Database, tables: &mut Tables) -> Result<()> {
        for (rows, sums) in self.rows.iter_mut().zip(&mut self.sums) {
            sums.take().for_each(|row| rows.push(row));
        }
        target.add(&self.header, tables, self.rows)?;
        tables.mark_stored();
        Ok(())
    }
}
