//! `/debug/pprof/profile`: the next seconds, a past range, or all since a cursor.

use std::sync::Mutex;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use profiler_model::formats::pprof;
use profiler_model::time::{UnixNanos, nanos, parse_time};
use profiler_model::{Detail, Kind, Selection, Source, Totals};
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::Service;
use super::service::{TooLarge, bounded_totals};
use crate::history::History;

const DEFAULT_SECONDS: u64 = 30;
const MAX_SECONDS: u64 = 300;
/// How long to wait for the last samples of a range. Scrapers allow 3 s beyond what they ask for.
const MAX_LAG: Duration = Duration::from_secs(2);
const CURSOR_PREFIX: &str = "scrape ";
const MAX_CURSORS: usize = 64;
const MAX_CURSOR_BYTES: usize = 64;
const CURSOR_LIFE: Duration = Duration::from_hours(24);
/// Ten minutes of the shortest blocks, which frequent scrapes make, and two hours of the longest.
const MAX_BLOCKS: u64 = 1500;

pub struct Scrape {
    selection: Selection,
    seconds: u64,
    cursor: Option<String>,
}

impl Scrape {
    /// Scrapers add parameters of their own, so unknown ones are ignored.
    pub fn parse(parameters: &[(String, String)]) -> Result<Self> {
        let (mut selection, mut seconds, mut cursor, now) =
            (Selection::default(), DEFAULT_SECONDS, None, jiff::ZonedDateTime::now());
        for (name, value) in parameters {
            let number = || {
                value
                    .parse::<u32>()
                    .ok()
                    .with_context(|| format!("{name}={value} is not a whole number; correct it"))
            };
            // An offset's `+` arrives as a space unless it is escaped.
            let time = || {
                parse_time(value, &now)
                    .or_else(|error| parse_time(&value.replace(' ', "+"), &now).map_err(|_| error))
                    .map(Some)
            };
            match name.as_str() {
                "seconds" => seconds = number()?.into(),
                "since" => selection.since = time()?,
                "until" => selection.until = time()?,
                "cursor" => cursor = Some(value.clone()),
                "kind" => {
                    selection.kind = [Kind::Cpu, Kind::OffCpu]
                        .into_iter()
                        .find(|kind| kind.name().eq_ignore_ascii_case(value))
                        .with_context(|| {
                            format!("there is no kind {value}; choose cpu or off-cpu")
                        })?
                }
                "pid" => selection.pids.push(number()?),
                "tid" => selection.tids.push(number()?),
                "comm" => selection.comms.push(value.clone()),
                "cgroup" => selection.cgroups.push(value.clone()),
                "unit" => selection.units.push(value.clone()),
                "container" => selection.containers.push(value.clone()),
                "focus" => selection.focus.push(value.clone()),
                "ignore" => selection.ignore.push(value.clone()),
                _ => {}
            }
        }
        ensure!(
            (1..=MAX_SECONDS).contains(&seconds),
            "seconds is {seconds}; choose 1 to {MAX_SECONDS}, or ask for the past with since="
        );
        selection.compile()?;
        let is_past = selection.since.or(selection.until).is_some();
        if let Some(name) = &cursor {
            ensure!(
                (1..=MAX_CURSOR_BYTES).contains(&name.len()),
                "a cursor's name has 1 to {MAX_CURSOR_BYTES} bytes; choose another"
            );
            ensure!(!is_past, "a cursor has its own range; leave out since= and until=");
        }
        Ok(Self {
            selection: if is_past {
                selection.ending_by(now.timestamp().into())?
            } else {
                selection
            },
            seconds,
            cursor,
        })
    }

    pub async fn run(mut self, service: &Service) -> Result<Vec<u8>, Status> {
        // The past may have waits whatever the config says now.
        if self.selection.kind == Kind::OffCpu
            && self.selection.since.is_none()
            && service.running().options.waits.is_none()
        {
            return Err(Status::failed_precondition(
                "this agent records no waits; set off_cpu.enabled in its config, and see its log",
            ));
        }
        if self.cursor.is_none() && self.selection.since.is_none() {
            let (since, length) = (UnixNanos::now(), Duration::from_secs(self.seconds));
            (self.selection.since, self.selection.until) =
                (Some(since), Some(since.plus(nanos(length))));
            sleep(length).await;
            let deadline = Instant::now() + MAX_LAG;
            while service.history.newest() < self.selection.until && Instant::now() < deadline {
                sleep(Duration::from_millis(50)).await;
            }
        }
        let file = service.once(move |history| {
            let totals = match &self.cursor {
                Some(name) => since_cursor(history, name, &self.selection)?,
                None => Some(bounded_totals(|sink| {
                    history.read(&self.selection, Detail::Totals, sink)
                })?),
            };
            let mut file = Vec::new();
            totals.map(|totals| pprof::write(&totals, &mut file).map(|()| file)).transpose()
        });
        let too_many = || {
            Status::resource_exhausted(format!(
                "{MAX_CURSORS} cursors are in use; use one of them again, or wait a day for one to lapse"
            ))
        };
        file.await?.ok_or_else(too_many)
    }
}

/// A new cursor starts with the last few seconds. `None` if there is no room for it.
fn since_cursor(history: &History, name: &str, selection: &Selection) -> Result<Option<Totals>> {
    /// Two scrapes at once must not both get the same blocks.
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = crate::lock(&TURN);
    let name = format!("{CURSOR_PREFIX}{} {name}", selection.kind.name());
    let known = history.cursors().get(&name);
    if known.is_none()
        && history.cursors().count(CURSOR_PREFIX, UnixNanos::now().minus(nanos(CURSOR_LIFE)))
            >= MAX_CURSORS
    {
        return Ok(None);
    }
    history.end_block();
    let (cursor, mut most) = (known.unwrap_or(history.last_number().saturating_sub(2)), MAX_BLOCKS);
    while let Some(numbers) = history.blocks_after(cursor, UnixNanos(i64::MIN), most) {
        match bounded_totals(|sink| {
            history.read_blocks(numbers.clone(), selection, Detail::Totals, sink)
        }) {
            Err(error) if error.is::<TooLarge>() && most > 1 => most /= 2,
            totals => {
                return totals.inspect(|_| history.cursors().set(&name, *numbers.end())).map(Some);
            }
        }
    }
    history.cursors().set(&name, cursor);
    Ok(Some(Totals::default()))
}
