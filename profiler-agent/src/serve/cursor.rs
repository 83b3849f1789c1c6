//! Scrapes with `cursor=`. A cursor moves only once the whole answer has been taken, so the next
//! scrape has all that a dropped one would have had.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use anyhow::{Context, Result};
use axum::body::Body;
use profiler_model::formats::pprof;
use profiler_model::time::{UnixNanos, nanos};
use profiler_model::{Detail, Selection, Totals};
use tokio::sync::OwnedMutexGuard;
use tokio_stream::StreamExt;
use tonic::Status;

use super::Service;
use super::service::{TooLarge, bounded_totals};
use super::streaming::STALL;
use crate::history::History;

const PREFIX: &str = "scrape ";
const MAX_CURSORS: usize = 64;
const LIFE: Duration = Duration::from_hours(24);
/// Ten minutes of the shortest blocks, which frequent scrapes make, and two hours of the longest.
const MAX_BLOCKS: u64 = 1500;
/// The connection asks for the next chunk only once it has written about this much.
pub const CHUNK_BYTES: usize = 32 << 10;

enum Piece {
    Chunk(Vec<u8>),
    /// It follows the last chunk, and the connection answers when it gets this far.
    End(mpsc::Sender<()>),
}

/// Two scrapes with the same cursor must not both get the same blocks.
async fn take_turn(name: &str) -> OwnedMutexGuard<()> {
    static TURNS: Mutex<BTreeMap<String, Weak<tokio::sync::Mutex<()>>>> =
        Mutex::new(BTreeMap::new());
    let turn = {
        let mut turns = crate::lock(&TURNS);
        turns.retain(|_, turn| turn.strong_count() > 0);
        let turn = turns.get(name).and_then(Weak::upgrade).unwrap_or_default();
        turns.insert(name.into(), Arc::downgrade(&turn));
        turn
    };
    turn.lock_owned().await
}

/// A new cursor starts with the last few seconds.
fn position(history: &History, name: &str) -> Result<u64, Status> {
    history.cursors.forget_unused(PREFIX, UnixNanos::now().minus(nanos(LIFE)), &[name]);
    let start = history.last_number().saturating_sub(2);
    history.cursors.get_or_start(name, start, PREFIX, MAX_CURSORS).ok_or_else(|| {
        Status::resource_exhausted(format!(
            "{MAX_CURSORS} cursors are in use; use one of them again, or wait a day for one to lapse"
        ))
    })
}

/// As many blocks as fit in one answer, and the number of the last.
fn read_after(history: &History, cursor: u64, selection: &Selection) -> Result<(Totals, u64)> {
    let mut most = MAX_BLOCKS;
    while let Some(numbers) = history.blocks_after(cursor, UnixNanos(i64::MIN), most) {
        match bounded_totals(|sink| {
            history.read_blocks(numbers.clone(), selection, Detail::Totals, sink)
        }) {
            Err(error) if error.is::<TooLarge>() && most > 1 => most /= 2,
            totals => return Ok((totals?, *numbers.end())),
        }
    }
    Ok((Totals::default(), cursor))
}

/// The body ends only after the cursor has moved, and breaks off if the cursor stays.
pub async fn scrape(service: &Service, name: &str, selection: Selection) -> Result<Body, Status> {
    let name = format!("{PREFIX}{} {name}", selection.kind.name());
    let turn = take_turn(&name).await;
    service.history.end_block();
    let cursor = position(&service.history, &name)?;
    let pieces = service.stream(move |history, send| {
        let (_turn, mut file) = (turn, Vec::new());
        let (totals, last) = read_after(history, cursor, &selection)?;
        pprof::write(&totals, &mut file)?;
        drop(totals);
        file.chunks(CHUNK_BYTES).try_for_each(|chunk| send(Piece::Chunk(chunk.into())))?;
        let (end, taken) = mpsc::channel();
        send(Piece::End(end))?;
        taken.recv_timeout(STALL).context("the client did not take the whole answer")?;
        history.cursors.set(&name, last);
        history.cursors.save();
        Ok(())
    });
    let mut pieces = pieces.await?;
    // Until the first chunk, an error can still be a status code.
    let first = pieces.next().await.unwrap_or_else(|| Err(Status::internal("the query failed")))?;
    let chunks = tokio_stream::once(Ok(first)).chain(pieces).filter_map(|piece| match piece {
        Ok(Piece::Chunk(chunk)) => Some(Ok(chunk)),
        Ok(Piece::End(end)) => {
            let _ = end.send(());
            None
        }
        Err(status) => Some(Err(status)),
    });
    Ok(Body::from_stream(chunks))
}
